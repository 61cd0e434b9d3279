"""The plain GLM of each environment, as a user would fit it with statsmodels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design.study import Model, Study
from mechtest.glm.families import Family
from mechtest.glm.fitting import GlmFit, fit_glm
from mechtest.glm.linalg import symmetric_power, triangle
from mechtest.report.progress import track


@dataclass(frozen=True, eq=False)
class Coefficients:
    """One model's fits, with a row for each environment. What cannot be estimated is NaN.

    A treatment with three or more levels has each level's terms in turn. ``df`` is that of the
    t distribution for intervals, infinite for the normal. ``separated`` marks Firth's fits, and
    ``interpolates`` those that pass through one of their rows, and so give it away.
    """

    params: Floats
    bse: Floats
    df: Floats
    separated: Bools
    interpolates: Bools | bool = False


def fit_environment(
    study: Study, model: Model, family: Family, terms: Ints, env: int
) -> list[GlmFit | None]:
    """A fit for each of the model's responses, or None where one has no events or only events."""
    rows = slice(*study.bounds[env : env + 2])
    design = np.array([model.terms[term].values[rows] for term in terms], dtype=float).T
    weights: Floats | None = None
    for each in (study.weights, study.freq_weights):
        if each is not None:
            weights = each[rows] if weights is None else weights * each[rows]
    offset = None if model.offset is None else model.offset[rows]
    return [
        fit_glm(design, response, family, weights=weights, offset=offset)
        if family.is_linear or 0 < response.mean() < (1 if family.is_binomial else np.inf)
        else None
        for response in family.responses(model.response, rows)
    ]


def fit_environments(
    study: Study, model: Model, family: Family, terms: Ints, progress: bool | None = None
) -> Coefficients:
    levels = len(family.responses(model.response, slice(0)))
    params, bse = np.full((2, study.n_envs, levels, len(terms)), np.nan)
    df, separated = np.full(study.n_envs, np.inf), np.zeros(study.n_envs, dtype=bool)
    interpolates = separated.copy()
    for env in track(range(study.n_envs), label="Environments", progress=progress):
        for level, fit in enumerate(fit_environment(study, model, family, terms, env)):
            if fit is None or not fit.rank:
                continue
            covariance, df[env] = _covariance(study, fit, slice(*study.bounds[env : env + 2]))
            variance = np.einsum("ij,ij->i", fit.to_params @ covariance, fit.to_params)
            params[env, level, fit.estimable] = fit.params[fit.estimable]
            bse[env, level, fit.estimable] = np.sqrt(np.maximum(variance, 0))[fit.estimable]
            separated[env] |= fit.separated
            interpolates[env] |= (fit.scoring.basis**2).sum(axis=1).max() > 1 - 1e-6
    shape = study.n_envs, -1
    return Coefficients(params.reshape(shape), bse.reshape(shape), df, separated, interpolates)


def _covariance(study: Study, fit: GlmFit, rows: slice) -> tuple[Floats, float]:
    """The model's own covariance; with sampling weights HC0; with clusters the cluster sandwich."""
    family, basis = fit.scoring.family, fit.scoring.basis
    counts = np.ones(len(basis)) if study.freq_weights is None else study.freq_weights[rows]
    weights = counts if study.weights is None else counts * study.weights[rows]
    robust = study.weights is not None or study.cluster is not None
    # From the rows, not their cross-products: one row may outweigh the rest by twelve digits.
    root = np.linalg.inv(triangle(basis * np.sqrt(weights * fit.weights)[:, None]))
    bread = root @ root.T
    if robust:
        whitened = basis @ root
        observed = (whitened.T * (weights * _observed_curvature(fit))) @ whitened
        bread = root @ symmetric_power(observed, -1)[0] @ root.T
    df = counts.sum() - fit.rank
    unknown = bread * np.nan, np.inf
    if not robust:
        if not family.free_dispersion:
            return bread, np.inf
        return (bread * (counts @ (fit.scores**2 / fit.weights) / df), df) if df > 0 else unknown
    if df <= 0:
        return unknown
    influence = basis * (weights * fit.scores)[:, None] @ bread
    if study.cluster is None:
        return (influence.T / counts) @ influence, df
    sums = np.add.reduceat(influence, np.flatnonzero(np.diff(study.cluster[rows], prepend=-1)))
    if len(sums) < 2:
        return unknown
    return sums.T @ sums * (len(sums) / (len(sums) - 1) * (counts.sum() - 1) / df), len(sums) - 1


def _observed_curvature(fit: GlmFit) -> Floats:
    """Each row's observed information, which is what statsmodels puts in a sandwich."""
    family, response = fit.scoring.family, fit.scoring.response
    if family.is_linear or family.is_logit:
        return fit.weights
    step = 1e-5 * family.unit(float(fit.predictor.mean()))
    down, up = (family.working(fit.predictor + move, response)[1] for move in (-step, step))
    return (down - up) / (2 * step)
