"""The published test (Karlsson and Krijthe 2025, section 5), and its form without a bootstrap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.study import Study
from mechtest.glm.fitting import GlmFit, WeightedGrams
from mechtest.glm.linalg import RANK_TOLERANCE, solve_in_order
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
    linear = [fit for fit in fits if fit.scoring.family.is_linear]
    table, places = _shared_columns(linear, n_rows)
    cross_products = WeightedGrams(table)
    # Each Scoring is made afresh, so that its table of products is freed with it.
    scorings = {fit: replace(fit.scoring) for fit in fits if fit not in linear}
    grams, batches = [], []
    for first in range(0, n_draws, step):
        counts = bootstrap_counts(rng, min(step, n_draws - first), n_rows, freq_weights)
        grams.append(cross_products(counts))
        batches.append(
            {f: scoring.fit(counts, f.coefficients)[0] for f, scoring in scorings.items()}
        )
    refits = {fit: np.vstack([batch[fit] for batch in batches]) for fit in scorings}
    shared = np.concatenate(grams, axis=-1)
    for fit, place in zip(linear, places, strict=True):
        own = place.T @ np.tensordot(place[:, :-1], shared, axes=(0, 0))
        change, _ = solve_in_order(own[:, :-1], own[:, -1:], RANK_TOLERANCE)
        refits[fit] = fit.coefficients + change[:, 0].T
    return np.hstack([refits[fit] @ fit.to_params.T for fit in fits])


def _shared_columns(fits: Sequence[GlmFit], n_rows: int) -> tuple[Floats, list[Floats]]:
    """Orthonormal columns that span some least-squares fits, and each [design, residual] in them.

    The two models have most columns in common, so one set of cross-products serves both.
    """
    if not fits:
        return np.zeros((n_rows, 0)), []
    parts = [np.column_stack([fit.scoring.basis, fit.scores]) for fit in fits]
    joined = np.hstack(parts)
    joined /= np.maximum(np.linalg.norm(joined, axis=0), 1e-300)
    vectors, lengths, _ = np.linalg.svd(joined, full_matrices=False)
    table = vectors[:, lengths > 1e-11]
    return table, [table.T @ part for part in parts]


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
