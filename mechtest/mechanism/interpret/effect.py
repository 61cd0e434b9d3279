"""The treatment effect whose bias is estimated, or planned for, and where it has no meaning."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mechtest.arrays import Floats
from mechtest.errors import OptionError
from mechtest.glm.coordinates import Coordinates, ModelColumns, orthonormalise
from mechtest.glm.families import Family
from mechtest.glm.index import INDEX
from mechtest.glm.linalg import symmetric_power
from mechtest.glm.passes import CrossProducts
from mechtest.mechanism.between import fit_between
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.setting import Setting
from mechtest.mechanism.sides import Mechanism, SampleDesign

# The outcome families in which intervals and power have been checked by simulation, and the
# scale of the effect in each.
_SCALES = {
    ("Gaussian", "identity"): "{}",
    ("Gaussian", "log"): "log mean of {}",
    ("Binomial", "logit"): "log odds of {}",
    ("Binomial", "probit"): "probit of {}",
    ("Binomial", "cloglog"): "complementary log-log of {}",
    ("Binomial", "log"): "log risk of {}",
    ("Poisson", "log"): "log rate of {}",
    ("NegativeBinomial", "log"): "log rate of {}",
    ("Gamma", "log"): "log mean of {}",
}


@dataclass(frozen=True, eq=False)
class Effect:
    """The average effect of one unit of treatment, on the outcome's linear predictor.

    Attributes
    ----------
    column
        f, the treatment's coefficients on the outcome design F.
    contrast
        The mean change in F's row for one unit of treatment.
    covariates
        The outcome model's other columns, as a model of the treatment.
    units
        The scale in words, such as "sbp per unit of dose".
    """

    treatment: Mechanism
    outcome: Mechanism
    column: Floats
    contrast: Floats
    covariates: ModelColumns
    units: str

    @property
    def step(self) -> float:
        """How far the modelled treatment moves in one unit: 1, or the gap between two values."""
        return float(self.contrast @ self.column)


def effect_of(evidence: Evidence, setting: Setting) -> Effect:
    """The effect, or an error whose message completes "There is none, because ..."."""
    treatment, outcome = evidence.treatments[0], evidence.outcome
    if not (isinstance(treatment, Mechanism) and isinstance(outcome, Mechanism)):
        raise OptionError(
            "from_estimates does not know how the treatment enters the outcome model. Give the "
            "rows to mechtest.fit."
        )
    name, family = setting.treatment.response, outcome.family
    if len(evidence.treatments) > 1:
        raise OptionError(
            f"{name} has {len(evidence.treatments)} categories, and so no single effect. Fit two "
            "of them at a time."
        )
    if (family.distribution, family.link) not in _SCALES:
        raise OptionError(f"it has not been shown to hold for the outcome family {family}.")
    if not {"offset_a", "exposure_a"}.isdisjoint(setting.options):
        raise OptionError("the treatment model has an offset or an exposure.")
    coordinates, values = outcome.coordinates, treatment.coordinates.columns.responses[:, 0]
    constant = np.eye(len(values))[0]
    made_of = [coordinates.columns.term_variables[i] for i in coordinates.shared]
    if not all(map(setting.treatment_columns.isdisjoint, made_of)):
        raise OptionError(f"a term in {name} is shared. Leave it out of shared=.")
    if not _spans(coordinates, constant):
        raise OptionError("the outcome formula has no intercept.")
    if setting.unit_change is None or not _spans(coordinates, values - values[0] * constant):
        raise OptionError(
            f"the outcome formula has no slope in {name}. Add {name} as a term of its own, and "
            "transform it only by smooth functions."
        )
    levels = setting.treatment.levels
    per = f"for {name} = {levels[1]} against {levels[0]}" if levels else f"per unit of {name}"
    contrast = setting.unit_change[coordinates.kept] @ coordinates.to_terms
    column = coordinates.project(values)
    if not levels and not np.isclose(contrast @ column, 1):
        per = f"for the higher value of {name} against the lower"
    scale = _SCALES[family.distribution, family.link].format(setting.outcome.response)
    covariates = _covariates(treatment.coordinates, coordinates, setting)
    return Effect(treatment, outcome, column, contrast, covariates, f"{scale} {per}")


def _spans(coordinates: Coordinates, column: Floats) -> bool:
    left = column - coordinates.design @ coordinates.project(column)
    return bool(left @ coordinates.pooled @ left <= 1e-8 * (column @ coordinates.pooled @ column))


def _covariates(treatment: Coordinates, outcome: Coordinates, setting: Setting) -> ModelColumns:
    """The outcome model's columns that do not involve the treatment, with that as the response."""
    columns, apart = outcome.columns, setting.treatment_columns.isdisjoint
    terms = [
        i
        for i in outcome.fitted
        if apart(columns.term_variables[i]) and columns.term_names[i] != "Intercept"
    ]
    flexible = [
        i
        for i, made_of in enumerate(columns.flexible_variables)
        if apart(made_of) and made_of != INDEX
    ]
    return replace(
        treatment.columns,
        term_names=("Intercept", *(columns.term_names[i] for i in terms)),
        term_variables=(frozenset(), *(columns.term_variables[i] for i in terms)),
        terms=np.hstack([np.eye(len(columns.terms), 1), columns.terms[:, terms]]),
        flexible_variables=tuple(columns.flexible_variables[i] for i in flexible),
        flexible=columns.flexible[:, flexible],
    )


