"""From frames and formulas to the checked rows of a trial and its observational studies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints
from mechtest.design.checks import check_no_wild_values, plain_columns
from mechtest.design.formulas import parse_formula
from mechtest.design.frames import Frame
from mechtest.design.rows import RowOptions
from mechtest.design.stack import Stack, build_stack
from mechtest.design.study import Term, Variable
from mechtest.errors import DataError, FormulaError, OptionError
from mechtest.trial.arms import Arms, check_allocation, find_arms

TRIAL = "the trial"
MAX_GROUPS = 100


@dataclass(frozen=True, eq=False)
class Predictors:
    """What a working model is given: its formula's columns, and the variables behind them.

    A column that two models have in common is the same object in both.
    """

    terms: tuple[Floats, ...]
    variables: tuple[Variable, ...]

    def __or__(self, other: Predictors) -> Predictors:
        terms = {id(values): values for values in self.terms + other.terms}
        # A variable that either formula calls a category is one.
        ordered = sorted(self.variables + other.variables, key=lambda v: (v.name, len(v.levels)))
        return Predictors(tuple(terms.values()), tuple({v.name: v for v in ordered}.values()))

    @property
    def key(self) -> frozenset[object]:
        """Equal for models with the same terms and variables, in any order."""
        return frozenset([*map(id, self.terms), *((v.name, v.levels) for v in self.variables)])


@dataclass(frozen=True, eq=False)
class Studies:
    """All the rows that are used, sorted by study and arm. Study 0 is the trial.

    ``allocation`` is each trial row's chance of treatment, and ``group`` each row's position in
    ``group_labels``.
    """

    titles: tuple[str, ...]
    source: Ints
    arms: Arms
    outcome: Variable
    allocation: Floats
    selection_model: Predictors
    treatment_model: Predictors
    outcome_model: Predictors
    group: Ints
    group_labels: pd.Index
    lost: Mapping[str, int]
    notes: tuple[str, ...]

    @property
    def covariates(self) -> tuple[Variable, ...]:
        return (self.selection_model | self.treatment_model | self.outcome_model).variables


def read_studies(
    formula_a: str,
    formula_y: str,
    frames: Mapping[str, Any],
    options: RowOptions,
    *,
    selection: str | None,
    groups: Any,
) -> Studies:
    """Check the trial, which is the first frame, and the others, and code them as one."""
    names = tuple({name: 0 for title, data in frames.items() for name in Frame(data, title).names})
    further = {"selection": selection, "groups": _groups_formula(groups, names)}
    allocation = options.allocation
    is_column = allocation is not None and not isinstance(allocation, Real)
    stack = build_stack(
        formula_a,
        _naming_treatment(formula_a, formula_y, names, options.engine),
        frames,
        {role: text for role, text in further.items() if text is not None},
        options if is_column else replace(options, allocation=None),
    )
    _check_baseline_only(stack)
    source = np.repeat(np.arange(len(frames)), np.diff(stack.bounds))
    arms = find_arms(stack.treatment.response, source, stack.titles)
    _check_outcomes_alike(stack)
    check_no_wild_values(plain_columns(stack.treatment, stack.outcome))
    n_trial = stack.bounds[1]
    chance = np.full(n_trial, np.clip(arms.codes[:n_trial].mean(), 1e-3, 1 - 1e-3))
    if allocation is not None:
        chance[:] = stack.allocation if is_column else allocation
        check_allocation(chance, arms)

    if groups is not None and not stack.formulas["groups"].factors:
        raise FormulaError(f"groups={groups!r} names no column.")
    group, labels = _cross(stack.categories("groups") if groups is not None else (), len(source))
    order = _canonical_order(stack, source, arms)
    lost = {f"{why} in {title}": n for title in frames for why, n in stack.lost[title].items()}
    if len(order) < len(source):
        lost["the trial's other arm"] = len(source) - len(order)
    used, group = np.unique(group[order], return_inverse=True)
    outcome = stack.outcome.response
    return Studies(
        stack.titles,
        source[order],
        arms.take(order),
        replace(outcome, values=outcome.values[order]),
        chance[order[order < n_trial]],
        *_models(stack, order, both_arms=len(arms.compared) == 2),
        group,
        labels[used],
        lost,
        stack.notes,
    )


def _naming_treatment(formula_a: str, formula_y: str, names: tuple[str, ...], engine: str) -> str:
    """Each arm has a model of its own, so the outcome's formula need not name the treatment."""
    outcome = parse_formula(formula_y, names, engine=engine, dot=names)
    others = [name for name in names if name not in outcome.response_columns]
    treatment = parse_formula(formula_a, names, engine=engine, dot=others)
    named = treatment.own_columns & set(outcome.columns)
    swapped = outcome.own_columns & set(treatment.columns)
    return formula_y if named or swapped else f"{formula_y} + {formula_a.partition('~')[0]}"


