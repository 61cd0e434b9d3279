"""Values so far from the rest that one row would stand in for a whole variable."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from mechtest.arrays import Bools, Floats
from mechtest.design.study import Model
from mechtest.errors import DataError

# In ranges of the other values. Past this gap, one row can make the default test reject.
MAX_GAP = 200
_LEAST_VARYING = 0.05  # below this share, the rest are a spike, as at a dose of zero
_GLANCE = 256


def plain_columns(*models: Model) -> dict[str, Floats]:
    """The numeric responses, and the terms that are a column as it stands.

    Transformed terms are left alone: a power widens any gap, and a logarithm is the remedy.
    """
    terms = {t.name: t.values for model in models for t in model.terms if t.variables == {t.name}}
    return terms | {m.response.name: m.response.values for m in models if not m.response.levels}


def check_no_wild_values(columns: Mapping[str, Floats]) -> None:
    """Refuse a column with values, such as 999999, that lie far beyond all the others."""
    for name, values in columns.items():
        if (wild := _wild(values)).any():
            far, rest = values[wild], values[~wild]
            raise DataError(
                f"{name!r} runs from {rest.min():g} to {rest.max():g}, but for {len(far):,} of its "
                f"values, such as {far[0]:g}, which would swamp the rest. If they stand for "
                "missing values, set them to NaN. If they are real, transform or cap the column."
            )


def _wild(values: Floats) -> Bools:
    """The values beyond a gap of `MAX_GAP` times the range of the rest, if there is one."""
    none = np.zeros(len(values), dtype=bool)
    # This spares most columns a sort. The densest half of a few rows is within the rest's range.
    few = np.sort(values[:: -(-len(values) // _GLANCE)])
    half = len(few) // 2
    if (few[half:] - few[: len(few) - half]).min() * MAX_GAP > np.ptp(values):
        return none
    distance = np.abs(values - np.median(values))
    ordered = np.sort(distance)[len(values) // 2 :]
    for last in ordered[:-1][ordered[1:] > MAX_GAP * ordered[:-1]]:
        rest = values[distance <= last]
        varying = np.mean(rest != np.median(rest))
        if varying >= _LEAST_VARYING and distance[distance > last].min() > MAX_GAP * np.ptp(rest):
            return distance > last
    return none
