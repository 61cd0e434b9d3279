"""Exact quantiles of rows that are never in one place.

Floats are ordered as their bits are, so counting the rows under each pattern of leading bits
narrows down the value at a given rank. Three reads fix all 64 bits, whatever the distribution.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from mechtest.arrays import Floats, Ints

Result = TypeVar("Result")

Summarise: TypeAlias = Callable[[Floats, Floats | None], Any]
"""From one partition's values and their counts to something that adds up over partitions."""
Learner: TypeAlias = Generator[Any, Any, Result]
"""Yields a `Summarise` for each read that it needs, is sent the sum, and returns what it learnt."""

_SHIFTS = (44, 22, 0)
_FEW = 2**18  # candidates whose remaining bits can all be counted at once
_MAGNITUDE = np.int64(2**63 - 1)


@dataclass(frozen=True, eq=False)
class _Histogram:
    """The rows under each pattern that occurs, with the patterns in order."""

    keys: Ints
    counts: Floats

    @classmethod
    def of(cls, keys: Ints, counts: Floats | None) -> _Histogram:
        if counts is None:
            distinct, tally = np.unique(keys, return_counts=True)
            return cls(distinct, tally.astype(float))
        distinct, inverse = np.unique(keys, return_inverse=True)
        return cls(distinct, np.bincount(inverse, counts).astype(float))

    def __add__(self, other: _Histogram) -> _Histogram:
        return self.of(np.append(self.keys, other.keys), np.append(self.counts, other.counts))


def quantiles(shares: Floats, low: float = -np.inf, high: float = np.inf) -> Learner[Floats | None]:
    """`numpy.quantile` of the values from ``low`` to ``high``; None if there are none."""
    count = partial(_count, low=low, high=high)
    shift = _SHIFTS[0]
    histogram = yield partial(count, shift=shift)
    n_values = histogram.counts.sum()
    if not n_values:
        return None
    places = (n_values - 1) * shares
    ranks = np.concatenate([np.floor(places), np.ceil(places)])
    first = np.zeros(len(ranks), dtype=np.intp)
    while True:
        below = np.append(0, np.cumsum(histogram.counts))
        ranks += below[first]
        found = np.searchsorted(below, ranks, "right") - 1
        ranks -= below[found]
        keys = histogram.keys[found]
        if not shift:
            break
        few = histogram.counts[np.unique(found)].sum() <= _FEW
        known, shift = shift, 0 if few else _SHIFTS[_SHIFTS.index(shift) + 1]
        histogram = yield partial(count, shift=shift, among=(keys, known))
        first = np.searchsorted(histogram.keys, keys << (known - shift))
    pairs = _ordered(keys).view(np.float64).reshape(2, -1).T
    return np.array([np.quantile(pair, at % 1) for pair, at in zip(pairs, places, strict=True)])


def _ordered(bits: Ints) -> Ints:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


def _count(
    values: Floats,
    counts: Floats | None,
    low: float,
    high: float,
    shift: int,
    among: tuple[Ints, int] | None = None,
) -> _Histogram:
    keys = _ordered(np.ascontiguousarray(values, dtype=np.float64).view(np.int64))
    wanted = (values >= low) & (values <= high)
    if among is not None:
        wanted &= np.isin(keys >> among[1], among[0])
    return _Histogram.of(keys[wanted] >> shift, None if counts is None else counts[wanted])
