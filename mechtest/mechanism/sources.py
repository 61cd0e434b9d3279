"""The sources of cross-products that can read rows: a study in memory, and Dask partitions."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design.checks import check_no_wild_values, plain_columns
from mechtest.design.study import Study
from mechtest.errors import OptionError
from mechtest.glm.coordinates import Coordinates
from mechtest.glm.environments import Coefficients, fit_environments
from mechtest.glm.families import Family
from mechtest.glm.flexible import Flexible
from mechtest.glm.index import VarianceFunction, learn_variance
from mechtest.glm.passes import (
    CrossProducts,
    Predictor,
    plain_products,
    residual_moments,
    residual_sizes,
    weighted_products,
)
from mechtest.glm.working import Layout, WorkingColumns, learn_columns
from mechtest.mechanism.adaptive import FirstPass, Passes, Source
from mechtest.mechanism.clusters import Clusters
from mechtest.mechanism.copies import check_no_copies, equal_sets
from mechtest.mechanism.correlated import Crossing
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.results import PlainFits
from mechtest.mechanism.sampling import allow_for_sampling
from mechtest.mechanism.setting import dropped_notes, response_totals
from mechtest.mechanism.sides import Mechanism, SampleDesign, column_map
from mechtest.options import Options
from mechtest.report.document import listing

if TYPE_CHECKING:
    from mechtest.design.partitions import Partitions

# Passes stop once the log odds, or log means, move less than this (root mean square). The next
# move would be about its square.
SETTLED = 0.1
# A shared curve with less than this share of the noise's variance is not worth building its
# columns again, only to size the residuals.
_SLIGHT_CURVE = 0.01


class RowSource(Source):
    """Every pass is a sum over the rows. ``agreed`` are flexible terms fixed beforehand."""

    def __init__(self, study: Study, options: Options, agreed: Flexible | None = None) -> None:
        self.study, self.options, self.agreed = study, options, agreed
        self.families = options.families(study)

    @abstractmethod
    def total(self, step: Callable[[Study], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Run a step on every part of the rows, and add up its results item by item."""

    def first_pass(self) -> FirstPass:
        layout = Layout(self.study, self.families, self.options.flexible)
        working = learn_columns(self.total, self.study, layout, self.agreed)
        step = partial(_first_sums, working=working)
        products, sizes, squared_weights, offsets, totals = self.total(step)
        self.check_copies(products.grams)
        design = SampleDesign(sizes, squared_weights / sizes, Clusters.of(self.study))
        return FirstPass(working, products, design, offsets / sizes.sum(), totals)

    def check_copies(self, grams: Floats) -> None:
        """Where cross-products are equal, those of the flexible terms tell copies from chance."""
        if equal_sets(grams):
            working = learn_columns(self.total, self.study, Layout(self.study, self.families, True))
            (products,) = self.total(partial(_plain_products, working=working))
            check_no_copies(self.study.labels, working, products.grams)

    def weighted_pass(
        self, working: WorkingColumns, predictors: Sequence[Predictor]
    ) -> Sequence[CrossProducts]:
        return self.total(partial(weighted_products, working=working, predictors=predictors))

    def is_settled(self, move: float, mechanism: Mechanism) -> bool:
        return move < SETTLED

    def variance_function(self, passes: Passes) -> VarianceFunction | None:
        working = passes.first.working
        if working.index is None:
            return None
        outcome, read = passes.sides[1], working
        within, residuals = outcome.within, outcome.linear_residuals(0)
        curve = within.curve[outcome.products.n_free :]
        if curve @ curve < _SLIGHT_CURVE * within.squares.sum() / max(within.df.sum(), 1):
            read = replace(working, flexible=Flexible())
            residuals += outcome.coordinates.flexible[:, outcome.products.n_free :] @ curve
            residuals = np.delete(residuals, slice(read.index_column, working.index_column), axis=1)
        (sums,) = self.total(partial(residual_sizes, working=read, residuals=residuals))
        return learn_variance(working.index, working.index_column, sums)

    def residual_moments(self, passes: Passes) -> Sequence[Floats]:
        if self.families[0].is_linear:
            return super().residual_moments(passes)
        treatments = [
            predictor.stepped(mechanism.on_working_columns(mechanism.between.shrunken))
            for mechanism, predictor in zip(passes.mechanisms[:-1], passes.predictors, strict=False)
        ]
        working, outcome = passes.first.working, passes.predictors[-1]
        return self.total(
            partial(residual_moments, working=working, treatments=treatments, outcome=outcome)
        )

    def evidence(self, passes: Passes) -> Evidence:
        sampling: tuple[Floats, ...] = ()
        if self.study.weights is not None:
            mechanisms, sampling = allow_for_sampling(
                self.total, passes.first.working, passes.mechanisms, passes.predictors
            )
            passes = replace(passes, mechanisms=mechanisms)
        return replace(super().evidence(passes), sampling=sampling, crossing=_crossing(passes))

    def guards(self, passes: Passes) -> tuple[str, ...]:
        working, outcome = passes.first.working, self.study.outcome.response.name
        variables, guards = working.layout.variables(self.study), []
        if working.index is not None:
            guards.append(f"a spline of predicted {outcome}")
        blocks = [block for block in working.flexible.blocks if block.kind == "logarithm"]
        if skewed := [variables[block.variables[0]].name for block in blocks]:
            guards.append(f"a spline of the logarithm of {listing(skewed)} (skewed)")
        if variance := passes.predictors[-1].variance:
            guards.append(
                f"weights from a variance function (the noise in {outcome} differs "
                f"{variance.ratio:.1f}-fold between rows)"
            )
        return tuple(guards)

    def notes(self, passes: Passes) -> list[str]:
        working = passes.first.working
        notes = [*self.study.notes, *dropped_notes([side.coordinates for side in passes.sides])]
        if not self.options.flexible:
            notes.append(
                "There are no flexible terms (flexible=False), so a curve that a formula misses "
                "can pass for confounding."
            )
        elif working.omitted:
            notes.append(
                f"There was room for {working.flexible.width:,} of the "
                f"{working.flexible.width + working.omitted:,} flexible terms that guard against a "
                "missed curve: those of the treatment first, then those that improve the fit most."
            )
        shares = [
            f"{side.products.intraclass:.2f} for {side.products.name}"
            for side in passes.sides
            if side.products.intraclass is not None
        ]
        if shares:
            notes.append(f"The correlation of residuals within a cluster is {listing(shares)}.")
        return notes


