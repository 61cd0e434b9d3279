"""Random draws and the p-values that come from them. Nothing here knows what is being tested."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from numbers import Integral, Real

import numpy as np

from mechtest.arrays import Floats, Ints, Seed
from mechtest.errors import OptionError

MAX_RESAMPLES = 10_000_000


def check_alpha(alpha: float) -> float:
    """The significance level, if it is one."""
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise OptionError(f"alpha must lie between 0 and 1, such as 0.05; got {alpha!r}.")
    return float(alpha)


def check_resamples(n_resamples: int | None, default: int) -> int:
    """The number of null draws to take."""
    if n_resamples is None:
        return default
    whole = isinstance(n_resamples, Integral) and not isinstance(n_resamples, bool)
    if not whole or not 1 <= n_resamples <= MAX_RESAMPLES:
        raise OptionError(
            f"n_resamples must be a whole number from 1 to {MAX_RESAMPLES:,}; got {n_resamples!r}."
        )
    return int(n_resamples)


def generator(rng: Seed) -> np.random.Generator:
    """A generator from a seed. One that the caller passes is used, and advanced, as it is."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise OptionError(
            f"rng must be a non-negative whole number, a numpy Generator or None; got {rng!r}."
        ) from error


# Counting this many picks at a time keeps the tallies in the processor's cache.
_PICKS = 2**15


def permutations(rng: np.random.Generator, n_draws: int, n: int) -> Ints:
    """An order of ``n`` things in each of ``n_draws`` rows."""
    orders = np.tile(np.arange(n), (n_draws, 1))
    return rng.permuted(orders, axis=1, out=orders)


def signs(rng: np.random.Generator, n_draws: int, n: int) -> Floats:
    """Rows of ``n`` independent signs, each -1 or 1, in single precision."""
    size = n_draws * n
    bits = np.unpackbits(np.frombuffer(rng.bytes(-(-size // 8)), np.uint8), count=size)
    return (2 * bits.view(np.int8) - 1).astype(np.float32).reshape(n_draws, n)


def bootstrap_counts(
    rng: np.random.Generator, n_draws: int, n: int, freq_weights: Floats | None = None
) -> Floats:
    """How often each of ``n`` rows is picked, in each of ``n_draws`` resamples with replacement."""
    if freq_weights is not None:
        total = freq_weights.sum()
        return rng.multinomial(round(total), freq_weights / total, n_draws).astype(float)
    counts = np.zeros((n_draws, n))
    step = max(1, _PICKS // n)
    starts = np.repeat(np.arange(min(step, n_draws)) * n, n)
    for first in range(0, n_draws, step):
        block = counts[first : first + step].reshape(-1)
        picks = rng.integers(n, size=block.size)
        picks += starts[: block.size]
        np.add.at(block, picks, 1.0)
    return counts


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

    def totals(self, left: Floats, right: Floats) -> Floats:
        """For the same draws, the sum over matched rows of their inner product."""
        grid = np.zeros((len(self._left), len(self._right)))
        step = max(1, _BATCH // (max(grid.shape) * left.shape[1]))
        for start in range(0, len(left), step):
            places = slice(start, start + step)
            first, second = (
                np.take(table, orders[:, places], axis=0).reshape(len(orders), -1)
                for table, orders in ((left, self._left), (right, self._right))
            )
            grid += first @ second.T
        return grid.ravel()[0 if self.exhaustive else 1 :][: self.n_draws]


# A draw that equals the observed value in exact arithmetic may fall just short of it here.
_TIE = 1e-9


def _tied(values: Floats) -> Floats:
    """The least value that still counts as being as large."""
    return values - _TIE * np.abs(values)


def tail_share(observed: float | Floats, draws: Floats) -> Floats:
    """(1 + draws at least as large) / (1 + draws), over the last axis of ``draws``."""
    at_least = np.count_nonzero(draws >= _tied(np.asarray(observed))[..., None], axis=-1)
    return np.asarray((1 + at_least) / (1 + draws.shape[-1]))


def min_p(
    observed: Floats, draws: Floats, *, exhaustive: bool = False, handicaps: Ints | int = 1
) -> float:
    """One p-value for several statistics, from null draws that they share.

    Every value, the observed ones included, becomes the share of its statistic's values that
    are at least as large. The p-value is the share of draws whose smallest share is at most the
    observed one's, which allows for having looked at each statistic.

    Parameters
    ----------
    observed, draws
        Of shapes (statistics,) and (statistics, draws).
    exhaustive
        The draws list every arrangement, the observed one too, so it is not counted again.
    handicaps
        Each statistic's share is first multiplied by its own, which gives it less of the level.
    """
    values = np.column_stack([observed, draws])
    count = values.shape[1]
    least = (np.count_nonzero(values >= _tied(observed)[:, None], axis=1) * handicaps).min()
    ranks = np.broadcast_to(least // handicaps, len(values))
    if ranks.max() >= count:
        return 1.0
    # A value ranks that high exactly if it beats the next one down, so nothing need be sorted.
    next_down = [np.partition(row, -k - 1)[-k - 1] for row, k in zip(values, ranks, strict=True)]
    extreme = _tied(values[:, int(exhaustive) :]) > np.array(next_down)[:, None]
    return float(np.mean(extreme.any(axis=0)))


def least_pvalue(n_envs: int) -> float:
    """K environments can be matched in only K! ways, so no p-value is below 1/K!."""
    return 1 / math.factorial(min(n_envs, 20))


def shared_pvalues(observed: Floats, draws: Floats, handicaps: Ints | int = 1) -> Floats:
    """`min_p` of each column of ``observed``, (statistics, studies), against the same draws."""
    ordered, count = np.sort(draws, axis=1), draws.shape[1]

    def least_tail(values: Floats) -> Floats:
        tails = count - np.array(list(map(np.searchsorted, ordered, values)))
        return np.asarray((tails.T * handicaps).min(axis=1))

    as_extreme = np.searchsorted(np.sort(least_tail(draws)), least_tail(observed), "right")
    return (1 + as_extreme) / (1 + count)
