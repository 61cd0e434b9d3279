"""Columns of any dtype become float64 numbers, or codes with sorted levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from mechtest.arrays import Bools, Ints
from mechtest.errors import DataError

Kind = Literal["number", "integer", "boolean", "date", "duration", "text", "category"]

_MILLISECONDS_A_DAY = 86_400_000
_KINDS: dict[str, Kind] = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}
_OBJECT_KINDS: dict[str, Kind] = {
    "floating": "number",
    "mixed-integer-float": "number",
    "decimal": "number",
    "empty": "number",
    "integer": "integer",
    "boolean": "boolean",
}


@dataclass(frozen=True, eq=False)
class Column:
    """Floats with NaN for missing or, for text and categories, codes with -1 for missing.

    Dates are days since 1970, and durations days. ``"category"`` is what the caller declared to
    be one; ``"text"`` might be numbers that were read wrongly.
    """

    name: str
    kind: Kind
    values: np.ndarray
    levels: tuple[Any, ...] = ()

    @property
    def is_coded(self) -> bool:
        return self.kind in ("text", "category")

    def missing(self) -> Bools:
        return self.values < 0 if self.is_coded else np.isnan(self.values)

    def take(self, rows: Ints) -> Column:
        """A copy of some rows, without the levels that none of them has."""
        values = self.values.take(rows)
        if not self.is_coded:
            return Column(self.name, self.kind, values)
        return replace(self, values=values).without_unused_levels()

    def without_unused_levels(self) -> Column:
        used = np.bincount(self.values + 1, minlength=len(self.levels) + 1)[1:] > 0
        if used.all():
            return self
        levels = tuple(self.levels[position] for position in np.flatnonzero(used))
        return replace(self, values=_recode(self.values, np.cumsum(used) - 1), levels=levels)

    def as_category(self) -> Column:
        """The column with a level for each distinct value."""
        if self.is_coded:
            return self
        codes, distinct = pd.factorize(self.values, sort=True)
        levels = replace(self, values=distinct).to_series()
        if self.kind == "integer":
            return Column(self.name, "category", codes, tuple(map(int, levels)))
        return Column(self.name, "category", codes, tuple(levels))

    def to_series(self) -> pd.Series:
        """A copy for Python code to work on. Integers stay floats, which cannot overflow."""
        if self.kind == "text":
            return pd.Series(np.array(self.levels, dtype=object)[self.values], dtype=object)
        if self.kind == "category":
            levels = pd.Index(self.levels, tupleize_cols=False)
            return pd.Series(pd.Categorical.from_codes(self.values, levels, ordered=True))
        if self.kind in ("date", "duration"):
            unit = "datetime64[ms]" if self.kind == "date" else "timedelta64[ms]"
            ticks = np.rint(self.values * _MILLISECONDS_A_DAY).astype(np.int64)
            return pd.Series(ticks.view(unit))
        return pd.Series(self.values.astype(bool if self.kind == "boolean" else float), copy=False)


def read_column(name: str, series: pd.Series) -> Column:
    """A column in standard form. Its values may be the caller's own until `Column.take`."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_categorical(name, series.array)
    if isinstance(dtype, pd.SparseDtype):
        return read_column(name, series.sparse.to_dense())
    if dtype.kind in _KINDS:
        if isinstance(dtype, np.dtype):
            return Column(name, _KINDS[dtype.kind], np.asarray(series.to_numpy(), dtype=float))
        return Column(name, _KINDS[dtype.kind], series.to_numpy(dtype=float, na_value=np.nan))
    if dtype.kind in "Mm":
        return _from_times(name, series, "date" if dtype.kind == "M" else "duration")
    if dtype.kind == "c":
        raise DataError(f"{name!r} holds complex numbers. Use its real part or its modulus.")
    if isinstance(dtype, pd.ArrowDtype) and getattr(dtype.pyarrow_dtype, "ordered", False):
        import pyarrow

        return read_column(name, pyarrow.array(series.array).to_pandas())
    return _from_objects(name, series)


def read_labels(name: str, series: pd.Series) -> Column:
    """A column that names groups. Integers too long for a float stay distinct."""
    if series.dtype.kind in "iu" or (series.dtype == object and infer_dtype(series) == "integer"):
        codes, distinct = pd.factorize(series, sort=True)
        return Column(name, "category", codes, tuple(distinct.tolist()))
    column = read_column(name, series)
    if column.kind != "number":
        return column.as_category()
    # Missing values, Stata and SAS all turn whole numbers into floats.
    column = column.as_category()
    if all(level.is_integer() for level in column.levels):
        return replace(column, levels=tuple(map(int, column.levels)))
    return column


def _recode(codes: Ints, new_codes: Any) -> Ints:
    """Translate codes. The appended entry is the one that -1, for missing, looks up."""
    return np.append(np.asarray(new_codes, dtype=np.intp), -1)[codes]


def _from_times(name: str, series: pd.Series, kind: Kind) -> Column:
    if kind == "date" and not isinstance(series.dtype, np.dtype):
        series = pd.Series(pd.DatetimeIndex(series).tz_localize(None))
    times = series.to_numpy() if kind == "date" else pd.TimedeltaIndex(series).to_numpy()
    ticks = times.astype("datetime64[ms]" if kind == "date" else "timedelta64[ms]")
    days = np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / _MILLISECONDS_A_DAY)
    return Column(name, kind, days)


def _from_categorical(name: str, values: pd.Categorical) -> Column:
    codes, levels = values.codes.astype(np.intp), values.categories.tolist()
    is_text = [isinstance(level, str | bytes) for level in levels]
    if not any(is_text):
        return Column(name, "category", codes, tuple(levels))
    # Stata's labels for a few values of a measurement, such as 99 for "refused", give a mixture.
    return _from_text(name, codes, levels, "category" if all(is_text) else "text")


def _from_objects(name: str, series: pd.Series) -> Column:
    try:
        codes, index = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{name!r} must hold one number or label in each row.") from error
    distinct = np.asarray(index, dtype=object)
    content = infer_dtype(distinct)
    if content in _OBJECT_KINDS or all(isinstance(x, int | float | np.number) for x in distinct):
        try:
            values = np.append(distinct.astype(float), np.nan)[codes]
        except OverflowError:
            raise DataError(f"{name!r} has numbers too large to compute with.") from None
        return Column(name, _OBJECT_KINDS.get(content, "number"), values)
    if content in ("date", "datetime", "datetime64"):
        local = pd.Series([pd.Timestamp(time).tz_localize(None) for time in distinct])
        days = _from_times(name, local, "date").values
        return Column(name, "date", np.append(days, np.nan)[codes])
    if content in ("timedelta", "timedelta64"):
        return _from_times(name, pd.to_timedelta(series), "duration")
    if content in ("period", "interval"):
        return _from_categorical(name, pd.Categorical(series))
    return _from_text(name, codes, distinct.tolist(), "text")


def _from_text(name: str, codes: Ints, distinct: list[Any], kind: Kind) -> Column:
    labels = [_as_text(value) for value in distinct]
    # Stata and SAS have no missing text but the blank.
    present = dict.fromkeys(label for label in labels if label.strip())
    levels = sorted(present) if kind == "text" else list(present)
    position = {level: i for i, level in enumerate(levels)}
    codes = _recode(codes, [position.get(label, -1) for label in labels])
    return Column(name, kind, codes, tuple(levels))


def _as_text(value: Any) -> str:
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")  # The usual encoding of SAS files, which fits any bytes.
