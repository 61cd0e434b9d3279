"""The published test (Karlsson and Krijthe 2025, section 5), and its form without a bootstrap."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.study import Study
from mechtest.glm.fitting import GlmFit
from mechtest.mechanism.dependence import Verdict, judge
from mechtest.report.progress import track
from mechtest.resampling import bootstrap_counts, permutations

STATISTIC = "cross-covariance"
_COUNTS = 2**17  # bootstrap counts held at once


def cross_covariance_norm(treatment: Floats, outcome: Floats) -> Floats:
    """The Frobenius norm of the covariance, with divisor K, of (..., K, terms) coefficients."""
    centred = treatment - treatment.mean(axis=-2, keepdims=True)
    products = centred.swapaxes(-1, -2) @ (outcome - outcome.mean(axis=-2, keepdims=True))
    return np.sqrt(np.einsum("...ij,...ij->...", products, products)) / treatment.shape[-2]


def bootstrap_params(
    fits: Sequence[GlmFit], rng: np.random.Generator, n_draws: int, freq_weights: Floats | None
) -> Floats:
    """One environment's models refitted on the same resamples, side by side in each row."""
    n_rows = len(fits[0].predictor)
    step = max(_COUNTS // n_rows, 128 if n_rows < 2**16 else 1)
    batches = []
    for first in range(0, n_draws, step):
        counts = bootstrap_counts(rng, min(step, n_draws - first), n_rows, freq_weights)
        refits = [fit.scoring.fit(counts, fit.coefficients)[0] @ fit.to_params.T for fit in fits]
        batches.append(np.hstack(refits))
    return np.vstack(batches)


def mint(
    study: Study,
    fits: dict[int, list[GlmFit]],
    rng: np.random.Generator,
    n_resamples: int,
    *,
    bootstrap: bool,
    progress: bool | None = None,
) -> Verdict:
    """``fits`` has each usable environment's treatment fits, and then its outcome fit."""
    params = np.array([np.concatenate([fit.params for fit in own]) for own in fits.values()])
    split = params.shape[1] - len(next(iter(fits.values()))[-1].params)
    drawn = np.broadcast_to(params[:, None], (len(params), n_resamples, params.shape[1]))
    if bootstrap:
        drawn = np.empty(drawn.shape)
        for i, env in enumerate(track(fits, label="Bootstrap", progress=progress)):
            rows = slice(*study.bounds[env : env + 2])
            counts = None if study.freq_weights is None else study.freq_weights[rows]
            drawn[i] = bootstrap_params(fits[env], rng, n_resamples, counts)
    draws = np.empty(n_resamples)
    step = max(2**18 // params.size, 1)
    for first in range(0, n_resamples, step):
        batch = np.arange(first, min(first + step, n_resamples))
        shuffled = drawn[permutations(rng, len(batch), len(params)), batch[:, None], :split]
        outcome = drawn[:, first : first + step, split:].swapaxes(0, 1)
        draws[batch] = cross_covariance_norm(shuffled, outcome)
    observed = cross_covariance_norm(params[:, :split], params[:, split:])
    return judge((STATISTIC,), observed[None], draws[None], exhaustive=False)
