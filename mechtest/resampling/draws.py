"""Permutations, random signs and bootstrap counts, many at a time."""

import numpy as np

from mechtest.arrays import Floats, Ints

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
