"""P-values from an observed statistic and its null draws."""

import numpy as np

from mechtest.arrays import Floats

# A draw that equals the observed value in exact arithmetic may fall just short of it here.
_TIE = 1e-9


def _tied(values: Floats) -> Floats:
    """The least value that still counts as being as large."""
    return values - _TIE * np.abs(values)


def tail_share(observed: float | Floats, draws: Floats) -> Floats:
    """(1 + draws at least as large) / (1 + draws), over the last axis of ``draws``."""
    at_least = np.count_nonzero(draws >= _tied(np.asarray(observed))[..., None], axis=-1)
    return np.asarray((1 + at_least) / (1 + draws.shape[-1]))


def min_p(observed: Floats, draws: Floats, *, exhaustive: bool = False) -> float:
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
    """
    values = np.column_stack([observed, draws])
    rank = int(np.count_nonzero(values >= _tied(observed)[:, None], axis=1).min())
    if rank == values.shape[1]:
        return 1.0
    # A value ranks that high exactly if it beats the next one down, so nothing need be sorted.
    next_down = np.partition(values, -rank - 1, axis=1)[:, -rank - 1]
    extreme = _tied(values[:, int(exhaustive) :]) > next_down[:, None]
    return float(np.mean(extreme.any(axis=0)))
