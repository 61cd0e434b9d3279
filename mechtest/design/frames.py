"""The caller's table, of whatever library, seen as named pandas columns."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from mechtest.errors import DataError, OptionError


def suggest(name: str, columns: Iterable[str]) -> str:
    """A sentence that offers the column which ``name`` most resembles, if any does."""
    folded = {column.strip().casefold(): column for column in columns}
    close = difflib.get_close_matches(name.strip().casefold(), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


class Frame:
    """Read-only access to the columns of a table. Only those that are asked for are touched.

    ``columns`` are the table's own; ``names`` also has the named levels of a pandas index.
    """

    def __init__(self, data: Any, title: str = "the data", *, is_partition: bool = False) -> None:
        self.title, self.is_partition = title, is_partition
        self._table = _as_table(data, title)
        self._index = self._table.index if isinstance(self._table, pd.DataFrame) else None
        keys = self._table.columns if self._index is None else self._table.columns.tolist()
        self.columns = tuple(map(str, keys))
        self._keys = dict(zip(self.columns, keys, strict=True))
        levels = [] if self._index is None else self._index.names
        self.names = self.columns + tuple(
            name for name in levels if isinstance(name, str) and name not in self._keys
        )
        self._counts = Counter(self.names)
        self.n_rows = len(self._table)
        if not self.n_rows:
            raise DataError(f"There are no rows in {title}.")

    def series(self, name: str) -> pd.Series:
        """A column, which may share memory with the caller's."""
        if name not in self._counts:
            raise DataError(f"{name!r} is not a column of {self.title}.{suggest(name, self.names)}")
        if self._counts[name] > 1:
            raise DataError(
                f"{self._counts[name]} columns of {self.title} are named {name!r}. "
                "Rename or drop all but one."
            )
        if self._index is None:
            return _to_pandas(self._table[name])
        if name in self._keys:
            return self._table[self._keys[name]]
        return pd.Series(self._index.get_level_values(name))

    def option(self, role: str, given: Any) -> tuple[str, pd.Series]:
        """The name and values of an option that is a column's name, or a value for each row."""
        if isinstance(given, str):
            if given not in self._counts:
                raise DataError(
                    f"{role}={given!r} is not a column of {self.title}.{suggest(given, self.names)}"
                )
            return given, self.series(given)
        values = _as_series(role, given)
        if isinstance(given, pd.Series) and self._index is not None:
            values = _align(role, given, self._index)
        if len(values) != self.n_rows:
            raise OptionError(
                f"{role} has {len(values):,} values, but {self.title} has {self.n_rows:,} rows."
            )
        return self.column_of(given) or role, values

    def column_of(self, given: Any) -> str | None:
        """The column that an option names, or is an unchanged copy of."""
        if isinstance(given, str):
            return given
        name = getattr(given, "name", None)
        if not isinstance(name, str) or self._counts[name] != 1:
            return None
        return name if _as_series(name, given).equals(self.series(name)) else None

    def parts(self, role: str, given: Any) -> list[tuple[str, pd.Series]]:
        """Like `option`, where a list of several names or arrays is allowed too."""
        if isinstance(given, pd.DataFrame):
            return [(str(name), self.option(role, part)[1]) for name, part in given.items()]
        # A list as long as the table holds labels, but a partition may be short by chance.
        most = 10 if self.is_partition else min(self.n_rows, 10)
        is_short = isinstance(given, list | tuple) and 0 < len(given) < most
        if is_short and all(isinstance(part, str) or np.ndim(part) == 1 for part in given):
            return [self.option(role, part) for part in given]
        return [self.option(role, given)]


def _as_table(data: Any, title: str) -> Any:
    if isinstance(data, pd.DataFrame):
        if isinstance(data.columns, pd.MultiIndex):
            raise DataError(f"The columns of {title} have several levels. Give each one name.")
        return data
    try:
        if isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
            return pd.DataFrame(dict(data) if isinstance(data, Mapping) else data)
        table = nw.from_native(data, pass_through=True)
    except (TypeError, ValueError) as error:
        raise DataError(f"Cannot read {title} as a table: {error}") from error
    if isinstance(table, nw.LazyFrame):
        raise DataError(f"Here {title} must be in memory. Call .collect() or .compute() first.")
    if not isinstance(table, nw.DataFrame):
        raise DataError(
            f"Expected a pandas, polars or Arrow table for {title}, not {type(data).__name__}."
        )
    return table


def _to_pandas(series: Any) -> pd.Series:
    """A narwhals series in pandas, by way of numpy so that polars needs no pyarrow."""
    dtype = series.dtype
    if dtype == nw.Enum:
        labels = series.cast(nw.String).to_numpy()
        return pd.Series(pd.Categorical(labels, categories=list(dtype.categories)))
    if dtype == nw.Categorical:
        if series.implementation.is_pyarrow():
            values = series.to_native().to_pandas()
        else:
            values = pd.Series(series.cast(nw.String).to_numpy(), dtype="category")
        # An unordered dictionary lists its labels as they first appear in the rows.
        if values.cat.ordered:
            return values
        return values.cat.reorder_categories(values.cat.categories.sort_values())
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.replace_time_zone(None)
    if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128):
        return pd.Series(series.to_list(), dtype=object)
    if dtype.is_integer() and series.null_count():
        filled, missing = series.fill_null(0).to_numpy(), series.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(filled, missing))
    if series.implementation.is_pyarrow():
        return series.to_native().to_pandas()
    values = series.to_numpy()
    return pd.Series(values, dtype=values.dtype if values.dtype == object else None, copy=False)


def _as_series(role: str, given: Any) -> pd.Series:
    if isinstance(given, pd.Series):
        return given
    wrapped = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(wrapped, nw.Series):
        return _to_pandas(wrapped)
    if isinstance(given, pd.MultiIndex):
        given = given.to_flat_index()
    if hasattr(given, "__array__") and not hasattr(given, "dtype"):
        given = np.asarray(given)
    if isinstance(given, np.ndarray) and given.shape[1:] == (1,):
        given = given[:, 0]
    if not isinstance(given, list | tuple | range) and getattr(given, "ndim", 0) != 1:
        raise OptionError(
            f"{role} must be the name of a column, or an array with one value for each row, "
            f"not {type(given).__name__}."
        )
    return pd.Series(given)


def _align(role: str, series: pd.Series, index: pd.Index) -> pd.Series:
    """Match a Series to the rows by label, as pandas would, unless that is in doubt."""
    if series.index.equals(index):
        return series
    # Labels 0, 1, 2, ... may be real, or only the result of a reset.
    default = pd.RangeIndex(len(index))
    comparable = series.index.is_unique and series.index.nlevels == index.nlevels
    if comparable and not series.index.equals(default) and not index.equals(default):
        positions = series.index.get_indexer(index)
        if positions.min() >= 0:
            return series.iloc[positions]
    raise OptionError(
        f"The index of {role} differs from that of the data, so it is unclear which value "
        f"belongs to which row. Make it a column, or pass .to_numpy() to match by position."
    )
