"""The default test: is the gap between the studies zero on average, along lines, along curves?"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats
from mechtest.kernels import NystromMap, median_bandwidth, spread_rows
from mechtest.report.progress import track
from mechtest.resampling import signs
from mechtest.trial.sample import Sample
from mechtest.trial.signal import Features, Signal, runs_of

_LANDMARKS = 50
_DRAWS_AT_ONCE = 250
# Squares level off at 3 SDs, so that a few outlying rows cannot be all that they see.
_LARGEST_SQUARE = 9.0


@dataclass(frozen=True, eq=False)
class Components:
    """Statistics by name, and their null draws, with a row for each."""

    names: tuple[str, ...]
    observed: Floats
    draws: Floats


def adaptive_components(
    sample: Sample,
    signal: Signal,
    n_resamples: int,
    rng: np.random.Generator,
    progress: bool | None = None,
) -> Components:
    """‖Σψφ‖² for each block of features φ, in SDs above its mean under the null."""
    features, blocks = build_features(sample, signal.weight)
    unit = np.abs(signal.noise).max() or 1.0
    total = signal.totals(features)[0] / unit
    sums = np.zeros((1 + n_resamples, len(total)))
    sums[0] = total
    covariance = np.zeros((len(total), len(total)))
    n_runs = len(runs_of(len(signal.values)))
    for _, part in track(signal.influence(features), total=n_runs, label="Rows", progress=progress):
        part /= unit
        covariance += part.T @ part
        single = part.astype(np.float32)
        for first in range(1, len(sums), _DRAWS_AT_ONCE):
            draws = sums[first : first + _DRAWS_AT_ONCE]
            draws += signs(rng, len(draws), len(single)) @ single

    statistics: dict[str, Floats] = {}
    for name, columns in blocks:
        spread = covariance[columns, columns]
        # Where lines fit every function of the covariates, curves leave only rounding error.
        if np.trace(spread) > 1e-12 * covariance[0, 0]:
            squares = np.einsum("ij,ij->i", sums[:, columns], sums[:, columns])
            standard = (squares - np.trace(spread)) / (np.sqrt(2) * np.linalg.norm(spread))
            statistics[name] = np.maximum(standard, statistics.get(name, -np.inf))
    values = np.array(list(statistics.values()))
    return Components(tuple(statistics), values[:, 0], values[:, 1:])


def build_features(sample: Sample, weight: Floats) -> tuple[Features, list[tuple[str, slice]]]:
    """The features, and the columns of each block. Blocks of one name count as the larger."""
    trial = slice(sample.n_trial)
    points = sample.covariate_matrix()
    points = points[:, np.ptp(points[trial], axis=0) > 0]
    if not points.shape[1]:
        return lambda rows: np.ones((len(points[rows]), 1)), [("average", slice(1))]
    measured = ~((points[trial] == 0) | (points[trial] == 1)).all(axis=0)
    points = (points - points[trial].mean(axis=0)) / points[trial].std(axis=0)
    landmarks = spread_rows(points[trial], _LANDMARKS)
    kernel = NystromMap.from_landmarks(landmarks, median_bandwidth(points[trial]))
    n_lines = 1 + points.shape[1]

    def raw(rows: slice) -> Floats:
        u = points[rows]
        squares = np.minimum(u[:, measured] ** 2, _LARGEST_SQUARE)
        return np.hstack([np.ones((len(u), 1)), u, kernel(u), squares])

    moments = sum(
        (phi := raw(rows))[:, :n_lines].T @ (weight[rows, None] * phi)
        for rows in runs_of(sample.n_trial)
    )
    lines, curves = np.hsplit(np.asarray(moments), [n_lines])
    slopes = np.linalg.lstsq(lines, curves, rcond=1e-10)[0]

    def features(rows: slice) -> Floats:
        phi = raw(rows)
        phi[:, n_lines:] -= phi[:, :n_lines] @ slopes
        return phi

    # The kernel sees any shape, interactions too; squares see a U in one covariate sooner.
    n_smooth = n_lines + kernel.n_features
    return features, [
        ("average", slice(1)),
        ("linear", slice(n_lines)),
        ("nonlinear", slice(n_lines, n_smooth)),
        ("nonlinear", slice(n_smooth, None)),
    ]
