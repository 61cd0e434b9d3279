"""Means and centred cross-products that add up over blocks of rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats

_BLOCK = 2**18  # numbers in one block: small enough to stay in the processor's cache
_LEAST_ROWS = 1024


def row_blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Consecutive runs of rows, so that wide tables are never built whole."""
    step = max(_BLOCK // max(n_columns, 1), _LEAST_ROWS)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


@dataclass(frozen=True, eq=False)
class Moments:
    """The total weight, means and cross-products about the means of some columns."""

    count: float
    mean: Floats
    scatter: Floats

    @classmethod
    def empty(cls, n_columns: int) -> Moments:
        return cls(0.0, np.zeros(n_columns), np.zeros((n_columns, n_columns)))

    @classmethod
    def of(cls, columns: Floats, weights: Floats | None = None) -> Moments:
        """From an array of shape (columns, rows)."""
        if weights is None:
            count, mean = float(columns.shape[1]), columns.mean(axis=1)
            centred = columns - mean[:, None]
        else:
            count, mean = float(weights.sum()), columns @ weights / weights.sum()
            centred = (columns - mean[:, None]) * np.sqrt(weights)
        return cls(count, mean, centred @ centred.T)

    def __add__(self, other: Moments) -> Moments:
        if not self.count or not other.count:
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        between = self.count * other.count / count * np.outer(gap, gap)
        mean = self.mean + gap * (other.count / count)
        return Moments(count, mean, self.scatter + other.scatter + between)

    @property
    def scale(self) -> Floats:
        """Standard deviations; for a column that varies only by rounding, its size or 1."""
        deviation = np.sqrt(self.scatter.diagonal() / self.count)
        size = np.abs(self.mean)
        return np.where(deviation > 1e-13 * size, deviation, np.where(size > 0, size, 1.0))

    @property
    def correlation(self) -> Floats:
        return self.scatter / self.count / np.outer(self.scale, self.scale)
