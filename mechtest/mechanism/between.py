"""Between environments: how far their coefficients really differ, and each one's score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats
from mechtest.glm.linalg import apply, symmetric_power
from mechtest.mechanism.traits import TraitRegression, Traits

# The covariance has a prior worth this many environments, at the size of their sampling noise.
# It steadies directions that few environments can estimate.
PRIOR_ENVIRONMENTS = 8
# Past this many, that size falls in proportion. Hundreds of tiny environments can tell a spread
# far below their noise, and a prior that stayed at the noise would drown it.
_FULL_PRIOR = 50
# Added to every direction's weight, so that one with no estimated spread keeps a small vote.
MIN_WEIGHT = 0.02
# Times the prior. Estimates that are barely determined spread so far that rounding would take over.
_HIGHEST_START = 1e4
_MAX_STEPS = 200
_SCORING_STEPS = 6  # and more, for as long as they converge quickly


@dataclass(frozen=True, eq=False)
class Between:
    """A random-effects fit of the environments' coefficients.

    Attributes
    ----------
    covariance, mean, mean_covariance
        Ω, μ, and S⁻¹, the covariance of μ.
    weights, deviations
        W_s = (I + H_sΩ)⁻¹H_s, and γ̂_s − μ.
    regression
        With traits, their fit. It then takes μ's place in the deviations.
    """

    covariance: Floats
    mean: Floats
    mean_covariance: Floats
    weights: Floats
    deviations: Floats
    regression: TraitRegression | None = None

    @property
    def pulls(self) -> Floats:
        """u_s = W_s(γ̂_s − μ)."""
        return apply(self.weights, self.deviations)

    @property
    def shrunken(self) -> Floats:
        """The best prediction of each environment's true coefficients, less what traits explain."""
        return self.mean + self.pulls @ self.covariance

    @property
    def expected_pulls(self) -> Floats:
        """The expectation of Σu_su_sᵀ if Ω is right: Σ(W_s − W_sS⁻¹W_s)."""
        if self.regression is not None:
            used = self.weights @ self.regression.fitted_covariance @ self.weights
            return np.asarray((self.weights - used).sum(axis=0))
        size = len(self.mean)
        stacked = self.weights.reshape(-1, size)
        used = (stacked @ self.mean_covariance).reshape(self.weights.shape)
        return self.weights.sum(axis=0) - used.transpose(1, 0, 2).reshape(size, -1) @ stacked

    @property
    def total_covariance(self) -> Floats:
        """W̄⁻¹: the spread of a typical environment's estimates, sampling noise included."""
        return len(self.weights) * self.mean_covariance

    @property
    def moment_covariance(self) -> Floats:
        """Ω after one moment step, which undoes the prior's pull. It may be indefinite."""
        count, root = len(self.weights), np.linalg.cholesky(self.total_covariance)
        real = np.linalg.solve(root, np.linalg.solve(root, self.covariance).T)
        rotation = root @ np.linalg.eigh(real)[1]
        excess = rotation.T @ (self.pulls.T @ self.pulls - self.expected_pulls) @ rotation
        # Where a few environments hold most of a direction's weight, a step that took all to be
        # alike would overshoot.
        own = np.einsum("sij,ji->si", rotation.T @ self.weights, rotation)
        df = count - 1 if self.regression is None else self.regression.traits.df
        step = excess / (own.T @ own) * (count / df)
        return self.covariance + rotation @ step @ rotation.T

    def centre(self, values: Floats) -> Floats:
        """Take from (environments, terms, columns) its W-weighted mean, or fit on the traits."""
        if self.regression is not None:
            return self.regression.residuals(values)
        return values - self.mean_covariance @ (self.weights @ values).sum(axis=0)


def pool(
    estimates: Floats, precision: Floats, covariance: Floats, traits: Traits | None = None
) -> Between:
    """The fit at a given covariance Ω."""
    weights = np.linalg.solve(np.eye(len(covariance)) + precision @ covariance, precision)
    mean_covariance = np.linalg.inv(weights.sum(axis=0))
    mean = mean_covariance @ np.einsum("sij,sj->i", weights, estimates)
    if traits is None:
        return Between(covariance, mean, mean_covariance, weights, estimates - mean)
    regression = TraitRegression(traits, weights)
    deviations = regression.residuals(estimates[..., None])[..., 0]
    return Between(covariance, mean, mean_covariance, weights, deviations, regression)


def fit_between(estimates: Floats, precision: Floats, traits: Traits | None = None) -> Between:
    """Estimate Ω by restricted maximum likelihood.

    Safe steps are slow under the weak prior of many environments, so scoring steps come first
    there. Those alone can oscillate, where few environments can estimate a term.
    """
    size = estimates.shape[1]
    prior = np.linalg.inv(precision.mean(axis=0)) * min(1, _FULL_PRIOR / len(precision))
    # Starting from above avoids a false mode near zero, which appears when one environment has
    # nearly all the information about a term.
    root = np.linalg.cholesky(prior)
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(np.linalg.solve(root, estimates.T))))
    start = root @ vectors * np.sqrt(1 + np.clip(values, 0, _HIGHEST_START))
    fit = pool(estimates, precision, start @ start.T, traits)
    is_quick, last = len(estimates) > _FULL_PRIOR, np.inf
    for step in range(_MAX_STEPS):
        inverse = np.linalg.inv(fit.covariance)
        covariance = _scoring_step(fit, prior) if is_quick else _safe_step(fit, prior, inverse)
        fit = pool(estimates, precision, covariance, traits)
        change = inverse @ fit.covariance - np.eye(size)
        if (moved := float(np.vdot(change, change.T))) < 1e-4:
            break
        is_quick, last = is_quick and (step < _SCORING_STEPS or moved < last / 2), moved
    return fit


