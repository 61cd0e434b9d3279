"""Linear algebra on stacks of matrices that may be singular, and moments that add up over rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Bools, Floats, Ints

# Cross-products of well-scaled columns carry rounding near 1e-15 of their largest eigenvalue.
RANK_TOLERANCE = 1e-10


def symmetric_power(matrices: Floats, exponent: float, floor: float = 0.0) -> tuple[Floats, Ints]:
    """A power of each positive semi-definite matrix, on its range, and each one's rank.

    Eigenvalues count as zero up to ``floor``, or if they are rounding beside the largest.
    """
    values, vectors = np.linalg.eigh(matrices)
    kept = values > np.maximum(RANK_TOLERANCE * values[..., -1:], floor)
    raised = np.where(kept, values, 1.0) ** exponent * kept
    return (vectors * raised[..., None, :]) @ transpose(vectors), kept.sum(axis=-1)


def transpose(matrices: Floats) -> Floats:
    return matrices.swapaxes(-1, -2)


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix times its own vector."""
    return np.einsum("...ij,...j->...i", matrices, vectors)


def solve_in_order(grams: Floats, right: Floats, floor: float | Floats) -> tuple[Floats, Bools]:
    """Solve normal equations, giving zero to each column that earlier columns already span.

    The stack is the last axis, which makes a thousand small systems a few array operations:
    ``grams`` is (p, p, stack) and ``right`` (p, r, stack). A column is spanned if what is left
    of its sum of squares is at most ``floor``. Also returns which columns were kept, (p, stack).
    """
    size, _, stack = grams.shape
    if stack < 8:  # too few to pay for the loop below, unless one is singular
        with suppress(np.linalg.LinAlgError):
            leading = grams.transpose(2, 0, 1)
            kept = floor < np.linalg.cholesky(leading).diagonal(axis1=1, axis2=2).T ** 2
            if kept.all():
                return np.linalg.solve(leading, right.transpose(2, 0, 1)).transpose(1, 2, 0), kept
    work = np.concatenate([grams, right], axis=1)
    kept = np.empty((size, stack), dtype=bool)
    for j in range(size):
        kept[j] = work[j, j] > floor
        row = work[j, j + 1 :] * (kept[j] / np.where(kept[j], work[j, j], 1.0))
        work[j + 1 :, j + 1 :] -= work[j, j + 1 : size, None] * row
        work[j, j + 1 :] = row
    solution = work[:, size:]
    for j in range(size - 1, 0, -1):
        solution[:j] -= work[:j, j, None] * solution[j]
    return solution, kept


def triangle(columns: Floats) -> Floats:
    """The R of a QR decomposition."""
    return np.asarray(np.linalg.qr(columns, mode="r"))


def independent_columns(columns: Floats) -> tuple[Ints, Floats]:
    """The columns that earlier ones do not span, and the triangular factor of their QR form."""
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    kept = np.flatnonzero(lengths > 0)
    reduced = columns
    while True:
        factor = triangle(reduced[:, kept])
        left = np.zeros(len(kept))
        left[: len(factor)] = np.abs(factor.diagonal())
        spanned = np.flatnonzero(left <= 1e-11 * lengths[kept])
        if not len(spanned):
            return kept, factor
        # Past a spanned column the factor's diagonal is arbitrary, so drop one and start again,
        # from the factor, which has the same cross-products in fewer rows.
        reduced = np.zeros((len(factor), columns.shape[1]))
        reduced[:, kept] = factor
        kept = np.delete(kept, spanned[0])


_BLOCK = 2**18  # numbers in one block: small enough to stay in the processor's cache
_LEAST_ROWS = 1024


def row_blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Consecutive runs of rows, so that wide tables are never built whole."""
    step = max(_BLOCK // max(n_columns, 1), _LEAST_ROWS)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


@dataclass(frozen=True, eq=False)
class Moments:
    """The total weight, means and cross-products about the means of some columns."""

    count: float
    mean: Floats
    scatter: Floats

    @classmethod
    def empty(cls, n_columns: int) -> Moments:
        return cls(0.0, np.zeros(n_columns), np.zeros((n_columns, n_columns)))

    @classmethod
    def of(cls, columns: Floats, weights: Floats | None = None) -> Moments:
        """From an array of shape (columns, rows)."""
        if weights is None:
            count, mean = float(columns.shape[1]), columns.mean(axis=1)
            centred = columns - mean[:, None]
        else:
            count, mean = float(weights.sum()), columns @ weights / weights.sum()
            centred = (columns - mean[:, None]) * np.sqrt(weights)
        return cls(count, mean, centred @ centred.T)

    def __add__(self, other: Moments) -> Moments:
        if not self.count or not other.count:
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        between = self.count * other.count / count * np.outer(gap, gap)
        mean = self.mean + gap * (other.count / count)
        return Moments(count, mean, self.scatter + other.scatter + between)

    @property
    def scale(self) -> Floats:
        """Standard deviations; for a column that varies only by rounding, its size or 1."""
        deviation = np.sqrt(self.scatter.diagonal() / self.count)
        size = np.abs(self.mean)
        return np.where(deviation > 1e-13 * size, deviation, np.where(size > 0, size, 1.0))

    @property
    def correlation(self) -> Floats:
        return self.scatter / self.count / np.outer(self.scale, self.scale)

    def within(self, sizes: Floats, sums: Floats) -> Floats:
        """The part of `correlation` that lies within groups, from each one's size and sums."""
        gaps = (
            (sums / sizes[:, None] - self.mean) * np.sqrt(sizes / self.count)[:, None] / self.scale
        )
        return self.correlation - gaps.T @ gaps
