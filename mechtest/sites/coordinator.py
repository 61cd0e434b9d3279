"""The coordinator's tests: `combine` on the sites' summaries, and `fit_pooled` on their rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mechtest.arrays import Seed
from mechtest.design.build import completed
from mechtest.design.environments import check_environments
from mechtest.design.frames import Frame
from mechtest.design.rows import RowOptions, screen
from mechtest.design.traits import with_table
from mechtest.glm.families import check_range
from mechtest.mechanism.adaptive import conclude, default_test, run_passes
from mechtest.mechanism.results import MechanismResult
from mechtest.mechanism.sources import MemorySource
from mechtest.options import Options
from mechtest.sites.files import PathLike
from mechtest.sites.inbox import read_summaries
from mechtest.sites.notes import plan_notes
from mechtest.sites.plans import Plan
from mechtest.sites.recipe import Recipe, recipe_of
from mechtest.sites.requests import NextRound
from mechtest.sites.rows import read_planned
from mechtest.sites.source import SummarySource
from mechtest.sites.summaries import MAX_ROUNDS, Summary


def combine(
    plan: Plan | PathLike,
    summaries: Iterable[Summary | PathLike] | PathLike,
    *,
    env_covariates: Any = None,
    trend: bool | None = None,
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
    env_covariates : DataFrame, optional
        Traits that may shape both mechanisms: a row for each site, labelled by its name, and a
        column for each trait.
    trend, n_resamples, alpha, rng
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
    options = _options(recipe, n_resamples, alpha, rng, trend)
    source = SummarySource(recipe, read_summaries(recipe, summaries))
    source.study = with_table(source.study, env_covariates)
    passes = run_passes(source, progress=False)
    if passes.pending and source.sent[0].round < MAX_ROUNDS:
        return NextRound(source.requests(*passes.pending))
    return conclude(source, passes, options)


def _options(
    recipe: Recipe, n_resamples: int | None, alpha: float, rng: Seed, trend: bool | None
) -> Options:
    return Options(
        family_a=recipe.plan.family_a,
        family_y=recipe.plan.family_y,
        flexible=bool(recipe.plan.flexible),
        n_resamples=n_resamples,
        alpha=alpha,
        rng=rng,
        trend=trend,
    )


def fit_pooled(
    plan: Plan | PathLike,
    data: Any,
    env: Any,
    *,
    env_covariates: Any = None,
    trend: bool | None = None,
    n_resamples: int | None = None,
    alpha: float = 0.05,
    rng: Seed = 0,
) -> MechanismResult:
    """Run a plan's test on pooled rows, to rehearse a federated study or to check one.

    This is `mechtest.fit` with the plan's levels, centres and flexible terms in place of those
    that it would learn. No disclosure rule applies. For Gaussian models, `combine` gives the
    same statistic if no site withholds a row or sends a short summary.

    Parameters
    ----------
    plan : Plan or path
    data, env, trend, n_resamples, alpha, rng
        As in `mechtest.fit`.
    env_covariates
        As in `combine`.

    Returns
    -------
    MechanismResult
    """
    recipe, frame = recipe_of(plan), Frame(data)
    options = replace(_options(recipe, n_resamples, alpha, rng, trend), rows=RowOptions(env))
    columns = read_planned(recipe.plan, frame, recipe.formulas.columns, min_cell=1)
    rows = screen(frame, columns, options.rows).arrange(agreed=columns)
    check_environments(rows.environments, None)
    evaluated = recipe.evaluate(rows)
    study = completed(evaluated.study, recipe.formulas.pair, evaluated.model_frame)
    study = replace(study, notes=tuple(plan_notes(recipe)) if recipe.plan.flexible else ())
    study = with_table(study, env_covariates)
    for model, family in zip(study.models, recipe.families, strict=True):
        check_range(family, model.response, "The plan's family")
    return default_test(MemorySource(study, options, agreed=recipe.flexible), options)
