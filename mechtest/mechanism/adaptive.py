"""The default test's one driver: passes over a `Source` of cross-products, and then the verdict."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.study import Study
from mechtest.glm.coordinates import Coordinates, orthonormalise
from mechtest.glm.families import Family
from mechtest.glm.index import VarianceFunction
from mechtest.glm.linalg import apply
from mechtest.glm.passes import CrossProducts, Predictor
from mechtest.glm.working import WorkingColumns
from mechtest.mechanism.allowances import Sites, allow_for_environments
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.results import MechanismResult, PlainFits
from mechtest.mechanism.setting import describe_study
from mechtest.mechanism.sides import Mechanism, SampleDesign, flat_predictor
from mechtest.options import Options
from mechtest.report.progress import track

N_RESAMPLES = 9999
MAX_PASSES = 8


@dataclass(frozen=True, eq=False)
class FirstPass:
    """What a source knows before any model is fitted.

    Attributes
    ----------
    working, products
        The working columns, and each environment's cross-products of them.
    mean_offsets
        The mean offset of each model.
    totals
        The number treated and the number of events in each environment; NaN if not counts.
    """

    working: WorkingColumns
    products: CrossProducts
    design: SampleDesign
    mean_offsets: Sequence[float]
    totals: Sequence[Floats]


@dataclass(frozen=True, eq=False)
class Passes:
    """Where the passes ended, for each of the treatment's responses and then for the outcome.

    ``pending`` are the predictors at which the source could not yet give cross-products. Until
    it can, there may be no ``mechanisms``. ``products`` are those behind the outcome's. If they
    are weighted by a variance function, ``unweighted`` is where the passes stood before that.
    """

    first: FirstPass
    mechanisms: list[Mechanism]
    predictors: list[Predictor]
    pending: list[Predictor]
    products: CrossProducts
    unweighted: Passes | None = None

    @property
    def sides(self) -> tuple[Mechanism, Mechanism]:
        """A mechanism of each model."""
        return self.mechanisms[0], self.mechanisms[-1]


class Source(ABC):
    """Where cross-products come from: rows in memory, Dask partitions, or sites' summaries.

    ``study`` gives names, labels and lost rows. Its own rows, if it has any, are not read.
    """

    study: Study
    families: tuple[Family, Family]

    @abstractmethod
    def first_pass(self) -> FirstPass: ...

    @abstractmethod
    def weighted_pass(
        self, working: WorkingColumns, predictors: Sequence[Predictor]
    ) -> Sequence[CrossProducts] | None:
        """The cross-products at each predictor, or None if they must be asked for and awaited."""

    @abstractmethod
    def is_settled(self, move: float, mechanism: Mechanism) -> bool:
        """Whether a step of this length, in log odds or log means, is not worth another pass."""

    @abstractmethod
    def plain_fits(self, passes: Passes) -> tuple[PlainFits, ...]:
        """Each model's own fit in every environment."""

    @abstractmethod
    def notes(self, passes: Passes) -> list[str]:
        """What a reader should know of the analysis. Those that are warnings are also issued."""

    def guards(self, passes: Passes) -> tuple[str, ...]:
        """What was added against outcomes and covariates that a line fits badly, in words."""
        return ()

    def takes_steps(self, predictor: Predictor) -> bool:
        return not predictor.family.is_linear

    def resume(self, predictor: Predictor) -> tuple[Predictor, CrossProducts | None]:
        """Where earlier passes left a predictor, and their last cross-products."""
        return predictor, None

    def variance_function(self, passes: Passes) -> VarianceFunction | None:
        """How a Gaussian outcome's noise changes along its index, if it does. It takes rows."""
        return None

    def residual_moments(self, passes: Passes) -> Sequence[Floats]:
        """Each environment's Σw·v·[working columns], for each of the treatment's residuals v.

        Without rows, the predicted treatment is taken to be linear in its predictor.
        """
        width, outcome = passes.first.working.width, passes.predictors[-1]
        # Plain sums stand for those at a constant weight.
        is_plain = passes.products is passes.first.products
        weight = (
            outcome.family.working(np.array([outcome.start]), np.zeros(1))[0] if is_plain else 1
        )
        moments = []
        for mechanism, predictor in zip(passes.mechanisms[:-1], passes.predictors, strict=False):
            residuals = mechanism.linear_residuals(predictor.level)
            moments.append(weight * apply(passes.products.grams[:, :width, :width], residuals))
        return moments

    def evidence(self, passes: Passes) -> Evidence:
        *treatments, outcome = passes.mechanisms
        overlap = outcome.coordinates.project(treatments[0].coordinates.design)
        return Evidence(tuple(treatments), outcome, overlap, passes.first.products.grams)