def _crossing(passes: Passes) -> Crossing | None:
    clusters, products, outcome = passes.first.design.clusters, passes.products, passes.sides[1]
    if clusters is None or clusters.whole is None or products.cluster_sums is None:
        return None
    if len(clusters.whole) == len(clusters.bounds) - 1:
        return None  # Clusters of whole environments are allowed for as traits.
    level = 0 if products is passes.first.products else None
    columns = column_map(outcome.coordinates, outcome.family, products, level)[0]
    return Crossing.of(clusters, outcome, columns.T @ products.cluster_sums)


def _plain_products(study: Study, working: WorkingColumns) -> tuple[CrossProducts]:
    return (plain_products(study, working),)


def _first_sums(study: Study, working: WorkingColumns) -> tuple[Any, ...]:
    squared_weights = study.sizes if study.weights is None else study.total(study.weights**2)
    offsets = [0.0 if m.offset is None else study.total(m.offset).sum() for m in study.models]
    totals: tuple[Floats, ...] = response_totals(study, working.layout.families)
    return plain_products(study, working), study.sizes, squared_weights, np.array(offsets), totals


class MemorySource(RowSource):
    """A study with all its rows, which are one part."""

    def total(self, step: Callable[[Study], tuple[Any, ...]]) -> tuple[Any, ...]:
        return step(self.study)

    def first_pass(self) -> FirstPass:
        check_no_wild_values(plain_columns(*self.study.models))
        return super().first_pass()

    def plain_fits(self, passes: Passes) -> tuple[PlainFits, ...]:
        return self.fits_at([side.coordinates for side in passes.sides])

    def fits_at(self, coordinates: Sequence[Coordinates]) -> tuple[PlainFits, ...]:
        """Each model's own fit in every environment, on the terms that its coordinates kept."""
        study, progress = self.study, self.options.progress
        return tuple(
            PlainFits(
                partial(fit_environments, study, model, family, each.fitted, progress),
                # Own fits with rare shared terms nearly always do, which says nothing of the test.
                can_separate=not family.is_linear and not len(each.shared),
            )
            for model, family, each in zip(study.models, self.families, coordinates, strict=True)
        )


class PartitionSource(RowSource):
    """A Dask DataFrame, whose rows stay on the workers."""

    def __init__(self, partitions: Partitions, options: Options) -> None:
        super().__init__(partitions.outline, options)
        self.partitions = partitions

    def total(self, step: Callable[[Study], tuple[Any, ...]]) -> tuple[Any, ...]:
        return self.partitions.total(step)

    def plain_fits(self, passes: Passes) -> tuple[PlainFits, ...]:
        # They are not marked as able to separate, or every summary would make them to find out.
        return tuple(
            PlainFits(_LaterFits(self.partitions, side, each.family, each.coordinates.fitted))
            for side, each in enumerate(passes.sides)
        )


@dataclass(frozen=True, eq=False)
class _LaterFits:
    """Makes one model's fits when they are asked for. A pickled copy lets go of the frame."""

    partitions: Partitions | None
    side: int
    family: Family
    terms: Ints

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"partitions": None}

    def __call__(self) -> Coefficients:
        if self.partitions is None:
            name = "params_y" if self.side else "params_a"
            raise OptionError(
                f"{name}, its standard errors and tidy() need the Dask DataFrame, which a pickled "
                "or copied result does not keep. Call tidy() before saving the result."
            )
        step = partial(_fit, side=self.side, family=self.family, terms=self.terms)
        groups = map(astuple, self.partitions.by_environment(step))
        return Coefficients(*map(np.concatenate, zip(*groups, strict=True)))


def _fit(study: Study, side: int, family: Family, terms: Ints) -> Coefficients:
    return fit_environments(study, study.models[side], family, terms, progress=False)