def _groups_formula(groups: Any, names: tuple[str, ...]) -> str | None:
    if groups is None:
        return None
    parts = list(groups) if isinstance(groups, list | tuple) else [groups]
    if not 0 < len(parts) <= MAX_GROUPS or not all(isinstance(part, str) for part in parts):
        raise OptionError(
            "groups must be the name of a column that every study has, a list of names, or a "
            "formula such as '~ sex + I(age > 65)'."
        )
    return " + ".join(f"C(`{p}`)" if p in names else p.strip().removeprefix("~") for p in parts)


def _check_baseline_only(stack: Stack) -> None:
    responses = stack.formulas["treatment"].own_columns | stack.formulas["outcome"].own_columns
    for role, formula in stack.formulas.items():
        if not formula.response and (misused := responses.intersection(formula.columns)):
            raise FormulaError(
                f"{role} uses {min(misused)!r}. Only what is known before treatment belongs there."
            )


def _check_outcomes_alike(stack: Stack) -> None:
    """Refuse an outcome that one study plainly records otherwise, which would look like bias."""
    outcome = stack.outcome.response
    if outcome.levels:
        return
    found = [pd.unique(part) for part in np.split(outcome.values, stack.bounds[1:-1])]
    few = [k for k, values in enumerate(found) if len(values) <= 2]
    # A rare count may well have two values in a small study, and more in a large one.
    if few and (len(few) == len(found) or (outcome.values % 1).any()):
        values = " and ".join(f"{value:g}" for value in sorted(found[few[0]]))
        raise DataError(
            f"The outcome {outcome.name!r} is only ever {values} in {stack.titles[few[0]]}, but "
            "has other values elsewhere. Record it in the same way in every study."
        )


def _cross(factors: Sequence[Variable], n_rows: int) -> tuple[Ints, pd.Index]:
    """Each row's position among the combinations of levels that occur, and their labels."""
    codes = np.zeros(n_rows, dtype=np.intp)
    for factor in factors:
        combined = codes * len(factor.levels) + factor.values.astype(np.intp)
        codes, distinct = pd.factorize(combined, sort=True)
        if len(distinct) > MAX_GROUPS:
            raise DataError(
                f"With {factor.name!r} there are {len(distinct):,} groups, and the limit is "
                f"{MAX_GROUPS}. Cut a measurement into a few, as in groups='~ I(age > 65)'."
            )
    prefixes = [f"{factor.name}=" * (len(factors) > 1) for factor in factors]
    labels = [
        ", ".join(p + f.levels[int(f.values[row])] for p, f in zip(prefixes, factors, strict=True))
        for row in np.unique(codes, return_index=True)[1]
    ]
    return codes, pd.Index(labels, name=factors[0].name if len(factors) == 1 else "group")


def _canonical_order(stack: Stack, source: Ints, arms: Arms) -> Ints:
    """The rows of the compared arms, in an order that depends on their values alone.

    A seed then gives one answer, however the caller's rows were sorted.
    """
    variables = {v.name: v.values for v in stack.treatment.variables + stack.outcome.variables}
    # Categories break ties last, so that relabelling them seldom changes the order.
    coded = {v.name for v in stack.treatment.variables + stack.outcome.variables if v.levels}
    names = sorted(variables, key=lambda name: (name in coded, name), reverse=True)
    keys = [stack.outcome.response.values, *(variables[name] for name in names)]
    order = np.lexsort([*keys, arms.codes, source])
    return order[np.isin(arms.codes[order], arms.compared)]


def _models(
    stack: Stack, order: Ints, both_arms: bool
) -> tuple[Predictors, Predictors, Predictors]:
    """The selection, treatment and outcome models' functions of the covariates."""
    own = stack.formulas["treatment"].own_columns
    shared: dict[bytes, Floats] = {}

    def take(values: Floats) -> Floats:
        taken = values[order]
        return shared.setdefault(taken.tobytes(), taken)

    def predictors(terms: Iterable[Term], variables: Iterable[Variable]) -> Predictors:
        columns = (take(values) for values in {id(t.values): t.values for t in terms}.values())
        varying = tuple(values for values in columns if np.ptp(values) > 0)
        covariates = (replace(v, values=take(v.values)) for v in variables if v.name not in own)
        return Predictors(varying, ()) | Predictors((), tuple(covariates))

    terms = stack.outcome_at(0) + stack.outcome_at(1) if both_arms else stack.outcome.terms
    treatment = predictors(stack.treatment.terms, stack.treatment.variables)
    outcome = predictors(terms, stack.outcome.variables)
    if "selection" in stack.formulas:
        return (
            predictors(stack.terms("selection"), stack.variables("selection")),
            treatment,
            outcome,
        )
    return treatment | outcome, treatment, outcome
