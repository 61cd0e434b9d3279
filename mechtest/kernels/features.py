"""From variables of any kind to points that a kernel can compare, and on to features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from mechtest.arrays import Floats
from mechtest.design.study import Variable
from mechtest.errors import DataError
from mechtest.kernels.gaussian import NystromMap, median_bandwidth, spread_rows
from mechtest.kernels.smoother import Smoother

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
