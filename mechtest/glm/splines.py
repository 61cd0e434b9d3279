"""Cubic splines, with knots read from histograms, which add up over parts of the rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats, Ints

FEWEST_VALUES = 7  # with fewer, a number's own spline can already take any shape

# A histogram is of z / (1 + |z|). The odd width keeps round values of z, which rounding could
# push either way, off the edges of the bins.
BINS = 2049
_BINS_PER_UNIT = 1023.9173
_SKEWED = 1.0


def bin_of(centred: Floats, spread: float = 1.0) -> Ints:
    place = centred / (np.abs(centred) + spread)
    place *= _BINS_PER_UNIT
    place += BINS / 2
    return place.astype(int)


def _middles(bins: Floats | Ints) -> Floats:
    """The z at the middle of each bin."""
    squashed = np.clip((bins + 0.5 - BINS / 2) / _BINS_PER_UNIT, -0.9995, 0.9995)
    return np.asarray(squashed / (1 - np.abs(squashed)))


def quartiles(tally: Floats) -> tuple[float, ...] | None:
    """The distinct quartiles strictly inside the range, in standard units."""
    occupied = np.flatnonzero(tally)
    if len(occupied) <= 2:
        return None
    running = np.cumsum(tally)
    targets = running[-1] * np.array([0.25, 0.5, 0.75])
    # The mean of the lower and upper quartile bins is the same if the variable changes sign.
    bins = (
        np.searchsorted(running, targets, "left") + np.searchsorted(running, targets, "right")
    ) / 2
    inside = sorted({place for place in bins.tolist() if occupied[0] < place < occupied[-1]})
    return tuple(_middles(np.array(inside)).tolist())


def fill_curve(out: Floats, z: Floats, knots: tuple[float, ...]) -> None:
    """With 1 and z, these columns span the cubic splines with the given knots."""
    np.multiply(z, z, out=out[0])
    np.multiply(out[0], z, out=out[1])
    if knots:
        # Each truncated cube faces away from the long tail, where all would look like z³.
        clip = np.minimum if knots[len(knots) // 2] <= 0 else np.maximum
        beyond = z - np.array(knots)[:, None]
        clip(beyond, 0.0, out=beyond)
        np.multiply(beyond, beyond, out=out[2:])
        out[2:] *= beyond


@dataclass(frozen=True, eq=False)
class Tails:
    """A number's moments up to the third, and its two least and two greatest distinct values."""

    count: float
    mean: float
    squares: float
    cubes: float
    ends: Floats

    @classmethod
    def of(cls, values: Floats, counts: Floats | None) -> Tails:
        count = float(len(values) if counts is None else counts.sum())
        mean = float(np.average(values, weights=counts))
        centred = values - mean
        weighted = centred * centred if counts is None else centred * centred * counts
        low, high = values.min(), values.max()
        inner = values[(values > low) & (values < high)]
        ends = np.unique([low, inner.min(initial=high), inner.max(initial=low), high])
        return cls(count, mean, float(weighted.sum()), float(weighted @ centred), ends)

    def __add__(self, other: Tails) -> Tails:
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * other.count / count
        squares = cubes = 0.0
        for part in (self, other):
            gap = part.mean - mean
            squares += part.squares + part.count * gap**2
            cubes += part.cubes + 3 * gap * part.squares + part.count * gap**3
        ends = np.union1d(self.ends, other.ends)
        return Tails(count, mean, squares, cubes, np.union1d(ends[:2], ends[-2:]))

    def logarithm(self) -> Logarithm | None:
        """If the number is skewed, the logarithm that would pull its long tail in."""
        if len(self.ends) < 4 or abs(self.cubes) <= _SKEWED * self.squares**1.5 / self.count**0.5:
            return None
        end, neighbour = self.ends[:2] if self.cubes > 0 else self.ends[:-3:-1]
        unit = self.mean - end
        return Logarithm(end, unit, max((neighbour - end) / unit, 1e-12))


@dataclass(frozen=True)
class Logarithm:
    """log((x − end)/unit + step), and its spline. ``step`` is the first one from the short end.

    For a count, or a cost with zeros, that adds the least positive value. Measured from the end,
    it depends on neither the number's origin nor its sign.
    """

    end: float
    unit: float
    step: float
    knots: tuple[float, ...] = ()

    def __call__(self, values: Floats) -> Floats:
        return np.asarray(np.log((values - self.end) / self.unit + self.step))

    def centred(self, tally: Floats) -> Logarithm | None:
        """With a mean of zero and with knots, from its histogram, if it has enough values."""
        if np.count_nonzero(tally) < FEWEST_VALUES:
            return None
        centre = float(tally @ _middles(np.arange(BINS)) / tally.sum())
        knots, typical = tuple(knot - centre for knot in quartiles(tally) or ()), np.exp(centre)
        return Logarithm(self.end, self.unit * typical, self.step / typical, knots)
