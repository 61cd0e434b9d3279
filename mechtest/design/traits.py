"""``env_covariates``: traits of the environments, from columns of the rows or a table by site."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints
from mechtest.design.checks import check_missing_marks, show
from mechtest.design.columns import Column, read_column, read_labels
from mechtest.design.expressions import Context
from mechtest.design.formulas import Formula, parse_terms
from mechtest.design.frames import Frame
from mechtest.design.model_frame import ModelFrame
from mechtest.design.rows import Table
from mechtest.design.study import Study
from mechtest.errors import DataError, OptionError

OPTION = "env_covariates"
_TABLE = (
    "A table needs one row for each environment, with its label in the index or a column. For "
    "columns of the data, give their names."
)
_KEYS = ("site", "env", "environment")


@dataclass(frozen=True, eq=False)
class Ranges:
    """Some columns' least and greatest values in each environment; NaN where it has no rows."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, columns: list[np.ndarray], bounds: Ints) -> Ranges:
        present = np.flatnonzero(np.diff(bounds))
        low, high = np.full((2, len(columns), len(bounds) - 1), np.nan)
        for i, values in enumerate(columns):
            low[i, present] = np.minimum.reduceat(values, bounds[present])
            high[i, present] = np.maximum.reduceat(values, bounds[present])
        return cls(low, high)

    def __add__(self, other: Ranges) -> Ranges:
        return Ranges(np.fmin(self.low, other.low), np.fmax(self.high, other.high))


def with_traits(
    study: Study, formula: Formula, columns: Mapping[str, Column], ranges: Ranges, context: Context
) -> Study:
    """The study with the formula's traits. ``ranges`` are those of its columns, in order."""
    by_site = {}
    for name, low, high in zip(formula.columns, ranges.low, ranges.high, strict=True):
        column = columns[name]
        varies = high - low > (0 if column.is_coded else 1e-12 * np.abs(high))
        if varies.any():
            raise DataError(
                f"{OPTION} must be constant within each environment, but {name!r} varies within "
                f"{study.env_name} {show(study.labels[varies].tolist(), 3)}. Adjust for it in the "
                "formulas, or give each environment one value, such as its mean."
            )
        by_site[name] = replace(column, values=low.astype(np.intp) if column.is_coded else low)
    return _with(study, formula.text.strip("~ "), _evaluate(formula, by_site, context))


def with_table(study: Study, table: Any) -> Study:
    """The study with the traits in a table by site, if there is one."""
    return study if table is None else _with(study, *read_table(table, study.labels))


def _with(study: Study, text: str, traits: Floats) -> Study:
    return replace(study, traits=traits, options={**study.options, OPTION: text})


def read_table(table: Any, labels: pd.Index) -> tuple[str, Floats]:
    """The names of a table's traits, and their columns for the given environments."""
    if isinstance(table, str | list | tuple | np.ndarray):
        raise OptionError(
            f"Here {OPTION} must be a table with a row for each environment, labelled as they are, "
            "and a column for each trait."
        )
    if isinstance(table, Mapping):
        by_site = not set(map(str, labels)).isdisjoint(map(str, table))
        table = pd.DataFrame.from_dict(dict(table), "index" if by_site else "columns")
        table = table.rename(columns={0: "trait"})
    frame = Frame(
        table.to_frame(table.name or "trait") if isinstance(table, pd.Series) else table, OPTION
    )
    keys, rows = _rows_of(frame, getattr(table, "index", None), labels)
    names = tuple(name for name in frame.columns if name not in keys)
    columns = {name: read_column(name, frame.series(name)).take(rows) for name in names}
    for name, column in columns.items():
        if (lacking := column.missing() | np.isinf(column.values)).any():
            raise DataError(f"{OPTION} has no {name!r} for {show(labels[lacking].tolist())}.")
    if not names:
        raise DataError(f"{OPTION} has no column but the environments' labels.")
    formula = parse_terms(OPTION, names, names, "formulaic")
    return " + ".join(names), _evaluate(formula, columns, {})


def _rows_of(frame: Frame, index: Any, labels: pd.Index) -> tuple[list[str], Ints]:
    """The columns that label the table's rows, unless its index does, and each label's row."""

    def texts(values: Any) -> list[str]:
        column = read_labels(OPTION, pd.Series(values))
        return [str(column.levels[code]) if code >= 0 else "" for code in column.values]

    def keys(index: pd.Index) -> pd.Index:
        levels = [texts(index.get_level_values(i)) for i in range(index.nlevels)]
        return pd.Index(list(map(", ".join, zip(*levels, strict=True))))

    named = [list(labels.names), *([name] for name in _KEYS)]
    choices = [names for names in named if set(names) <= set(frame.columns)][:1]
    if not choices:
        choices = [[name] for name in frame.columns]
        # The numbers of a data frame's rows can pass for those of sites.
        is_counter = isinstance(index, pd.Index) and index.name is None and index.dtype.kind in "iu"
        if isinstance(index, pd.Index) and not (is_counter and len(index) >= 2 * len(labels)):
            choices.insert(len(choices) if isinstance(index, pd.RangeIndex) else 0, [])
    wanted, found = keys(labels), []
    for names in choices:
        own = pd.MultiIndex.from_arrays(list(map(frame.series, names))) if names else index
        found.append((names, keys(own)))
    names, own = max(found, key=lambda each: wanted.isin(each[1]).sum())
    if not wanted.isin(own).all():
        raise DataError(
            f"{OPTION} has no row for {show(labels[~wanted.isin(own)].tolist())}. {_TABLE}"
        )
    if (twice := wanted.isin(own[own.duplicated()])).any():
        raise DataError(f"{OPTION} has several rows for {show(labels[twice].tolist())}. {_TABLE}")
    first = np.flatnonzero(~own.duplicated())
    return names, first[own[first].get_indexer(wanted)]


def _evaluate(formula: Formula, columns: Mapping[str, Column], context: Context) -> Floats:
    # Text is a category even if it is digits, as codes of regions are.
    for column in columns.values():
        check_missing_marks(column)
    coded = {n: replace(c, kind="category") if c.is_coded else c for n, c in columns.items()}
    terms = ModelFrame(Table.of(coded), formula.engine, context).terms(formula)
    return np.column_stack([term.values for term in terms])
