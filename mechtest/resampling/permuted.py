"""Cross-products of two tables whose rows are matched at random."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.resampling.draws import permutations

_BATCH = 2**19  # numbers in one batch of products


class PermutedProducts:
    """The products ``right[order].T @ left`` for about ``n_resamples`` orders of ``n`` rows.

    Each table is shuffled only √B times, and every shuffle of one meets every shuffle of the
    other, so B draws cost one matrix product. Any two of them are independent and uniform, so a
    p-value has the same Monte Carlo variance as with B separate shuffles. The first shuffle of
    each table is the identity: the observed matching is one cell of the grid, and under the null
    hypothesis it is like any other, which is what makes a permutation test valid.

    Where there are no more orders than ``n_resamples``, each is used equally often instead.
    """

    _left: Ints
    _right: Ints

    def __init__(self, rng: np.random.Generator, n: int, n_resamples: int) -> None:
        self.exhaustive = n <= 12 and math.factorial(n) <= n_resamples
        if self.exhaustive:
            self._right = np.array(list(itertools.permutations(range(n))))
            self._left = np.tile(np.arange(n), (n_resamples // len(self._right), 1))
            self.n_draws = len(self._left) * len(self._right)
        else:
            side = math.isqrt(n_resamples) + 1
            self._left, self._right = permutations(rng, 2 * side, n).reshape(2, side, n)
            self._left[0] = self._right[0] = np.arange(n)
            self.n_draws = n_resamples

    def batches(self, left: Floats, right: Floats) -> Iterator[Floats]:
        """The draws, in arrays of shape (columns of ``right``, columns of ``left``, draws)."""
        shape = right.shape[1], left.shape[1]
        shuffled = np.take(right.T, self._right.T, axis=1)
        width = len(self._right)
        step = max(1, _BATCH // (math.prod(shape) * width))
        first = 0 if self.exhaustive else 1  # the grid's first cell is the observed one
        last = first + self.n_draws
        for row in range(0, -(-last // width), step):
            rows = np.take(left.T, self._left[row : row + step], axis=1).reshape(-1, len(left))
            products = (rows @ shuffled).reshape(*shape, -1)
            yield products[..., max(first - row * width, 0) : last - row * width]
