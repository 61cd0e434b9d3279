"""How much each coefficient varies between environments, with sampling noise taken out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mechtest.arrays import Bools, Floats
from mechtest.glm.environments import Coefficients
from mechtest.mechanism.evidence import Side
from mechtest.mechanism.setting import Setting


def variation_table(spreads: Sequence[Floats], setting: Setting) -> pd.DataFrame:
    """From the treatment's spread and the outcome's."""
    mean, between, noise = np.maximum(np.hstack(spreads), np.array([[-np.inf], [0], [0]]))
    models = {"treatment": setting.treatment, "outcome": setting.outcome}
    index = pd.MultiIndex.from_tuples(
        [(name, term) for name, model in models.items() for term in model.columns],
        names=["model", "term"],
    )
    share = between / np.maximum(between + noise, 1e-300)
    columns = {"mean": mean, "sd": between**0.5, "se": noise**0.5, "real_share": share}
    return pd.DataFrame(columns, index=index)


def pooled_spread(sides: Sequence[Side]) -> Floats:
    """Each term's mean, true variance and sampling variance, from the random-effects fit."""
    parts = []
    for side in sides:
        fit, to_terms = side.between, side.to_terms
        covariances = fit.moment_covariance, fit.total_covariance - fit.covariance
        variances = [np.einsum("ij,ij->i", to_terms @ each, to_terms) for each in covariances]
        parts.append([to_terms @ (fit.mean + side.origin), *variances])
    return np.hstack(parts)


def plain_spread(fits: Coefficients, withheld: Bools) -> Floats:
    """The same without weighting, over the environments that estimate every term.

    Withheld ones stay out where two others remain: a subtraction would get them from the mean.
    """
    complete = np.isfinite(fits.bse).all(axis=1)
    if np.count_nonzero(complete & ~withheld) >= 2:
        complete &= ~withheld
    params, noise = fits.params[complete], (fits.bse[complete] ** 2).mean(axis=0)
    return np.array([params.mean(axis=0), params.var(axis=0, ddof=1) - noise, noise])
