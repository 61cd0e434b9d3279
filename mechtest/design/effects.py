"""How the outcome's terms move with the treatment."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.design.columns import Column, read_column
from mechtest.design.evaluation import Evaluator
from mechtest.design.factors import Category
from mechtest.design.formulas import Formula
from mechtest.design.study import Term, Variable
from mechtest.errors import FormulaError, MechtestError

_RELATIVE_STEP = 1e-6
_LARGEST_RISE = 2e-4


def terms_at(
    evaluator: Evaluator, treatment: Formula, outcome: Formula, values: float | Floats
) -> tuple[Term, ...]:
    """The outcome's terms, had the treatment been ``values``.

    ``values`` are on the scale of the treatment's `Variable`, so 0 and 1 are the two levels of a
    binary one. Terms without the treatment are the same objects as in the model.
    """
    response = evaluator.response(treatment)
    terms = _with_treatment(evaluator, treatment, outcome, response, values).terms(outcome)
    unchanged = response.values == values
    for term, observed in zip(terms, evaluator.terms(outcome), strict=True):
        if term is not observed and not np.allclose(
            term.values[unchanged], observed.values[unchanged], rtol=1e-9, atol=0
        ):
            raise FormulaError(
                f"{term.name!r} depends on the treatment of other rows, so the treatment's effect "
                "is not defined. Use center() or scale(), or the treatment as it is."
            )
    return terms


def _with_treatment(
    evaluator: Evaluator,
    treatment: Formula,
    outcome: Formula,
    response: Variable,
    values: float | Floats,
) -> Evaluator:
    factor = treatment.response
    assert factor is not None
    current = evaluator.factors(factor)
    column = evaluator.table.columns[factor.column] if factor.column else current
    column = column.column if isinstance(column, Category) else column
    users = {f.label for f in outcome.factors.values() if treatment.own_columns & set(f.columns)}
    if not isinstance(column, Column) or not (factor.column or users == {factor.label}):
        raise FormulaError(
            f"The treatment {factor.label!r} enters {outcome.text!r} in another form, so its "
            "effect is not defined. Make the treatment a column of the data."
        )
    if response.levels:
        agreed = evaluator.coding.levels[response.name]
        levels = current.column.levels if isinstance(current, Category) else agreed
        if column.is_coded:
            column = replace(column, levels=agreed if factor.column else levels)
            raw = np.array([column.levels.index(level) for level in levels])
        else:
            raw = read_column(column.name, pd.Series(levels)).values
        values = raw[np.asarray(values, dtype=np.intp)]
    column = replace(column, values=np.full_like(column.values, values))
    if factor.column:
        return evaluator.with_column(column)
    changed = replace(current, column=column) if isinstance(current, Category) else column
    return evaluator.with_factor(factor, changed)


def unit_change(
    evaluator: Evaluator,
    treatment: Formula,
    outcome: Formula,
    response: Variable,
    weights: Floats | None,
) -> Floats | None:
    """Each outcome term's mean slope in the treatment, or its change between two levels.

    None for three or more levels, for a step in a continuous treatment, and where a term cannot
    be evaluated at the other values.
    """
    assert treatment.response is not None
    if len(response.levels) > 2:
        return None
    columns = treatment.own_columns
    terms = evaluator.terms(outcome)
    moving = [term for term in terms if not columns.isdisjoint(term.variables)]
    plain = evaluator.factors(treatment.response)
    if len(moving) == 1 and isinstance(plain, Column) and moving[0].values is plain.values:
        step = np.ptp(plain.values) if response.levels else 1.0
        return np.array([step if term is moving[0] else 0.0 for term in terms])

    low: float | Floats = 0.0
    high: float | Floats = 1.0
    if not response.levels:
        factors = [f for f in outcome.factors.values() if not columns.isdisjoint(f.columns)]
        for value in map(evaluator.factors, factors):
            if isinstance(value, Category) or getattr(value, "kind", "") == "boolean":
                return None
        # One-sided at the ends of the range, beyond which a spline is not defined.
        dose = response.values
        step = _RELATIVE_STEP * dose.std()
        low, high = np.maximum(dose - step, dose.min()), np.minimum(dose + step, dose.max())
    try:
        before, after = (terms_at(evaluator, treatment, outcome, at) for at in (low, high))
    except MechtestError:
        return None
    change = np.zeros(len(terms))
    for i, (term, start, end) in enumerate(zip(terms, before, after, strict=True)):
        if start is not end:
            rise = end.values - start.values
            if not response.levels and not _is_smooth(rise, term.values):
                return None
            with np.errstate(all="ignore"):
                change[i] = np.average(rise / (high - low), weights=weights)
    return change if np.isfinite(change).all() else None


def _is_smooth(rise: Floats, values: Floats) -> bool:
    """A step, such as ``np.floor(dose)``, is either flat or jumps; neither is its slope."""
    spread = np.ptp(values)
    return bool(spread == 0 or 0 < np.abs(rise).max() <= _LARGEST_RISE * spread)
