"""How the outcome's terms move with the treatment."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.design.columns import Column, read_column
from mechtest.design.engines import Category, Value
from mechtest.design.formulas import Formula
from mechtest.design.model_frame import ModelFrame
from mechtest.design.study import Descriptives, Term, Variable
from mechtest.errors import FormulaError, MechtestError

_RELATIVE_STEP = 1e-6
_LARGEST_RISE = 2e-4


def terms_at(
    model_frame: ModelFrame, treatment: Formula, outcome: Formula, values: float | Floats
) -> tuple[Term, ...]:
    """The outcome's terms, had the treatment been ``values``.

    ``values`` are on the scale of the treatment's `Variable`, so 0 and 1 are the two levels of a
    binary one. Terms without the treatment are the same objects as in the model.
    """
    assert treatment.response is not None
    response = model_frame.response(treatment.response)
    value = _treatment_at(model_frame, treatment, outcome, response, values)
    terms = model_frame.terms_with(outcome, treatment.response, value)
    unchanged = response.values == values
    for term, observed in zip(terms, model_frame.terms(outcome), strict=True):
        if term is not observed and not np.allclose(
            term.values[unchanged], observed.values[unchanged], rtol=1e-9, atol=0
        ):
            raise FormulaError(
                f"{term.name!r} depends on the treatment of other rows, so the treatment's effect "
                "is not defined. Use center() or scale(), or the treatment as it is."
            )
    return terms


def _treatment_at(
    model_frame: ModelFrame,
    treatment: Formula,
    outcome: Formula,
    response: Variable,
    values: float | Floats,
) -> Value:
    """The treatment's column or, if it is an expression, its factor, at the given values."""
    factor = treatment.response
    assert factor is not None
    current = model_frame.value(factor)
    column = model_frame.table.columns[factor.column] if factor.column else current
    column = column.column if isinstance(column, Category) else column
    users = {f.label for f in outcome.factors.values() if treatment.own_columns & set(f.columns)}
    if not isinstance(column, Column) or not (factor.column or users == {factor.label}):
        raise FormulaError(
            f"The treatment {factor.label!r} enters {outcome.text!r} in another form, so its "
            "effect is not defined. Make the treatment a column of the data."
        )
    if response.levels:
        agreed = model_frame.coding.levels[response.name]
        levels = current.column.levels if isinstance(current, Category) else agreed
        if column.is_coded:
            column = replace(column, levels=agreed if factor.column else levels)
            raw = np.array([column.levels.index(level) for level in levels])
        else:
            raw = _as_numbers(column.name, levels)
        values = raw[np.asarray(values, dtype=np.intp)]
    column = replace(column, values=np.full_like(column.values, values))
    if isinstance(current, Category) and not factor.column:
        return replace(current, column=column)
    return column


@dataclass(frozen=True, eq=False)
class Slopes:
    """The sums behind `unit_change`, one for each term. They add up over parts of the rows.

    ``largest`` is a term's greatest rise over a small step in the treatment, and ``low`` and
    ``high`` are its range. All three are 0 for a term that took no such step.
    """

    weight: float
    total: Floats
    largest: Floats
    low: Floats
    high: Floats

    @classmethod
    def constant(cls, slopes: Floats) -> Slopes:
        """The same slopes in every row. NaN stands for one that is not defined."""
        return cls(1.0, slopes, *np.zeros((3, len(slopes))))

    def __add__(self, other: Slopes) -> Slopes:
        return Slopes(
            self.weight + other.weight,
            self.total + other.total,
            np.maximum(self.largest, other.largest),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def mean(self) -> Floats | None:
        # A step, such as np.floor(dose), is either flat or jumps; neither is its slope.
        spread = self.high - self.low
        smooth = (spread == 0) | ((self.largest > 0) & (self.largest <= _LARGEST_RISE * spread))
        return self.total / self.weight if smooth.all() and np.isfinite(self.total).all() else None


def unit_change(
    model_frame: ModelFrame,
    treatment: Formula,
    outcome: Formula,
    response: Variable,
    weights: Floats | None,
) -> Floats | None:
    """Each outcome term's mean slope in the treatment, or its change between two levels.

    None for three or more levels, for a step in a continuous treatment, and where a term cannot
    be evaluated at the other values.
    """
    return slopes(model_frame, treatment, outcome, response, weights).mean()


def slopes(
    model_frame: ModelFrame,
    treatment: Formula,
    outcome: Formula,
    response: Variable,
    weights: Floats | None,
) -> Slopes:
    """The `Slopes` of the model frame's rows."""
    assert treatment.response is not None
    columns = treatment.own_columns
    terms = model_frame.terms(outcome)
    undefined = Slopes.constant(np.full(len(terms), np.nan))
    if len(response.levels) > 2:
        return undefined
    moving = [term for term in terms if not columns.isdisjoint(term.variables)]
    plain = model_frame.value(treatment.response)
    if len(moving) == 1 and isinstance(plain, Column) and moving[0].values is plain.values:
        step = 1.0
        if response.levels:
            step = float(np.ptp(_as_numbers(plain.name, model_frame.coding.levels[response.name])))
        return Slopes.constant(np.array([step if term is moving[0] else 0.0 for term in terms]))

    low: float | Floats = 0.0
    high: float | Floats = 1.0
    if not response.levels:
        factors = [f for f in outcome.factors.values() if not columns.isdisjoint(f.columns)]
        for value in map(model_frame.value, factors):
            if isinstance(value, Category) or getattr(value, "kind", "") == "boolean":
                return undefined
        # One-sided at the ends of the range, beyond which a spline is not defined.
        dose, descriptives = response.values, response.pooled or Descriptives.of(response.values)
        step = _RELATIVE_STEP * descriptives.deviation()
        low, high = (
            np.maximum(dose - step, descriptives.low),
            np.minimum(dose + step, descriptives.high),
        )
    try:
        before, after = (terms_at(model_frame, treatment, outcome, at) for at in (low, high))
    except MechtestError:
        return undefined
    weights = np.ones(len(response.values)) if weights is None else weights
    sums = np.zeros((4, len(terms)))
    for i, (term, start, end) in enumerate(zip(terms, before, after, strict=True)):
        if start is not end:
            rise = end.values - start.values
            with np.errstate(all="ignore"):
                sums[0, i] = (rise / (high - low)) @ weights
            if not response.levels:
                sums[1:, i] = np.abs(rise).max(), term.values.min(), term.values.max()
    return Slopes(float(weights.sum()), *sums)


def _as_numbers(name: str, levels: tuple[object, ...]) -> Floats:
    return read_column(name, pd.Series(levels)).values
