"""The range, mean and spread of a column of numbers. They add up over parts of its rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats


@dataclass(frozen=True)
class Extent:
    """``scatter`` is the sum of squares about the mean; ``whole`` is true of whole numbers."""

    count: float
    total: float
    scatter: float
    low: float
    high: float
    whole: bool

    @classmethod
    def of(cls, values: Floats, counts: Floats | None = None) -> Extent:
        count = float(len(values) if counts is None else counts.sum())
        with np.errstate(over="ignore", invalid="ignore"):
            total = float(values.sum() if counts is None else values @ counts)
            centred = values - total / count
            scatter = float(centred @ (centred if counts is None else centred * counts))
        whole = bool((values == np.rint(values)).all())
        return cls(count, total, scatter, float(values.min()), float(values.max()), whole)

    def __add__(self, other: Extent) -> Extent:
        count, gap = self.count + other.count, other.mean - self.mean
        return Extent(
            count,
            self.total + other.total,
            self.scatter + other.scatter + gap * gap * self.count * other.count / count,
            min(self.low, other.low),
            max(self.high, other.high),
            self.whole and other.whole,
        )

    @property
    def mean(self) -> float:
        return self.total / self.count

    def deviation(self, ddof: float = 0) -> float:
        return (self.scatter / (self.count - ddof)) ** 0.5
