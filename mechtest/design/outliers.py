"""Values so far from the rest that one row would stand in for a whole variable."""

from __future__ import annotations

import numpy as np

from mechtest.arrays import Bools, Floats
from mechtest.design.study import Study
from mechtest.errors import DataError

# In ranges of the other values. Past this gap, one row can make the default test reject.
MAX_GAP = 200
_LEAST_VARYING = 0.05  # below this share, the rest are a spike, as at a dose of zero
_GLANCE = 256


def check_no_wild_values(study: Study) -> None:
    """Refuse a numeric term with values, such as 999999, that lie far beyond all the others.

    Transformed terms are left alone: a power widens any gap, and a logarithm is the remedy.
    """
    terms = {term.name: term for model in (study.treatment, study.outcome) for term in model.terms}
    for name, term in terms.items():
        if term.variables == {name} and (wild := _wild(term.values)).any():
            far, rest = term.values[wild], term.values[~wild]
            raise DataError(
                f"{name!r} runs from {rest.min():g} to {rest.max():g}, but for {len(far):,} of its "
                f"values, such as {far[0]:g}, which would swamp the rest. If they stand for "
                "missing values, set them to NaN. If they are real, transform or cap the column."
            )


def _wild(values: Floats) -> Bools:
    """The values beyond a gap of `MAX_GAP` times the range of the rest, if there is one."""
    none = np.zeros(len(values), dtype=bool)
    # This spares most columns a sort. The middle half of a few rows is within the rest's range.
    few = np.sort(values[:: -(-len(values) // _GLANCE)])
    if (few[len(few) * 3 // 4] - few[len(few) // 4]) * MAX_GAP > np.ptp(values):
        return none
    distance = np.abs(values - np.median(values))
    ordered = np.sort(distance)[len(values) // 2 :]
    for last in ordered[:-1][ordered[1:] > MAX_GAP * ordered[:-1]]:
        rest = values[distance <= last]
        varying = np.mean(rest != np.median(rest))
        if varying >= _LEAST_VARYING and distance[distance > last].min() > MAX_GAP * np.ptp(rest):
            return distance > last
    return none
