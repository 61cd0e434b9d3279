"""From a table to each model's columns. The engine computes them, and they are checked here."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints
from mechtest.design.checks import check_size, check_spelling, check_terms, check_text
from mechtest.design.columns import Column, read_column
from mechtest.design.engines import (
    Block,
    Category,
    Engine,
    Labels,
    MatrixFactor,
    Value,
    as_stateful,
    evaluate,
    lay_out,
    model_columns,
    part_of,
    transforms_of,
    unwrap,
)
from mechtest.design.expressions import Categorical, Context, Factor, Namespace, Placeholder
from mechtest.design.formulas import Formula
from mechtest.design.rows import Table, repeated_rows, with_levels
from mechtest.design.study import Model, Term, Variable
from mechtest.errors import DataError, FormulaError, MechtestError

# Cross-products hold squares, and flexible terms higher powers still.
_LARGEST = 1e100
# Text that is only read by an expression, such as a diagnosis code, is no covariate in itself.
_MOST_LEVELS_UNLISTED = 50
# An interaction of more categories is past the limit of terms, and takes many seconds to lay out.
_MOST_CROSSED = 8

PooledCall = Callable[[Any, Any], Any]
"""Stands for a call whose state is known. It is given the function and its first argument."""


def pooled_constant(value: Any, function: Any, argument: Any) -> Any:
    """With its first argument bound, the `PooledCall` of a statistic such as ``x.mean()``."""
    return value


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
    calls
        By their source, the statistics, and the transforms whose state was found elsewhere.
    states
        By the label of a factor, the engine's own state of the other transforms in it.
    """

    levels: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    calls: dict[str, PooledCall] = field(default_factory=dict)
    states: dict[str, dict[str, Any]] = field(default_factory=dict)

    def code(self, key: str, column: Column) -> Column:
        """The column as a category with the agreed levels."""
        column = column.as_category()
        return with_levels(column, self.levels.setdefault(key, column.levels))


