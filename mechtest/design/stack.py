"""Several frames, such as a trial and a cohort, under one coding of levels and transforms."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design.build import date_notes
from mechtest.design.checks import check_outcome, show
from mechtest.design.columns import Column
from mechtest.design.effects import terms_at
from mechtest.design.formulas import Formula, parse_formula, parse_pair
from mechtest.design.frames import Frame
from mechtest.design.model_frame import ModelFrame
from mechtest.design.rows import RowOptions, Rows, Table, read_columns, screen, with_levels
from mechtest.design.study import Model, Term, Variable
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
    allocation
        The chance of treatment in each row of the first frame, if a column gave it.
    lost
        For each frame, the number of rows left out for each cause.
    """

    titles: tuple[str, ...]
    bounds: Ints
    treatment: Model
    outcome: Model
    formulas: Mapping[str, Formula]
    allocation: Floats | None
    lost: Mapping[str, Mapping[str, int]]
    notes: tuple[str, ...]
    model_frame: ModelFrame

    def terms(self, role: str) -> tuple[Term, ...]:
        """The design of a further formula."""
        return self.model_frame.terms(self.formulas[role])

    def variables(self, role: str) -> tuple[Variable, ...]:
        """The untransformed columns of a further formula."""
        return self.model_frame.variables(self.formulas[role])

    def categories(self, role: str) -> tuple[Variable, ...]:
        """Each factor of a further formula, such as ``I(age > 65)``, with a level per value."""
        factors = self.formulas[role].factors.values()
        return tuple(self.model_frame.groups(factor) for factor in factors)

    def outcome_at(self, level: int) -> tuple[Term, ...]:
        """The outcome's terms, had every row had the given level of the treatment."""
        formulas = self.formulas
        return terms_at(self.model_frame, formulas["treatment"], formulas["outcome"], level)


def build_stack(
    formula_a: str,
    formula_y: str,
    frames: Mapping[str, Any],
    further: Mapping[str, str],
    options: RowOptions,
) -> Stack:
    """Stack frames and evaluate formulas on all their rows. The treatment may be constant.

    Parameters
    ----------
    frames
        The tables, each under the title that messages call it, such as "the trial".
    further
        Formulas without a response, by role, such as ``{"selection": "age + sex"}``. A column's
        name will do.
    options
        The ``allocation`` among them belongs to the first frame.
    """
    sources = {title: Frame(data, title) for title, data in frames.items()}
    engine = options.engine
    # With every frame's names known, a column that one lacks is reported for that frame.
    names = tuple(dict.fromkeys(name for frame in sources.values() for name in frame.names))
    reserved = options.allocation if isinstance(options.allocation, str) else None
    dot = [name for name in _shared_columns(sources.values()) if name != reserved]
    treatment, outcome = parse_pair(formula_a, formula_y, names, engine=engine, dot=dot)
    formulas = {"treatment": treatment, "outcome": outcome}
    dot = [
        name for name in dot if name not in treatment.response_columns + outcome.response_columns
    ]
    for role, text in further.items():
        text = f"`{text}`" if isinstance(text, str) and text in names else text
        formulas[role] = parse_formula(text, names, engine=engine, has_response=False, dot=dot)

    parts: list[Rows] = []
    for frame in sources.values():
        own = replace(options, allocation=None) if parts else options
        parts.append(screen(frame, read_columns(frame, list(formulas.values())), own).arrange())
    bounds = np.cumsum([0, *(len(part.table.rows) for part in parts)])
    columns = {
        name: _concatenate([part.table.columns[name] for part in parts], list(sources))
        for name in parts[0].table.columns
    }
    model_frame = ModelFrame(Table.of(columns, names), treatment.engine, options.context)
    models = model_frame.model(treatment), model_frame.model(outcome)
    check_outcome(models[1].response)
    return Stack(
        tuple(sources),
        bounds,
        *models,
        formulas,
        parts[0].numbers.get("allocation"),
        {title: part.lost for title, part in zip(sources, parts, strict=True)},
        date_notes(model_frame.table, list(formulas.values())),
        model_frame,
    )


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
