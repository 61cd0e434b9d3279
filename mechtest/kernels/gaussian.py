"""The Gaussian kernel ``exp(-|x - x'|² / (2 bandwidth²))`` on the rows of a matrix."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import pdist

from mechtest.arrays import Floats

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
