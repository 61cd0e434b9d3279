"""Several frames as one table, so that their levels and transforms are coded alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Bools, Ints
from mechtest.design.columns import Column
from mechtest.design.evaluation import Evaluator
from mechtest.design.factors import Basis, Category, with_levels
from mechtest.design.formulas import Formula, parse_formula
from mechtest.design.frames import Frame
from mechtest.design.rows import check_rows_left, complete_rows, read_columns
from mechtest.design.text import check_spelling, check_text, show
from mechtest.errors import DataError, FormulaError, OptionError

MAX_GROUPS = 100

_CONTENT = {"date": "dates", "duration": "durations", "text": "labels", "category": "labels"}


@dataclass(frozen=True, eq=False)
class Stack:
    """The columns of several frames, end to end.

    ``source`` is the position of each row's frame, and ``keep`` marks the complete rows.
    """

    columns: dict[str, Column]
    source: Ints
    keep: Bools
    lost: dict[str, int]


@dataclass(frozen=True, eq=False)
class Groups:
    """Subgroups, and each row's position among them."""

    labels: pd.Index
    codes: Ints


def stack(
    frames: Sequence[Frame], formulas: Sequence[Formula], first_needs: Sequence[Column] = ()
) -> Stack:
    """Read the formulas' columns from each frame. The first must have ``first_needs`` too."""
    parts = [read_columns(frame, formulas) for frame in frames]
    masks, lost = [], {}
    for frame, columns in zip(frames, parts, strict=True):
        needed = [*columns.values(), *(first_needs if frame is frames[0] else ())]
        keep, causes = complete_rows(frame.n_rows, needed)
        try:
            check_rows_left(keep, causes, needed)
        except DataError as error:
            raise DataError(f"In {frame.title}: {error}") from None
        masks.append(keep)
        lost.update({f"{cause} in {frame.title}": count for cause, count in causes.items()})
    joined = {name: _join([part[name] for part in parts], frames) for name in parts[0]}
    source = np.repeat(np.arange(len(frames)), [frame.n_rows for frame in frames])
    return Stack(joined, source, np.concatenate(masks), lost)


def _join(parts: Sequence[Column], frames: Sequence[Frame]) -> Column:
    name, kinds = parts[0].name, {part.kind for part in parts}
    contents = [_content(part) for part in parts]
    for content, frame in zip(contents, frames, strict=True):
        if content != contents[0]:
            for part in parts:
                check_text(part)
            raise DataError(
                f"{name!r} holds {contents[0]} in {frames[0].title} but {content} in "
                f"{frame.title}. Record it in the same way in both."
            )
    if not any(part.is_coded for part in parts):
        mixed: Any = "number" if "number" in kinds else "integer"
        values = np.concatenate([part.values for part in parts])
        return Column(name, kinds.pop() if len(kinds) == 1 else mixed, values)

    # An order that the caller declared decides, for one thing, which arm is the treated one.
    declared = [part.levels for part in parts if part.kind == "category"]
    coded = [part.as_category() for part in parts]
    found = [level for part in coded for level in part.levels]
    if contents[0] == "numbers":
        levels = tuple(dict.fromkeys(sorted(found) if _ascending(declared) else found))
    else:
        first = max(declared, key=len, default=())
        levels = tuple(dict.fromkeys([*first, *sorted(found, key=str)]))
    codes = [_recoded(part, levels) for part in coded]
    return Column(name, "category" if declared else "text", np.concatenate(codes), levels)


def _ascending(orders: Sequence[tuple[Any, ...]]) -> bool:
    return all(list(levels) == sorted(levels) for levels in orders)


def _content(column: Column) -> str:
    if column.kind == "category" and all(isinstance(level, Real) for level in column.levels):
        return "numbers"
    return _CONTENT.get(column.kind, "numbers")


def _recoded(column: Column, levels: tuple[Any, ...]) -> Ints:
    return np.where(column.missing(), -1, with_levels(column, levels).values)


def parse_groups(groups: Any, names: tuple[str, ...], engine: str) -> Formula:
    """The formula that a column's name, a list of names or a right-hand side stands for."""
    parts = list(groups) if isinstance(groups, list | tuple) else [groups]
    if not 0 < len(parts) <= MAX_GROUPS or not all(isinstance(part, str) for part in parts):
        raise OptionError(
            "groups must be the name of a column that every study has, a list of names, or a "
            "formula such as '~ sex + I(age > 65)'."
        )
    text = " + ".join(f"C(`{part}`)" if part in names else part for part in parts)
    formula = parse_formula(text, names, engine=engine, has_response=False)
    if not formula.factors:
        raise FormulaError(f"groups={groups!r} names no column.")
    return formula


def evaluate_groups(evaluator: Evaluator, formula: Formula) -> Groups:
    """Every combination that occurs of the values of the formula's factors."""
    columns = {}
    for factor in formula.factors.values():
        value = evaluator.factors(factor)
        if isinstance(value, Basis):
            raise FormulaError(f"{factor.label!r} gives several columns, so it defines no groups.")
        column = value.column if isinstance(value, Category) else value.as_category()
        check_spelling(column)
        columns[factor.wrapped or factor.label] = column
    codes = np.zeros(len(evaluator.table.rows), dtype=np.intp)
    for name, column in columns.items():
        codes, distinct = pd.factorize(codes * len(column.levels) + column.values, sort=True)
        if len(distinct) > MAX_GROUPS:
            raise DataError(
                f"With {name!r}, which has the values {show(column.levels, 3)}, there are "
                f"{len(distinct):,} groups, and the limit is {MAX_GROUPS}. Cut a measurement "
                "into a few, as in groups='~ I(age > 65)'."
            )
    examples = np.unique(codes, return_index=True)[1]
    values = [[column.levels[i] for i in column.values[examples]] for column in columns.values()]
    if len(columns) == 1:
        return Groups(pd.Index(values[0], name=next(iter(columns)), tupleize_cols=False), codes)
    labels = [
        ", ".join(f"{name}={value}" for name, value in zip(columns, row, strict=True))
        for row in zip(*values, strict=True)
    ]
    return Groups(pd.Index(labels, name="group"), codes)
