"""Each environment's dispersion: its own, as far as that is safe to weight it by."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mechtest.arrays import Floats
from mechtest.glm.linalg import apply

# A small environment's dispersion is pulled by this many rows' worth towards that of others whose
# sizes are within about a factor of exp(_NEAR), and theirs towards that of all.
PRIOR_ROWS = 4
_ALIKE_PRIOR_ROWS = 8
_NEAR = 0.4
_STEPS_PER_E = 10
# The bias that skewed noise may leave, summed over environments, in standard deviations of a score.
_MOST_BIAS = 0.2


def dispersions(
    sizes: Floats,
    squares: Floats,
    df: Floats,
    grams: Floats,
    estimates: Floats,
    constant: Sequence[float],
) -> Floats:
    """From each environment's rows, residual sum of squares with its df, G, and coefficients."""
    usual, gaps = _usual(sizes, squares, df, grams, estimates)
    own = (squares + PRIOR_ROWS * usual) / (df + PRIOR_ROWS)
    along = grams @ np.array(constant)
    levels = np.einsum("si,si->s", along, gaps) / np.sqrt(
        np.maximum(along @ constant, 1e-300) * usual
    )
    return np.asarray(usual * (own / usual) ** _trust(levels, np.log(own / usual)))


def _usual(
    sizes: Floats, squares: Floats, df: Floats, grams: Floats, estimates: Floats
) -> tuple[Floats, Floats]:
    """The dispersion of environments of about each one's size, and its gap from the pooled fit.

    Small ones may have less noise. Those with no rows to spare cannot show theirs, but it is at
    most their mean square about the pooled fit.
    """
    steps = np.rint(np.log(sizes / sizes.min()) * _STEPS_PER_E).astype(int)
    places = np.arange(steps.max() + 1)
    near = np.exp(-0.5 * ((places[:, None] - places) / (_NEAR * _STEPS_PER_E)) ** 2)
    prior = _ALIKE_PRIOR_ROWS * squares.sum() / df.sum()

    def among_alike(squares: Floats, rows: Floats) -> Floats:
        total, count = near @ np.bincount(steps, squares), near @ np.bincount(steps, rows)
        return np.asarray(((total + prior) / (count + _ALIKE_PRIOR_ROWS))[steps])

    usual = shown = among_alike(squares, df)
    pulls = apply(grams, estimates)
    for _ in range(2):
        information = np.tensordot(1 / usual, grams, axes=1)
        gaps = estimates - np.linalg.lstsq(information, (1 / usual) @ pulls)[0]
        about_mean = squares + np.einsum("si,si->s", gaps, apply(grams, gaps))
        usual = np.minimum(shown, among_alike(about_mean, sizes))
    return usual, gaps


def _trust(levels: Floats, logs: Floats) -> float:
    """How much to keep of each log dispersion, given how it goes with the environment's level.

    Under skewed noise one costly patient raises both. High levels then get low weights, which
    biases every score by half their covariance, and that bias passes for confounding.
    """
    bounded = np.tanh(levels / max(float(levels.std()), 1e-300))
    bounded -= bounded.mean()
    total = abs(float(bounded @ logs)) / max(float(np.linalg.norm(bounded)), 1e-300)
    bias = (total - 2 * float(logs.std())) / 2  # beyond what chance would give
    return _MOST_BIAS / max(bias, _MOST_BIAS)
