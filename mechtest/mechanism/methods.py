"""Each method of `mechtest.fit`: from a checked study to its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design.outliers import check_no_wild_values, plain_columns
from mechtest.design.study import Study
from mechtest.errors import DataError, OptionError
from mechtest.glm.basis import Basis, Layout, Total, learn_basis, models_of
from mechtest.glm.coordinates import Coordinates, orthonormalise
from mechtest.glm.environments import fit_environment, fit_environments
from mechtest.glm.families import Family
from mechtest.glm.fitting import GlmFit
from mechtest.glm.flexible import Flexible
from mechtest.glm.linalg import power
from mechtest.glm.passes import plain_products
from mechtest.mechanism.adaptive import gather
from mechtest.mechanism.evidence import Evidence, Mechanism
from mechtest.mechanism.mint import mint
from mechtest.mechanism.results import MechanismResult, PlainFits
from mechtest.mechanism.setting import (
    LEFT_OUT,
    OK,
    Setting,
    describe_study,
    dropped_notes,
    response_totals,
)
from mechtest.report.document import listing
from mechtest.report.result import warn


@dataclass(frozen=True)
class Options:
    """The checked options that every method takes."""

    method: str
    families: tuple[Family, Family]
    flexible: bool
    n_resamples: int
    alpha: float
    rng: np.random.Generator
    progress: bool | None = None


def in_memory(study: Study) -> Total:
    return lambda step: step(study)


def adaptive(study: Study, options: Options) -> MechanismResult:
    check_no_wild_values(plain_columns(*models_of(study)))
    return adaptive_over(in_memory(study), study, options, partial(fits_in_memory, study))


def adaptive_over(
    total: Total,
    study: Study,
    options: Options,
    plain_fits: Callable[[Sequence[Coordinates], Options], tuple[PlainFits, ...]],
    flexible: Flexible | None = None,
) -> MechanismResult:
    """The default test of the rows that ``total`` reads. ``study`` gives the names.

    ``flexible`` are terms that were agreed beforehand, to be used in place of those learnt.
    """
    counts: list[Floats] = []

    def counting(step: Callable[[Study], tuple[Any, ...]]) -> tuple[Any, ...]:
        """The first read also counts rows, treated and events, which spares those a read."""
        if counts:
            return total(step)
        sums = total(partial(_with_counts, step=step, families=options.families))
        counts.extend(sums[:3])
        return sums[3:]

    basis = learn_basis(counting, study, Layout(study, options.families, options.flexible))
    if flexible is not None:
        basis = replace(basis, flexible=flexible, omitted=0)
    mechanisms, evidence = gather(total, study, basis, options.progress)
    sides = mechanisms[0], mechanisms[-1]
    coordinates = [side.coordinates for side in sides]
    setting = describe_study(
        study,
        options.families,
        coordinates,
        sizes=counts[0],
        totals=(counts[1], counts[2]),
        ranks=[side.within.rank for side in sides],
    )
    notes = [*study.notes, *dropped_notes(coordinates), *model_notes(sides, basis, options)]
    return conclude(
        evidence,
        setting,
        options,
        lost=dict(study.lost),
        notes=tuple(notes),
        _fits=plain_fits(coordinates, options),
    )


def _with_counts(
    study: Study, step: Callable[[Study], tuple[Any, ...]], families: Sequence[Family]
) -> tuple[Any, ...]:
    return study.sizes, *response_totals(study, families), *step(study)


def conclude(
    evidence: Evidence, setting: Setting, options: Options, **fields: Any
) -> MechanismResult:
    """Run the test. ``fields`` are the result's ``lost``, ``notes`` and ``_fits``."""
    return MechanismResult.of(
        evidence.dependence.test(options.rng, options.n_resamples),
        setting,
        method=options.method,
        alpha=options.alpha,
        nobs=int(setting.environments["rows"].sum()),
        n_envs=len(setting.environments),
        _evidence=evidence,
        _quiet=options.progress is False,
        **fields,
    )


