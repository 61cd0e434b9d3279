"""The default test's passes over the rows: from a study to its evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mechtest.arrays import Bools, Floats
from mechtest.design.study import Study
from mechtest.glm.basis import Basis, Total, models_of
from mechtest.glm.coordinates import Coordinates, orthonormalise
from mechtest.glm.families import Family
from mechtest.glm.linalg import apply
from mechtest.glm.passes import Predictor, plain_products, weighted_products
from mechtest.mechanism.clusters import Clusters, allow_for_clusters
from mechtest.mechanism.evidence import (
    Evidence,
    Mechanism,
    first_columns,
    flat_predictor,
    later_columns,
)
from mechtest.mechanism.sampling import allow_for_sampling
from mechtest.mechanism.within import SiteProducts
from mechtest.report.progress import track

# Passes stop once the log odds, or log means, move less than this (root mean square). The next
# move would be about its square.
SETTLED = 0.1
MAX_PASSES = 8


@dataclass(frozen=True, eq=False)
class Sites:
    """What is known of the environments apart from any model."""

    sizes: Floats
    design_effect: Floats
    clusters: Clusters | None = None
    silent: Bools | None = None

    def mechanism(
        self,
        coordinates: Coordinates,
        family: Family,
        grams: Floats,
        sums: Floats | None = None,
        *,
        first_level: int | None = None,
    ) -> Mechanism:
        """A response's mechanism, from cross-products and cluster sums.

        They are those of a weighted pass, or with ``first_level`` the plain ones, to be used for
        that level's response at a constant predictor.
        """
        size = coordinates.design.shape[1]
        if first_level is None:
            columns = later_columns(coordinates)
            origin: Floats = np.zeros(size)
        else:
            columns, origin = first_columns(coordinates, first_level, family)
        products = SiteProducts(
            coordinates.columns.name,
            columns.T @ grams @ columns,
            size,
            self.sizes,
            family.free_dispersion,
            self.design_effect,
            silent=self.silent,
        )
        if self.clusters is not None and sums is not None:
            products = allow_for_clusters(products, self.clusters, columns.T @ sums)
        return Mechanism(coordinates, family, products, origin)


def gather(
    total: Total, study: Study, basis: Basis, progress: bool | None = None
) -> tuple[list[Mechanism], Evidence]:
    """Read the rows once, and again for each step that a model other than the Gaussian takes.

    The rows of ``study`` itself are used only for clusters. Returns the
    treatment's mechanisms followed by the outcome's, and the evidence that they make up.
    """
    grams, sums, sizes, squared_weights, *offsets = total(partial(_first_pass, basis=basis))
    sites = Sites(sizes, squared_weights / sizes, Clusters.of(study))
    coordinates = [orthonormalise(grams, basis.model_columns(study, side)) for side in (0, 1)]

    predictors: list[Predictor] = []
    mechanisms: dict[int, Mechanism] = {}
    for side, (model, family) in enumerate(
        zip(models_of(study), basis.layout.families, strict=True)
    ):
        for level in range(coordinates[side].columns.responses.shape[1]):
            if family.is_linear or model.offset is None:
                mechanisms[len(predictors)] = sites.mechanism(
                    coordinates[side], family, grams, sums, first_level=level
                )
            start = flat_predictor(coordinates[side], level, family) - offsets[side] / sizes.sum()
            predictors.append(Predictor(side, level, family, start))

    moving = [i for i, predictor in enumerate(predictors) if not predictor.family.is_linear]
    for _ in track(range(MAX_PASSES), label="Fitting", progress=progress):
        for i in [i for i in moving if i in mechanisms]:
            target, move = next_step(mechanisms[i], predictors[i], grams)
            if move < SETTLED:
                moving.remove(i)
            else:
                predictors[i] = predictors[i].stepped(target)
        if not moving:
            break
        current = [predictors[i] for i in moving]
        totals = total(partial(weighted_products, basis=basis, predictors=current))
        for i, own_grams, own_sums in zip(moving, totals[::2], totals[1::2], strict=True):
            side, family = predictors[i].side, predictors[i].family
            mechanisms[i] = sites.mechanism(coordinates[side], family, own_grams, own_sums)

    fitted = [mechanisms[i] for i in range(len(predictors))]
    sampling: tuple[Floats, ...] = ()
    if study.weights is not None:
        fitted, sampling = allow_for_sampling(total, basis, fitted, predictors)
    return fitted, Evidence.of(fitted, grams, sampling)


def next_step(mechanism: Mechanism, predictor: Predictor, grams: Floats) -> tuple[Floats, float]:
    """Where the predictor should go next, and how far that is from where it last aimed.

    It goes to the shrunken coefficients, not to each environment's own. The small-sample bias of
    an own fit follows the treatment mechanism, and would pass for confounding.
    """
    target = mechanism.on_working_columns(mechanism.between.shrunken)
    change = target.copy()
    if predictor.targets:
        change -= predictor.targets[-1]
    else:
        change[:, 0] -= predictor.start
    distance = (max(np.vdot(change, apply(grams, change)), 0) / grams[:, 0, 0].sum()) ** 0.5
    return target, float(distance / predictor.family.unit(predictor.start))


def _first_pass(study: Study, basis: Basis) -> tuple[Floats | float, ...]:
    squared_weights = study.sizes if study.weights is None else study.total(study.weights**2)
    offsets: Sequence[float] = [
        0.0 if model.offset is None else float(study.total(model.offset).sum())
        for model in models_of(study)
    ]
    return *plain_products(study, basis), study.sizes, squared_weights, *offsets
