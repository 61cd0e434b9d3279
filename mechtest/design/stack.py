"""Several frames, such as a trial and a cohort, under one coding of levels and transforms."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design.columns import Column
from mechtest.design.effects import terms_at
from mechtest.design.engines import EngineName
from mechtest.design.evaluation import Evaluator
from mechtest.design.factors import with_levels
from mechtest.design.formulas import Formula, parse_formula, parse_pair
from mechtest.design.frames import Frame
from mechtest.design.responses import check_outcome
from mechtest.design.rows import Table, check_rows_left, complete_rows, date_notes, read_columns
from mechtest.design.scope import Context
from mechtest.design.study import Model, Term, Variable
from mechtest.design.text import show
from mechtest.design.weights import read_numbers, take_numbers
from mechtest.errors import DataError


@dataclass(frozen=True, eq=False)
class Stack:
    """The usable rows of each frame, one frame after another, each in its own order.

    It refers to the caller's functions, so results should keep its arrays and not the stack.

    Attributes
    ----------
    bounds
        Frame ``s`` has the rows ``bounds[s]:bounds[s + 1]``.
    formulas
        The parsed formulas: "treatment", "outcome", and each further one by its role.
    numbers
        For each frame, the options that were read from it, on its own rows.
    lost
        For each frame, the number of rows left out for each cause.
    """

    titles: tuple[str, ...]
    bounds: Ints
    treatment: Model
    outcome: Model
    formulas: Mapping[str, Formula]
    numbers: Mapping[str, Mapping[str, Floats]]
    lost: Mapping[str, Mapping[str, int]]
    notes: tuple[str, ...]
    evaluator: Evaluator

    def terms(self, role: str) -> tuple[Term, ...]:
        """The design of a further formula."""
        return self.evaluator.terms(self.formulas[role])

    def variables(self, role: str) -> tuple[Variable, ...]:
        """The untransformed columns of a further formula."""
        return self.evaluator.variables(self.formulas[role])

    def categories(self, role: str) -> tuple[Variable, ...]:
        """Each factor of a further formula, such as ``I(age > 65)``, with a level per value."""
        factors = self.formulas[role].factors.values()
        return tuple(self.evaluator.category(factor) for factor in factors)

    def outcome_at(self, level: int) -> tuple[Term, ...]:
        """The outcome's terms, had every row had the given level of the treatment."""
        formulas = self.formulas
        return terms_at(self.evaluator, formulas["treatment"], formulas["outcome"], level)


def build_stack(
    formula_a: str,
    formula_y: str,
    frames: Mapping[str, Any],
    *,
    further: Mapping[str, str] | None = None,
    numbers: Mapping[str, Mapping[str, Any]] | None = None,
    engine: EngineName = "formulaic",
    context: Context,
) -> Stack:
    """Stack frames and evaluate formulas on all their rows. The treatment may be constant.

    Parameters
    ----------
    frames
        The tables, each under the title that messages call it, such as "the trial".
    further
        Formulas without a response, by role, such as ``{"selection": "age + sex"}``. A column's
        name will do.
    numbers
        Numeric options, by frame and role, each a column's name or an array, such as
        ``{"the trial": {"allocation": "p"}}``.
    """
    sources = {title: Frame(data, title) for title, data in frames.items()}
    numbers = numbers or {}
    # With every frame's names known, a column that one lacks is reported for that frame.
    names = tuple(dict.fromkeys(name for frame in sources.values() for name in frame.names))
    reserved = {n for options in numbers.values() for n in options.values() if isinstance(n, str)}
    dot = [name for name in _shared_columns(sources.values()) if name not in reserved]
    treatment, outcome = parse_pair(formula_a, formula_y, names, engine=engine, dot=dot)
    formulas = {"treatment": treatment, "outcome": outcome}
    dot = [
        name for name in dot if name not in treatment.response_columns + outcome.response_columns
    ]
    for role, text in (further or {}).items():
        text = f"`{text}`" if isinstance(text, str) and text in names else text
        formulas[role] = parse_formula(text, names, engine=engine, has_response=False, dot=dot)

    tables, taken, lost = [], {}, {}
    for title, frame in sources.items():
        columns = read_columns(frame, list(formulas.values()))
        options = {r: read_numbers(frame, r, given) for r, given in numbers.get(title, {}).items()}
        needed = [*columns.values(), *options.values()]
        keep, lost[title] = complete_rows(frame.n_rows, needed)
        check_rows_left(keep, lost[title], needed, title)
        tables.append(Table.take(columns, np.flatnonzero(keep), names))
        taken[title] = take_numbers(options, tables[-1].rows)

    bounds = np.cumsum([0, *(len(table.rows) for table in tables)])
    columns = {
        name: _concatenate([table.columns[name] for table in tables], list(sources))
        for name in tables[0].columns
    }
    table = Table(columns, np.arange(bounds[-1]), names, int(bounds[-1]))
    evaluator = Evaluator(table, engine=engine, context=context)
    models = evaluator.model(treatment), evaluator.model(outcome)
    check_outcome(models[1].response)
    notes = date_notes(table, list(formulas.values()))
    return Stack(tuple(sources), bounds, *models, formulas, taken, lost, notes, evaluator)


def _shared_columns(frames: Collection[Frame]) -> list[str]:
    first = next(iter(frames))
    return [name for name in first.columns if all(name in frame.columns for frame in frames)]


def _concatenate(parts: Sequence[Column], titles: Sequence[str]) -> Column:
    contents = [_content(part) for part in parts]
    for part, title, content in zip(parts, titles, contents, strict=True):
        if content != contents[0]:
            labels = part.levels or parts[0].levels
            raise DataError(
                f"{part.name!r} holds {contents[0]} in {titles[0]}, but {content} in {title}"
                f"{f' (the labels are {show(labels)})' if labels else ''}. Code it alike in both."
            )
    name, kinds = parts[0].name, {part.kind for part in parts}
    if not any(part.is_coded for part in parts):
        kind = parts[0].kind if len(kinds) == 1 else "number" if "number" in kinds else "integer"
        return Column(name, kind, np.concatenate([part.values for part in parts]))

    declared = [part.levels for part in parts if part.kind == "category"]
    parts = [part.as_category() for part in parts]
    every = dict.fromkeys(level for part in parts for level in part.levels)
    complete = [levels for levels in declared if len(levels) == len(every)]
    levels = complete[0] if complete else tuple(sorted(every, key=_sort_key))
    codes = np.concatenate([with_levels(part, levels).values for part in parts])
    return Column(name, "category" if declared else "text", codes, levels)


def _content(column: Column) -> str:
    if column.is_coded:
        return "numbers" if isinstance(column.levels[0], int | float) else "labels"
    return {"date": "dates", "duration": "durations"}.get(column.kind, "numbers")


def _sort_key(level: Any) -> Any:
    return level if isinstance(level, int | float) else str(level)
