"""The Gaussian kernel, finite feature maps that stand for it, and ridge regression on those.

The kernel is ``exp(-|x - x'|² / (2 bandwidth²))``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.spatial.distance import pdist
from scipy.special import ndtri

from mechtest.arrays import Floats
from mechtest.design.study import Variable
from mechtest.errors import DataError

_BANDWIDTH_ROWS = 400
_BLOCK_ROWS = 2048
# A landmark that the others explain this well adds only rounding error to the features.
_REDUNDANT = 1e-9


def spread_rows(points: Floats, count: int) -> Floats:
    """At most ``count`` rows, evenly spaced from the first to the last."""
    if len(points) <= count:
        return points
    return points[np.linspace(0, len(points) - 1, count).round().astype(int)]


def gaussian_gram(points: Floats, others: Floats, bandwidth: float) -> Floats:
    """The kernel between each row of ``points`` and each row of ``others``."""
    # Distances come from inner products, which lose their digits far from the origin.
    origin = others.mean(axis=0)
    left, right = (points - origin) / bandwidth, (others - origin) / bandwidth
    exponent = left @ right.T
    exponent -= 0.5 * np.einsum("ij,ij->i", left, left)[:, None]
    exponent -= 0.5 * np.einsum("ij,ij->i", right, right)
    # Subnormal numbers would slow every product that follows.
    np.clip(exponent, -200.0, 0.0, out=exponent)
    return np.exp(exponent, out=exponent)


def median_bandwidth(points: Floats) -> float:
    """The median distance between rows that differ, or 1 if none do.

    Of more than 400 rows, 400 evenly spaced ones are used. For an answer that does not depend
    on the order of the rows, sort them first.
    """
    distances = pdist(spread_rows(points, _BANDWIDTH_ROWS))
    distances = distances[distances > 0]
    return float(np.median(distances)) if len(distances) else 1.0


@dataclass(frozen=True, eq=False)
class NystromMap:
    """Features whose inner products approximate the kernel, and equal it at the landmarks.

    Examples
    --------
    >>> points = np.random.default_rng(0).normal(size=(500, 2))
    >>> features = NystromMap.from_landmarks(points[:50], median_bandwidth(points))(points)
    """

    landmarks: Floats
    bandwidth: float
    whitener: Floats

    @classmethod
    def from_landmarks(cls, landmarks: Floats, bandwidth: float) -> NystromMap:
        """The map with a feature for each landmark, less those that the others make redundant."""
        gram = gaussian_gram(landmarks, landmarks, bandwidth)
        factor, pivots, rank, _ = lapack.dpstrf(gram, tol=_REDUNDANT)
        whitener, _ = lapack.dtrtri(np.triu(factor[:rank, :rank]))
        return cls(landmarks[pivots[:rank] - 1], bandwidth, whitener)

    @property
    def n_features(self) -> int:
        return self.whitener.shape[1]

    def __call__(self, points: Floats) -> Floats:
        """A row of features for each row of ``points``."""
        features = np.empty((len(points), self.n_features))
        for start in range(0, len(points), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            gram = gaussian_gram(points[rows], self.landmarks, self.bandwidth)
            np.matmul(gram, self.whitener, out=features[rows])
        return features


_NEGLIGIBLE = 1e-9  # a mean square, for columns of about unit size
_RIDGES = np.logspace(-9, 4, 40)


def _orthonormal(columns: Floats) -> tuple[Floats, Floats]:
    """Orthonormal columns with the same span, and the sum of squares along each."""
    sizes, directions = np.linalg.eigh(columns.T @ columns)
    kept = sizes > _NEGLIGIBLE * len(columns)
    return columns @ (directions[:, kept] / np.sqrt(sizes[kept])), sizes[kept]


@dataclass(frozen=True, eq=False)
class Smoother:
    """Orthonormal columns, and the penalty on each for one unit of ridge."""

    basis: Floats
    penalty: Floats

    @classmethod
    def unpenalised(cls, columns: Floats) -> Smoother:
        """Least squares on columns that may be redundant."""
        basis, _ = _orthonormal(columns)
        return cls(basis, np.zeros(basis.shape[1]))

    def with_shrunk(self, columns: Floats) -> Smoother:
        """This regression with penalised columns added. They are overwritten."""
        columns -= self.basis @ (self.basis.T @ columns)
        added, sizes = _orthonormal(columns)
        return Smoother(np.hstack([self.basis, added]), np.r_[self.penalty, 1 / sizes])

    def fit(
        self, targets: Floats | sparse.csr_array, ridge: float | None = None, *, least_df: float = 0
    ) -> tuple[Floats, Floats]:
        """The share of each basis column that the regression takes out, and the coefficients.

        By default the ridge is that of highest restricted likelihood, if all the targets had one
        noise variance. It is lowered, if it can be, until the regression spends ``least_df``.
        """
        products = (targets.T @ self.basis).T
        ridges = _RIDGES * len(self.basis) if ridge is None else np.array([ridge])
        ratios = np.multiply.outer(ridges, self.penalty)
        shares, shrunk = 1 / (1 + ratios), self.penalty > 0
        total = (targets * targets).sum()
        left = np.maximum(total - shares @ np.square(products).sum(axis=1), 1e-12 * total)
        df = len(self.basis) - np.count_nonzero(~shrunk)
        likeliest = np.argmin(df * np.log(left) + np.log1p(1 / ratios[:, shrunk]).sum(axis=1))
        rich_enough = np.count_nonzero(shares[1:].sum(axis=1) >= least_df)
        best = shares[min(int(likeliest), int(rich_enough))]
        return best, best[:, None] * products

    def residuals(self, targets: Floats, shares: Floats) -> Floats:
        return targets - self.basis @ (shares[:, None] * (self.basis.T @ targets))

    def residual_spread(self, shares: Floats) -> Floats:
        """Each residual's SD as a share of the noise's, which is small where leverage is high."""
        taken = np.einsum("ij,ij,j->i", self.basis, self.basis, shares * (2 - shares))
        return np.sqrt(np.maximum(1 - taken, 1e-8))[:, None]


MAX_LEVELS = 200
_COMPONENT_LANDMARKS = 80


def standardise(columns: Floats) -> Floats:
    """Mean 0 and SD 1 in each column; zeros in one that varies only by rounding."""
    mean = columns.mean(axis=0)
    centred = columns - mean
    spread = np.sqrt(np.square(centred).mean(axis=0))
    return centred / np.where(spread > 1e-13 * np.abs(mean), spread, np.inf)


def fingerprint(columns: Floats) -> Floats:
    """A number for each row, which irrational multipliers make equal only for equal rows."""
    return (columns * np.exp(1 / np.arange(1, columns.shape[1] + 1))).sum(axis=1)


def embed(variables: Sequence[Variable], *, ranked: bool) -> Floats:
    """Centred columns that do not depend on the variables' units or reference levels.

    A number is standardised or, if ``ranked``, replaced by its normal scores, which leave no
    outlier stranded. Any two levels of a category, or of a two-valued number, are 2 apart.
    """
    # All variables go through each step together, as HGIC embeds a few rows hundreds of times.
    values = np.array([variable.values for variable in variables], dtype=float)
    upper = values > values.min(axis=1, keepdims=True)
    two_valued = (upper <= (values == values.max(axis=1, keepdims=True))).all(axis=1)
    numbers = standardise((_normal_scores(values) if ranked else values).T)
    numbers = np.where(two_valued, 2 * (upper.T - upper.mean(axis=1)), numbers)
    return np.hstack(
        [
            _indicators(variable) if variable.levels and not two_valued[i] else numbers[:, i, None]
            for i, variable in enumerate(variables)
        ]
    )


def _normal_scores(values: Floats) -> Floats:
    """For each row of ``values``, with ties given the mean of their ranks."""
    twice = np.empty(values.shape)
    for out, row, order in zip(twice, values, values.argsort(axis=1), strict=True):
        ordered = row[order]
        out[order] = ordered.searchsorted(ordered, "left") + ordered.searchsorted(ordered, "right")
    return np.asarray(ndtri((twice + 1) / 2 / (values.shape[1] + 1)))


def _indicators(variable: Variable) -> Floats:
    distinct, counts = np.unique(variable.values, return_counts=True)
    if len(distinct) > MAX_LEVELS:
        raise DataError(
            f"{variable.name} has {len(distinct):,} levels, and a kernel test takes at most "
            f"{MAX_LEVELS}. Merge rare levels, or leave it out if it identifies rows."
        )
    return np.sqrt(2) * ((variable.values[:, None] == distinct) - counts / counts.sum())


def kernel_features(points: Floats, n_landmarks: int, bandwidth: float | None = None) -> Floats:
    """Nyström features of centred points, which are exact with a landmark for each row.

    Landmarks are spread evenly from the centre outwards. No seed is involved, and the order
    of the rows does not matter. The default bandwidth is the median.
    """
    # Rounded, so that the last digits of a change of units cannot reorder the rows.
    radius = np.einsum("ij,ij->i", points, points).round(8)
    outwards = points[np.lexsort((fingerprint(points), radius))]
    landmarks = spread_rows(outwards, n_landmarks)
    return NystromMap.from_landmarks(landmarks, bandwidth or median_bandwidth(outwards))(points)


def leading_features(variables: Sequence[Variable], known: Floats, count: int) -> Floats:
    """At most ``count`` kernel principal components that the ``known`` columns do not span.

    They are standardised and uncorrelated, and the smoothest comes first.
    """
    features = kernel_features(embed(variables, ranked=True), _COMPONENT_LANDMARKS)
    lines = Smoother.unpenalised(np.column_stack([np.ones(len(known)), standardise(known)]))
    added = lines.with_shrunk(features).basis[:, len(lines.penalty) :]
    return added[:, ::-1][:, :count] * np.sqrt(len(known))
