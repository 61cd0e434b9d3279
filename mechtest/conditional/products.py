"""The squared size of a sum of products of residuals, and its distribution under sign flips.

Row ``i`` contributes the outer product ``u_i`` of two vectors of residuals. The statistic is
``|Σ u_i|²``. If the ``u_i`` have mean zero, its mean is ``Σ |u_i|²``, and what is left is a sum
over pairs of rows that flipping their signs imitates, however unequal their variances.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from scipy.special import fdtrc

from mechtest.arrays import Floats, Ints
from mechtest.glm.fitting import GlmFit
from mechtest.glm.linalg import row_blocks, symmetric_power
from mechtest.kernels import Smoother

# Beyond this many rows, signs are shared by groups of rows. Every row still counts, and the
# null variance falls short only by one part in this number.
MAX_GROUPS = 400


@dataclass(frozen=True, eq=False)
class ProductSum:
    """The statistic, its null mean, and the products between groups (with a zero diagonal)."""

    statistic: float
    mean: float
    between: Floats

    def draws(self, signs: Floats) -> Floats:
        """The statistic for each row of signs; surplus columns are ignored."""
        signs = signs[:, : len(self.between)]
        return self.mean + np.einsum("ij,ij->i", signs @ self.between, signs)

    def tail(self, values: Floats) -> Floats:
        """Upper tail of the gamma distribution that has the null mean and variance."""
        scale = 2 * np.square(self.between).sum() / self.mean
        return special.gammaincc(self.mean / scale, np.maximum(values, 0) / scale)


def indicators(codes: Floats | Ints) -> sparse.csr_array:
    """A column for each of the codes 0, 1, ..., with a 1 in the rows that have it."""
    n = len(codes)
    return sparse.csr_array((np.ones(n), codes.astype(int), np.arange(n + 1)))


def product_sum(
    statistic: float, left: Floats, right: Floats | sparse.csr_array, basis: Floats, fit: Floats
) -> ProductSum:
    """Null moments for ``u_i = left_i ⊗ (right_i - basis_i @ fit)``.

    The residuals of ``right`` are never formed for many rows, as there may be a column for each
    of thousands of environments. Row ``i`` is then in group ``i % MAX_GROUPS``, so the rows must
    be in random order.
    """
    n = len(left)
    if n <= MAX_GROUPS:
        residuals = right - basis @ fit
        between = (left @ left.T) * (residuals @ residuals.T)
        mean = np.trace(between)
    else:
        if fit.shape[1] < fit.shape[0]:  # then the fitted values are the narrower basis
            basis, fit = basis @ fit, np.eye(fit.shape[1])
        between = _between_groups(left, sparse.csr_array(right), basis, fit)
        mean = np.einsum("ij,ij,i->", left, left, _squared_residuals(right, basis, fit))
    np.fill_diagonal(between, 0)
    return ProductSum(float(statistic), float(mean), between)


def _between_groups(left: Floats, right: sparse.csr_array, basis: Floats, fit: Floats) -> Floats:
    groups = range(MAX_GROUPS)
    in_basis = np.stack([left[g::MAX_GROUPS].T @ basis[g::MAX_GROUPS] for g in groups])
    entries, width = right.tocoo(), right.shape[1]
    cells = entries.row % MAX_GROUPS * width + entries.col
    between = np.zeros((MAX_GROUPS, MAX_GROUPS))
    for column, coordinates in zip(left.T, in_basis.swapaxes(0, 1), strict=True):
        sums = np.bincount(cells, column[entries.row] * entries.data, MAX_GROUPS * width)
        sums = sums.reshape(MAX_GROUPS, width) - coordinates @ fit
        between += sums @ sums.T
    return between


def _squared_residuals(right: Floats | sparse.csr_array, basis: Floats, fit: Floats) -> Floats:
    squares = (right * right).sum(axis=1)
    inner = fit @ fit.T
    by_column = np.ascontiguousarray(fit.T)
    for rows in row_blocks(*basis.shape):
        change = basis[rows] @ inner - 2 * (right[rows] @ by_column)
        squares[rows] += np.einsum("ij,ij->i", change, basis[rows])
    return squares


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
    inverse, within_rank = symmetric_power(np.eye(fit.rank) - overlap @ overlap.T, -1, floor=1e-9)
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
