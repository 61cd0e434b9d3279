"""The test itself: do the two sides' scores move together across environments?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mechtest.arrays import Floats
from mechtest.glm.linalg import symmetric_power, transpose
from mechtest.mechanism.balance import balanced, expected_sizes
from mechtest.mechanism.between import Scores
from mechtest.resampling import PermutedProducts, min_p, tail_share

STATISTICS = ("omnibus", "directed")
_LEVEL_RIDGE = 0.3


@dataclass(frozen=True, eq=False)
class Verdict:
    """Each statistic with its null draws and p-value, and the one p-value for all of them."""

    names: tuple[str, ...]
    observed: Floats
    draws: Floats
    pvalues: Floats
    pvalue: float


def judge(names: tuple[str, ...], observed: Floats, draws: Floats, exhaustive: bool) -> Verdict:
    pvalues = tail_share(observed, draws)
    return Verdict(names, observed, draws, pvalues, min_p(observed, draws, exhaustive=exhaustive))


@dataclass(frozen=True, eq=False)
class Dependence:
    """The two sides' scores, ready to be matched. Their product is U = Σ r_s·x_sᵀ.

    Attributes
    ----------
    treatment, outcome
        x, centred, with each treatment level's columns side by side; and r. Both are `balanced`.
    outcome_weights
        κ of the outcome side.
    directions
        For each treatment level, the pattern M that a hidden confounder leaves in U.
    curve_error
        (environments, outcome terms, any number): the error in r that comes from the shared
        curve, for each of some independent standard normals.
    sampling
        The part of the observed U that is due to how the rows were sampled.
    """

    treatment: Floats
    outcome: Floats
    outcome_weights: Floats
    directions: Floats
    curve_error: Floats
    sampling: Floats | float = 0.0

    @property
    def observed(self) -> Floats:
        return self.outcome.T @ self.treatment - self.sampling

    def statistics(self, products: Floats) -> Floats:
        """The omnibus and directed statistics of products shaped (outcome, treatment, draws)."""
        omnibus = self.outcome_weights**2 @ np.einsum("ijb,ijb->ib", products, products)
        along = np.tensordot(self.directions, products, axes=2)
        return np.array([omnibus, np.einsum("lb,lb->b", along, along)])

    @property
    def direction_covariance(self) -> Floats:
        """The covariance, over all permutations, of the directions' products with U."""
        x, r = self.treatment, self.outcome - self.outcome.mean(axis=-2, keepdims=True)
        among_x, among_r = ((transpose(each) @ each)[..., None, :, :] for each in (x, r))
        left, right = among_r @ self.directions, self.directions @ among_x
        return np.einsum("...lij,...kij->...lk", left, right) / (x.shape[-2] - 1)

    def permutation_means(self) -> Floats:
        """The mean of each statistic over all permutations; for a stack of studies, of each one."""
        spread = self.outcome.var(axis=-2, ddof=1) @ self.outcome_weights**2
        omnibus = np.einsum("...si,...si->...", self.treatment, self.treatment) * spread
        return np.maximum([omnibus, np.einsum("...ll->...", self.direction_covariance)], 1e-300)

    def null_products(self, rng: np.random.Generator, grid: PermutedProducts) -> Iterator[Floats]:
        """Batches of U under the null hypothesis.

        Every environment shares the error in the curve, so no permutation removes it: each draw
        gets one of its own. Environments are put in an order, and that error in a basis, that
        depend on neither labels nor units, so a seed gives one answer whatever those are.
        """
        order = np.argsort((self.treatment**2).sum(axis=1) + (self.outcome**2).sum(axis=1))
        shared = np.tensordot(self.curve_error, self.treatment, axes=(0, 0)).transpose(0, 2, 1)
        shared = shared.reshape(self.observed.size, -1)
        if shared.size:
            vectors, lengths, _ = np.linalg.svd(shared, full_matrices=False)
            signed = vectors * np.copysign(lengths, self.observed.ravel() @ vectors)
            shared = signed[:, lengths > 1e-6 * lengths[0]]
        for products in grid.batches(self.treatment[order], self.outcome[order]):
            if shared.size:
                noise = rng.standard_normal((shared.shape[1], products.shape[-1]))
                products += (shared @ noise).reshape(products.shape)
            yield products

    def test(self, rng: np.random.Generator, n_resamples: int) -> Verdict:
        """Each statistic is divided by its permutation mean, so that about 1 is unremarkable."""
        grid = PermutedProducts(rng, len(self.outcome), n_resamples)
        means = self.permutation_means()
        draws = np.hstack([self.statistics(batch) for batch in self.null_products(rng, grid)])
        observed = self.statistics(self.observed[..., None])[:, 0]
        count = 2 if self.directions.any() else 1  # designs that share nothing have no direction
        observed, draws = (observed / means)[:count], (draws / means[:, None])[:count]
        return judge(STATISTICS[:count], observed, draws, grid.exhaustive)


def match(
    treatments: Sequence[Scores],
    outcome: Scores,
    overlap: Floats,
    curve_error: Floats,
    sampling: Floats | float,
) -> Dependence:
    """Set up the test. ``overlap`` is E, the treatment design's coefficients on the outcome's.

    A hidden confounder moves the outcome coefficients along the treatment coefficients (Lemma
    4.3 of Karlsson and Krijthe 2025), and E says what "along" means between the two designs.
    """
    sizes = expected_sizes(treatments, outcome)
    x, r = balanced(np.hstack([side.predictions for side in treatments]), outcome.values, sizes)
    directions = np.zeros((len(treatments), len(overlap), len(treatments), overlap.shape[1]))
    for level, side in enumerate(treatments):
        directions[level, :, level] = outcome.rotation @ overlap @ side.unrotation
    test = Dependence(
        x,
        r,
        outcome.weights,
        directions.reshape(len(treatments), len(overlap), -1),
        curve_error / sizes[:, None, None],
        sampling,
    )
    return test if len(treatments) == 1 else replace(test, directions=_decorrelated(test))


def _decorrelated(test: Dependence) -> Floats:
    """Directions that give each level of the treatment an equal and separate vote.

    The levels' patterns nearly add up to zero, and the ridge keeps what is left of their sum,
    which is noise, from being blown up.
    """
    covariance = test.direction_covariance
    scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    correlation = covariance / np.outer(scale, scale) + _LEVEL_RIDGE * np.eye(len(scale))
    return np.tensordot(symmetric_power(correlation, -0.5)[0] / scale, test.directions, axes=1)
