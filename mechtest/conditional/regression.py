"""Tests of the environments' indicators in one regression of the outcome on all rows."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.special import fdtrc

from mechtest.arrays import Floats, Ints
from mechtest.conditional.products import ProductSum, indicators, product_sum
from mechtest.glm.fitting import GlmFit
from mechtest.glm.linalg import power
from mechtest.kernels.smoother import Smoother


def score_test(fit: GlmFit, env: Ints) -> ProductSum | None:
    """The sum over environments of (total score)² / (total weight), from the pooled fit.

    Unlike a Wald test it fits nothing within an environment and divides by no estimated
    variance, so it holds with many small environments, rare events and unequal noise. Rows must
    be in random order. None if the model leaves nothing of the outcome or of the environment.
    """
    root = np.sqrt(fit.weights / fit.weights.mean())
    smoother = Smoother.unpenalised(fit.scoring.basis * (root[:, None] * np.sqrt(len(env))))
    sites = _unit_indicators(env, root)
    shares, explained = smoother.fit(sites)
    if _fits_exactly(fit) or np.square(explained).sum() > sites.shape[1] - 1e-8:
        return None
    residuals = smoother.residuals((fit.scores / root)[:, None], shares)
    residuals /= np.sqrt(np.square(residuals).sum() / (len(env) - len(shares)))
    statistic = np.square(sites.T @ residuals).sum()
    noise = residuals / smoother.residual_spread(shares)
    return product_sum(statistic, noise, sites, smoother.basis, explained)


def f_test(fit: GlmFit, env: Ints) -> tuple[float, float] | None:
    """The classical F statistic and p-value for adding the indicators to a least-squares fit."""
    sites = _unit_indicators(env, np.ones(len(env)))
    overlap, totals = (sites.T @ fit.scoring.basis).T, sites.T @ fit.scores
    # Woodbury's identity leaves a matrix with a row for each term, not each environment.
    inverse, within_rank = power(np.eye(fit.rank) - overlap @ overlap.T, -1, floor=1e-9)
    explained = totals @ totals + (overlap @ totals) @ inverse @ (overlap @ totals)
    df_envs = len(totals) + within_rank - fit.rank
    df_left = len(env) - len(totals) - within_rank
    if _fits_exactly(fit) or min(df_envs, df_left) < 1:
        return None
    left = max(fit.scores @ fit.scores - explained, 1e-15 * explained)
    statistic = explained / df_envs / (left / df_left)
    return float(statistic), float(fdtrc(df_envs, df_left, statistic))


def _unit_indicators(env: Ints, scale: Floats) -> sparse.csr_array:
    sites = indicators(env)
    sites.data = scale / np.sqrt(np.bincount(env, scale**2))[env]
    return sites


def _fits_exactly(fit: GlmFit) -> bool:
    response = fit.scoring.response
    residuals = response - fit.scoring.family.mean(fit.predictor)
    return fit.rank >= len(response) or bool(residuals.std() <= 1e-10 * response.std())
