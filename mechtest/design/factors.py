"""Factors evaluated on a table: numbers, a basis of several columns, or a category."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints
from mechtest.design.columns import Column, read_column
from mechtest.design.engines import Engine, transforms_of
from mechtest.design.expressions import Factor
from mechtest.design.rows import Table
from mechtest.design.scope import Categorical, Context, Scope
from mechtest.design.text import check_spelling, check_text, show
from mechtest.errors import DataError, FormulaError, MechtestError

_MOST_REPEATS = 1_000_000


@dataclass
class Coding:
    """What is learnt from the pooled rows, and must be the same wherever formulas are evaluated.

    Whatever is absent is learnt from the rows at hand and added.

    Attributes
    ----------
    levels
        The levels of each category and of each two-valued response. The key is the column's name
        for ``x`` and ``C(x, ...)``, and otherwise the factor's label. A numeric response with
        no levels, ``()``, is a number however few values the rows at hand have.
    states
        The state of each transform, by the source of its call, such as ``"center(age)"``.
    """

    levels: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    states: dict[str, Any] = field(default_factory=dict)

    def code(self, key: str, column: Column) -> Column:
        """The column as a category with the agreed levels."""
        column = column.as_category()
        return with_levels(column, self.levels.setdefault(key, column.levels))


@dataclass(frozen=True)
class Category:
    """A factor that is coded by contrasts."""

    column: Column
    contrast: Any = None
    spans_intercept: bool = True


@dataclass(frozen=True)
class Basis:
    """A factor of several numeric columns. ``reference`` is dropped beside an intercept."""

    columns: Mapping[Any, Floats]
    spans_intercept: bool = False
    reference: Any = None


Value = Column | Category | Basis


def with_levels(column: Column, levels: Sequence[Any]) -> Column:
    """Recode a category. A value outside ``levels`` is an error, never the reference."""
    if tuple(levels) == column.levels:
        return column
    position = {level: i for i, level in enumerate(levels)}
    column = column.without_unused_levels()
    if unknown := [level for level in column.levels if level not in position]:
        raise DataError(
            f"{column.name!r} has the value {show(unknown)}, which is not among its levels "
            f"{show(list(levels))}. Add it to them, or recode those rows."
        )
    codes = np.array([position[level] for level in column.levels], dtype=np.intp)
    return replace(column, values=codes[column.values], levels=tuple(levels))


def repeats(counts: Floats, total: float) -> Floats:
    """Each row's count or, past a ``total`` of a million, a whole number in proportion to it."""
    return np.ceil(counts * min(1.0, _MOST_REPEATS / total))


def repeated_rows(counts: Floats) -> Ints:
    """Each row's position, as often as it `repeats`."""
    return np.repeat(np.arange(len(counts)), repeats(counts, counts.sum()).astype(np.intp))


