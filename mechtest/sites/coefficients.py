"""Each site's own coefficients, as far as its cross-products give them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mechtest.arrays import Bools, Floats
from mechtest.glm.environments import Coefficients
from mechtest.glm.linalg import apply
from mechtest.mechanism.evidence import Mechanism


def own_coefficients(mechanisms: Sequence[Mechanism], means: Floats) -> Coefficients:
    """One model's fits without flexible terms, from each response's mechanism and site means.

    For a Gaussian model they are least squares. For another they are one scoring step from the
    predictor at which the sums were weighted.
    """
    family = mechanisms[0].family
    # With no events, or only events, the true fit is infinite, and a step would hide that.
    fitted = (means > 1e-12) & (means < (1 - 1e-12 if family.is_binomial else np.inf))
    params, bse = np.concatenate(
        [
            _one_response(mechanism, usable | family.is_linear)
            for mechanism, usable in zip(mechanisms, fitted.T, strict=True)
        ],
        axis=-1,
    )
    df = mechanisms[0].within.df if family.free_dispersion else np.full(len(means), np.inf)
    return Coefficients(params, bse, df, np.zeros(len(means), dtype=bool))


def _one_response(mechanism: Mechanism, usable: Bools) -> Floats:
    size, grams = mechanism.products.n_terms, mechanism.products.grams
    inverse, df, to_terms = mechanism.within.inverse, mechanism.within.df, mechanism.to_terms
    moments = grams[:, :size, -1]
    estimates = apply(inverse, moments)
    variances = np.einsum("ij,sjk,ik->si", to_terms, inverse, to_terms)
    if mechanism.family.free_dispersion:
        squares = grams[:, -1, -1] - np.einsum("si,si->s", estimates, moments)
        variances *= (squares / np.where(df > 0, df, np.nan))[:, None]
    unseen = to_terms - to_terms @ inverse @ grams[:, :size, :size]
    estimable = np.linalg.norm(unseen, axis=-1) < 1e-6 * np.linalg.norm(to_terms, axis=-1)
    values = [(estimates + mechanism.origin) @ to_terms.T, np.sqrt(np.maximum(variances, 0))]
    return np.where(estimable & usable[:, None], values, np.nan)
