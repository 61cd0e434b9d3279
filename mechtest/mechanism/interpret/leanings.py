"""Whom each environment leans towards treating: the treatment's linear fit on the covariates.

It is linear even for a binary treatment, because a confounder moves the outcome in proportion to
how far a row's treatment is from its expected value.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats
from mechtest.glm.coordinates import orthonormalise
from mechtest.glm.families import Family
from mechtest.glm.linalg import power
from mechtest.mechanism.adaptive import Sites
from mechtest.mechanism.between import fit_between
from mechtest.mechanism.evidence import Evidence, Mechanism
from mechtest.mechanism.interpret.effect import Effect
from mechtest.mechanism.setting import Setting


@dataclass(frozen=True, eq=False)
class Leanings:
    """The Gaussian regression of the treatment on the outcome formula's other columns.

    Attributes
    ----------
    information
        Each environment's precision times its dispersion: G, less what weights and clusters cost.
    covariance
        Ω, the spread of the true coefficients.
    sampling
        Under sampling weights, the covariance of the outcome's estimates with these.
    """

    mechanism: Mechanism
    information: Floats
    covariance: Floats
    sampling: Floats | None


def leanings_of(evidence: Evidence, effect: Effect, setting: Setting) -> Leanings:
    tested, columns = effect.treatment, effect.covariates
    sampling = evidence.sampling[0] if evidence.sampling else None
    if tested.family.is_linear and set(tested.term_names) == set(columns.term_names):
        return Leanings(tested, _information(tested), tested.between.covariance, sampling)

    grams, products = evidence.grams, tested.products
    assert grams is not None
    coordinates = orthonormalise(grams, columns)
    linear = Sites(products.sizes, products.design_effect, silent=products.silent).mechanism(
        coordinates, Family("Gaussian", "Identity"), grams, first_level=0
    )
    overlap = coordinates.project(tested.coordinates.design)
    information = _information(linear)
    if "cluster" in setting.options:
        # The clusters' sums are gone, so they cost this fit what they cost the tested one.
        unroot, rank = power(own_grams(tested), -0.5)
        share = unroot @ _information(tested) @ unroot
        typical = np.einsum("sii->s", share) / np.maximum(rank, 1)
        beyond = np.eye(len(overlap)) - overlap @ overlap.T
        root = power(own_grams(linear), 0.5)[0]
        information = root @ (overlap @ share @ overlap.T + typical[:, None, None] * beyond) @ root
    if sampling is not None:
        # Both fits' errors come from the same sums of covariates times residuals.
        sampling = sampling @ own_grams(tested) @ overlap.T @ linear.within.inverse
        sampling /= effect.score_per_unit
    precision = information / linear.within.dispersion[:, None, None]
    return Leanings(
        linear, information, fit_between(linear.estimates, precision).covariance, sampling
    )


def own_grams(mechanism: Mechanism) -> Floats:
    """G, each environment's cross-products of the formula's own columns."""
    size = mechanism.products.n_terms
    return mechanism.products.grams[:, :size, :size]


def _information(mechanism: Mechanism) -> Floats:
    return mechanism.precision * mechanism.within.dispersion[:, None, None]
