"""Formulas evaluated on a table, with one coding of levels and transforms for all of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.columns import Column
from mechtest.design.engines import Layout, get_engine, lay_out
from mechtest.design.expressions import Factor
from mechtest.design.factors import Basis, Category, Coding, Factors, Value
from mechtest.design.formulas import Formula
from mechtest.design.limits import check_size, check_terms
from mechtest.design.rows import Table
from mechtest.design.scope import Context
from mechtest.design.study import Model, Term, Variable
from mechtest.errors import DataError, FormulaError

# Cross-products hold squares, and flexible terms higher powers still.
_LARGEST = 1e100
# Text that is only read by an expression, such as a diagnosis code, is no covariate in itself.
_MOST_LEVELS_UNLISTED = 50

Block = tuple[tuple[str, bool], ...]


class Evaluator:
    """Turns formulas into models on one table. What two formulas share is computed once.

    Parameters
    ----------
    coding
        Levels and transform states that were fixed beforehand. What it lacks is learnt from the
        table, and all of it is then in ``self.coding``.
    """

    def __init__(
        self,
        table: Table,
        *,
        engine: str = "formulaic",
        context: Context,
        coding: Coding | None = None,
    ) -> None:
        self.table = table
        self.coding = Coding() if coding is None else coding
        self._engine_name = engine
        self.factors = Factors(table, get_engine(engine), context, self.coding)
        self._blocks: dict[Block, list[Term]] = {}
        self._variables: dict[tuple[str, bool], Variable] = {}

    def model(self, formula: Formula, offset: Floats | None = None, *, n_envs: int = 1) -> Model:
        """The response, terms and variables of a formula.

        Evaluate the treatment's formula first: its response then is the outcome's variable too.
        """
        response = self.response(formula)
        terms = self.terms(formula, n_envs=n_envs)
        return Model(formula.text, response, terms, self.variables(formula), offset)

    def response(self, formula: Formula) -> Variable:
        factor = formula.response
        assert factor is not None
        value = self.factors(factor, is_response=True)
        if isinstance(value, Basis):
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
        """The columns of the design. Limits of size are checked before any is built."""
        layout = self.layout(formula)
        widths = [math.prod(self._width(formula, *part) for part in block) for block in layout]
        check_terms(formula.text, sum(widths), self._widest(formula))
        check_size(n_envs, sum(widths))
        terms = tuple(term for block in layout for term in self.block(formula, block))
        if not terms:
            raise FormulaError(f"{formula.text!r} has no terms.")
        return terms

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
                self._variables[key] = self._variable(column, is_category=key[1])
            variables.append(self._variables[key])
        return tuple(variables)

    def category(self, factor: Factor) -> Variable:
        """A factor with a level for each of its values, as for subgroups."""
        value = self.factors(factor)
        if isinstance(value, Basis):
            raise FormulaError(f"{factor.label!r} gives several columns, so it names no groups.")
        column = value.column if isinstance(value, Category) else value.as_category()
        return _category_variable(factor.column or factor.label, column)

    def with_column(self, column: Column) -> Evaluator:
        """An evaluator with the same coding, on the same rows with one column replaced."""
        columns = {**self.table.columns, column.name: column}
        return self._copy(replace(self.table, columns=columns), {column.name})

    def with_factor(self, factor: Factor, value: Value) -> Evaluator:
        """Like `with_column`, for a factor such as ``np.log(dose)``."""
        other = self._copy(self.table, set(factor.columns))
        other.factors.values[factor.label] = value
        return other

    def layout(self, formula: Formula) -> Layout:
        categories = frozenset(
            label
            for label, factor in formula.factors.items()
            if getattr(self._value(factor), "spans_intercept", False)
        )
        return lay_out(formula.engine, formula.terms, categories)

    def block(self, formula: Formula, block: Block) -> list[Term]:
        """The columns of one product of factors."""
        if block not in self._blocks:
            self._blocks[block] = list(self._multiply(formula, block))
        return self._blocks[block]

    def _copy(self, table: Table, changed: Collection[str]) -> Evaluator:
        context = self.factors.context
        other = Evaluator(table, engine=self._engine_name, context=context, coding=self.coding)
        other._blocks = {
            block: terms
            for block, terms in self._blocks.items()
            if terms and terms[0].variables.isdisjoint(changed)
        }
        kept = {label for block in other._blocks for label, _ in block}
        other.factors.values = {label: self.factors.values[label] for label in kept}
        return other

    def _numeric_response(self, name: str, column: Column) -> Variable:
        values = column.values
        if name not in self.coding.levels and _has_two_values(values):
            self.coding.levels[name] = (
                replace(column, values=np.array([values.min(), values.max()])).as_category().levels
            )
        if len(self.coding.levels.get(name, ())) != 2:
            return Variable(name, values)
        return _category_variable(name, self.coding.code(name, column))

    def _variable(self, column: Column, *, is_category: bool) -> Variable:
        if is_category:
            return _category_variable(column.name, self.coding.code(column.name, column))
        return Variable(column.name, column.values)

    def _value(self, factor: Factor) -> Value:
        value = self.factors(factor)
        is_boolean = isinstance(value, Column) and value.kind == "boolean"
        if is_boolean and self.factors.engine.booleans_are_categories:
            assert isinstance(value, Column)
            codes = value.values.astype(np.intp)
            return Category(Column(value.name, "category", codes, (False, True)))
        return value

    def _width(self, formula: Formula, label: str, reduced: bool) -> int:
        value = self._value(formula.factors[label])
        if isinstance(value, Column):
            return 1
        return len(value.columns if isinstance(value, Basis) else value.column.levels) - reduced

    def _widest(self, formula: Formula) -> str:
        widths = {label: self._width(formula, label, False) for label in formula.factors}
        label = max(widths, key=widths.__getitem__, default="")
        return f"{label!r} has {widths[label]:,} levels. " if widths.get(label, 0) > 10 else ""

    def _multiply(self, formula: Formula, block: Block) -> Iterator[Term]:
        if not block:
            yield Term("Intercept", np.ones(len(self.table.rows)))
            return
        factors = [formula.factors[label] for label, _ in block]
        variables = frozenset(name for factor in factors for name in factor.columns)
        parts = [self._encode(f, reduced) for f, (_, reduced) in zip(factors, block, strict=True)]
        # In both engines the first factor's columns vary fastest.
        for backwards in itertools.product(*reversed(parts)):
            names, columns = zip(*reversed(backwards), strict=True)
            name = ":".join(names)
            with np.errstate(over="ignore", invalid="ignore"):
                values = reduce(np.multiply, columns)
            _check_magnitude(name, values)
            yield Term(name, values, variables)

    def _encode(self, factor: Factor, reduced: bool) -> Sequence[tuple[str, Floats]]:
        value, label, engine = self._value(factor), factor.label, self.factors.engine
        if isinstance(value, Column):
            return [(label, value.values)]
        if isinstance(value, Basis):
            fields = [field for field in value.columns if not reduced or field != value.reference]
            named = zip(engine.suffixes(fields), fields, strict=True)
            return [(label + suffix, value.columns[field]) for suffix, field in named]
        levels = value.column.levels
        if reduced and len(levels) == 1:
            # A column of zeros, so that the fitting code drops the covariate by name.
            return [(label, np.zeros(len(self.table.rows)))]
        try:
            suffixes, coding = engine.contrast(value.contrast, levels, reduced)
            if len(coding) != len(levels) or not np.isfinite(coding).all():
                raise ValueError(f"it needs a finite row for each of the {len(levels)} levels")
        except Exception as error:  # A contrast may be any object of the caller's.
            raise FormulaError(f"Cannot apply the contrast of {label!r}: {error}") from error
        codes = value.column.values
        return [
            (label + s, column.take(codes)) for s, column in zip(suffixes, coding.T, strict=True)
        ]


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
