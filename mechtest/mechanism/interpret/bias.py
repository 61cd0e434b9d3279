"""The bias in the treatment effect that the pattern between environments implies.

Under a hidden confounder that adds b to the treatment's coefficient, an environment whose
treatment rises by α with a covariate shows an outcome coefficient for it that is lower by b·α.
So b is the slope of one on the other, with the shrunken α as an instrument for the noisy one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from mechtest.arrays import Floats
from mechtest.glm.linalg import apply, symmetric_power, transpose
from mechtest.mechanism.interpret.effect import Effect, LinearPropensity, own_grams
from mechtest.mechanism.traits import TraitRegression, Traits
from mechtest.report.document import number

ASSUMPTION = (
    "environments which favour a kind of person for treatment do not otherwise do better or "
    "worse with that kind than with their other people"
)
RATES_ASSUMPTION = (
    "environments which treat more do not otherwise do better or worse, as they would if their "
    "hidden case mix differed"
)
_TOO_ALIKE = "the environments are too few, or too alike in whom they favour for treatment"
_NO_COVARIATE = (
    "the outcome formula has no covariate, so there are no kinds of person for an environment to "
    "favour"
)


@dataclass(frozen=True, repr=False)
class Bias:
    """How far hidden confounding has moved the usual estimate of the treatment's effect.

    Attributes
    ----------
    estimate : float
        The usual estimate less the true effect. NaN if the interval is unbounded.
    low, high : float
        Its confidence limits; infinite where the environments say nothing about the bias.
    usual : float
        The average effect of one unit of treatment, comparing people within environments.
    alpha : float
        One less the interval's coverage.
    use_rates : bool
        Whether the environments' overall treatment rates were used.
    units : str
        The scale of all four numbers.
    why_unbounded : str
        The reason for infinite limits; empty if they are finite.
    """

    estimate: float
    low: float
    high: float
    usual: float
    alpha: float
    use_rates: bool
    units: str
    why_unbounded: str = ""

    @property
    def bounded(self) -> bool:
        """Whether the environments say anything about the bias."""
        return math.isfinite(self.high)

    @property
    def assumption(self) -> str:
        """What the interval assumes, beyond what the test does."""
        return f"{ASSUMPTION}, and {RATES_ASSUMPTION}" if self.use_rates else ASSUMPTION

    @property
    def coverage(self) -> str:
        """The interval's level, such as "95%"."""
        return f"{100 * (1 - self.alpha):.6g}%"

    @property
    def interval(self) -> str:
        """The limits in words."""
        return f"{number(self.low)} to {number(self.high)}" if self.bounded else "unbounded"

    def __repr__(self) -> str:
        estimate = number(self.estimate) if self.bounded else "unknown"
        return (
            f"<Bias {estimate} ({self.coverage} interval {self.interval}) in a usual estimate of "
            f"{number(self.usual)}: {self.units}>"
        )


@dataclass(frozen=True)
class Slope:
    """b̂ = −Σn/D, with the variances of Σ(n + b̂d) and of D, and their degrees of freedom.

    ``straight`` is b̂ if the outcome's curve in the treatment is the confounder's work.
    """

    usual: float
    units: str
    estimate: float = math.nan
    straight: float = math.nan
    strength: float = 0.0
    variance: float = 0.0
    strength_variance: float = 0.0
    df: float = 1.0
    why_unbounded: str = _TOO_ALIKE

    def at(self, alpha: float, use_rates: bool) -> Bias:
        """Fieller's interval, centred. It is the whole line unless D is clearly above zero."""
        quantile = float(stdtrit(self.df, 1 - alpha / 2))
        room = self.strength**2 - quantile**2 * self.strength_variance
        limits, why = (math.nan, -math.inf, math.inf), self.why_unbounded
        if self.strength > 0 and room > 0:
            margin = quantile * math.sqrt(self.variance / room)
            least, most = sorted([self.estimate, self.straight])
            limits, why = (self.estimate, least - margin, most + margin), ""
        return Bias(*limits, self.usual, alpha, use_rates, self.units, why)


class _CommonEffect:
    """The outcome model with the treatment's terms, θ, common to all environments.

    Attributes
    ----------
    covariates
        P_s, which refits an environment's other coefficients once θ is imposed on it.
    information
        Q_s, what the environment knows about θ.
    gaps
        e_s = γ̂_s − θ.
    """

    def __init__(self, outcome_grams: Floats, estimates: Floats, overlap: Floats) -> None:
        shared = overlap.T @ outcome_grams
        self.covariates = symmetric_power(shared @ overlap, -1)[0] @ shared
        self.information = outcome_grams - transpose(shared) @ self.covariates
        self._basis = np.linalg.svd(overlap)[0][:, overlap.shape[1] :]
        self._own = self._basis.T @ self.information @ self._basis
        self._floor = 1e-9 * float(outcome_grams[:, 0, 0].sum())
        self.theta = self.pooled(estimates[..., None])[:, 0]
        self.gaps = estimates - self.theta

    def _inverse(self, information: Floats) -> Floats:
        return self._basis @ symmetric_power(information, -1, self._floor)[0] @ self._basis.T

    def pooled(self, values: Floats) -> Floats:
        """The θ of each column of (environments, terms, columns)."""
        return self._inverse(self._own.sum(axis=0)) @ (self.information @ values).sum(axis=0)

    @property
    def influence(self) -> Floats:
        """How far leaving out each environment would move θ."""
        without = self._inverse(self._own.sum(axis=0) - self._own)
        return apply(without, apply(self.information, self.gaps))


