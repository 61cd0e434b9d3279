"""The least p-value that a test can give, and p-values for many studies at once."""

import math

import numpy as np

from mechtest.arrays import Floats


def least_pvalue(n_envs: int) -> float:
    """K environments can be matched in only K! ways, so no p-value is below 1/K!."""
    return 1 / math.factorial(min(n_envs, 20))


def shared_pvalues(observed: Floats, draws: Floats) -> Floats:
    """`min_p` of each column of ``observed``, (statistics, studies), against the same draws."""
    ordered, count = np.sort(draws, axis=1), draws.shape[1]

    def least_tail(values: Floats) -> Floats:
        return count - np.max(list(map(np.searchsorted, ordered, values)), axis=0)

    as_extreme = np.searchsorted(np.sort(least_tail(draws)), least_tail(observed), "right")
    return (1 + as_extreme) / (1 + count)