def run_passes(source: Source, progress: bool | None = None) -> Passes:
    """Take one pass, and another for each step of a model other than the Gaussian."""
    first = source.first_pass()
    grams, design = first.products.grams, first.design
    latest = first.products
    coordinates: list[Coordinates] = []
    predictors: list[Predictor] = []
    mechanisms: dict[int, Mechanism] = {}
    for side, (model, family) in enumerate(zip(source.study.models, source.families, strict=True)):
        own = orthonormalise(grams, first.working.model_columns(source.study, side))
        for level in range(own.columns.responses.shape[1]):
            start = flat_predictor(own, level, family) - first.mean_offsets[side]
            predictor, products = source.resume(Predictor(side, level, family, start))
            if products is not None:
                mechanisms[len(predictors)] = design.mechanism(own, family, products)
                latest = products
            elif family.is_linear or model.offset is None:  # Plain sums know nothing of an offset.
                flat = design.mechanism(own, family, first.products, first_level=level)
                mechanisms[len(predictors)] = flat
            coordinates.append(own)
            predictors.append(predictor)

    moving = [i for i, predictor in enumerate(predictors) if source.takes_steps(predictor)]
    pending: list[Predictor] = []
    for _ in track(range(MAX_PASSES), label="Fitting", progress=progress):
        for i in [i for i in moving if i in mechanisms]:
            target, move = _next_step(mechanisms[i], predictors[i], grams)
            if source.is_settled(move, mechanisms[i]):
                moving.remove(i)
            else:
                predictors[i] = predictors[i].stepped(target)
        if not moving:
            break
        asked = [predictors[i] for i in moving]
        if (answers := source.weighted_pass(first.working, asked)) is None:
            pending = asked
            break
        for i, answer in zip(moving, answers, strict=True):
            mechanisms[i] = design.mechanism(coordinates[i], predictors[i].family, answer)
            latest = answer if predictors[i].side else latest
    ended = Passes(first, [mechanisms[i] for i in sorted(mechanisms)], predictors, pending, latest)
    return _weighted_by_precision(source, ended) if source.families[1].is_linear else ended


def _weighted_by_precision(source: Source, passes: Passes) -> Passes:
    """One more pass, if a Gaussian outcome's noise changes along its index."""
    if (variance := source.variance_function(passes)) is None:
        return passes
    predictor, old = replace(passes.predictors[-1], variance=variance), passes.mechanisms[-1]
    (products,) = source.weighted_pass(passes.first.working, [predictor]) or ()
    outcome = passes.first.design.mechanism(
        old.coordinates, old.family, products, is_bent=variance.may_hide_bend
    )
    return replace(
        passes,
        mechanisms=[*passes.mechanisms[:-1], outcome],
        predictors=[*passes.predictors[:-1], predictor],
        products=products,
        unweighted=passes,
    )


def _next_step(mechanism: Mechanism, predictor: Predictor, grams: Floats) -> tuple[Floats, float]:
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


def conclude(source: Source, passes: Passes, options: Options) -> MechanismResult:
    """Run the test on the mechanisms that the passes found."""
    shifts = np.array(list(map(passes.sides[1].coefficients_of, source.residual_moments(passes))))
    evidence = replace(source.evidence(passes), shifts=shifts)
    if passes.unweighted and (variance := passes.predictors[-1].variance):
        unweighted = source.evidence(passes.unweighted)
        evidence = replace(evidence, unweighted=unweighted, bias_share=variance.bias_share)
    evidence, allowed = allow_for_environments(evidence, Sites.of(source.study), options.trend)
    setting = describe_study(
        source.study,
        source.families,
        [side.coordinates for side in passes.sides],
        sizes=passes.first.design.sizes,
        totals=passes.first.totals,
        ranks=[side.within.rank for side in passes.sides],
    )
    setting = replace(setting, allowed=allowed.words, guards=source.guards(passes))
    notes = (*source.notes(passes), *allowed.notes)
    if evidence.crossing is not None:
        notes += (evidence.crossing.note,)
    return MechanismResult.of(
        evidence.dependence.test(options.generator, options.draws(N_RESAMPLES)),
        setting,
        method=options.method,
        alpha=options.alpha,
        nobs=int(setting.environments["rows"].sum()),
        n_envs=len(setting.environments),
        lost=dict(source.study.lost),
        notes=notes,
        _fits=source.plain_fits(passes),
        _evidence=evidence,
        _quiet=options.progress is False,
    )


def default_test(source: Source, options: Options) -> MechanismResult:
    """The whole test, on a source that never has to be waited for."""
    return conclude(source, run_passes(source, options.progress), options)
