"""A plan's formulas, checked, and the columns that they make of any table of rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints
from mechtest.design.build import study_of
from mechtest.design.checks import check_outcome, check_treatment
from mechtest.design.columns import Column
from mechtest.design.engines import mask, scaled
from mechtest.design.formulas import Formula, parse_formula, parse_pair
from mechtest.design.model_frame import Coding, ModelFrame
from mechtest.design.rows import Rows, Table
from mechtest.design.study import Model, Study, Variable
from mechtest.errors import DataError, FormulaError, MechtestError, OptionError, UnknownColumnError
from mechtest.glm.families import Family, choose_family
from mechtest.glm.flexible import MAX_COLUMNS, Flexible, Scale, every_term
from mechtest.glm.working import Layout
from mechtest.sites.fields import PlanFields
from mechtest.sites.rows import is_indicator, made_up_rows
from mechtest.sites.transforms import Transform, check_transform


class Formulas:
    """A plan's two formulas, parsed and checked against the list of transforms."""

    def __init__(self, plan: PlanFields) -> None:
        self.plan = plan
        self.names = tuple(sorted([*plan.levels, *plan.scales]))
        try:
            self.pair = parse_pair(plan.formula_a, plan.formula_y, self.names)
        except UnknownColumnError as error:
            hint = "A plan's columns are those in its levels and scales."
            raise FormulaError(f"{error} {hint}") from None
        factors = [f for each in self.pair for f in (each.response, *each.factors.values()) if f]
        self.transforms = {f.label: check_transform(f, self.names) for f in factors}
        for transform in self.transforms.values():
            _check_kinds(transform, plan)
        for formula in self.pair:
            _check_removed_terms(formula.text, self.names)
        exposure = [] if plan.exposure is None else [plan.exposure]
        self.columns = sorted({*self.pair[0].columns, *self.pair[1].columns, *exposure})

    def every_flexible_term(self) -> list[tuple[str, ...]]:
        """Each variable on a right-hand side, and each pair of those that share a formula."""
        return every_term(*(formula.covariates for formula in self.pair))

    def model_frame(self, table: Table) -> ModelFrame:
        """One that learns nothing from the rows, so that a row's columns depend on it alone."""
        scales = self.plan.scales
        levels: dict[str, tuple[Any, ...]] = dict.fromkeys(scales, ()) | self.plan.levels
        for label, transform in self.transforms.items():
            if transform.factor.column is None:
                levels[label] = (False, True) if transform.kind == "comparison" else ()

        def center(x: pd.Series) -> pd.Series:
            return scaled(x, scales[str(x.name)][0], 1.0)

        def scale(x: pd.Series) -> pd.Series:
            return scaled(x, *scales[str(x.name)])

        context = {"center": center, "scale": scale, "standardize": scale}
        return ModelFrame(table, self.pair[0].engine, context, Coding(levels))


def _check_removed_terms(text: str, names: tuple[str, ...]) -> None:
    """A term after a minus is never run, but no plan that a site approves should hold code."""
    signs = zip(text, mask(text), strict=True)
    added = "".join("+" if masked == "-" else char for char, masked in signs)
    for factor in parse_formula(added, names).factors.values():
        check_transform(factor, names)


def _check_kinds(transform: Transform, plan: PlanFields) -> None:
    label = transform.factor.label
    for name in transform.factor.columns:
        levels = plan.levels.get(name)
        if transform.kind == "category" and levels is None:
            raise FormulaError(f"{label!r} is a category, so {name!r} belongs in levels.")
        if transform.kind in ("power", "function") and levels is not None:
            raise FormulaError(f"{label!r} needs a number, so {name!r} belongs in scales.")
        if transform.kind == "arithmetic" and levels and not is_indicator(levels):
            raise FormulaError(f"{label!r} needs numbers, and {name!r} is a category.")
        if transform.kind != "comparison":
            continue
        if levels and transform.constants[0] not in levels:
            raise FormulaError(f"{label!r} must compare {name!r} with one of its levels.")
        if not levels and isinstance(transform.constants[0], str):
            raise FormulaError(f"{label!r} names a label, so {name!r} belongs in levels.")


