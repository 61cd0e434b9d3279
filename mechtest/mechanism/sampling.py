"""The correlation that sampling puts between the two sides' errors.

Where a row's chance of being sampled depended on its outcome and treatment, the weighted fits'
errors move together in every environment. Left in, that would look like confounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.study import Study
from mechtest.glm.basis import Basis
from mechtest.glm.passes import (
    Predictor,
    add_cluster_sums,
    linear_predictors,
    working_blocks,
)
from mechtest.mechanism.clusters import Clusters
from mechtest.mechanism.evidence import Mechanism


def sampling_covariances(
    study: Study, basis: Basis, mechanisms: Sequence[Mechanism], predictors: Sequence[Predictor]
) -> tuple[Floats, ...]:
    """Σ v(v − 1)·ψ_y·ψ_aᵀ in each environment, where ψ = G⁺F·w·e and v is the sampling weight.

    The last mechanism is the outcome's. Clusters are summed first.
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
    for rows, columns, parts in working_blocks(study, basis):
        for i, fitted in enumerate(linear_predictors(own_fits, columns, parts)):
            weights, response = predictors[i].working(study, rows, columns, parts)
            influence = mechanisms[i].coordinates.design.T @ columns
            influence *= weights * (response - fitted) * factors[i][rows]
            if study.cluster is None:
                influences[i][:, rows] = influence
            else:
                add_cluster_sums(influences[i], influence, study.cluster[rows])
    *treatments, outcome = (
        [
            inverse @ influence[:, start:stop]
            for inverse, (start, stop) in zip(each.within.inverse, pairwise(bounds), strict=True)
        ]
        for each, influence in zip(mechanisms, influences, strict=True)
    )
    return tuple(
        np.array([y @ a.T for y, a in zip(outcome, treatment, strict=True)])
        for treatment in treatments
    )
