"""The coefficients in the formula's own terms, and how much each varies between environments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mechtest.arrays import Bools, Floats
from mechtest.glm.environments import Coefficients
from mechtest.glm.linalg import symmetric_power
from mechtest.mechanism.setting import Setting
from mechtest.mechanism.sides import Mechanism, SiteEstimates


@dataclass(frozen=True, eq=False)
class Points:
    """One model's coefficients and their errors, (environments, terms); NaN if not estimable."""

    estimates: Floats
    errors: Floats

    def without(self, environments: Bools) -> Points:
        blank = np.where(environments, np.nan, 0.0)[:, None]
        return Points(self.estimates + blank, self.errors + blank)


def term_map(side: SiteEstimates) -> Floats:
    """The map to the formula's terms, with the intercept read at the average row.

    At covariates of zero, such as an age of 0, an intercept mostly mirrors the slopes.
    """
    to_terms = side.to_terms.copy()
    if isinstance(side, Mechanism) and "Intercept" in side.term_names:
        to_terms[side.term_names.index("Intercept")] = side.coordinates.constant
    return to_terms


def points_of(*sides: SiteEstimates) -> Points:
    """The coefficients that the test compares, with each treatment level's side by side."""
    estimates, errors = [], []
    for side in sides:
        to_terms, covariance = term_map(side), symmetric_power(side.precision, -1)[0]
        spread = to_terms @ covariance
        lacking = np.linalg.norm(spread @ side.precision - to_terms, axis=2)
        missing = np.where(lacking > 1e-4 * np.linalg.norm(to_terms, axis=1), np.nan, 0.0)
        estimates.append((side.estimates + side.reported_origin) @ to_terms.T + missing)
        errors.append(np.sqrt(np.maximum((spread * to_terms).sum(axis=2), 0)) + missing)
    return Points(np.hstack(estimates), np.hstack(errors))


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


def pooled_spread(sides: Sequence[SiteEstimates]) -> Floats:
    """Each term's mean, true variance and sampling variance, from the random-effects fit."""
    parts = []
    for side in sides:
        fit, to_terms = side.between, side.to_terms
        covariances = fit.moment_covariance, fit.total_covariance - fit.covariance
        variances = [np.einsum("ij,ij->i", to_terms @ each, to_terms) for each in covariances]
        parts.append([to_terms @ (fit.mean + side.reported_origin), *variances])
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