class ModelFrame:
    """The checked value of each factor on one table, as in R, and the models made of them."""

    def __init__(
        self, table: Table, engine: Engine, context: Context, coding: Coding | None = None
    ) -> None:
        self.table, self.engine, self.context = table, engine, context
        self.coding = Coding() if coding is None else coding
        self.values: dict[str, Value] = {}
        self._agreed = frozenset(self.coding.levels)
        self._variables: dict[tuple[str, bool], Variable] = {}
        self._layouts: dict[Labels, tuple[Block, ...]] = {}
        self._blocks: dict[Block, list[Term]] = {}

    def model(self, formula: Formula, offset: Floats | None = None, *, n_envs: int = 1) -> Model:
        """The response, terms and variables of a formula.

        Evaluate the treatment's formula first: its response then is the outcome's variable too.
        """
        assert formula.response is not None
        response = self.response(formula.response)
        terms = self.terms(formula, n_envs=n_envs)
        return Model(formula.text, response, terms, self.variables(formula), offset)

    def response(self, factor: Factor) -> Variable:
        value = self.value(factor, is_response=True)
        if isinstance(value, MatrixFactor):
            if len(value.columns) != 1:
                raise FormulaError(f"The response {factor.label!r} must be a single column.")
            value = Column(factor.label, "number", next(iter(value.columns.values())))
        name = factor.column or factor.label
        if isinstance(value, Category):
            variable = _category_variable(name, value.column)
        else:
            _check_magnitude(name, value.values)
            variable = self._numeric_response(name, value)
        if factor.column:
            self._variables[name, bool(variable.levels)] = variable
            self._variables[name, False] = variable
        return variable

    def terms(self, formula: Formula, *, n_envs: int = 1) -> tuple[Term, ...]:
        """The columns of the model matrix. Limits of size are checked before it is built."""
        if formula.terms not in self._layouts:
            values = self._for_engine(formula.factors)
            layout = _checked_layout(self.engine, formula, values, n_envs)
            self._blocks |= self._build(formula, layout, values, n_envs)
            if not any(self._blocks[block] for block in layout):
                raise FormulaError(f"{formula.text!r} has no terms.")
            self._layouts[formula.terms] = layout
        return tuple(term for block in self._layouts[formula.terms] for term in self._blocks[block])

    def terms_with(self, formula: Formula, factor: Factor, value: Value) -> tuple[Term, ...]:
        """`terms`, with another value for a factor or, if it is one, for its column.

        Terms that do not read its columns are the same objects as before.
        """
        self.terms(formula)
        layout = self._layouts[formula.terms]
        other = ModelFrame(self.table, self.engine, self.context, self.coding)
        if factor.column and isinstance(value, Column):
            other.table = replace(self.table, columns={**self.table.columns, value.name: value})
            changed = value.name
        else:
            other.values[factor.label], changed = value, factor.label
        moves = {f.label for f in formula.factors.values() if changed in (f.label, *f.columns)}
        moving = [block for block in layout if any(label in moves for label, _ in block)]
        factors = {label: formula.factors[label] for block in moving for label, _ in block}
        other.values |= {label: self.values[label] for label in factors.keys() - moves}
        observed, values = self._for_engine(factors), other._for_engine(factors)
        for label in moves.intersection(factors):
            values[label] = _coded_like(observed[label], values[label], label, changed)
        blocks = self._blocks | other._build(formula, moving, values)
        return tuple(term for block in layout for term in blocks[block])

    def variables(self, formula: Formula) -> tuple[Variable, ...]:
        """The data columns on the right-hand side, sorted by name."""
        wrapped = {factor.wrapped for factor in formula.factors.values()}
        direct = {factor.column for factor in formula.factors.values()}
        variables = []
        for name in sorted(formula.covariates):
            column = self.table.columns[name]
            n_levels = len(self.coding.levels.get(name, column.levels))
            if name not in direct and n_levels > _MOST_LEVELS_UNLISTED:
                continue
            key = (name, column.is_coded or name in wrapped)
            if key not in self._variables:
                self._variables[key] = (
                    self.as_category(column) if key[1] else Variable(name, column.values)
                )
            variables.append(self._variables[key])
        return tuple(variables)

    def as_category(self, column: Column) -> Variable:
        """A column as a category with the agreed levels."""
        return _category_variable(column.name, self.coding.code(column.name, column))

    def groups(self, factor: Factor) -> Variable:
        """A factor with a level for each of its values, as for subgroups."""
        value = self.value(factor)
        if isinstance(value, MatrixFactor):
            raise FormulaError(f"{factor.label!r} gives several columns, so it names no groups.")
        column = value.column if isinstance(value, Category) else value.as_category()
        return _category_variable(factor.column or factor.label, column)

    def value(self, factor: Factor, *, is_response: bool = False) -> Value:
        """A factor's numbers, columns or levels. Each is evaluated once."""
        if factor.label not in self.values:
            key = factor.column or factor.label
            value = self.table.columns[key] if factor.code is None else self.run(factor)
            if isinstance(value, Column) and value.is_coded:
                if key not in self._agreed:
                    check_text(value, is_response=is_response)
                    check_spelling(value)
                value = Category(self.coding.code(key, value))
            self.values[factor.label] = value
        return self.values[factor.label]

    def run(self, factor: Factor) -> Value:
        """Evaluate an expression, without judging any labels that it gives."""
        table, coding = self.table, self.coding
        columns = [table.columns[name] for name in factor.columns]
        if factor.is_arithmetic:
            for column in columns:
                check_spelling(column)
        # A function may depend on the order of rows, so it gets them as the caller had them.
        forth, back = (None, None) if factor.is_arithmetic else self._callers_order
        try:
            known, is_new = dict(coding.calls), factor.label not in coding.states
            result = self._evaluate(factor, forth)
            has_learnt = len(coding.calls) > len(known) or (is_new and coding.states[factor.label])
            if table.counts is not None and has_learnt:
                coding.calls, coding.states[factor.label] = known, {}
                self._evaluate(factor, repeated_rows(table.counts))
                result = self._evaluate(factor, forth)
            return self._checked(factor, result, back)
        except MechtestError:
            raise
        except Exception as error:  # The formula is the caller's code, and may raise anything.
            for column in columns:
                check_text(column)
            raise FormulaError(
                f"Cannot evaluate {factor.label!r}: {type(error).__name__}: {error}"
            ) from error

    @cached_property
    def _callers_order(self) -> tuple[Ints, Ints] | tuple[None, None]:
        """The permutations into the caller's order of rows and back, if that order differs."""
        rows = self.table.rows
        if (rows[1:] > rows[:-1]).all():
            return None, None
        used = np.zeros(self.table.n_given, dtype=bool)
        used[rows] = True
        back = (np.cumsum(used) - 1)[rows]
        forth = np.empty_like(back)
        forth[back] = np.arange(len(back))
        return forth, back

    def _evaluate(self, factor: Factor, rows: Ints | None) -> Any:
        assert factor.code is not None
        table, calls = self.table, self.coding.calls

        def series(name: str) -> pd.Series:
            column = table.columns[name]
            column = column if rows is None else replace(column, values=column.values[rows])
            return column.to_series().rename(name)

        def call(place: Placeholder, function: Any) -> Any:
            def remembered(*args: Any, **kwargs: Any) -> Any:
                if place.text in calls:
                    return calls[place.text](function, args[0] if args else None)
                value = function(*args, **kwargs)
                # The mean in I(x - x.mean()) is learnt too, or other rows would get another one.
                if np.isscalar(value):
                    calls[place.text] = partial(pooled_constant, value)
                return value

            return (place.text not in calls and as_stateful(function)) or remembered

        # A partition may be as long as a list of knots by chance.
        lengths = () if table.is_partition else (len(table.rows), table.n_given)
        namespace = Namespace(self.context, transforms_of(self.engine), table.names, lengths)
        state = self.coding.states.setdefault(factor.label, {})
        return evaluate(factor.code, namespace.bind(factor, series, call), state)

    def _checked(self, factor: Factor, result: Any, order: Ints | None) -> Value:
        if isinstance(result, Categorical):
            return self._category(factor, result, order)
        result, is_category = unwrap(result)
        if is_category:
            return self._category(factor, Categorical(result), order)
        if not isinstance(result, MatrixFactor):
            return self._column(factor, result, order)
        parts = {name: self._column(factor, each, order) for name, each in result.columns.items()}
        if any(part.is_coded for part in parts.values()):
            raise FormulaError(f"{factor.label!r} gives several columns, which must be numbers.")
        return replace(result, columns={name: part.values for name, part in parts.items()})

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
        table, n_rows = self.table, len(self.table.rows)
        if np.shape(result) != (n_rows,):
            raise FormulaError(f"{factor.label!r} must give one value for each row.")
        series = result if isinstance(result, pd.Series) else pd.Series(result, copy=False)
        # A function that sorts or groups may hand the rows back in another order.
        if not series.index.is_monotonic_increasing and series.index.isin(range(n_rows)).all():
            series = series.sort_index(kind="stable")
        order = np.arange(n_rows) if order is None else order
        column = read_column(factor.label, series).take(order)
        bad = column.missing() if column.is_coded else ~np.isfinite(column.values)
        if bad.any():
            row = np.flatnonzero(bad)[:1]
            example = ", ".join(
                f"{name} = {table.columns[name].take(row).to_series().tolist()[0]!r}"
                for name in factor.columns
            )
            raise DataError(
                f"{factor.label!r} is infinite or undefined in {table.count(bad)}, such as where "
                f"{example}. Change the transform, or leave those rows out first."
            )
        return column

    def _numeric_response(self, name: str, column: Column) -> Variable:
        values = column.values
        if name not in self.coding.levels and _has_two_values(values):
            self.coding.levels[name] = (
                replace(column, values=np.array([values.min(), values.max()])).as_category().levels
            )
        if len(self.coding.levels.get(name, ())) != 2:
            return Variable(name, values)
        return _category_variable(name, self.coding.code(name, column))

    def _for_engine(self, factors: Mapping[str, Factor]) -> dict[str, Value]:
        values = {label: self.value(factor) for label, factor in factors.items()}
        for label, value in values.items():
            is_boolean = isinstance(value, Column) and value.kind == "boolean"
            if is_boolean and self.engine.booleans_are_categories:
                codes = value.values.astype(np.intp)  # type: ignore[union-attr]
                values[label] = Category(Column(label, "category", codes, (False, True)))
        return values

    def _build(
        self,
        formula: Formula,
        layout: Sequence[Block],
        values: Mapping[str, Value],
        n_envs: int = 1,
    ) -> dict[Block, list[Term]]:
        """The terms of those blocks that no earlier model has."""
        new = [block for block in layout if block not in self._blocks]
        used = dict.fromkeys(each for block in new for each in block)
        parts = {(f, reduced): part_of(self.engine, f, values[f], reduced) for f, reduced in used}
        # A contrast of the caller's may have any number of columns.
        count = sum(len(self._blocks.get(block, ())) for block in layout)
        count += sum(math.prod(len(parts[each].names) for each in block) for block in new)
        _check_width(formula, values, count, n_envs)
        blocks = {}
        for block, columns in model_columns(self.engine, new, parts, len(self.table.rows)).items():
            variables = frozenset(c for label, _ in block for c in formula.factors[label].columns)
            for name, column in columns:
                _check_magnitude(name, column)
            blocks[block] = [Term(name, column, variables) for name, column in columns]
        return blocks


