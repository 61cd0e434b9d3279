"""Each treatment term against each outcome term, with p-values that allow for all pairs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from mechtest.arrays import Floats
from mechtest.mechanism.dependence import Dependence
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.interpret.terms import term_map
from mechtest.report.progress import track
from mechtest.resampling import PermutedProducts, tail_share

_TINY = 1e-12  # beside sums of squares of 1


class _WithSquares(PermutedProducts):
    """Keeps, for the latest batch, the same matchings' products of the squared tables."""

    squares: Floats

    def batches(self, left: Floats, right: Floats) -> Iterator[Floats]:
        both = zip(super().batches(left, right), super().batches(left**2, right**2), strict=True)
        for products, squares in both:
            self.squares = squares
            yield products


def compare_pairs(evidence: Evidence, n_resamples: int) -> tuple[Floats, Floats, Floats]:
    """Each pair's correlation, z and max-T p-value, as (treatment terms, outcome terms)."""
    test = _in_terms(evidence)
    squares = (test.outcome**2).T @ test.treatment**2
    observed = test.observed / np.sqrt(squares + _TINY**2)
    # The draws are made twice, because with hundreds of terms they would not fit in memory.
    total, count = np.zeros(observed.shape), 0
    for draws in _studentised(test, n_resamples):
        total += np.einsum("ijb,ijb->ij", draws, draws)
        count += draws.shape[2]
    scale = np.sqrt((total + observed**2) / (count + 1)) + _TINY
    largest = [
        (np.abs(draws) / scale[..., None]).max(axis=(0, 1), initial=0.0)
        for draws in _studentised(test, n_resamples)
    ]
    z, null = (observed / scale).T, np.concatenate(largest)
    pvalues = np.array([tail_share(row, null) for row in np.abs(z)])
    return np.clip(test.observed.T, -1, 1), z, pvalues


def _in_terms(evidence: Evidence) -> Dependence:
    """The test with a column for each term, whose squares sum to 1 over environments."""
    test = evidence.dependence
    map_a = block_diag(
        *(term_map(s) @ s.scores.unrotation / s.scores.weights for s in evidence.treatments)
    )
    map_y = term_map(evidence.outcome) @ evidence.outcome.scores.unrotation
    tables = test.treatment, test.outcome - test.outcome.mean(axis=0)
    map_a, map_y = (
        # A term that only one environment can estimate has no spread, except by rounding.
        each / np.hypot(np.linalg.norm(table @ each.T, axis=0), 1e-6 * _lengths(each))[:, None]
        for table, each in zip(tables, (map_a, map_y), strict=True)
    )
    return replace(
        test,
        treatment=tables[0] @ map_a.T,
        outcome=tables[1] @ map_y.T,
        curve_error=map_y @ test.curve_error,
        sampling=map_y @ np.broadcast_to(test.sampling, test.observed.shape) @ map_a.T,
    )


def _lengths(rows: Floats) -> Floats:
    return np.asarray(np.linalg.norm(rows, axis=1))


def _studentised(test: Dependence, n_resamples: int) -> Iterator[Floats]:
    """Null products over their own √Σx²r², without which a rare level gives false findings."""
    rng = np.random.default_rng(0)
    grid = _WithSquares(rng, len(test.outcome), n_resamples)
    for products in track(test.null_products(rng, grid), label="Pairs"):
        yield products / np.sqrt(grid.squares + _TINY**2)
