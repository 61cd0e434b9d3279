"""The one way from a table to checked rows: `screen` it, and then `Screened.arrange` what is left.

Rows in memory, a Dask partition, a trial's frames and a site's extract all come through here.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design.checks import show
from mechtest.design.columns import Column, read_column
from mechtest.design.engines import EngineName
from mechtest.design.environments import Environments, arrange, read_groups
from mechtest.design.expressions import Context
from mechtest.design.formulas import Formula, parse_terms
from mechtest.design.frames import Frame
from mechtest.errors import DataError, FormulaError

_FILLING = frozenset({"isna", "isnull", "isnan", "notna", "notnull", "fillna", "nan_to_num"})
_WEIGHTS = ("weights", "freq_weights")
_ROLES = (*_WEIGHTS, "cluster", "offset", "exposure", "offset_a", "exposure_a", "allocation")
_MOST_REPEATS = 1_000_000
_ONE_ENVIRONMENT = object()


@dataclass(frozen=True, eq=False)
class RowOptions:
    """How a table and its formulas are read.

    Attributes
    ----------
    env, cluster
        A column's name, a list of names, or a label for each row. Without ``env``, all the rows
        are one environment.
    weights, freq_weights, offset, exposure
        A column's name, or a number for each row. The last two belong to the outcome's model.
    engine, context
        The library that reads the formulas, and where their functions and constants are looked up.
    env_covariates, shared
        Terms, as a right-hand side or a list. The first may be a table by environment instead.
    offset_a, exposure_a, allocation
        Numbers too: the treatment model's offset and exposure, and a trial's chance of treatment.
    left_out
        Further rows to leave out, by the cause under which they are counted.
    """

    env: Any = _ONE_ENVIRONMENT
    weights: Any = None
    freq_weights: Any = None
    cluster: Any = None
    offset: Any = None
    exposure: Any = None
    engine: EngineName = "formulaic"
    context: Context = field(default_factory=dict)
    env_covariates: Any = None
    shared: Any = None
    offset_a: Any = None
    exposure_a: Any = None
    allocation: Any = None
    left_out: Mapping[str, Bools] = field(default_factory=dict)

    @property
    def by_role(self) -> dict[str, Any]:
        """The weights, clusters, offsets and other numbers that were given."""
        return {role: getattr(self, role) for role in _ROLES if getattr(self, role) is not None}

    def free_columns(self, frame: Frame) -> list[str]:
        """The columns that a ``.`` stands for: those that no option has taken."""
        given = self.env, *self.by_role.values()
        parts = [p for o in given for p in (o[:10] if isinstance(o, list | tuple) else [o])]
        taken = {frame.column_of(part) for part in parts}
        if traits := self.trait_formula(frame.names):
            taken |= set(traits.columns)
        return [name for name in frame.columns if name not in taken]

    def trait_formula(self, names: tuple[str, ...]) -> Formula | None:
        """The right-hand side in ``env_covariates``, if that names columns of the rows."""
        if not isinstance(self.env_covariates, str | list | tuple):
            return None
        return parse_terms("env_covariates", self.env_covariates, names, self.engine)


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
    """

    columns: Mapping[str, Column]
    rows: Ints
    names: tuple[str, ...]
    n_given: int
    counts: Floats | None = None
    is_partition: bool = False

    @classmethod
    def of(cls, columns: Mapping[str, Column], names: tuple[str, ...] = ()) -> Table:
        """All the rows of columns that are already checked."""
        n_rows = len(next(iter(columns.values())).values)
        return cls(columns, np.arange(n_rows), names or tuple(columns), n_rows)

    def count(self, rows: Bools) -> str:
        """Such as "12 rows", for a message."""
        return f"{np.count_nonzero(rows):,} rows{' of one partition' if self.is_partition else ''}"


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked rows, sorted by environment and, within one, by cluster.

    Attributes
    ----------
    numbers, options
        By role, the values of each numeric option, and the name of every option's column.
    lost
        The number of rows left out for each cause.
    mean_weights
        Each environment's mean sampling weight, where these are not all of its rows.
    """

    table: Table
    environments: Environments
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)
    lost: Mapping[str, int] = field(default_factory=dict)
    mean_weights: Floats | None = None

    def offset(self, suffix: str) -> Floats | None:
        """The offset and the log of the exposure, added. The treatment's have the suffix "_a"."""
        offset, exposure = (self.numbers.get(role + suffix) for role in ("offset", "exposure"))
        if exposure is None:
            return offset
        return np.log(exposure) if offset is None else offset + np.log(exposure)

    def scaled_weights(self) -> Floats | None:
        """The sampling weights, with a mean of 1 in each environment."""
        if (weights := self.numbers.get("weights")) is None:
            return None
        starts, sizes = self.environments.bounds[:-1], np.diff(self.environments.bounds)
        if (means := self.mean_weights) is None:
            weights = weights / np.repeat(np.maximum.reduceat(weights, starts), sizes)
            counts = self.numbers.get("freq_weights", np.ones(len(weights)))
            means = np.add.reduceat(weights * counts, starts) / np.add.reduceat(counts, starts)
        return weights / np.repeat(means, sizes)


