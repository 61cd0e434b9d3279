"""Options that give a number for each row: weights, offsets and exposures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design.columns import Column, read_column
from mechtest.design.frames import Frame
from mechtest.design.rows import check_finite
from mechtest.design.text import show
from mechtest.errors import DataError

WEIGHTS = ("weights", "freq_weights")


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


def zero_weights(columns: Mapping[str, Column]) -> dict[str, Bools]:
    """The rows that have no weight, by the cause under which they are counted."""
    return {f"zero {c.name}": c.values == 0 for role, c in columns.items() if role in WEIGHTS}


def take_numbers(columns: Mapping[str, Column], rows: Ints) -> dict[str, Floats]:
    """Each option's values on the rows that are used, checked for its role."""
    numbers = {}
    for role, column in columns.items():
        taken = column.take(rows)
        check_finite(taken)
        values = taken.values
        if role in WEIGHTS:
            _refuse(role, taken, values < 0, "negative", "Correct them, or set them to 0.")
        if role == "freq_weights":
            remedy = "They count identical rows. For sampling weights, use weights=."
            whole = np.rint(values)
            _refuse(role, taken, np.abs(values - whole) > 1e-9 * values, "not whole", remedy)
            values = whole
        if role.startswith("exposure"):
            remedy = "A rate needs time at risk: leave those rows out. For a log, use offset=."
            _refuse(role, taken, values <= 0, "zero or negative", remedy)
        numbers[role] = values
    return numbers


def total_offset(offset: Floats | None, exposure: Floats | None) -> Floats | None:
    """The offset and the log of the exposure, added."""
    if exposure is None:
        return offset
    return np.log(exposure) if offset is None else offset + np.log(exposure)


def scale_weights(weights: Floats, freq_weights: Floats | None, bounds: Ints) -> Floats:
    """Sampling weights with a mean of 1 in each environment."""
    starts, sizes = bounds[:-1], np.diff(bounds)
    weights = weights / np.repeat(np.maximum.reduceat(weights, starts), sizes)
    counts = np.ones(len(weights)) if freq_weights is None else freq_weights
    means = np.add.reduceat(weights * counts, starts) / np.add.reduceat(counts, starts)
    return weights / np.repeat(means, sizes)


def _refuse(role: str, column: Column, bad: Any, fault: str, remedy: str) -> None:
    if bad.any():
        name = role if column.name == role else f"{role}={column.name!r}"
        raise DataError(
            f"{name} is {fault} in {np.count_nonzero(bad):,} rows, such as "
            f"{column.values[bad][0]:g}. {remedy}"
        )
