"""Each treatment term against each outcome term, with p-values that allow for all pairs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from mechtest.arrays import Floats
from mechtest.mechanism.dependence import Dependence
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.interpret.terms import Points, term_map
from mechtest.report.progress import track
from mechtest.resampling import PermutedProducts, tail_share

_TINY = 1e-12  # beside sums of squares of 1
# Σx²r² is pulled towards its mean by this many environments' worth. Among a handful, dividing by
# it alone would leave little but the signs of the products.
_PRIOR_ENVIRONMENTS = 8
_FEWEST_ENVIRONMENTS = 3


class _WithSquares(PermutedProducts):
    """Keeps, for the latest batch, the same matchings' products of the squared tables."""

    squares: Floats

    def batches(self, left: Floats, right: Floats) -> Iterator[Floats]:
        both = zip(super().batches(left, right), super().batches(left**2, right**2), strict=True)
        for products, squares in both:
            self.squares = squares
            yield products


def compare_pairs(
    evidence: Evidence, points: tuple[Points, Points], n_resamples: int, progress: bool | None
) -> tuple[Floats, Floats, Floats]:
    """Each pair's correlation, z and max-T p-value, as (treatment terms, outcome terms)."""
    test = _in_terms(evidence, points)
    squares = (test.outcome**2).T @ test.treatment**2
    observed = _studentise(test.observed, squares, len(test.outcome))
    # The draws are made twice, because with hundreds of terms they would not fit in memory.
    total, count = np.zeros(observed.shape), 0
    for draws in _null_draws(test, n_resamples, progress):
        total += np.einsum("ijb,ijb->ij", draws, draws)
        count += draws.shape[2]
    scale = np.sqrt((total + observed**2) / (count + 1)) + _TINY
    largest = [
        (np.abs(draws) / scale[..., None]).max(axis=(0, 1), initial=0.0)
        for draws in _null_draws(test, n_resamples, progress)
    ]
    z, null = (observed / scale).T, np.concatenate(largest)
    pvalues = np.array([tail_share(row, null) for row in np.abs(z)])
    return np.where(squares > 0, np.clip(test.observed, -1, 1), np.nan).T, z, pvalues


def _in_terms(evidence: Evidence, points: tuple[Points, Points]) -> Dependence:
    """The test with a column for each term, whose squares sum to 1 over environments."""
    test = evidence.dependence
    sides = zip(evidence.treatments, evidence.scores, strict=False)
    map_a = block_diag(*(term_map(side) @ own.unrotation / own.weights for side, own in sides))
    map_y: Floats = term_map(evidence.outcome) @ evidence.scores[-1].unrotation
    treatment, outcome = test.treatment, test.outcome - test.outcome.mean(axis=0)
    map_a, map_y = _rescaled(map_a, treatment, points[0]), _rescaled(map_y, outcome, points[1])
    return replace(
        test,
        treatment=treatment @ map_a.T,
        outcome=outcome @ map_y.T,
        curve_error=map_y @ test.curve_error,
        sampling=map_y @ np.broadcast_to(test.sampling, test.observed.shape) @ map_a.T,
        directed=None,
    )


def _rescaled(to_terms: Floats, scores: Floats, points: Points) -> Floats:
    """A term that hardly any environment can estimate gets zero: its scores only echo others'."""
    known = np.isfinite(points.estimates).sum(axis=0) >= min(_FEWEST_ENVIRONMENTS, len(scores))
    lengths = np.maximum(np.linalg.norm(scores @ to_terms.T, axis=0), 1e-100)
    return to_terms * (known / lengths)[:, None]


def _null_draws(test: Dependence, n_resamples: int, progress: bool | None) -> Iterator[Floats]:
    """Batches of null products, each over its own √Σx²r²."""
    rng = np.random.default_rng(0)
    grid = _WithSquares(rng, len(test.outcome), n_resamples)
    for products, _ in track(test.null_products(rng, grid), label="Pairs", progress=progress):
        yield _studentise(products, grid.squares, len(test.outcome))


def _studentise(products: Floats, squares: Floats, n_envs: int) -> Floats:
    """Without this, a level that most environments lack gives false findings."""
    return products / np.sqrt(squares + _PRIOR_ENVIRONMENTS / n_envs**2)
