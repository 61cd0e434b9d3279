"""The test itself: do the two sides' scores move together across environments?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.mechanism.balance import balanced, expected_sizes
from mechtest.mechanism.between import Scores
from mechtest.mechanism.directed import Directed
from mechtest.mechanism.traits import Traits
from mechtest.resampling import PermutedProducts, min_p, tail_share

STATISTICS = ("omnibus", "directed")
HANDICAPS = np.array([2, 1])  # The score test has most of the power, and two thirds of the level.


@dataclass(frozen=True, eq=False)
class Verdict:
    """Each statistic with its null draws and p-value, and the one p-value for all of them."""

    names: tuple[str, ...]
    observed: Floats
    draws: Floats
    pvalues: Floats
    pvalue: float


def judge(
    names: tuple[str, ...],
    observed: Floats,
    draws: Floats,
    exhaustive: bool,
    handicaps: Ints | int = 1,
) -> Verdict:
    pvalue = min_p(observed, draws, exhaustive=exhaustive, handicaps=handicaps)
    return Verdict(names, observed, draws, tail_share(observed, draws), pvalue)


@dataclass(frozen=True, eq=False)
class Dependence:
    """The two sides' scores, ready to be matched. Their product is U = Σ r_s·x_sᵀ.

    Attributes
    ----------
    treatment, outcome
        x, centred, with each treatment level's columns side by side; and r. Both are `balanced`.
    outcome_weights
        κ of the outcome side.
    curve_error
        (environments, outcome terms, any number): the error in r that comes from the shared
        curve, for each of some independent standard normals.
    sampling
        The part of the observed U that is due to how the rows were sampled.
    directed
        The second statistic. Designs that share nothing have none.
    widening
        For each statistic, how many times wider its sums spread than permutations make them,
        because traits were fitted or environments have clusters in common.
    """

    treatment: Floats
    outcome: Floats
    outcome_weights: Floats
    curve_error: Floats
    sampling: Floats | float = 0.0
    directed: Directed | None = None
    widening: tuple[float, float] = (1.0, 1.0)

    @property
    def observed(self) -> Floats:
        return self.outcome.T @ self.treatment - self.sampling

    @property
    def handicaps(self) -> Ints | int:
        return HANDICAPS if self.directed and self.directed.empirical else 1

    @property
    def directed_scale(self) -> float:
        """About the mean of the directed statistic's null draws."""
        return (len(self.directed.leans) if self.directed else 1) * self.widening[1] ** 2

    def omnibus(self, products: Floats) -> Floats:
        """The omnibus statistic of products shaped (outcome, treatment, draws)."""
        return np.asarray(self.outcome_weights**2 @ np.einsum("ijb,ijb->ib", products, products))

    def omnibus_mean(self) -> Floats:
        """Its mean over all permutations; for a stack of studies, each one's."""
        spread = self.outcome.var(axis=-2, ddof=1) @ self.outcome_weights**2
        mean = np.einsum("...si,...si->...", self.treatment, self.treatment) * spread
        return np.asarray(np.maximum(mean * self.widening[0] ** 2, 1e-300))

    @property
    def _order(self) -> Ints:
        return np.argsort((self.treatment**2).sum(axis=1) + (self.outcome**2).sum(axis=1))

    def _curve_errors(self) -> tuple[Floats, Floats]:
        """The curve's error in U and in the directed sums, for the same few standard normals."""
        in_u = np.tensordot(self.curve_error, self.treatment, axes=(0, 0)).transpose(0, 2, 1)
        errors = in_u.reshape(self.observed.size, -1)
        observed = self.observed.ravel()
        if self.directed is not None:
            # The leans have the treatment's units, and U has none.
            units = np.sqrt(np.maximum((self.directed.leans**2).sum(axis=(1, 2)), 1e-300))[:, None]
            errors = np.vstack([errors, self.directed.curve_error / units])
        if errors.size:
            vectors, lengths, _ = np.linalg.svd(errors, full_matrices=False)
            signed = vectors * np.copysign(lengths, observed @ vectors[: len(observed)])
            errors = signed[:, lengths > 1e-6 * lengths[0]]
        in_u, in_sums = np.split(errors, [len(observed)])
        return in_u, in_sums if self.directed is None else in_sums * units

    def null_products(
        self, rng: np.random.Generator, grid: PermutedProducts
    ) -> Iterator[tuple[Floats, Floats]]:
        """Batches of U under the null hypothesis, and of the curve's error in the directed sums.

        Every environment shares the error in the curve, so no permutation removes it: each draw
        gets one of its own. Environments are put in an order, and that error in a basis, that
        depend on neither labels nor units, so a seed gives one answer whatever those are.
        """
        order, (in_u, in_sums) = self._order, self._curve_errors()
        for products in grid.batches(self.treatment[order] * self.widening[0], self.outcome[order]):
            noise = rng.standard_normal((in_u.shape[1], products.shape[-1]))
            if noise.size:
                products += (in_u @ noise).reshape(products.shape)
            yield products, in_sums @ noise

    def test(self, rng: np.random.Generator, n_resamples: int) -> Verdict:
        """Each statistic is scaled so that about 1 is unremarkable."""
        grid, mean = PermutedProducts(rng, len(self.outcome), n_resamples), self.omnibus_mean()
        batches = [(self.omnibus(u), error) for u, error in self.null_products(rng, grid)]
        omnibus, errors = map(np.hstack, zip(*batches, strict=True))
        observed: list[Floats] = [self.omnibus(self.observed[..., None]) / mean]
        draws: list[Floats] = [omnibus / mean]
        if (directed := self.directed) is not None:
            sums, variances = directed.null_sums(grid, self._order)
            scale = self.directed_scale
            observed.append(directed.observed / scale)
            draws.append(directed.statistic(sums * self.widening[1] + errors, variances) / scale)
        names = STATISTICS[: len(draws)]
        return judge(names, np.hstack(observed), np.array(draws), grid.exhaustive, self.handicaps)

    def along(self, pattern: Floats) -> Dependence:
        """With a directed test that needs no rows: U's component along a pattern.

        A hidden confounder moves the outcome coefficients along the treatment coefficients (Lemma
        4.3 of Karlsson and Krijthe 2025), and the pattern says what "along" means between them.
        """
        if not pattern.any():
            return self
        count, size = self.outcome.shape
        spread = np.broadcast_to(np.cov(self.outcome.T), (count, size, size))
        leans = (self.treatment @ pattern.T)[None]
        directed = Directed(leans, self.outcome, spread, 0.0, np.zeros((1, 0)), np.zeros(1))
        return replace(self, directed=directed)


def match(
    treatments: Sequence[Scores],
    outcome: Scores,
    curve_error: Floats,
    sampling: Floats | float,
    traits: Traits | None,
) -> Dependence:
    """Set up the omnibus test."""
    sizes = expected_sizes(treatments, outcome)
    x, r = balanced(np.hstack([side.predictions for side in treatments]), outcome.values, sizes)
    test = Dependence(x, r, outcome.weights, curve_error / sizes[:, None, None], sampling)
    if traits is None:
        return test
    # Residuals are smaller than the errors that they stand for, by their lost degrees of freedom.
    widening = ((len(x) - 1) / traits.df) ** 0.5
    return replace(test, treatment=traits.residuals(x), widening=(widening, widening))