class Factors:
    """Evaluates each factor once."""

    def __init__(self, table: Table, engine: Engine, context: Context, coding: Coding) -> None:
        self.table, self.engine, self.context, self.coding = table, engine, context, coding
        self.values: dict[str, Value] = {}
        self._agreed = frozenset(coding.levels)

    def __call__(self, factor: Factor, *, is_response: bool = False) -> Value:
        if factor.label not in self.values:
            self.values[factor.label] = self._evaluate(factor, is_response)
        return self.values[factor.label]

    def _evaluate(self, factor: Factor, is_response: bool) -> Value:
        key = factor.column or factor.label
        value = self.table.columns[key] if factor.code is None else self._run(factor)
        if isinstance(value, Column) and value.is_coded:
            if key not in self._agreed:
                check_text(value, is_response=is_response)
                check_spelling(value)
            return Category(self.coding.code(key, value))
        return value

    @cached_property
    def _ranks(self) -> tuple[Ints, Ints] | None:
        """The permutations into the caller's order of rows and back, if that order differs."""
        rows = self.table.rows
        if (rows[1:] > rows[:-1]).all():
            return None
        used = np.zeros(self.table.n_given, dtype=bool)
        used[rows] = True
        back = (np.cumsum(used) - 1)[rows]
        forth = np.empty_like(back)
        forth[back] = np.arange(len(back))
        return forth, back

    def _run(self, factor: Factor) -> Value:
        table = self.table
        columns = {name: table.columns[name] for name in factor.columns}
        if factor.is_arithmetic:
            for column in columns.values():
                check_spelling(column)
        # A function may depend on the order of rows, so it gets them as the caller had them.
        ranks = None if factor.is_arithmetic else self._ranks
        states = self.coding.states
        try:
            known = set(states)
            result = self._execute(factor, ranks[0] if ranks else None)
            if table.counts is not None and set(states) != known:
                for source in set(states) - known:
                    del states[source]
                self._execute(factor, repeated_rows(table.counts))
                result = self._execute(factor, ranks[0] if ranks else None)
            return self._interpret(factor, result, ranks[1] if ranks else None)
        except MechtestError:
            raise
        except Exception as error:  # The formula is the caller's code, and may raise anything.
            for column in columns.values():
                check_text(column)
            raise FormulaError(
                f"Cannot evaluate {factor.label!r}: {type(error).__name__}: {error}"
            ) from error

    def _execute(self, factor: Factor, rows: Ints | None) -> Any:
        assert factor.code is not None
        table = self.table
        columns = {name: table.columns[name] for name in factor.columns}
        if rows is not None:
            columns = {name: replace(c, values=c.values[rows]) for name, c in columns.items()}
        lengths = (len(table.rows), table.n_given) if table.is_whole else ()
        transforms = transforms_of(self.engine)
        scope = Scope(columns, table.names, self.context, transforms, self.coding.states, lengths)
        with np.errstate(all="ignore"):
            return eval(factor.code, {"__scope__": scope})

    def _interpret(self, factor: Factor, result: Any, order: Ints | None) -> Value:
        if isinstance(result, Categorical):
            return self._category(factor, result, order)
        metadata = getattr(result, "__formulaic_metadata__", None)
        if metadata is not None:
            result = result.__wrapped__
            if metadata.kind.value == "categorical":
                return self._category(factor, Categorical(result), order)
        if not isinstance(result, dict | pd.DataFrame):
            if np.ndim(result) != 2:
                return self._column(factor, result, order)
            fields = getattr(metadata, "column_names", None) or range(np.shape(result)[1])
            result = dict(zip(fields, np.asarray(result).T, strict=True))
        parts = {
            name: self._column(factor, values, order)
            for name, values in result.items()
            if not str(name).startswith("__")
        }
        if any(part.is_coded for part in parts.values()):
            raise FormulaError(f"{factor.label!r} gives several columns, which must be numbers.")
        numbers = {name: part.values for name, part in parts.items()}
        if metadata is None:
            return Basis(numbers)
        return Basis(numbers, metadata.spans_intercept, metadata.drop_field)

    def _category(self, factor: Factor, marked: Categorical, order: Ints | None) -> Category:
        if factor.wrapped:
            column = self.table.columns[factor.wrapped]
        else:
            column = self._column(factor, marked.data, order)
            from_integers = all(self.table.columns[c].kind == "integer" for c in factor.columns)
            if from_integers and column.kind == "number" and not (column.values % 1).any():
                column = replace(column, kind="integer")
        check_spelling(column)
        column = self.coding.code(factor.column or factor.label, column)
        if marked.levels is not None:
            present = set(column.levels)
            column = with_levels(column, [level for level in marked.levels if level in present])
        contrast = marked.contrast if marked.contrasts is None else marked.contrasts
        return Category(column, contrast, marked.spans_intercept)

    def _column(self, factor: Factor, result: Any, order: Ints | None) -> Column:
        n_rows = len(self.table.rows)
        if np.shape(result) != (n_rows,):
            raise FormulaError(f"{factor.label!r} must give one value for each row.")
        series = result if isinstance(result, pd.Series) else pd.Series(result, copy=False)
        # A function that sorts or groups may hand the rows back in another order.
        if not series.index.is_monotonic_increasing and series.index.isin(range(n_rows)).all():
            series = series.sort_index(kind="stable")
        column = read_column(factor.label, series).take(
            np.arange(n_rows) if order is None else order
        )
        bad = column.missing() if column.is_coded else ~np.isfinite(column.values)
        if bad.any():
            row = np.flatnonzero(bad)[:1]
            example = ", ".join(
                f"{name} = {self.table.columns[name].take(row).to_series().tolist()[0]!r}"
                for name in factor.columns
            )
            raise DataError(
                f"{factor.label!r} is infinite or undefined in {np.count_nonzero(bad):,} rows, "
                f"such as where {example}. Change the transform, or leave those rows out first."
            )
        return column
