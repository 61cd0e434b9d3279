"""The kernel conditional-independence test (KCI) of Zhang, Peters, Janzing and Schölkopf (2011).

x and y are independent given z only if features of (x, z) and features of y are uncorrelated
once both have been regressed on z. Up to `EXACT_ROWS` rows the features reproduce the Gaussian
kernels. Beyond, they are Nyström features, and time and memory are linear in the rows.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mechtest.arrays import Floats
from mechtest.conditional.products import MAX_GROUPS, ProductSum, indicators, product_sum
from mechtest.design.study import Variable
from mechtest.kernels import Smoother, embed, kernel_features, standardise

EXACT_ROWS = MAX_GROUPS
_LANDMARKS_X, _LANDMARKS_Y, _LANDMARKS_Z = 48, 24, 200
# Squares and cubes are penalised far less than kernel features: only they follow a curve into
# the tails, and what the regressions miss on both sides looks like dependence.
_POWER_WEIGHT = 10.0
# The ridge that predicts best leaves a bias that the test would detect. A rougher fit adds only
# noise, which the null distribution allows for.
_LEAST_DF_SHARE = 1 / 8


def kci(x: Variable, y: Variable, given: Sequence[Variable]) -> ProductSum | None:
    """Test x against y, or return None if ``given`` leaves nothing of one of them.

    If y is a category it has the delta kernel, and may have thousands of levels. Rows must be in
    random order.
    """
    n = len(x.values)

    def features(points: Floats, n_landmarks: int) -> Floats:
        return kernel_features(points, n if n <= EXACT_ROWS else n_landmarks)

    given = given or [Variable("constant", np.zeros(n))]
    lines = Smoother.unpenalised(np.column_stack([np.ones(n), embed(given, ranked=False)]))
    if _is_determined(x, lines) or _is_determined(y, lines):
        return None
    ranked = embed(given, ranked=True)
    numbers = standardise(np.array([v.values for v in given if not v.levels]).reshape(-1, n).T)
    powers = _POWER_WEIGHT * standardise(np.hstack([numbers**2, numbers**2 * numbers]))
    smoother = lines.with_shrunk(np.hstack([features(ranked, _LANDMARKS_Z), powers]))
    joint = np.hstack([_unexplained(x, smoother), 0.5 / np.sqrt(len(given)) * ranked])
    right = indicators(y.values) if y.levels else features(_unexplained(y, smoother), _LANDMARKS_Y)
    return partial_covariance(features(joint, _LANDMARKS_X), right, smoother)


def _is_determined(variable: Variable, lines: Smoother) -> bool:
    """Whether a linear regression leaves nothing of it but rounding."""
    values = indicators(variable.values) if variable.levels else embed([variable], ranked=False)
    explained = np.square(values.T @ lines.basis).sum()
    return bool(explained >= (1 - 1e-10) * (values * values).sum())


def _unexplained(variable: Variable, smoother: Smoother) -> Floats:
    """A number less its regression on z, or the coordinates of a category.

    Taking a function of z from a variable leaves the hypothesis as it was. The kernel then works
    on the scale of the noise, and little is left for the regression of the features to miss.
    """
    values = embed([variable], ranked=False)
    if variable.levels:
        return values
    shares, fit = smoother.fit(values)
    return standardise((values - smoother.basis @ fit) / smoother.residual_spread(shares))


def partial_covariance(
    left: Floats, right: Floats | sparse.csr_array, smoother: Smoother, ridge: float | None = None
) -> ProductSum:
    """The squared norm of the cross-products of two sets of features, each less its regression.

    By default each regression has the ridge of highest restricted likelihood.
    """
    left_shares, _ = smoother.fit(left, ridge, least_df=_LEAST_DF_SHARE * len(left))
    right_shares, right_fit = smoother.fit(right, ridge)
    # Both regressions are applied on the left, so that the right need not be made dense.
    twice = smoother.residuals(left, 1 - (1 - left_shares) * (1 - right_shares))
    statistic = np.square(right.T @ twice).sum()
    # Residuals are smaller than the noise they stand for, which would make the null too small.
    twice /= smoother.residual_spread(right_shares)
    return product_sum(statistic, twice, right, smoother.basis, right_fit)