class _Instrument:
    """The treatment's shrunken coefficients, z_s, and how much each environment counts.

    Attributes
    ----------
    values, leverage
        q_s = W_s z_s, and each environment's share of Σqᵀz.
    gain
        How q_s moves with the same environment's α̂_s.
    """

    def __init__(
        self, propensity: LinearPropensity, use_rates: bool, traits: Traits | None
    ) -> None:
        mechanism, spread = propensity.mechanism, propensity.covariance
        within = mechanism.within
        # One dispersion for all, so that a noisy environment counts as it does in the usual fit.
        precision = propensity.information * (within.df.sum() / within.squares.sum())
        precision[within.df == 0] = 0
        weights = np.linalg.solve(np.eye(len(spread)) + precision @ spread, precision)
        self._floor = 1e-9 * float(np.einsum("sii->", weights))
        if not use_rates:
            constant = mechanism.coordinates.constant
            along = weights @ constant
            level = np.maximum(along @ constant, self._floor * 1e-9)[:, None, None]
            weights = weights - along[:, :, None] * along[:, None, :] / level
        self._regression = TraitRegression(traits or Traits.constant(len(weights)), weights)
        self.rank = symmetric_power(weights.sum(axis=0), -1, self._floor)[1]
        self.deviations = self.centre(mechanism.estimates)
        shrunken = self.centre(apply(weights, self.deviations) @ spread)
        self.values = apply(weights, shrunken)
        own = np.einsum("si,si->s", self.values, shrunken)
        self.leverage = own / max(own.sum(), 1e-300)
        self.gain = (
            (weights - weights @ self._regression.fitted_covariance @ weights) @ spread @ weights
        )

    def centre(self, values: Floats) -> Floats:
        return self._regression.residuals(values[..., None])[..., 0]

    def times(self, values: Floats) -> Floats:
        return np.einsum("si,si->s", self.values, values)


def fit_slope(
    effect: Effect, propensity: LinearPropensity, use_rates: bool, traits: Traits | None
) -> Slope:
    outcome, linear = effect.outcome, propensity.mechanism
    overlap = outcome.coordinates.project(linear.coordinates.design)
    grams = own_grams(outcome)
    common = _CommonEffect(grams, outcome.estimates, overlap)
    usual = float(effect.contrast @ (common.theta + outcome.reported_origin))
    if not use_rates and len(linear.term_names) == 1:
        return Slope(usual, effect.units, why_unbounded=_NO_COVARIATE)
    instrument = _Instrument(propensity, use_rates, traits)
    within = linear.within
    df = int(np.count_nonzero(within.df)) - 1 - (traits.rank if traits else 1)
    if df < 1 or not instrument.rank or instrument.leverage.max() > 1 - 1e-6:
        return Slope(usual, effect.units)

    # The instrument and what it explains come from the same rows, and so share some noise.
    noise = symmetric_power(propensity.information, -1)[0]
    own_noise = instrument.gain @ noise
    shared = np.einsum("sii->s", own_noise) / np.maximum(within.df, 1)
    weight = np.einsum("sij,ij->s", grams, overlap @ overlap.T)
    weight /= np.maximum(np.einsum("sii->s", own_grams(linear)), 1e-300)
    residual = (shared / np.maximum(weight, 1e-300))[:, None] * (common.information @ effect.column)
    moved = instrument.times(instrument.centre(apply(common.covariates, common.gaps)))
    moved -= np.einsum("si,si->s", residual, common.gaps)
    if propensity.sampling is not None:
        moved -= np.einsum("sij,sij->s", instrument.gain, common.covariates @ propensity.sampling)
    strengths = instrument.times(instrument.deviations) - shared * within.squares
    strength = float(strengths.sum())
    if strength <= 0:
        return Slope(usual, effect.units)
    estimate = float(-moved.sum() / strength)

    # A sandwich over environments, plus the error in the curves, which all of them share.
    gradient = apply(transpose(common.covariates), instrument.values) - residual
    errors = (moved + estimate * strengths) / (1 - instrument.leverage)
    if traits is not None:
        errors *= ((len(errors) - 1) / traits.df) ** 0.5
    errors -= common.influence @ gradient.sum(axis=0)
    changes = np.concatenate(
        [_treatment_curve(effect)[..., None], outcome.curve_leakage(outcome.between)], axis=2
    )
    bend, curve = np.split(np.tensordot(gradient, changes - common.pooled(changes), axes=2), [1])
    own_curve = np.tensordot(instrument.values, linear.curve_leakage(linear.between), axes=2)
    strength_variance = within.dispersion @ instrument.times(apply(noise, instrument.values))
    strength_variance += within.dispersion**2 @ np.einsum("sij,sji->s", own_noise, own_noise)
    return Slope(
        usual,
        effect.units,
        estimate * effect.step,
        float(estimate - bend[0] / strength) * effect.step,
        strength,
        float(errors @ errors + curve @ curve) * effect.step**2,
        float(strength_variance + own_curve @ own_curve),
        df,
    )


def _treatment_curve(effect: Effect) -> Floats:
    """What the part of the shared curve that involves the treatment took from each γ̂_s.

    Where a treatment is skewed, a confounder bends the outcome's relation to it. No data can tell
    that from a true dose-response curve, and the two imply different biases.
    """
    coordinates, within = effect.outcome.coordinates, effect.outcome.within
    others = coordinates.flexible.T @ coordinates.pooled @ effect.covariates.flexible
    weighted = others.T @ within.information
    refitted = others @ symmetric_power(weighted @ others, -1)[0] @ (weighted @ within.curve)
    return within.leakage @ (within.curve - refitted)
