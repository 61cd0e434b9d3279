"""The directed test: a score test for the one pattern that a hidden confounder leaves.

Let v be a row's treatment less its predicted treatment. Someone treated against the odds probably
had a hidden reason, so a confounder adds b·v to the outcome. Within an environment v is almost a
combination of the formula's own columns, so it shifts the coefficients by b·c_s, where c_s is
known. The test is of b = 0.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.glm.linalg import symmetric_power
from mechtest.mechanism.between import Scores
from mechtest.resampling import PermutedProducts

# The variance of the sum is read half from the scores themselves at this many degrees of freedom.
_HALF_EMPIRICAL = 50
_LEVEL_RIDGE = 0.3


@dataclass(frozen=True, eq=False)
class Directed:
    """For each level of the treatment, t = Σx_sᵀr_s over its standard error.

    Attributes
    ----------
    leans, scores
        x, (levels, environments, terms): where a confounder would move each r. And r.
    covariances
        The covariance that each r should have: the projector on what the environment can estimate.
    empirical
        h, the share of the variance that is taken from Σ(x_sᵀr_s)² instead.
    curve_error
        (levels, any number): the error in the sum that comes from the shared curve, for each of
        some independent standard normals.
    sampling
        For each level, the part of the observed sum that is due to how the rows were sampled.
    """

    leans: Floats
    scores: Floats
    covariances: Floats
    empirical: float
    curve_error: Floats
    sampling: Floats

    @property
    def terms(self) -> Floats:
        """x_sᵀr_s, (levels, environments)."""
        return np.einsum("lsi,si->ls", self.leans, self.scores)

    @property
    def variances(self) -> Floats:
        """Each of those terms' part in the variance of their sum."""
        expected = np.einsum("lsi,sij,lsj->ls", self.leans, self.covariances, self.leans)
        return (1 - self.empirical) * expected + self.empirical * self.terms**2

    @property
    def observed(self) -> Floats:
        sums = self.terms.sum(axis=1) - self.sampling
        return self.statistic(sums[:, None], self.variances.sum(axis=1)[:, None])

    def statistic(self, sums: Floats, variances: Floats) -> Floats:
        """Σt² over the levels, from sums and their variances, (levels, draws)."""
        total = variances + (self.curve_error**2).sum(axis=1, keepdims=True)
        return np.asarray((sums**2 / np.maximum(total, 1e-300)).sum(axis=0))

    def null_sums(self, grid: PermutedProducts, order: Ints) -> tuple[Floats, Floats]:
        """The sums and their variances in each of the grid's matchings, (levels, draws)."""
        r = self.scores[order]
        spread = (1 - self.empirical) * self.covariances[order]
        spread += self.empirical * r[:, :, None] * r[:, None]
        leans = self.leans[:, order]
        return (
            np.array([grid.totals(x, r) for x in leans]),
            np.array([grid.totals(*_quadratic_forms(x, spread)) for x in leans]),
        )

    def decorrelated(self) -> Directed:
        """With leans that give each level of the treatment an equal and separate vote.

        The levels' leans nearly add up to zero, and the ridge keeps what is left of their sum,
        which is noise, from being blown up.
        """
        if len(self.leans) == 1:
            return self
        covariance = np.einsum("lsi,ksi->lk", self.leans, self.leans)
        scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        correlation = covariance / np.outer(scale, scale) + _LEVEL_RIDGE * np.eye(len(scale))
        mix = symmetric_power(correlation, -0.5)[0] / scale
        return replace(
            self,
            leans=np.tensordot(mix, self.leans, axes=1),
            curve_error=mix @ self.curve_error,
            sampling=mix @ self.sampling,
        )


def empirical_share(df: int) -> float:
    """h. Among few environments the scores' own variance is too noisy, and among many it gains."""
    return df / (df + _HALF_EMPIRICAL)


def lean_map(outcome: Scores, df: int) -> Floats:
    """Turns each environment's centred shift into its lean: L_sT, with votes.

    Among few environments only a strong confounder can be seen. It has then widened the spread
    in its own direction, which scaling to unit variance took back, and the votes restore.
    """
    votes = (outcome.weights / outcome.weights.max()) ** (1 - empirical_share(df))
    return np.asarray(votes[:, None] * outcome.loadings)


def _quadratic_forms(vectors: Floats, matrices: Floats) -> tuple[Floats, Floats]:
    """Two tables, as narrow as may be, whose rows s and t have the product x_sᵀM_t·x_s."""
    count, size = vectors.shape
    first, second = np.triu_indices(size)
    left = vectors[:, first] * vectors[:, second] * np.where(first == second, 1.0, 2.0)
    right = matrices[:, first, second]
    return (left @ right.T, np.eye(count)) if count < len(first) else (left, right)
