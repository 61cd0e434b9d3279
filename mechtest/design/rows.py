"""One choice of rows for every formula and option, with a count of those left out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design.columns import Column, read_column
from mechtest.design.formulas import Formula
from mechtest.design.frames import Frame
from mechtest.errors import DataError, FormulaError

_FILLING = frozenset({"isna", "isnull", "isnan", "notna", "notnull", "fillna", "nan_to_num"})


@dataclass(frozen=True, eq=False)
class Table:
    """The columns that formulas read, on the rows that are used.

    Attributes
    ----------
    rows
        The position of each row in the caller's frame.
    names, n_given
        All the columns of that frame, and its number of rows.
    counts
        How many identical rows each stands for. Transforms are learnt as if they were repeated.
    is_whole
        False for one partition, whose length may be that of a list of knots by chance.
    """

    columns: Mapping[str, Column]
    rows: Ints
    names: tuple[str, ...]
    n_given: int
    counts: Floats | None = None
    is_whole: bool = True

    @classmethod
    def take(
        cls,
        columns: Mapping[str, Column],
        rows: Ints,
        names: tuple[str, ...],
        counts: Floats | None = None,
    ) -> Table:
        """Copy the given rows, in the given order."""
        taken = {name: column.take(rows) for name, column in columns.items()}
        for column in taken.values():
            check_finite(column)
        n_given = max((len(column.values) for column in columns.values()), default=0)
        return cls(taken, rows, names, n_given, counts)


def read_columns(frame: Frame, formulas: Sequence[Formula]) -> dict[str, Column]:
    """The columns that the formulas use, with all their rows."""
    names = dict.fromkeys(name for formula in formulas for name in formula.columns)
    columns = {name: read_column(name, frame.series(name)) for name in names}
    for factor in (factor for formula in formulas for factor in formula.factors.values()):
        if factor.calls & _FILLING and any(columns[c].missing().any() for c in factor.columns):
            raise FormulaError(
                f"{factor.label!r} cannot see missing values, because their rows are left out "
                "first. Fill them in, or make an indicator, as a column of the data."
            )
    return columns


def complete_rows(
    n_rows: int, columns: Iterable[Column], left_out: Mapping[str, Bools] | None = None
) -> tuple[Bools, dict[str, int]]:
    """Which rows have every value and are not ``left_out``, and the count lost to each cause."""
    keep = np.ones(n_rows, dtype=bool)
    lost: dict[str, int] = {}

    def leave_out(cause: str, rows: Bools) -> None:
        if rows.any() and (count := int(np.count_nonzero(rows & keep))):
            lost[cause] = lost.get(cause, 0) + count
            keep[rows] = False

    for column in columns:
        leave_out(f"missing {column.name}", column.missing())
    for cause, rows in (left_out or {}).items():
        leave_out(cause, rows)
    return keep, lost


def check_rows_left(
    keep: Bools, lost: Mapping[str, int], columns: Iterable[Column], title: str
) -> None:
    """Refuse data of which no row can be used."""
    if keep.any():
        return
    for column in columns:
        if column.missing().all():
            raise DataError(
                f"{column.name!r} is missing in every row of {title}. Leave it out, or fill it."
            )
    causes = ", ".join(f"{count:,} for {cause}" for cause, count in lost.items())
    raise DataError(f"No rows of {title} are left: {causes}. Leave out or fill those columns.")


def date_notes(table: Table, formulas: Sequence[Formula]) -> tuple[str, ...]:
    """A note for each date or duration that is used as a number."""
    factors = [f for formula in formulas for f in (formula.response, *formula.factors.values())]
    bare = dict.fromkeys(f.columns[0] for f in factors if f and f.code is None)
    units = {"date": "days since 1970", "duration": "days"}
    return tuple(
        f"{name} is counted in {units[kind]}."
        for name in bare
        if (kind := table.columns[name].kind) in units
    )


def check_finite(column: Column) -> None:
    if not column.is_coded and not np.isfinite(column.values).all():
        count = np.count_nonzero(~np.isfinite(column.values))
        raise DataError(
            f"{column.name!r} is infinite in {count:,} rows. Correct those values, or set them "
            "to NaN to leave the rows out."
        )