def _coded_like(observed: Value, value: Value, label: str, changed: str) -> Value:
    """A factor's other values, with its own levels: 1 equals 1.0, but names another column."""
    if isinstance(observed, Category) and isinstance(value, Category):
        codes = with_levels(value.column, observed.column.levels).values
        return replace(observed, column=replace(observed.column, values=codes))
    if _width(value) != _width(observed):
        raise FormulaError(
            f"{label!r} gives other columns at other values of {changed!r}, so the effect is not "
            "defined. Write C(x) for a category."
        )
    return value


def _width(value: Value, reduced: bool = False) -> int:
    if isinstance(value, Column):
        return 1
    if isinstance(value, MatrixFactor):
        return len(value.columns) - reduced
    return max(len(value.column.levels) - reduced, 1)


def _checked_layout(
    engine: Engine, formula: Formula, values: Mapping[str, Value], n_envs: int
) -> tuple[Block, ...]:
    """The blocks of a model matrix, if its columns are few enough to work out their contrasts."""
    spanning = frozenset(f for f in values if getattr(values[f], "spans_intercept", False))
    for term in formula.terms:
        if len(spanning.intersection(term)) > _MOST_CROSSED:
            cells = math.prod(_width(values[label]) for label in term)
            check_terms(formula.text, cells, "That counts only one of its interactions. ")
    layout = lay_out(engine, formula.terms, spanning)
    count = sum(math.prod(_width(values[f], reduced) for f, reduced in block) for block in layout)
    _check_width(formula, values, count, n_envs)
    return layout


