"""From each environment's cross-products to the test. Pooled, Dask and federated runs meet here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.glm.coordinates import Coordinates
from mechtest.glm.families import Family
from mechtest.glm.linalg import transpose
from mechtest.glm.passes import CrossProducts
from mechtest.mechanism.between import Between, Scores, fit_between, score
from mechtest.mechanism.clusters import Clusters, allow_for_clusters
from mechtest.mechanism.dependence import Dependence, match
from mechtest.mechanism.within import SiteProducts, Within, exact_fit, fit_within


def _first_columns(coordinates: Coordinates, level: int, family: Family) -> tuple[Floats, Floats]:
    """The map from the working columns to √w·[F N z] before any step, and what z leaves out.

    At a constant predictor w is constant and z is linear in the response, so the plain
    cross-products serve every family. A Gaussian z is the residual from the pooled fit, whose
    coefficients on F are returned, so that a far-off origin costs no digits.
    """
    response = coordinates.columns.responses[:, level]
    root = 1.0
    origin: Floats = np.zeros(coordinates.design.shape[1])
    if family.is_linear:
        origin = coordinates.project(response)
        working = response - coordinates.design @ origin
        working -= coordinates.design @ coordinates.project(working)
        varying = response[1:] @ coordinates.pooled[1:, 1:] @ response[1:]
        if working @ coordinates.pooled @ working <= 1e-18 * varying:
            raise exact_fit(coordinates.columns.name)
    else:
        start = np.full(2, flat_predictor(coordinates, level, family))
        weights, (at_zero, at_one) = family.working(start, np.array([0.0, 1.0]))
        root, working = weights[0] ** 0.5, response * ((at_one - at_zero) / weights[0])
        working[0] += start[0] + at_zero / weights[0]
    return root * np.column_stack([coordinates.design, coordinates.flexible, working]), origin


def _later_columns(coordinates: Coordinates) -> Floats:
    """The map from √w·[working columns, z] to √w·[F N z]."""
    columns = np.pad(np.hstack([coordinates.design, coordinates.flexible]), (0, 1))
    columns[-1, -1] = 1
    return columns


def flat_predictor(coordinates: Coordinates, level: int, family: Family) -> float:
    """The linear predictor at the pooled mean response."""
    return float(family.predictor(coordinates.pooled[0] @ coordinates.columns.responses[:, level]))


class SiteEstimates(ABC):
    """One response's coefficients in every environment, pooled on first use.

    ``to_terms @ (estimate + origin)`` gives the coefficients of the terms in ``term_names``.
    """

    origin: Floats

    @property
    @abstractmethod
    def term_names(self) -> list[str]: ...

    @property
    @abstractmethod
    def to_terms(self) -> Floats: ...

    @property
    @abstractmethod
    def estimates(self) -> Floats: ...

    @property
    @abstractmethod
    def precision(self) -> Floats: ...

    @abstractmethod
    def select(self, environments: Ints | Bools) -> Self: ...

    @cached_property
    def between(self) -> Between:
        return fit_between(self.estimates, self.precision)

    @cached_property
    def scores(self) -> Scores:
        return score(self.between)

    @property
    def curve_leakage(self) -> Floats:
        """How each independent error in a shared curve moves each environment's γ̂_s − μ."""
        return np.zeros((*self.estimates.shape, 0))


@dataclass(frozen=True, eq=False)
class Mechanism(SiteEstimates):
    """A side that is fitted from cross-products. Its coefficients are on F."""

    coordinates: Coordinates
    family: Family
    products: SiteProducts
    origin: Floats

    @cached_property
    def within(self) -> Within:
        return fit_within(self.products)

    @property
    def term_names(self) -> list[str]:
        return self.coordinates.term_names

    @property
    def to_terms(self) -> Floats:
        return self.coordinates.to_terms

    @property
    def estimates(self) -> Floats:
        return self.within.estimates

    @property
    def precision(self) -> Floats:
        return self.within.precision

    @property
    def curve_leakage(self) -> Floats:
        return self.between.centre(self.within.leakage) @ self.within.curve_root

    def on_working_columns(self, coefficients: Floats) -> Floats:
        """Each environment's coefficients on F, plus the shared curve, on the working columns."""
        curve = self.coordinates.flexible @ self.within.curve
        return (coefficients + self.origin) @ self.coordinates.design.T + curve

    def select(self, environments: Ints | Bools) -> Self:
        return replace(self, products=self.products.select(environments))


@dataclass(frozen=True, eq=False)
class SampleDesign:
    """What is known of each environment's sample apart from any model."""

    sizes: Floats
    design_effect: Floats
    clusters: Clusters | None = None

    def mechanism(
        self,
        coordinates: Coordinates,
        family: Family,
        products: CrossProducts,
        *,
        first_level: int | None = None,
    ) -> Mechanism:
        """A response's mechanism, from the cross-products of a weighted pass.

        With ``first_level`` they are the plain ones, to be used for that level's response at a
        constant predictor.
        """
        size = coordinates.design.shape[1]
        if first_level is None:
            columns = _later_columns(coordinates)
            origin: Floats = np.zeros(size)
        else:
            columns, origin = _first_columns(coordinates, first_level, family)
        own = SiteProducts(
            coordinates.columns.name,
            columns.T @ products.grams @ columns,
            size,
            self.sizes,
            family.free_dispersion,
            self.design_effect,
            lacks_curve=products.lacks_curve,
        )
        if self.clusters is not None and products.cluster_sums is not None:
            own = allow_for_clusters(own, self.clusters, columns.T @ products.cluster_sums)
        return Mechanism(coordinates, family, own, origin)


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the default test knows about a study.

    Attributes
    ----------
    treatments
        One side, or one for each level of a treatment with three or more.
    overlap
        E, the treatment design's coefficients on the outcome design: F_yᵀF_a/n.
    grams
        Each environment's cross-products of the working columns, without IRLS weights. None if
        the fits were made elsewhere.
    sampling
        Under sampling weights, for each treatment side and environment, the covariance of the
        outcome's estimates with the treatment's that the sampling brought about.
    """

    treatments: tuple[SiteEstimates, ...]
    outcome: SiteEstimates
    overlap: Floats
    grams: Floats | None = None
    sampling: tuple[Floats, ...] = ()

    @classmethod
    def of(
        cls, mechanisms: Sequence[Mechanism], grams: Floats, sampling: tuple[Floats, ...] = ()
    ) -> Evidence:
        """From the treatment's mechanisms, followed by the outcome's."""
        *treatments, outcome = mechanisms
        overlap = outcome.coordinates.project(treatments[0].coordinates.design)
        return cls(tuple(treatments), outcome, overlap, grams, sampling)

    @cached_property
    def dependence(self) -> Dependence:
        outcome, treatments = self.outcome.scores, [side.scores for side in self.treatments]
        sampling = [
            (outcome.loadings @ covariance @ transpose(side.shrinkage)).sum(axis=0)
            for side, covariance in zip(treatments, self.sampling, strict=False)
        ]
        curve_error = outcome.loadings @ self.outcome.curve_leakage
        return match(
            treatments, outcome, self.overlap, curve_error, np.hstack(sampling) if sampling else 0.0
        )

    def select(self, environments: Ints | Bools) -> Evidence:
        """The same study with only some environments, to be refitted from its cross-products."""
        return Evidence(
            tuple(side.select(environments) for side in self.treatments),
            self.outcome.select(environments),
            self.overlap,
            None if self.grams is None else self.grams[environments],
            tuple(covariance[environments] for covariance in self.sampling),
        )
