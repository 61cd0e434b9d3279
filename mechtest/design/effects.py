"""How the outcome's terms move with the treatment."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.columns import Column
from mechtest.design.evaluation import Evaluator
from mechtest.design.factors import Basis, Category
from mechtest.design.formulas import Formula
from mechtest.design.study import Term, Variable
from mechtest.errors import FormulaError, MechtestError

_RELATIVE_STEP = 1e-6


def terms_at(
    evaluator: Evaluator, treatment: Formula, outcome: Formula, values: float | Floats
) -> tuple[Term, ...]:
    """The outcome's terms, had the treatment been ``values``.

    ``values`` are on the scale of the treatment's `Variable`, so 0 and 1 are the two levels of a
    binary one. Terms without the treatment are the same objects as in the model.
    """
    factor = treatment.response
    assert factor is not None
    name = factor.column or factor.label
    current = evaluator.factors(factor)
    levels = evaluator.coding.levels.get(name, ())
    if isinstance(current, Category):
        levels = current.column.levels
    elif len(levels) != 2:
        levels = ()
    positions = np.asarray(values).astype(np.intp) if levels else np.zeros(0, np.intp)
    if factor.column:
        if evaluator.table.columns[name].is_coded:
            agreed = evaluator.coding.levels[name]
            values = np.array([agreed.index(level) for level in levels])[positions]
        elif levels:
            values = np.array(levels, dtype=float)[positions]
        return evaluator.with_column(name, values).terms(outcome)

    own = treatment.own_columns
    users = {label for label, f in outcome.factors.items() if not own.isdisjoint(f.columns)}
    if users != {factor.label} or isinstance(current, Basis):
        raise FormulaError(
            f"The treatment {factor.label!r} enters {outcome.text!r} in another form, so its "
            "effect is not defined. Make the treatment a column of the data."
        )
    n_rows = len(evaluator.table.rows)
    if isinstance(current, Category):
        column = replace(current.column, values=np.full(n_rows, positions))
        return evaluator.with_factor(factor, replace(current, column=column)).terms(outcome)
    numbers = np.array(levels, dtype=float)[positions] if levels else values
    changed = replace(current, values=np.full(n_rows, numbers, dtype=float))
    return evaluator.with_factor(factor, changed).terms(outcome)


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
    except (MechtestError, TypeError):  # TypeError: a treatment whose two levels are dates.
        return None
    with np.errstate(all="ignore"):
        change = np.array(
            [
                0.0 if a is b else np.average((a.values - b.values) / (high - low), weights=weights)
                for a, b in zip(after, before, strict=True)
            ]
        )
    return change if np.isfinite(change).all() else None