def _safe_step(fit: Between, prior: Floats, inverse: Floats) -> Floats:
    """Majorise and minimise: a geometric mean of positive definite matrices, with no step size."""
    shrunken = fit.pulls @ fit.covariance
    root = np.linalg.cholesky(fit.expected_pulls + PRIOR_ENVIRONMENTS * inverse)
    values, vectors = np.linalg.eigh(
        root.T @ (shrunken.T @ shrunken + PRIOR_ENVIRONMENTS * prior) @ root
    )
    half = np.linalg.solve(root.T, vectors * np.maximum(values, 1e-15 * values[-1]) ** 0.25)
    return half @ half.T


def _scoring_step(fit: Between, prior: Floats) -> Floats:
    """A bounded step in log Ω, from the diagonal of its information."""
    root, expected = np.linalg.cholesky(fit.covariance), fit.expected_pulls
    root = root @ np.linalg.eigh(root.T @ expected @ root)[1]
    pulls, unroot = fit.pulls @ root, np.linalg.inv(root)
    wanted = pulls.T @ pulls + PRIOR_ENVIRONMENTS * unroot @ prior @ unroot.T
    held = root.T @ expected @ root + PRIOR_ENVIRONMENTS * np.eye(len(root))
    own = np.einsum("sij,ji->si", root.T @ fit.weights, root)
    ratios = np.sqrt(wanted.diagonal() / held.diagonal())
    information = (own.T @ own + PRIOR_ENVIRONMENTS) * np.outer(ratios, ratios) ** 0.5
    values, vectors = np.linalg.eigh((wanted - held) / information)
    half = root @ vectors * np.exp(np.clip(values, -2, 2) / 2)
    return np.asarray(half @ half.T)


@dataclass(frozen=True, eq=False)
class Scores:
    """The environments' coefficients, put on a scale on which they can change places.

    Attributes
    ----------
    values
        r_s = L_sT(γ̂_s − μ): about unit variance in every direction that the environment can
        estimate, and none in the others.
    rotation, unrotation
        T, with TW̄⁻¹Tᵀ = I and TΩTᵀ = diag(ρ), and its inverse.
    real_share
        ρ, the share of each direction's spread that is not sampling noise.
    loadings
        L_sT, which turns an error in γ̂_s into an error in r_s.
    predictions, shrinkage
        x_s = κ∘L_s²T(γ̂_s − μ), and the matrix in front. But for the floor in κ, x_s is the best
        prediction of the environment's true coefficients, so a noisy one counts for little.
    projectors
        P_s, the covariance of r_s, which is the identity where every term is estimable.
    information
        The diagonal of L_s²: in each direction, its precision beside an average environment's.
    """

    values: Floats
    rotation: Floats
    unrotation: Floats
    real_share: Floats
    loadings: Floats
    predictions: Floats
    shrinkage: Floats
    projectors: Floats
    information: Floats

    @property
    def weights(self) -> Floats:
        """κ, each direction's vote."""
        return self.real_share + MIN_WEIGHT

    @property
    def signal(self) -> Floats:
        """x_s in units of sampling noise, so that the directions which really vary stand out."""
        return self.predictions / np.sqrt(np.maximum(1 - self.real_share, MIN_WEIGHT))

    @property
    def coverage(self) -> Floats:
        """The variance of r_s in each direction."""
        return np.asarray(np.einsum("sii->si", self.projectors))


def score(fit: Between) -> Scores:
    root = np.linalg.cholesky(fit.weights.mean(axis=0))
    real_share, vectors = np.linalg.eigh(root.T @ fit.covariance @ root)
    rotation = (root @ vectors).T
    unrotation = np.linalg.solve(root.T, vectors)
    rotated = unrotation.T @ fit.weights
    relative = rotated @ unrotation
    roots, rank = symmetric_power(relative, 0.5)
    projectors, lacking = np.tile(np.eye(len(root)), (len(rank), 1, 1)), rank < len(root)
    projectors[lacking] = symmetric_power(relative[lacking], 0)[0]
    loadings, shrinkage = roots @ rotation, (real_share + MIN_WEIGHT)[:, None] * rotated
    return Scores(
        values=apply(loadings, fit.deviations),
        rotation=rotation,
        unrotation=unrotation,
        real_share=real_share,
        loadings=loadings,
        predictions=apply(shrinkage, fit.deviations),
        shrinkage=shrinkage,
        projectors=projectors,
        information=np.einsum("sii->si", relative).copy(),
    )
