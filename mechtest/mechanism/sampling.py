"""What sampling does to the errors, where it depended on a row's outcome and treatment.

The weighted fits' errors then move together in every environment, which would look like
confounding. And Kish's design effect is then wrong: where cases are oversampled, the large weights
fall on rows with small residuals, and it overstates the noise several times over.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.study import Study
from mechtest.glm.passes import (
    Predictor,
    add_cluster_sums,
    linear_predictors,
    working_blocks,
)
from mechtest.glm.working import SumOverRows, WorkingColumns
from mechtest.mechanism.clusters import Clusters
from mechtest.mechanism.sides import Mechanism

_MAX_LEVERAGE = 0.9


def allow_for_sampling(
    total: SumOverRows,
    working: WorkingColumns,
    mechanisms: Sequence[Mechanism],
    predictors: Sequence[Predictor],
) -> tuple[list[Mechanism], tuple[Floats, ...]]:
    """The mechanisms with their design effects corrected, and the covariances of their errors.

    One environment's sandwich is too noisy to use, so each model gets a single factor.
    """
    step = partial(_sums, working=working, mechanisms=mechanisms, predictors=predictors)
    noises, *covariances = total(step)
    corrected = []
    for mechanism, (plain, weighted) in zip(mechanisms, noises, strict=True):
        kish, scale = mechanism.products.design_effect, 1 / mechanism.within.dispersion
        factor = (weighted / kish) @ scale / (plain @ scale) if plain.any() else 1.0
        products = replace(mechanism.products, design_effect=kish * factor)
        corrected.append(replace(mechanism, products=products))
    return corrected, tuple(covariances)


def _sums(
    study: Study,
    working: WorkingColumns,
    mechanisms: Sequence[Mechanism],
    predictors: Sequence[Predictor],
) -> tuple[Floats, ...]:
    """Sums over each environment's rows, with ψ = G⁺F·w·e and v the sampling weight.

    First, for each mechanism, Σ v·ψᵀGψ and Σ v²·ψᵀGψ, with residuals corrected for leverage.
    Then Σ v(v − 1)·ψ_y·ψ_aᵀ for each but the last, the outcome's, with clusters summed first.
    """
    assert study.weights is not None
    clusters = Clusters.of(study)
    bounds = study.bounds if clusters is None else clusters.bounds
    counts = np.ones(len(study.weights)) if study.freq_weights is None else study.freq_weights
    # The copies of a row are separate draws, unless they share a cluster.
    repeats = counts if clusters else np.sqrt(counts)
    factors = [(study.weights - 1) * repeats] * (len(mechanisms) - 1) + [study.weights * repeats]
    own_fits = [each.on_working_columns(each.within.estimates) for each in mechanisms]
    influences = [np.zeros((each.products.n_terms, bounds[-1])) for each in mechanisms]
    noises = np.zeros((len(mechanisms), 2, len(counts)))
    for rows, columns, parts in working_blocks(study, working):
        for i, fitted in enumerate(linear_predictors(own_fits, columns, parts)):
            weights, response = predictors[i].working(study, rows, columns, parts)
            design, inverse = (
                mechanisms[i].coordinates.design.T @ columns,
                mechanisms[i].within.inverse,
            )
            solved = np.hstack([inverse[env] @ design[:, own] for env, own in parts])
            leverage = np.einsum("ij,ij->j", design, solved) * weights * study.weights[rows]
            residual = response - fitted
            noise = leverage * weights * residual**2 / (1 - np.minimum(leverage, _MAX_LEVERAGE))
            noises[i, :, rows] = noise, noise * study.weights[rows]
            influence = solved * (weights * residual * factors[i][rows])
            if study.cluster is None:
                influences[i][:, rows] = influence
            else:
                add_cluster_sums(influences[i], influence, study.cluster[rows])
    *treatments, outcome = influences
    units = [slice(*pair) for pair in pairwise(bounds)]
    return (
        np.array([[study.total(each) for each in pair] for pair in noises]),
        *(np.array([outcome[:, own] @ each[:, own].T for own in units]) for each in treatments),
    )
