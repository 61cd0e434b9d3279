"""The published test (Karlsson and Krijthe 2025, section 5), and its form without a bootstrap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design.study import Study
from mechtest.errors import DataError, OptionError
from mechtest.glm.coordinates import Coordinates, orthonormalise
from mechtest.glm.environments import fit_environment
from mechtest.glm.families import Family
from mechtest.glm.fitting import GlmFit, WeightedGrams
from mechtest.glm.linalg import RANK_TOLERANCE, solve_in_order, symmetric_power
from mechtest.glm.passes import plain_products
from mechtest.glm.working import Layout, learn_columns
from mechtest.mechanism.dependence import Verdict, judge
from mechtest.mechanism.results import MechanismResult
from mechtest.mechanism.setting import LEFT_OUT, OK, describe_study, dropped_notes, response_totals
from mechtest.mechanism.sources import MemorySource
from mechtest.options import Options
from mechtest.report.document import listing
from mechtest.report.progress import track
from mechtest.report.result import warn
from mechtest.resampling import bootstrap_counts, permutations

N_RESAMPLES = 1000
STATISTIC = "cross-covariance"
_COUNTS = 2**17  # bootstrap counts held at once


def cross_covariance_norm(treatment: Floats, outcome: Floats) -> Floats:
    """The Frobenius norm of the covariance, with divisor K, of (..., K, terms) coefficients."""
    centred = treatment - treatment.mean(axis=-2, keepdims=True)
    products = centred.swapaxes(-1, -2) @ (outcome - outcome.mean(axis=-2, keepdims=True))
    return np.sqrt(np.einsum("...ij,...ij->...", products, products)) / treatment.shape[-2]


def bootstrap_params(
    fits: Sequence[GlmFit], rng: np.random.Generator, n_draws: int, freq_weights: Floats | None
) -> Floats:
    """One environment's models refitted on the same resamples, side by side in each row."""
    n_rows = len(fits[0].predictor)
    step = max(_COUNTS // n_rows, 128 if n_rows < 2**16 else 1)
    linear = [fit for fit in fits if fit.scoring.family.is_linear]
    table, places = _shared_columns(linear, n_rows)
    cross_products = WeightedGrams(table)
    # Each Scoring is made afresh, so that its table of products is freed with it.
    scorings = {fit: replace(fit.scoring) for fit in fits if fit not in linear}
    grams, batches = [], []
    for first in range(0, n_draws, step):
        counts = bootstrap_counts(rng, min(step, n_draws - first), n_rows, freq_weights)
        grams.append(cross_products(counts))
        batches.append(
            {f: scoring.fit(counts, f.coefficients)[0] for f, scoring in scorings.items()}
        )
    refits = {fit: np.vstack([batch[fit] for batch in batches]) for fit in scorings}
    shared = np.concatenate(grams, axis=-1)
    for fit, place in zip(linear, places, strict=True):
        own = place.T @ np.tensordot(place[:, :-1], shared, axes=(0, 0))
        change, _ = solve_in_order(own[:, :-1], own[:, -1:], RANK_TOLERANCE)
        refits[fit] = fit.coefficients + change[:, 0].T
    return np.hstack([refits[fit] @ fit.to_params.T for fit in fits])


def _shared_columns(fits: Sequence[GlmFit], n_rows: int) -> tuple[Floats, list[Floats]]:
    """Orthonormal columns that span some least-squares fits, and each [design, residual] in them.

    The two models have most columns in common, so one set of cross-products serves both.
    """
    if not fits:
        return np.zeros((n_rows, 0)), []
    parts = [np.column_stack([fit.scoring.basis, fit.scores]) for fit in fits]
    joined = np.hstack(parts)
    joined /= np.maximum(np.linalg.norm(joined, axis=0), 1e-300)
    vectors, lengths, _ = np.linalg.svd(joined, full_matrices=False)
    table = vectors[:, lengths > 1e-11]
    return table, [table.T @ part for part in parts]


def mint(
    study: Study,
    fits: dict[int, list[GlmFit]],
    rng: np.random.Generator,
    n_resamples: int,
    *,
    bootstrap: bool,
    progress: bool | None = None,
) -> Verdict:
    """``fits`` has each usable environment's treatment fits, and then its outcome fit."""
    params = np.array([np.concatenate([fit.params for fit in own]) for own in fits.values()])
    split = params.shape[1] - len(next(iter(fits.values()))[-1].params)
    drawn = np.broadcast_to(params[:, None], (len(params), n_resamples, params.shape[1]))
    if bootstrap:
        drawn = np.empty(drawn.shape)
        for i, env in enumerate(track(fits, label="Bootstrap", progress=progress)):
            rows = slice(*study.bounds[env : env + 2])
            counts = None if study.freq_weights is None else study.freq_weights[rows]
            drawn[i] = bootstrap_params(fits[env], rng, n_resamples, counts)
    draws = np.empty(n_resamples)
    step = max(2**18 // params.size, 1)
    for first in range(0, n_resamples, step):
        batch = np.arange(first, min(first + step, n_resamples))
        shuffled = drawn[permutations(rng, len(batch), len(params)), batch[:, None], :split]
        outcome = drawn[:, first : first + step, split:].swapaxes(0, 1)
        draws[batch] = cross_covariance_norm(shuffled, outcome)
    observed = cross_covariance_norm(params[:, :split], params[:, split:])
    return judge((STATISTIC,), observed[None], draws[None], exhaustive=False)


def published(study: Study, options: Options) -> MechanismResult:
    """The paper's test: ``"mint"``, or ``"permutation"`` without its bootstrap."""
    source = MemorySource(study, options)
    for name in ("weights", "cluster", "env_covariates", "shared", "trend"):
        if name in study.options or (name == "trend" and options.trend):
            raise OptionError(
                f"method={options.method!r} cannot honour {name}=: it takes rows and environments "
                "to be simple random samples, and lets every term vary. The default method can."
            )
    working = learn_columns(source.total, study, Layout(study, source.families, flexible=False))
    grams = plain_products(study, working).grams
    source.check_copies(grams)
    coordinates = [orthonormalise(grams, working.model_columns(study, side)) for side in (0, 1)]
    setting = describe_study(
        study,
        source.families,
        coordinates,
        sizes=study.sizes,
        totals=response_totals(study, source.families),
        ranks=[symmetric_power(each.design.T @ grams @ each.design, 1)[1] for each in coordinates],
    )
    notes = [*study.notes, *dropped_notes(coordinates)]
    table = setting.environments
    # Cross-products lose half the digits, so each environment's own fit judges its rank.
    table["status"] = table["status"].replace("some terms not estimable", OK)
    fits = _complete_fits(
        study, coordinates, source.families, np.flatnonzero(table["status"] == OK)
    )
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
            options.generator,
            options.draws(N_RESAMPLES),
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
        _fits=source.fits_at(coordinates),
    )


def _complete_fits(
    study: Study, coordinates: Sequence[Coordinates], families: Sequence[Family], candidates: Ints
) -> dict[int, list[GlmFit]]:
    """The fits of each of those environments in which every coefficient is estimable."""
    models = list(zip(study.models, families, coordinates, strict=True))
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
