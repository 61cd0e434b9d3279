"""Rows that are not independent.

An environment may hold only one or two clusters, so its own sandwich is of no use. One
intraclass correlation is estimated from all environments instead.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design.study import Study
from mechtest.glm.passes import add_grams, segments
from mechtest.mechanism.within import Regression, SiteProducts, regress, residual_squares

MAX_CORRELATION = 0.99


@dataclass(frozen=True, eq=False)
class Clusters:
    """The rows in each cluster. Environment ``s`` has the clusters ``bounds[s]:bounds[s + 1]``."""

    sizes: Floats
    bounds: Ints

    @classmethod
    def of(cls, study: Study) -> Clusters | None:
        if study.cluster is None:
            return None
        sizes = np.bincount(study.cluster, study.freq_weights).astype(float)
        return cls(sizes, np.append(study.cluster[study.bounds[:-1]], len(sizes)))

    def grams(self, sums: Floats) -> Floats:
        """Each environment's cross-products of ``sums``, (columns, clusters)."""
        grams = np.zeros((len(self.bounds) - 1, len(sums), len(sums)))
        add_grams(grams, sums, segments(self.bounds, slice(0, len(self.sizes))))
        return grams


def allow_for_clusters(products: SiteProducts, clusters: Clusters, sums: Floats) -> SiteProducts:
    """Add what the clusters imply, from each one's sums of √w·[F N z], (columns, clusters)."""
    p = products.n_terms
    between = clusters.grams(sums)
    share = _intraclass(products, regress(products, products.grams), clusters, sums, between)
    shrink = np.sqrt(share / (1 - share + share * clusters.sizes))
    return replace(
        products,
        decorrelated=(products.grams - clusters.grams(sums * shrink)) / (1 - share),
        clustered=(1 - share) * products.grams[:, :p, :p] + share * between[:, :p, :p],
        intraclass=share,
    )


def _intraclass(
    products: SiteProducts, fit: Regression, clusters: Clusters, sums: Floats, between: Floats
) -> float:
    """Match the residuals' squared cluster sums, over their squares, to its expectation.

    With M the residual maker and Z the cluster indicators, the two have expectations
    (1 − c)·tr ZᵀMZ + c·tr (ZᵀMZ)² and (1 − c)·tr M + c·tr ZᵀMZ.
    """
    p, sizes = products.n_terms, clusters.sizes
    contrast = np.append(-fit.curve, 1.0)
    residual = np.hstack([-fit.slopes @ contrast, np.tile(contrast, (len(between), 1))])
    summed = np.einsum("si,sij,sj->s", residual, between, residual) @ (1 / fit.dispersion)
    squares = residual_squares(fit.left, fit.curve) @ (1 / fit.dispersion)

    absorbed = fit.inverse @ between[:, :p, :p]
    by_size = clusters.grams(sums[:p] * np.sqrt(sizes))
    first = sizes.sum() - np.einsum("sii->", absorbed)
    second = sizes @ sizes - 2 * np.vdot(fit.inverse, by_size)
    second += np.einsum("sij,sji->", absorbed, absorbed)
    df = fit.df.sum()
    if squares <= 0 or second * df <= first**2 * (1 + 1e-6) or first <= 1e-6 * sizes.sum():
        return 0.0  # every cluster is one row, or one environment: the two sums say the same
    ratio = summed / squares
    gain = (second - first) - ratio * (first - df)
    share = (ratio * df - first) / gain if gain > 0 else MAX_CORRELATION
    return float(np.clip(share, 0, MAX_CORRELATION))
