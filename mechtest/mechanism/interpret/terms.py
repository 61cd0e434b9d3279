"""From a side's own coordinates back to the formula's terms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Bools, Floats
from mechtest.glm.linalg import power
from mechtest.mechanism.evidence import Mechanism, Side


@dataclass(frozen=True, eq=False)
class Points:
    """One model's coefficients and their errors, (environments, terms); NaN if not estimable."""

    estimates: Floats
    errors: Floats

    def without(self, environments: Bools) -> Points:
        blank = np.where(environments, np.nan, 0.0)[:, None]
        return Points(self.estimates + blank, self.errors + blank)


def term_map(side: Side) -> Floats:
    """The map to the formula's terms, with the intercept read at the average row.

    At covariates of zero, such as an age of 0, an intercept mostly mirrors the slopes.
    """
    to_terms = side.to_terms.copy()
    if isinstance(side, Mechanism) and "Intercept" in side.term_names:
        coordinates = side.coordinates
        to_terms[side.term_names.index("Intercept")] = coordinates.pooled[0] @ coordinates.design
    return to_terms


def points_of(*sides: Side) -> Points:
    """The coefficients that the test compares, with each treatment level's side by side."""
    estimates, errors = [], []
    for side in sides:
        to_terms, covariance = term_map(side), power(side.precision, -1)[0]
        spread = to_terms @ covariance
        lacking = np.linalg.norm(spread @ side.precision - to_terms, axis=2)
        missing = np.where(lacking > 1e-4 * np.linalg.norm(to_terms, axis=1), np.nan, 0.0)
        estimates.append((side.estimates + side.origin) @ to_terms.T + missing)
        errors.append(np.sqrt(np.maximum((spread * to_terms).sum(axis=2), 0)) + missing)
    return Points(np.hstack(estimates), np.hstack(errors))
