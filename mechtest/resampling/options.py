"""Checks of the options that every resampling test takes."""

from numbers import Integral, Real

import numpy as np

from mechtest.arrays import Seed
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