@dataclass(frozen=True, eq=False)
class Screened:
    """A table's columns with all their rows, which of those can be used, and why not the others."""

    frame: Frame
    env: list[Column]
    cluster: list[Column]
    columns: Mapping[str, Column]
    numbers: dict[str, Column]
    options: dict[str, str]
    keep: Bools
    lost: dict[str, int]

    @property
    def empty(self) -> list[str]:
        """The columns that are missing in every row."""
        needed = [*self.env, *self.columns.values(), *self.numbers.values(), *self.cluster]
        return [column.name for column in needed if column.missing().all()]

    def arrange(self, agreed: Mapping[str, Column] | None = None) -> Rows:
        """Copy, sort and check the rows that are kept.

        A column takes the kind and levels of its ``agreed`` one, which may have levels it lacks.
        """
        frame = self.frame
        if not self.keep.any():
            raise no_rows_left(self.empty, self.lost, frame.title)
        environments = arrange(self.env, self.cluster, self.keep)
        rows = environments.rows
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        table = Table(columns, rows, frame.names, frame.n_rows, is_partition=frame.is_partition)
        numbers = {role: _checked(role, c.take(rows), table) for role, c in self.numbers.items()}
        for name, column in columns.items():
            _check_finite(column, table)
            if agreed is not None:
                column = with_levels(column, agreed[name].levels) if column.is_coded else column
                columns[name] = replace(agreed[name], values=column.values)
        table = replace(table, counts=numbers.get("freq_weights"))
        return Rows(table, environments, numbers, self.options, self.lost)


def screen(frame: Frame, columns: Mapping[str, Column], options: RowOptions) -> Screened:
    """Read the options' columns, and find the rows that have every value and some weight."""
    env = [] if options.env is _ONE_ENVIRONMENT else read_groups(frame, "env", options.env)
    cluster = [] if options.cluster is None else read_groups(frame, "cluster", options.cluster)
    given = options.by_role
    numbers = {role: read_numbers(frame, role, given[role]) for role in given if role != "cluster"}
    names = {}
    for role, value in given.items():
        name = numbers[role].name if role in numbers else ", ".join(c.name for c in cluster)
        names[role] = "array" if name == role and not isinstance(value, str) else name

    keep = np.ones(frame.n_rows, dtype=bool)
    lost: dict[str, int] = {}

    def leave_out(cause: str, rows: Bools) -> None:
        if rows.any() and (count := int(np.count_nonzero(rows & keep))):
            lost[cause] = lost.get(cause, 0) + count
            keep[rows] = False

    for column in (*env, *columns.values(), *numbers.values(), *cluster):
        leave_out(f"missing {column.name}", column.missing())
    for cause, rows in options.left_out.items():
        leave_out(cause, rows)
    for column in (numbers[role] for role in _WEIGHTS if role in numbers):
        leave_out(f"zero {column.name}", column.values == 0)
    return Screened(frame, env, cluster, columns, numbers, names, keep, lost)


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


def no_rows_left(empty: Sequence[str], lost: Mapping[str, int], title: str) -> DataError:
    """The error for data of which no row can be used. ``empty`` columns have no value at all."""
    if empty:
        return DataError(
            f"{empty[0]!r} is missing in every row of {title}. Leave it out, or fill it."
        )
    causes = ", ".join(f"{count:,} for {cause}" for cause, count in lost.items())
    return DataError(f"No rows of {title} are left: {causes}. Leave out or fill those columns.")


def read_numbers(frame: Frame, role: str, given: Any) -> Column:
    """An option's values, for all rows of the frame."""
    column = read_column(*frame.option(role, given))
    if column.is_coded or column.kind == "date":
        found = f"labels such as {show(column.levels)}" if column.is_coded else "dates"
        raise DataError(
            f"{role} must be numbers, but {column.name!r} holds {found}. Convert it with "
            "pd.to_numeric."
        )
    return column


def _checked(role: str, column: Column, table: Table) -> Floats:
    """An option's values, if they suit its role."""

    def refuse(bad: Bools, fault: str, remedy: str) -> None:
        if bad.any():
            name = role if column.name == role else f"{role}={column.name!r}"
            raise DataError(
                f"{name} is {fault} in {table.count(bad)}, such as {values[bad][0]:g}. {remedy}"
            )

    _check_finite(column, table)
    values = column.values
    if role in _WEIGHTS:
        refuse(values < 0, "negative", "Correct them, or set them to 0.")
    if role == "freq_weights":
        remedy = "They count identical rows. For sampling weights, use weights=."
        refuse(np.abs(values - np.rint(values)) > 1e-9 * values, "not whole", remedy)
        return np.rint(values)
    if role.startswith("exposure"):
        remedy = "A rate needs time at risk: leave those rows out. For a log, use offset=."
        refuse(values <= 0, "zero or negative", remedy)
    return values


def _check_finite(column: Column, table: Table) -> None:
    if not column.is_coded and not np.isfinite(column.values).all():
        raise DataError(
            f"{column.name!r} is infinite in {table.count(~np.isfinite(column.values))}. Correct "
            "those values, or set them to NaN to leave the rows out."
        )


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
