"""Rows that are not independent.

An environment may hold only one or two clusters, so its own sandwich is of no use. One
intraclass correlation is estimated from all environments instead.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design.study import Study
from mechtest.glm.linalg import apply, transpose
from mechtest.glm.passes import add_grams, segments
from mechtest.mechanism.within import Regression, SiteProducts, regress, residual_squares

MAX_CORRELATION = 0.99
_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Clusters:
    """The rows in each cluster. Environment ``s`` has the clusters ``bounds[s]:bounds[s + 1]``.

    A cluster that crosses environments is one in each, and ``whole`` says which belong together.
    """

    sizes: Floats
    bounds: Ints
    whole: Ints | None = None

    @classmethod
    def of(cls, study: Study) -> Clusters | None:
        if study.cluster is None:
            return None
        sizes = np.bincount(study.cluster, study.freq_weights).astype(float)
        return cls(sizes, np.append(study.cluster[study.bounds[:-1]], len(sizes)), study.crossing)

    @property
    def env(self) -> Ints:
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    @property
    def nests(self) -> Ints | None:
        """Groups of environments whose rows are mostly in one cluster, and a group of the rest."""
        if self.whole is None:
            return None
        holds = 2 * self.sizes > np.bincount(self.env, self.sizes)[self.env]
        holds &= np.bincount(self.whole, holds)[self.whole] > 1
        groups = np.full(len(self.bounds) - 1, -1)
        groups[self.env[holds]] = self.whole[holds]
        return np.unique(groups, return_inverse=True)[1] if holds.any() else None

    def grams(self, sums: Floats) -> Floats:
        """Each environment's cross-products of ``sums``, (columns, clusters)."""
        grams = np.zeros((len(self.bounds) - 1, len(sums), len(sums)))
        add_grams(grams, sums, segments(self.bounds, slice(0, len(self.sizes))))
        return grams


def allow_for_clusters(products: SiteProducts, clusters: Clusters, sums: Floats) -> SiteProducts:
    """Add what the clusters imply, from each one's sums of √w·[F N z], (columns, clusters)."""
    p, fit, between = products.n_terms, regress(products, products.grams), clusters.grams(sums)
    traces = _traces(fit, clusters, sums, between)
    contrast = np.append(-fit.curve, 1.0)
    residual = np.hstack([-fit.slopes @ contrast, np.tile(contrast, (len(between), 1))])
    summed = np.einsum("si,si->s", residual, apply(between, residual))
    squares = residual_squares(fit.left, fit.curve)

    # The plain dispersion grows with an environment's own cluster effects, so dividing by it
    # hides them. Later rounds use the dispersion of the decorrelated rows, which does not.
    dispersion = fit.dispersion
    for remaining in reversed(range(_ROUNDS if products.free_dispersion else 1)):
        share = _intraclass(np.sum(summed / dispersion), np.sum(squares / dispersion), *traces)
        shrink = np.sqrt(share / (1 - share + share * clusters.sizes))
        decorrelated = (products.grams - clusters.grams(sums * shrink)) / (1 - share)
        if remaining:
            dispersion = regress(products, decorrelated).dispersion
    clustered = (1 - share) * products.grams[:, :p, :p] + share * between[:, :p, :p]
    return replace(products, decorrelated=decorrelated, clustered=clustered, intraclass=share)


def _intraclass(summed: float, squares: float, df: float, first: float, second: float) -> float:
    """Match the residuals' squared cluster sums, over their squares, to its expectation.

    The two have expectations (1 − c)·first + c·second and (1 − c)·df + c·first.
    """
    if squares <= 0 or second * df <= first**2 * (1 + 1e-6) or first <= 1e-6 * df:
        return 0.0  # every cluster is one row, or one environment: the two sums say the same
    ratio = summed / squares
    gain = (second - first) - ratio * (first - df)
    share = (ratio * df - first) / gain if gain > 0 else MAX_CORRELATION
    return float(np.clip(share, 0, MAX_CORRELATION))


def _traces(
    fit: Regression, clusters: Clusters, sums: Floats, between: Floats
) -> tuple[float, float, float]:
    """tr M, tr ZᵀMZ and tr (ZᵀMZ)², with M the residual maker and Z the cluster indicators."""
    p, sizes = fit.inverse.shape[1], clusters.sizes
    by_size = clusters.grams(sums * np.sqrt(sizes))
    absorbed = fit.inverse @ between[:, :p, :p]
    first = sizes.sum() - np.einsum("sii->", absorbed)
    second = sizes @ sizes - 2 * np.vdot(fit.inverse, by_size[:, :p, :p])
    second += np.einsum("sij,sji->", absorbed, absorbed)

    # The shared curve absorbs some more: the cluster sums of what F leaves of N.
    m = len(fit.curve)
    leave = np.hstack([-fit.slopes[:, :, :m], np.tile(np.eye(m + 1, m), (len(between), 1, 1))])
    crossed = between @ leave
    curve = fit.curve_inverse @ (transpose(leave) @ crossed).sum(axis=0)
    mixed = transpose(leave) @ by_size @ leave
    mixed -= transpose(crossed[:, :p]) @ fit.inverse @ crossed[:, :p]
    second += np.vdot(curve, curve.T) - 2 * np.vdot(fit.curve_inverse, mixed.sum(axis=0))
    rank = np.vdot(fit.curve_inverse, fit.left[:, :m, :m].sum(axis=0))
    return float(fit.df.sum() - rank), float(first - np.trace(curve)), float(second)
