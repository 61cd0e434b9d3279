"""Rows under a plan: a site's own, and some that are made up from the plan alone.

A site's errors get pasted into e-mails, so none here quotes a value that few people have.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mechtest.design.checks import show
from mechtest.design.columns import Column, read_column
from mechtest.design.environments import Environments
from mechtest.design.frames import Frame
from mechtest.design.rows import Rows, Table, with_levels
from mechtest.errors import DataError
from mechtest.sites.fields import PlanFields
from mechtest.sites.transforms import Transform

_MADE_UP_ROWS = 2000


def read_planned(
    plan: PlanFields, frame: Frame, names: Sequence[str], min_cell: int
) -> dict[str, Column]:
    """The named columns, with all their rows, coded alike whatever their dtypes."""
    columns = {name: read_column(name, frame.series(name)) for name in names}
    return {
        name: _category(plan, column, min_cell) if name in plan.levels else _number(plan, column)
        for name, column in columns.items()
    }


def _number(plan: PlanFields, column: Column) -> Column:
    name = column.name
    if column.is_coded:
        raise DataError(
            f"The plan has {name!r} as a number, but here it holds labels or text. Convert it with "
            "pd.to_numeric, or read the file with na_values= or decimal=."
        )
    if np.isinf(column.values).any():
        raise DataError(f"{name!r} is infinite in some rows. Correct them, or set them to NaN.")
    if name == plan.exposure and (column.values <= 0).any():
        raise DataError(f"The exposure {name!r} must be positive. Leave out rows where it is not.")
    return replace(column, kind="number")


def _category(plan: PlanFields, column: Column, min_cell: int) -> Column:
    levels, column = plan.levels[column.name], column.as_category()
    missing = column.missing()
    counts = np.bincount(column.values[~missing], minlength=len(column.levels))
    found = zip(column.levels, counts, strict=True)
    unknown = {level: count for level, count in found if count and level not in levels}
    if unknown:
        common = [level for level, count in unknown.items() if count >= min_cell]
        raise DataError(
            f"{column.name!r} has values{f', such as {show(common)},' if common else ''} that are "
            f"not among the plan's levels {show(levels, 10)}. Recode them, set them to missing, "
            "or ask for a plan that has them."
        )
    codes = np.full(len(missing), -1)
    if not missing.all():
        codes[~missing] = with_levels(column.take(np.flatnonzero(~missing)), levels).values
    return from_codes(plan, column.name, codes)


def is_indicator(levels: Sequence[Any]) -> bool:
    """Whether these are two numbers, the larger second. As in `fit`, such a column stays one."""
    return len(levels) == 2 and not isinstance(levels[0], str) and levels[0] < levels[1]


def from_codes(plan: PlanFields, name: str, codes: np.ndarray) -> Column:
    """A category from positions in its levels."""
    levels = plan.levels[name]
    if is_indicator(levels):
        return Column(name, "number", np.array([*levels, np.nan], dtype=float)[codes])
    return Column(name, "category", codes, levels)


def made_up_rows(plan: PlanFields, transforms: Iterable[Transform]) -> Rows:
    """Rows with every level, and with numbers on both sides of every threshold."""
    rng = np.random.default_rng(0)
    columns = {
        name: from_codes(plan, name, rng.permutation(_MADE_UP_ROWS) % len(levels))
        for name, levels in sorted(plan.levels.items())
    }
    numbers = {
        name: rng.normal(center, scale, _MADE_UP_ROWS)
        for name, (center, scale) in sorted(plan.scales.items())
    }
    positive = {plan.exposure}
    for transform in transforms:
        name = transform.factor.columns[0]
        if transform.kind == "comparison" and name in numbers:
            near = float(transform.constants[0]) + plan.scales[name][1] * np.arange(-1, 2)
            numbers[name][rng.permutation(_MADE_UP_ROWS)[:300]] = rng.choice(near, 300)
        elif transform.kind in ("function", "arithmetic"):
            positive.update(transform.factor.columns)
    for name, values in numbers.items():
        if name in positive:
            values = np.where(values > 0, values, plan.scales[name][1] - values)
        columns[name] = Column(name, "number", values)
    return Rows(
        Table.of(columns), replace(Environments.single(np.arange(_MADE_UP_ROWS)), name="site")
    )
