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
class Lows:
    """Each variable's least value, and its least positive one."""

    least: Floats
    positive: Floats

    def __add__(self, other: Lows) -> Lows:
        return Lows(np.minimum(self.least, other.least), np.minimum(self.positive, other.positive))


@dataclass(frozen=True)
class Logarithm:
    """log((x + shift) / unit), and its spline. The shift makes room for zeros."""

    shift: float
    unit: float
    knots: tuple[float, ...] = ()

    def __call__(self, values: Floats) -> Floats:
        return np.asarray(np.log((values + self.shift) / self.unit))

    def if_skewed(self, plain_tally: Floats, own_tally: Floats) -> Logarithm | None:
        """Centred, and with its knots, if the number is skewed. Each tally is a histogram."""
        z = _middles(np.arange(BINS))
        skewness = plain_tally @ z**3 / plain_tally.sum()
        if skewness <= _SKEWED or np.count_nonzero(own_tally) < FEWEST_VALUES:
            return None
        centre = float(own_tally @ z / own_tally.sum())
        knots = tuple(knot - centre for knot in quartiles(own_tally) or ())
        return Logarithm(self.shift, self.unit * float(np.exp(centre)), knots)
