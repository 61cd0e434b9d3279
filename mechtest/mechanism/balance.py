"""Evening out the sizes of the outcome scores, so that environments can change places.

A small environment has a small treatment score. If its outcome score tends to be small too, the
observed matching pairs large with large, which permutations do not, and with many terms that
alone rejects. So each outcome score is divided by its expected size, and the treatment score is
multiplied by it: their product stays as it was, and the null draws become as wide as they should.
"""

from collections.abc import Sequence

import numpy as np

from mechtest.arrays import Floats
from mechtest.mechanism.between import Scores

# Slopes to try, in log variance for one standard deviation of log information.
_SLOPES = np.linspace(0, 3, 101)


def expected_sizes(treatments: Sequence[Scores], outcome: Scores) -> Floats:
    """The root mean square to expect of each outcome score, up to a common factor.

    It is below 1 where an environment cannot estimate every term, and follows `size_trend`.
    """
    return np.sqrt(_covered(outcome)[1]) * size_trend(treatments, outcome)


def _covered(outcome: Scores) -> tuple[Floats, Floats]:
    """Each direction's vote, and the share of the votes that each environment can estimate."""
    votes = outcome.weights**2 / (outcome.weights @ outcome.weights)
    # An environment that can estimate nothing has scores of zero, whatever they are divided by.
    return votes, np.maximum(outcome.coverage @ votes, 1e-12)


def size_trend(treatments: Sequence[Scores], outcome: Scores) -> Floats:
    """How the outcome scores' size rises with how much an environment tells about the treatment.

    It does when small environments have less noise than their few rows can show. A falling trend
    does no harm, and is not estimated.
    """
    votes, covered = _covered(outcome)
    information = np.sum([side.information @ side.weights**2 for side in treatments], axis=0)
    level = np.log(np.maximum(information, 1e-6 * information.max()))
    level -= np.average(level, weights=covered)
    spread = np.sqrt(np.average(level**2, weights=covered))
    if spread < 1e-6:
        return np.ones(len(level))
    level = np.clip(level / spread, -10, 10)
    # Maximum likelihood for variances proportional to covered * exp(slope * level).
    misfit = np.exp(-_SLOPES[:, None] * level) @ (outcome.values**2 @ votes)
    best = misfit.argmin()
    return np.sqrt(np.exp(_SLOPES[best] * level) * max(misfit[best] / covered.sum(), 1e-12))


def balanced(treatment: Floats, outcome: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The treatment scores times ``sizes``, centred, and the outcome scores over them.

    Environments are the first axis of each.
    """
    factor = sizes.reshape(-1, *[1] * (treatment.ndim - 1))
    return (treatment - np.average(treatment, axis=0, weights=sizes)) * factor, outcome / factor
