"""The outcome's index: its linear prediction, from slopes that all environments have in common.

Costs, counts and scores are often modelled as Gaussian. Their mean then bends along the whole
prediction, which no sum of splines and products can follow, and their noise grows with it. So the
index gets a spline of its own, and the noise a function of it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from mechtest.arrays import Floats, Ints
from mechtest.glm.linalg import Moments
from mechtest.glm.splines import FEWEST_VALUES, bin_of, fill_curve, quartiles

INDEX = frozenset({"(index)"})  # what its columns are made of, in place of variables' names

BANDS = 25  # of equal width in the index's normal score
_LARGEST_SCORE = 3.0
# Rows are weighted if the trend in their noise is this significant, and if its logarithm then
# has this standard deviation. A weaker trend does no harm, and is not worth another pass.
_LEVEL = 0.001
_LEAST_SPREAD = 0.1
_STEEP = 3.0  # a ratio of noise
_HEAVY = 2.0  # mean square over squared mean size: π/2 for normal errors, and 2 for Laplace's
_MOST_RATIO = 10.0  # of a typical row's noise to any row's, so that a few cannot outvote the rest


def index_slopes(table: Moments, within: Floats, terms: list[int], response: int) -> Floats | None:
    """Least squares within environments, scaled so that the index has unit variance.

    Slopes from the pooled rows would also follow whatever differs between environments.
    """
    values, vectors = np.linalg.eigh(within[np.ix_(terms, terms)])
    values, vectors = values[values > 1e-10], vectors[:, values > 1e-10]
    slopes = np.zeros(len(within))
    slopes[terms] = vectors @ (within[response, terms] @ vectors / values)
    variance = slopes @ table.correlation @ slopes
    return slopes / table.scale / variance**0.5 if variance > 1e-12 else None


@dataclass(frozen=True, eq=False)
class Index:
    """``slopes`` turn the centred table into the index, whose histogram is ``tally``."""

    slopes: Floats
    tally: Floats
    knots: tuple[float, ...]

    @classmethod
    def of(cls, slopes: Floats, tally: Floats) -> Index | None:
        """An index with only a few values gets no spline."""
        if np.count_nonzero(tally) < FEWEST_VALUES:
            return None
        return cls(slopes, tally, quartiles(tally) or ())

    @property
    def width(self) -> int:
        return 3 + len(self.knots)

    def fill(self, out: Floats, centred: Floats) -> None:
        """Write the index, and then the rest of its spline."""
        np.matmul(self.slopes, centred, out=out[0])
        fill_curve(out[1:], out[0], self.knots)

    @property
    def normal_scores(self) -> Floats:
        """For each bin of the histogram."""
        below = (np.cumsum(self.tally) - self.tally / 2) / self.tally.sum()
        return np.asarray(np.clip(ndtri(np.clip(below, 0, 1)), -_LARGEST_SCORE, _LARGEST_SCORE))

    @property
    def bands(self) -> Ints:
        """The band of each bin."""
        return np.rint(self.normal_scores / _LARGEST_SCORE * (BANDS // 2)).astype(int) + BANDS // 2


@dataclass(frozen=True, eq=False)
class VarianceFunction:
    """Each row's precision, by the bin of its index, which is the working column ``column``.

    Attributes
    ----------
    ratio
        The noise at the 95th percentile of rows over that at the 5th.
    bias_share
        What the weighted fit keeps of a bias that is proportional to each row's noise.
    may_hide_bend
        Whether the noise is steep and heavy-tailed, as that of costs is. Their mean bends too,
        though the rows of one environment may not show it.
    """

    column: int
    precisions: Floats
    ratio: float
    bias_share: float
    may_hide_bend: bool

    def weights(self, columns: Floats) -> Floats:
        return self.precisions[bin_of(columns[self.column])]


def learn_variance(index: Index, column: int, sums: Floats) -> VarianceFunction | None:
    """The variance function, or None if the noise hardly changes along the index.

    ``sums`` are, for each environment and band, those of 1, of the residuals' sizes, and of their
    squares. The sizes get a gamma model with a log link: a level for each environment, and a
    quadratic in the index's normal score.
    """
    counts, sizes, squares = sums[:, sums[1].sum(axis=1) > 0]
    score = np.linspace(-_LARGEST_SCORE, _LARGEST_SCORE, BANDS)
    design, rows = np.column_stack([score, score**2]), counts.sum(axis=1)
    within = counts @ design
    information = (design.T * counts.sum(axis=0)) @ design - (within.T / rows) @ within
    inverse = np.linalg.pinv(information, rcond=1e-9, hermitian=True)
    slopes: Floats = np.zeros(2)
    for step in range(50):
        relative = sizes * np.exp(-design @ slopes)
        levels = relative.sum(axis=1, keepdims=True) / rows[:, None]
        gradient = (relative / levels - counts).sum(axis=0) @ design
        move = inverse @ gradient
        if step == 0:
            dispersion = max(float((squares / levels**2).sum() / rows.sum()) - 1, 1e-9)
            if chdtrc(2, max(gradient @ move, 0) / dispersion) > _LEVEL:
                return None
        slopes += move / max(1.0, float(np.abs(design @ move).max()))
        if np.abs(move).max() < 1e-6:
            break

    share, by_bin = index.tally / index.tally.sum(), index.normal_scores
    log_noise = slopes[0] * by_bin + slopes[1] * by_bin**2
    log_noise -= share @ log_noise
    if share @ log_noise**2 < _LEAST_SPREAD**2:
        return None
    noise = np.maximum(np.exp(log_noise), 1 / _MOST_RATIO)
    low, high = np.quantile(noise, [0.05, 0.95], weights=share, method="inverted_cdf")
    mean_precision = share @ noise**-2
    bias_share = (share @ (1 / noise)) / mean_precision / (share @ noise)
    # Over all rows, since a small environment's own level would absorb its one large residual.
    fitted = np.exp(design @ slopes)
    tails = (squares / fitted**2).sum() * rows.sum() / (sizes / fitted).sum() ** 2
    return VarianceFunction(
        column,
        noise**-2 / mean_precision,
        float(high / low),
        float(bias_share),
        may_hide_bend=bool(high / low > _STEEP and tails > _HEAVY),
    )
