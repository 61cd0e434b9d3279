"""Environments whose errors are correlated, on both sides, and so cannot simply change places.

They may have clusters in common, or be one place in successive years. The correlation is
estimated, and the null draws are widened by what it adds to each statistic.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from mechtest.arrays import Bools, Floats, Ints
from mechtest.glm.linalg import apply, row_blocks
from mechtest.mechanism.between import Scores
from mechtest.mechanism.clusters import MAX_CORRELATION, Clusters
from mechtest.mechanism.dependence import Dependence
from mechtest.mechanism.sides import Mechanism
from mechtest.mechanism.traits import Traits

_MOST_LAG = 30
_MOST_ABSORBED = 3


@dataclass(frozen=True, eq=False)
class Crossing:
    """The cells, each one cluster's rows in one environment, of the clusters that have several.

    Attributes
    ----------
    env, cluster
        Each cell's.
    influence
        (cells, terms): how a standard normal effect of its cluster moves its environment's γ̂.
    correlation
        Of two residuals in the same cluster and different environments.
    """

    env: Ints
    cluster: Ints
    influence: Floats
    correlation: float

    @classmethod
    def of(cls, clusters: Clusters, outcome: Mechanism, sums: Floats) -> Crossing:
        """From each cell's sums of the outcome's √w·[F N z], (columns, cells)."""
        assert clusters.whole is not None
        cells = np.flatnonzero(np.bincount(clusters.whole)[clusters.whole] > 1)
        env, cluster, sums = clusters.env[cells], clusters.whole[cells], sums[:, cells]
        within, size = outcome.within, outcome.products.n_terms
        design, noise = sums[:size].T, np.sqrt(within.dispersion)[env]
        # Residuals are from the shrunken fit, since a small environment's own would absorb them.
        fitted = np.einsum("ij,ij->i", design, outcome.between.shrunken[env])
        residuals = (sums[-1] - fitted - within.curve @ sums[size:-1]) / noise
        pairs = _across(clusters.sizes[cells], cluster)
        found = float(np.clip(_across(residuals, cluster) / pairs, 0, MAX_CORRELATION))
        # Even that fit absorbs much of a large cluster, and the correlation within allows for it.
        correlation = max(found, min(outcome.products.intraclass or 0, _MOST_ABSORBED * found))
        influence = _by_cell(within.inverse, env, design) * (noise * correlation**0.5)[:, None]
        return cls(env, cluster, influence, correlation)

    @property
    def note(self) -> str:
        return (
            f"{len(np.unique(self.cluster)):,} clusters have rows in several environments. The "
            f"outcome's residuals there have a correlation of {self.correlation:.2f}, which the "
            "test allows for."
        )

    def select(self, environments: Ints | Bools) -> Crossing:
        chosen = np.flatnonzero(environments) if environments.dtype == bool else environments
        kept = np.isin(self.env, chosen)
        env = np.searchsorted(chosen, self.env[kept])
        return Crossing(env, self.cluster[kept], self.influence[kept], self.correlation)

    def widened(self, test: Dependence, outcome: Scores, traits: Traits) -> Dependence:
        moves = _by_cell(outcome.loadings, self.env, self.influence)
        first, second = (
            old * _widening(self._correlations(moves, votes, len(x)), x, traits)
            for old, (x, votes) in zip(test.widening, _looks(test), strict=True)
        )
        return replace(test, widening=(first, second))

    def _correlations(self, moves: Floats, votes: Floats, n_envs: int) -> sparse.coo_array:
        """Of the environments' scores, averaged over directions with the given votes."""
        size = moves.shape[1]
        weighted = moves * np.sqrt(votes / max(float(votes.sum()), 1e-300))
        places = self.env.repeat(size), (self.cluster[:, None] * size + np.arange(size)).ravel()
        shape = n_envs, (self.cluster.max(initial=0) + 1) * size
        table = sparse.csr_array((weighted.ravel(), places), shape=shape)
        return sparse.triu(table @ table.T, k=1, format="coo")


@dataclass(frozen=True, eq=False)
class Panel:
    """Environments that are each a place at a time. A place may drift in its own way."""

    place: Ints
    time: Ints

    def select(self, environments: Ints | Bools) -> Panel:
        return Panel(self.place[environments], self.time[environments])

    def widened(self, test: Dependence) -> Dependence:
        """By Bartlett's formula, from the two sides' correlations at each lag within a place."""
        keys = self.place * (self.time.max() + 1 + _MOST_LAG) + self.time
        index = pd.Index(keys)
        lagged = [index.get_indexer(keys + lag) for lag in range(1, _MOST_LAG + 1)]
        pairs = [(np.flatnonzero(later >= 0), later[later >= 0]) for later in lagged]
        counts = np.array([max(len(first), 1) for first, _ in pairs]) / len(keys)

        def autocorrelations(values: Floats) -> Floats:
            sums = [np.vdot(values[first], values[second]) for first, second in pairs]
            return np.array(sums) / max(np.vdot(values, values), 1e-300)

        ratios = [
            1 + 2 * autocorrelations(x) @ (autocorrelations(test.outcome * votes**0.5) / counts)
            for x, votes in _looks(test)
        ]
        # Each time's own effect takes one place's worth of the residuals' variance.
        places = len(np.unique(self.place))
        drifting = np.array(ratios) * places / max(places - 1, 1)
        first, second = np.maximum(np.square(test.widening), drifting) ** 0.5
        return replace(test, widening=(first, second))


def _looks(test: Dependence) -> list[tuple[Floats, Floats]]:
    """For each statistic, its treatment side, and the vote of each of the outcome's directions."""
    omnibus = test.treatment, test.outcome_weights**2
    if test.directed is None:
        return [omnibus, omnibus]
    leans = test.directed.leans.transpose(1, 0, 2)
    return [omnibus, (leans.reshape(len(leans), -1), (leans**2).sum(axis=(0, 1)))]


def _widening(correlations: sparse.coo_array, treatment: Floats, traits: Traits) -> float:
    """How much wider Σx_s·r_s spreads than its permutations do, if the r are so correlated.

    ``correlations`` has each pair once. They add to the sum's variance, and take from that of the
    residuals which are permuted.
    """
    first, second = correlations.coords
    added = 2 * np.vdot(treatment, correlations @ treatment) / max((treatment**2).sum(), 1e-300)
    taken = 2 * sum(
        correlations.data[pairs] @ traits.hat(first[pairs], second[pairs])
        for pairs in row_blocks(len(first), traits.columns.shape[1])
    )
    return float(max((1 + added) / max(1 - taken / traits.df, 0.2), 1) ** 0.5)


def _across(values: Floats, cluster: Ints) -> float:
    """The sum of the products of different cells in the same cluster."""
    return float((np.bincount(cluster, values) ** 2).sum() - values @ values)


def _by_cell(matrices: Floats, env: Ints, vectors: Floats) -> Floats:
    """Each cell's vector times its environment's matrix."""
    blocks = row_blocks(len(env), matrices[0].size)
    return np.vstack([vectors[:0], *(apply(matrices[env[rows]], vectors[rows]) for rows in blocks)])