@dataclass(frozen=True, eq=False)
class LinearPropensity:
    """The Gaussian regression of the treatment on the outcome formula's other columns.

    It is linear even for a binary treatment, because a confounder moves the outcome in proportion
    to how far a row's treatment is from its expected value.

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


def linear_propensity(evidence: Evidence, effect: Effect, setting: Setting) -> LinearPropensity:
    tested, columns = effect.treatment, effect.covariates
    sampling = evidence.sampling[0] if evidence.sampling else None
    if tested.family.is_linear and set(setting.treatment.fitted) == set(columns.term_names):
        return LinearPropensity(tested, _information(tested), evidence.fits[0].covariance, sampling)

    grams, products = evidence.grams, tested.products
    assert grams is not None
    coordinates = orthonormalise(grams, columns)
    plain = CrossProducts(grams, lacks_curve=products.lacks_curve)
    linear = SampleDesign(products.sizes, products.design_effect).mechanism(
        coordinates, Family("Gaussian", "Identity"), plain, first_level=0
    )
    overlap = coordinates.project(tested.coordinates.design)
    information = _information(linear)
    if "cluster" in setting.options:
        # The clusters' sums are gone, so they cost this fit what they cost the tested one.
        unroot, rank = symmetric_power(own_grams(tested), -0.5)
        share = unroot @ _information(tested) @ unroot
        typical = np.einsum("sii->s", share) / np.maximum(rank, 1)
        beyond = np.eye(len(overlap)) - overlap @ overlap.T
        root = symmetric_power(own_grams(linear), 0.5)[0]
        information = root @ (overlap @ share @ overlap.T + typical[:, None, None] * beyond) @ root
    if sampling is not None:
        # Both fits' errors come from the same sums of covariates times residuals.
        sampling = sampling @ own_grams(tested) @ overlap.T @ linear.within.inverse
        sampling /= tested.score_per_unit
    precision = information / linear.within.dispersion[:, None, None]
    return LinearPropensity(
        linear,
        information,
        fit_between(linear.estimates, precision, evidence.traits).covariance,
        sampling,
    )


def own_grams(mechanism: Mechanism) -> Floats:
    """G, each environment's cross-products of the formula's own columns."""
    size = mechanism.products.n_terms
    return mechanism.products.grams[:, :size, :size]


def _information(mechanism: Mechanism) -> Floats:
    return mechanism.precision * mechanism.within.dispersion[:, None, None]
