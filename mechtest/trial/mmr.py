"""The maximum moment restriction (MMR) tests of Hussain et al. (2023)."""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from mechtest.arrays import Floats, Ints
from mechtest.errors import OptionError
from mechtest.report.progress import track
from mechtest.resampling import bootstrap_counts
from mechtest.trial.sample import Sample

MAX_ROWS = 50_000
_FOLDS = 3
_STRIP_ROWS = 192
_MULTIPLIERS_AT_ONCE = 2**25
# With more rows, the null draws use single precision, which is twice as fast and errs by 1e-6.
_DOUBLE_ROWS = 1000


def check_rows(n_rows: int) -> None:
    """Refuse a sample whose pairs of rows would take too long."""
    if n_rows > MAX_ROWS:
        raise OptionError(
            f"The MMR tests compare all pairs of rows, so they take at most {MAX_ROWS:,}, and "
            f"there are {n_rows:,}. Use method='adaptive', or a random sample of the larger study."
        )


def assign_folds(sample: Sample, rng: np.random.Generator) -> Ints:
    """Random folds, balanced within each study and arm."""
    folds = np.empty(len(sample.arm), dtype=np.intp)
    for cell in sample.cells().reshape(-1, len(folds)):
        folds[cell] = rng.permutation(np.count_nonzero(cell)) % _FOLDS
    return folds


def arm_signals(sample: Sample, folds: Ints) -> Floats:
    """For each arm, a column: the observational signal of its mean outcome less the trial's.

    ψ = O·1{A=a}(Y − m)/((1 − p)e) + (R/p)(m − 1{A=a}Y/π), with models fitted to the other folds.
    """
    in_trial = sample.in_trial
    signals = np.empty((len(folds), len(sample.arms)))
    for fold in range(_FOLDS):
        held_out = folds == fold
        others = 1.0 * ~held_out
        p = sample.fit_selection(others * sample.stands_for).mean
        propensity = None if sample.one_arm else sample.fit_propensity(others)
        for column, arm in enumerate(sample.arms):
            mean, in_arm = sample.fit_outcome(arm, others).mean, sample.arm == arm
            chance = sample.observed_chance(arm, propensity)
            signal = in_arm * (sample.outcome - mean) / ((1 - p) * chance)
            weighted = (in_arm * sample.outcome)[in_trial] / sample.chance_of(arm)
            signal[in_trial] = ((mean * sample.stands_for)[in_trial] - weighted) / p[in_trial]
            signals[held_out, column] = signal[held_out]
    return signals


def published_signals(
    sample: Sample, levels: tuple[str, ...], contrast: bool, rng: np.random.Generator
) -> dict[str, Floats]:
    """The signal of the effect, or of each arm, by the name of its witness function."""
    signals = arm_signals(sample, assign_folds(sample, rng))
    if contrast or sample.one_arm:
        return {"witness": signals @ [sample.sign(arm) for arm in sample.arms]}
    return {f"witness_{level}": signal for level, signal in zip(levels, signals.T, strict=True)}


def laplace_kernel(points: Floats, others: Floats) -> Floats:
    """exp(−‖x − x′‖₁ / dim x) between each row of ``points`` and each row of ``others``."""
    kernel = cdist(points, others, "cityblock")
    kernel *= -1 / max(points.shape[1], 1)
    return np.exp(kernel, out=kernel)


def multipliers(rng: np.random.Generator, n_draws: int, n_trial: int, n_rows: int) -> Floats:
    """(count − 1)/n for each row, with each study resampled apart."""
    counts = np.hstack([bootstrap_counts(rng, n_draws, n) for n in (n_trial, n_rows - n_trial)])
    counts -= 1
    counts /= n_rows
    return counts


def mmr_test(
    signals: Floats,
    points: Floats,
    n_trial: int,
    n_resamples: int,
    rng: np.random.Generator,
    progress: bool | None = None,
) -> tuple[float, Floats]:
    """Σ ψᵢ·ψⱼ kᵢⱼ / (n(n − 1)) over i ≠ j, and its null draws, from strips of the kernel."""
    n_rows = len(points)
    draws, total = np.zeros(n_resamples), 0.0
    step = _MULTIPLIERS_AT_ONCE // n_rows
    precision: type[np.floating] = np.float64 if n_rows <= _DOUBLE_ROWS else np.float32
    scale = float(np.abs(signals).max()) or 1.0
    signals = signals / scale
    for first in range(0, n_resamples, step):
        batch, total = draws[first : first + step], 0.0
        weights = multipliers(rng, len(batch), n_trial, n_rows).astype(precision, copy=False)
        for start in track(range(0, n_rows, _STRIP_ROWS), label="Pairs", progress=progress):
            rows, later = slice(start, start + _STRIP_ROWS), slice(start, None)
            strip = laplace_kernel(points[rows], points[later])
            strip *= signals[rows] @ signals[later].T
            # Each pair is taken once, from above the diagonal, and counted twice.
            strip[:, : len(strip)] = np.triu(strip[:, : len(strip)], 1)
            total += 2 * strip.sum()
            # Subnormal numbers would slow the product.
            strip = np.where(np.abs(strip) > 1e-25, strip, 0).astype(precision, copy=False)
            batch += 2 * np.einsum("bi,bi->b", weights[:, later] @ strip.T, weights[:, rows])
    return total / (n_rows * (n_rows - 1)) * scale**2, draws * scale**2
