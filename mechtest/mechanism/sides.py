"""One side of the test: a response's coefficients in every environment, from cross-products."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.glm.coordinates import Coordinates
from mechtest.glm.families import Family
from mechtest.glm.linalg import apply, transpose
from mechtest.glm.passes import CrossProducts
from mechtest.mechanism.between import Between, Scores, fit_between, score
from mechtest.mechanism.clusters import Clusters, allow_for_clusters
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


def column_map(
    coordinates: Coordinates, family: Family, products: CrossProducts, level: int | None
) -> tuple[Floats, Floats]:
    """`_first_columns` for the plain products and a given level, and otherwise `_later_columns`."""
    if level is None and not family.is_linear:
        return _later_columns(coordinates), np.zeros(coordinates.design.shape[1])
    columns, origin = _first_columns(coordinates, level or 0, family)
    # A linear model's response is among the working columns, so a pass's z is not needed.
    return np.pad(columns, ((0, products.grams.shape[1] - len(columns)), (0, 0))), origin


def flat_predictor(coordinates: Coordinates, level: int, family: Family) -> float:
    """The linear predictor at the pooled mean response."""
    return float(family.predictor(coordinates.pooled[0] @ coordinates.columns.responses[:, level]))


class SiteEstimates(ABC):
    """One response's coefficients in every environment, pooled on first use.

    ``to_terms @ (estimate + reported_origin)`` gives the coefficients of ``term_names``.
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
    def reported_origin(self) -> Floats:
        return self.origin

    def curve_leakage(self, fit: Between) -> Floats:
        """How each independent error in a shared curve moves each deviation from a fit."""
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
    def reported_origin(self) -> Floats:
        shared = self.coordinates.shared_overlap
        return self.origin - shared @ self.within.curve[: shared.shape[1]]

    @property
    def score_per_unit(self) -> float:
        """How much a typical row's score grows with its response: 1 for a canonical link."""
        if self.family.is_linear:
            return 1.0
        start = np.full(2, flat_predictor(self.coordinates, 0, self.family))
        at_zero, at_one = self.family.working(start, np.array([0.0, 1.0]))[1]
        return float(at_one - at_zero)

    @property
    def slopes(self) -> Floats:
        """Each environment's mean change in the response for one unit of the linear predictor."""
        size, products = self.products.n_terms, self.products
        constant = self.coordinates.constant
        weight = products.grams[:, :size, :size] @ constant @ constant / products.sizes
        return np.ones(len(weight)) if self.family.is_linear else weight / self.score_per_unit

    def curve_leakage(self, fit: Between) -> Floats:
        return fit.centre(self.within.leakage) @ self.within.curve_root

    def coefficients_of(self, moments: Floats) -> Floats:
        """What `estimates` would be for another response v, from Σw·v·[working columns]."""
        within = self.within
        on_design = moments @ self.coordinates.design
        beyond = moments @ self.coordinates.flexible - apply(transpose(within.leakage), on_design)
        tells = within.df > 0
        if self.products.lacks_curve is not None:
            tells &= ~self.products.lacks_curve
        curve = within.curve_gain @ beyond[tells].sum(axis=0)
        return apply(within.inverse, on_design) - within.leakage @ curve

    def on_working_columns(self, coefficients: Floats) -> Floats:
        """Each environment's coefficients on F, plus the shared curve, on the working columns."""
        curve = self.coordinates.flexible @ self.within.curve
        return (coefficients + self.origin) @ self.coordinates.design.T + curve

    def linear_residuals(self, level: int) -> Floats:
        """The response less each environment's shrunken prediction, on the working columns.

        A prediction that is not linear is replaced by its tangent at the pooled mean.
        """
        predicted = self.on_working_columns(self.between.shrunken)
        if not self.family.is_linear:
            start = np.full(2, flat_predictor(self.coordinates, level, self.family))
            weights, (at_zero, at_one) = self.family.working(start, np.array([0.0, 1.0]))
            predicted[:, 0] -= start[0]
            predicted *= weights[0] / (at_one - at_zero)
            predicted[:, 0] += self.family.mean(start)[0]
        return np.asarray(self.coordinates.columns.responses[:, level] - predicted)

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
        is_bent: bool = False,
    ) -> Mechanism:
        """A response's mechanism, from the cross-products of a weighted pass.

        With ``first_level`` they are the plain ones, to be used for that level's response at a
        constant predictor. ``is_bent`` leaves the index's spline unshrunken.
        """
        size = coordinates.design.shape[1]
        columns, origin = column_map(coordinates, family, products, first_level)
        own = SiteProducts(
            coordinates.columns.name,
            columns.T @ products.grams @ columns,
            size,
            self.sizes,
            family.free_dispersion,
            self.design_effect,
            tuple(coordinates.constant),
            lacks_curve=products.lacks_curve,
            n_free=len(coordinates.shared) + is_bent * coordinates.n_index,
        )
        if self.clusters is not None and products.cluster_sums is not None:
            own = allow_for_clusters(own, self.clusters, columns.T @ products.cluster_sums)
        return Mechanism(coordinates, family, own, origin)