def model_notes(sides: Sequence[Mechanism], basis: Basis, options: Options) -> list[str]:
    """What a reader should know about the flexible terms and the clusters."""
    notes = []
    if not options.flexible:
        notes.append(
            "There are no flexible terms (flexible=False), so a curve that a formula misses "
            "can pass for confounding."
        )
    elif basis.omitted:
        notes.append(
            f"There was room for {basis.flexible.width:,} of the "
            f"{basis.flexible.width + basis.omitted:,} flexible terms that guard against a missed "
            "curve: those of the treatment first, then those that improve the fit most."
        )
    shares = [
        f"{side.products.intraclass:.2f} for {side.products.name}"
        for side in sides
        if side.products.intraclass is not None
    ]
    if shares:
        notes.append(f"The correlation of residuals within a cluster is {listing(shares)}.")
    return notes


def published(study: Study, options: Options) -> MechanismResult:
    """The paper's test: ``"mint"``, or ``"permutation"`` without its bootstrap."""
    for name in ("weights", "cluster"):
        if name in study.options:
            raise OptionError(
                f"method={options.method!r} cannot honour {name}=: it takes rows to be a simple "
                "random sample. The default method can."
            )
    basis = learn_basis(in_memory(study), study, Layout(study, options.families, flexible=False))
    grams, _ = plain_products(study, basis)
    coordinates = [orthonormalise(grams, basis.model_columns(study, side)) for side in (0, 1)]
    setting = describe_study(
        study,
        options.families,
        coordinates,
        sizes=study.sizes,
        totals=response_totals(study, options.families),
        ranks=[power(each.design.T @ grams @ each.design, 1)[1] for each in coordinates],
    )
    notes = [*study.notes, *dropped_notes(coordinates)]
    table = setting.environments
    # Cross-products lose half the digits, so each environment's own fit judges its rank.
    table["status"] = table["status"].replace("some terms not estimable", OK)
    fits = _complete_fits(study, coordinates, options, np.flatnonzero(table["status"] == OK))
    left_out = np.isin(np.arange(study.n_envs), list(fits), invert=True)
    if len(fits) < 2:
        raise DataError(
            f"method={options.method!r} needs two environments that can estimate every term of "
            f"both models, and {len(fits)} of {study.n_envs} can. Use fewer terms, or the default "
            "method, which uses what each environment can tell."
        )
    lost = dict(study.lost)
    if left_out.any():
        causes = table["status"][left_out].replace(OK, "some terms not estimable")
        table.loc[left_out, "status"] = [f"{LEFT_OUT}: {cause}" for cause in causes]
        lost[f"environment {LEFT_OUT}"] = int(table["rows"][left_out].sum())
        notes.append(
            warn(
                f"method={options.method!r} left out {left_out.sum():,} of the environments, which "
                f"cannot estimate every term: {listing(table.index[left_out], 20)}."
            )
        )
    notes.append(
        "The p-value of this published test depends on the units and origins of the variables, "
        "and a curve that a formula misses can pass for confounding. The default method has "
        "neither fault."
    )
    bootstrap = options.method == "mint"
    return MechanismResult.of(
        mint(
            study,
            fits,
            options.rng,
            options.n_resamples,
            bootstrap=bootstrap,
            progress=options.progress,
        ),
        setting,
        method=options.method,
        alpha=options.alpha,
        nobs=int(table["rows"][~left_out].sum()),
        n_envs=len(fits),
        lost=lost,
        notes=tuple(notes),
        _fits=fits_in_memory(study, coordinates, options),
    )


def _complete_fits(
    study: Study, coordinates: Sequence[Coordinates], options: Options, candidates: Ints
) -> dict[int, list[GlmFit]]:
    """The fits of each of those environments in which every coefficient is estimable."""
    models = list(zip(models_of(study), options.families, coordinates, strict=True))
    complete = {}
    for env in candidates:
        fits = [
            fit
            for model, family, each in models
            for fit in fit_environment(study, model, family, each.kept, env)
        ]
        usable = [fit for fit in fits if fit is not None and fit.estimable.all()]
        if len(usable) == len(fits):
            complete[env] = usable
    return complete


def fits_in_memory(
    study: Study, coordinates: Sequence[Coordinates], options: Options
) -> tuple[PlainFits, ...]:
    return tuple(
        PlainFits(
            partial(fit_environments, study, model, family, each.kept, options.progress),
            can_separate=not family.is_linear,
        )
        for model, family, each in zip(models_of(study), options.families, coordinates, strict=True)
    )