def _check_width(formula: Formula, values: Mapping[str, Value], count: int, n_envs: int) -> None:
    widths = {label: _width(value) for label, value in values.items()}
    widest = max(widths, key=widths.__getitem__, default="")
    detail = f"{widest!r} has {widths[widest]:,} levels. " if widths.get(widest, 0) > 10 else ""
    check_terms(formula.text, count, detail)
    check_size(n_envs, count)


def _has_two_values(values: Floats) -> bool:
    if len(np.unique(values[:16])) > 2 or not len(values):
        return False
    low, high = values.min(), values.max()
    return bool(low < high and ((values == low) | (values == high)).all())


def _category_variable(name: str, column: Column) -> Variable:
    levels = column.levels
    is_numeric = len(levels) == 2 and all(isinstance(level, int | float) for level in levels)
    numbers = tuple(map(float, levels)) if is_numeric else ()
    return Variable(name, column.values.astype(float), tuple(map(_level_name, levels)), numbers)


def _level_name(level: Any) -> str:
    """A level as reports print it. Missing values turn 1 into 1.0, which should not show."""
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


def _check_magnitude(name: str, values: Floats) -> None:
    if len(values) and not -_LARGEST < values.min() <= values.max() < _LARGEST:
        raise DataError(
            f"{name!r} has values beyond {_LARGEST:g}, too large to compute with. If they stand "
            "for missing values, set them to NaN. If not, change the units."
        )
