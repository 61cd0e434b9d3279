"""`mechtest.sites.combine`: from the sites' summaries to a result, or to another round."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Seed
from mechtest.errors import DataError
from mechtest.glm.basis import models_of
from mechtest.glm.coordinates import Coordinates, orthonormalise
from mechtest.glm.passes import Predictor
from mechtest.mechanism.adaptive import Sites, next_step
from mechtest.mechanism.evidence import Evidence, Mechanism, flat_predictor
from mechtest.mechanism.methods import Options, conclude
from mechtest.mechanism.results import MechanismResult, PlainFits
from mechtest.mechanism.setting import Setting, describe_study, dropped_notes, response_totals
from mechtest.report.result import warn
from mechtest.resampling import check_alpha, check_resamples, generator
from mechtest.sites.coefficients import own_coefficients
from mechtest.sites.files import PathLike, digest
from mechtest.sites.inbox import read_summaries
from mechtest.sites.notes import exchange_notes, plan_notes, scale_notes
from mechtest.sites.plans import Plan
from mechtest.sites.pooling import Pool
from mechtest.sites.recipe import Recipe, recipe_of
from mechtest.sites.requests import NextRound, Request
from mechtest.sites.summaries import MAX_ROUNDS, Question, Summary

# Another round is always asked for if the outcome's log odds, or log mean, would move further
# than this (root mean square over rows).
LARGEST_MOVE = 0.5


def combine(
    plan: Plan | PathLike,
    summaries: Iterable[Summary | PathLike] | PathLike,
    *,
    n_resamples: int | None = None,
    alpha: float = 0.05,
    rng: Seed = 0,
) -> MechanismResult | NextRound:
    """Test for hidden confounding from the sites' summaries.

    Parameters
    ----------
    plan : Plan or path
        The plan that the sites were sent.
    summaries : list of Summary or of paths, or a folder
        One for each site, from the latest round alone. A folder must hold no other JSON files.
    n_resamples, alpha, rng
        As in `mechtest.fit`.

    Returns
    -------
    MechanismResult or NextRound
        The result, which is what a Gaussian outcome always gives. Another family may need
        another round, and then this returns the request to send to each site.

    Raises
    ------
    ExchangeError
        If a file is damaged, is of another plan or round, or repeats a site.
    """
    recipe = recipe_of(plan)
    options = options_of(recipe, n_resamples, alpha, rng)
    sent = read_summaries(recipe, summaries)
    pool = Pool(recipe, sent)
    _check_responses_vary(recipe, sent)
    study = recipe.made_up.study
    coordinates = [orthonormalise(pool.grams, pool.basis.model_columns(study, s)) for s in (0, 1)]
    sizes = np.array([summary.rows for summary in sent], dtype=float)
    sites = Sites(sizes, np.ones(len(sent)), silent=np.array([each.sums.short for each in sent]))

    # The treatment's sums are never reweighted. However rough its coefficients are, they depend
    # on the treatment mechanism alone, which is all that the test needs of them.
    treatments = [
        sites.mechanism(coordinates[0], recipe.families[0], pool.grams, first_level=level)
        for level in range(len(recipe.responses(0)))
    ]
    outcome, wanted = _outcome(pool, sent, sites, coordinates[1])
    if wanted and sent[0].round < MAX_ROUNDS:
        return NextRound(
            Request(
                site=each.site,
                plan=each.plan,
                round=each.round + 1,
                rows=each.rows,
                means=each.sums.means,
                question=question,
            )
            for each, question in zip(sent, wanted, strict=True)
        )

    notes = [*exchange_notes(recipe, sent), *dropped_notes(coordinates), *plan_notes(recipe)]
    notes += scale_notes(recipe, pool.total)
    if wanted:
        notes.append(
            warn(
                f"The outcome's model had not settled after {MAX_ROUNDS} rounds, the last allowed."
            )
        )
    means = [pool.means[:, recipe.responses(side)] for side in (0, 1)]
    lost = {
        "missing values": sum(summary.incomplete or 0 for summary in sent),
        "withheld by disclosure rules": sum(summary.withheld for summary in sent),
    }
    return conclude(
        Evidence.of([*treatments, outcome], pool.grams),
        _setting(pool, sent, (treatments[0], outcome), means),
        options,
        lost={cause: count for cause, count in lost.items() if count},
        notes=tuple(notes),
        _fits=tuple(map(PlainFits, map(own_coefficients, (treatments, [outcome]), means))),
    )


def options_of(recipe: Recipe, n_resamples: int | None, alpha: float, rng: Seed) -> Options:
    draws, flexible = check_resamples(n_resamples, 9999), bool(recipe.plan.flexible)
    return Options("adaptive", recipe.families, flexible, draws, check_alpha(alpha), generator(rng))


def _check_responses_vary(recipe: Recipe, sent: Sequence[Summary]) -> None:
    for side, model in enumerate(models_of(recipe.made_up.study)):
        positions = recipe.responses(side)
        for level, place in enumerate(positions):
            if not any(summary.sums.products[place][place] for summary in sent):
                name = model.response.name
                name += f" = {model.response.levels[level]}" if len(positions) > 1 else ""
                raise DataError(
                    f"{name!r} varies within no site, so there is nothing to model. Check the "
                    "plan's levels, and whether the sites withheld its rarer value."
                )


def _outcome(
    pool: Pool, sent: Sequence[Summary], sites: Sites, coordinates: Coordinates
) -> tuple[Mechanism, list[Question]]:
    """The outcome's mechanism so far, and each site's next question if it has not settled."""
    plan, family = pool.recipe.plan, pool.recipe.families[1]
    answers = [summary.answer for summary in sent if summary.answer]
    steps = np.zeros((len(sent), 0, len(pool.recipe.names)))
    if answers:
        sites = replace(sites, silent=np.array([answer.sums.short for answer in answers]))
        grams = pool.weighted_grams([answer.sums for answer in answers])
        mechanism = sites.mechanism(coordinates, family, grams)
        start = answers[0].question.start
        if answers[0].question.steps:
            steps = np.array([answer.question.steps for answer in answers])
    else:
        mechanism = sites.mechanism(coordinates, family, pool.grams, first_level=0)
        if family.is_linear:
            return mechanism, []
        start = flat_predictor(coordinates, 0, family)
        if plan.exposure is not None:  # Unweighted sums know nothing of it, so they give no step.
            return mechanism, _questions(start - np.log(plan.scales[plan.exposure][0]), steps)

    targets = tuple(map(pool.from_sites, steps.swapaxes(0, 1)))
    target, move = next_step(mechanism, Predictor(1, 0, family, start, targets), pool.grams)
    # A step leaves an error of about its square, which follows each site's treatment mechanism and
    # so passes for confounding. It must be below a typical site's standard error.
    information = np.trace(mechanism.precision.mean(axis=0)) / mechanism.products.n_terms
    if move <= min(LARGEST_MOVE, information**-0.25):
        return mechanism, []
    steps = np.concatenate([steps, pool.to_sites(target)[:, None]], axis=1)
    return mechanism, _questions(start, steps)


def _questions(start: float, steps: Floats) -> list[Question]:
    batch = digest([float(start), steps.tolist()])
    return [
        Question(batch=batch, sites_asked=len(steps), start=float(start), steps=own)
        for own in steps.tolist()
    ]


def _setting(
    pool: Pool, sent: Sequence[Summary], sides: Sequence[Mechanism], means: Sequence[Floats]
) -> Setting:
    recipe, sizes = pool.recipe, sides[0].products.sizes
    study = recipe.made_up.study
    totals = []
    for model, family, mean, made_up in zip(
        models_of(study),
        recipe.families,
        means,
        response_totals(study, recipe.families),
        strict=True,
    ):
        low, high = (
            model.response.numbers if family.is_linear and model.response.numbers else (0, 1)
        )
        total = ((mean[:, 0] - low) / (high - low) * sizes).round(4)
        totals.append(total if np.isfinite(made_up[0]) else total * np.nan)
    labels = pd.Index([summary.site for summary in sent], name=study.env_name)
    return describe_study(
        replace(study, labels=labels, unit_change=pool.unit_change()),
        recipe.families,
        [side.coordinates for side in sides],
        sizes=sizes,
        totals=(totals[0], totals[1]),
        ranks=[side.within.rank for side in sides],
    )