@dataclass(frozen=True, eq=False)
class Evaluated:
    """Some rows under a plan: as they were read, and as the two models see them."""

    model_frame: ModelFrame
    study: Study


class Recipe:
    """The columns of a summary: the formulas' own, the flexible terms, and the outcome.

    Attributes
    ----------
    made_up
        Rows invented from the plan. They give the names of the terms, and their structure.
    layout, flexible, families
        As in a pooled fit.
    names, n_own
        The names of the columns, and how many of them are the formulas' own.
    to_table
        Picks the layout's table from the columns. A treatment that is also a term is in the table
        twice and is sent once. The intercept is not sent, and has a row of zeros.
    """

    def __init__(self, plan: PlanFields) -> None:
        self.plan, self.formulas = plan, Formulas(plan)
        allowed = set(self.formulas.every_flexible_term())
        if unknown := [term for term in plan.flexible if term not in allowed]:
            raise OptionError(
                f"{':'.join(unknown[0])!r} cannot be a flexible term. Each is a variable on the "
                "right of a formula, or two from the same formula, as in 'age:sex'."
            )
        self.variables = sorted({name for term in plan.flexible for name in term})
        self.made_up = self.evaluate(made_up_rows(plan, self.formulas.transforms.values()))
        study = self.made_up.study
        check_treatment(study.treatment.response)
        check_outcome(study.outcome.response)
        self.families = (
            _family(plan.family_a, study.treatment, "family_a"),
            _family(plan.family_y, study.outcome, "family_y"),
        )
        self.layout = Layout(study, self.families, flexible=True)
        self.order = [variable.name for variable in self.layout.variables(study)]
        self.flexible = Flexible.of(
            list(map(self._scale, self.order)),
            lines=[i for i, name in enumerate(self.order) if self._lacks_line(name)],
            terms=[tuple(map(self.order.index, term)) for term in dict.fromkeys(plan.flexible)],
        )
        if self.flexible.width > MAX_COLUMNS:
            raise OptionError(
                f"The flexible terms make {self.flexible.width:,} columns, and the limit is "
                f"{MAX_COLUMNS}. Name fewer in flexible=, as in ['age', 'age:dose']."
            )
        first, own = self._own_columns()
        self.n_own = len(own)
        self.names = (
            *own.values(),
            *self.flexible.names(list(map(self._standard_names, self.order))),
            study.outcome.response.name,
        )
        self._own = list(own)
        self.to_table = np.zeros((self.layout.width, len(self.names)))
        self.to_table[:-1, : self.n_own] = np.equal.outer(first, self._own)
        self.to_table[-1, -1] = 1

    def responses(self, side: int) -> Ints:
        """The positions of the treatment's columns (side 0) or of the outcome's (1)."""
        return self.to_table[self.layout.responses_of[side]].argmax(axis=1)

    def evaluate(self, rows: Rows) -> Evaluated:
        """The study that the plan makes of some rows."""
        table = rows.table
        model_frame = self.formulas.model_frame(table)
        for label, transform in self.formulas.transforms.items():
            try:
                model_frame.value(transform.factor)
            except MechtestError:  # Its own message quotes a row.
                raise DataError(
                    f"{label!r} is infinite or undefined in some rows. Correct them, leave them "
                    "out, or ask for a plan with another transform."
                ) from None
        variables = {name: self._variable(table.columns[name]) for name in self.variables}
        if (exposure := self.plan.exposure) is not None:
            times = table.columns[exposure].values
            rows = replace(rows, numbers={"exposure": times}, options={"exposure": exposure})
        study = study_of(rows, self.formulas.pair, model_frame)
        treatment, outcome = (
            replace(
                model, variables=tuple(v for n, v in variables.items() if n in formula.covariates)
            )
            for model, formula in zip(study.models, self.formulas.pair, strict=True)
        )
        study = replace(study, treatment=treatment, outcome=outcome)
        return Evaluated(model_frame, study)

    def columns(self, study: Study) -> Floats:
        """The columns whose sums are sent, of shape (columns, rows)."""
        table = self.layout.table(study, slice(None))
        out = np.empty((len(self.names), table.shape[1]))
        out[: self.n_own], out[-1] = table[self._own], table[-1]
        with np.errstate(over="ignore", invalid="ignore"):
            self.flexible.fill(out[self.n_own : -1], self.layout.variables(study), slice(None))
        if not (usable := (np.abs(out) < 1e40).all(axis=1)).all():
            raise DataError(
                f"{self.names[usable.argmin()]!r} has values too large to compute with. Check its "
                "units and the plan's scale, and set codes for missing values to NaN."
            )
        return out

    def n_steps(self, round: int) -> int | None:
        """How many steps a later round's question has. None if the plan has no later rounds."""
        # With an exposure the unweighted sums give no fit, so round 2 comes before any step.
        return None if self.families[1].is_linear else round - 1 - (self.plan.exposure is not None)

    @cached_property
    def numbers_sent(self) -> Mapping[bool, int]:
        """How many means and products a summary holds, by whether it is short."""
        size, rest = len(self.names), len(self.names) - self.n_own
        full = size + size * (size + 1) // 2
        return {False: full, True: full - rest * (rest + 1) // 2 + 1}

    def _variable(self, column: Column) -> Variable:
        levels = self.plan.levels.get(column.name)
        if levels is None:
            return Variable(column.name, column.values)
        codes = Coding({column.name: levels}).code(column.name, column).values
        return Variable(column.name, codes.astype(float), tuple(map(str, levels)))

    def _scale(self, name: str) -> Scale:
        if name in self.plan.levels:
            count = len(self.plan.levels[name])
            return Scale(np.zeros(count), np.ones(count))
        center, spread = self.plan.scales[name]
        return Scale(np.array([center]), np.array([spread]), knots=())

    def _standard_names(self, name: str) -> list[str]:
        levels = self.plan.levels.get(name)
        return [f"{name}[{level}]" for level in levels[:-1]] if levels else [f"z({name})"]

    def _lacks_line(self, name: str) -> bool:
        users = [formula for formula in self.formulas.pair if name in formula.covariates]
        return not all(_has_main_effect(formula, name) for formula in users)

    def _own_columns(self) -> tuple[list[int], dict[int, str]]:
        """Where each term and treatment column is first found in the table, and those names."""
        study, layout = self.made_up.study, self.layout
        names: dict[int, str] = {}
        constant = set()
        for model, positions in zip((study.treatment, study.outcome), layout.terms_of, strict=True):
            names |= dict(zip(positions, model.term_names, strict=True))
            constant |= {i for i, t in zip(positions, model.terms, strict=True) if not t.variables}
        first = list(range(len(names)))
        table, response = layout.table(study, slice(None)), study.treatment.response
        for level, position in enumerate(layout.responses_of[0]):
            first.append(int((table == table[position]).all(axis=1).argmax()))
            suffix = f"[{response.levels[level]}]" if len(response.levels) > 2 else ""
            names.setdefault(first[-1], response.name + suffix)
        return first, {i: name for i, name in sorted(names.items()) if i not in constant}


@lru_cache(maxsize=16)
def _recipe(fingerprint: str, plan: PlanFields) -> Recipe:
    return Recipe(plan.model_copy(deep=True))


def recipe_of(plan: Any) -> Recipe:
    """The recipe of a plan, or of the plan in a file."""
    read = PlanFields.load(plan)
    return _recipe(read.fingerprint, read)


def _has_main_effect(formula: Formula, name: str) -> bool:
    return any(len(term) == 1 and formula.factors[term[0]].column == name for term in formula.terms)


def _family(name: str, model: Model, option: str) -> Family:
    response = model.response
    if not response.levels:  # Each site checks the range of its own values.
        response = replace(response, values=np.array([0.5]))
    return choose_family(name, response, option=option, exposure=model.offset is not None)
