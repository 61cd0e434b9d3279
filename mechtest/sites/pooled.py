"""`mechtest.sites.fit_pooled`: a plan's test on rows that are all in one place."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from mechtest.arrays import Seed
from mechtest.design import Frame, complete_rows
from mechtest.design.effects import unit_change
from mechtest.design.environments import arrange, check_environments, read_groups
from mechtest.design.outliers import check_no_wild_values, plain_columns
from mechtest.design.responses import check_varies_within
from mechtest.design.rows import check_rows_left
from mechtest.glm.basis import models_of
from mechtest.glm.families import check_range
from mechtest.mechanism.methods import adaptive_over, fits_in_memory, in_memory
from mechtest.mechanism.results import MechanismResult
from mechtest.sites.coordinator import options_of
from mechtest.sites.files import PathLike
from mechtest.sites.notes import plan_notes
from mechtest.sites.plans import Plan
from mechtest.sites.recipe import recipe_of
from mechtest.sites.rows import read_planned, table_of


def fit_pooled(
    plan: Plan | PathLike,
    data: Any,
    env: Any,
    *,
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
    data, env, n_resamples, alpha, rng
        As in `mechtest.fit`.

    Returns
    -------
    MechanismResult
    """
    recipe, frame = recipe_of(plan), Frame(data)
    options = options_of(recipe, n_resamples, alpha, rng)
    groups = read_groups(frame, "env", env)
    columns = read_planned(recipe.plan, frame, recipe.formulas.columns, min_cell=1)
    needed = [*groups, *columns.values()]
    keep, lost = complete_rows(frame.n_rows, needed)
    check_rows_left(keep, lost, needed, frame.title)
    environments = arrange(groups, [], keep)
    check_environments(environments, None)
    rows = recipe.rows(table_of(columns, environments.rows))
    response = rows.study.treatment.response
    study = replace(
        rows.study,
        env_name=environments.name,
        labels=environments.labels,
        bounds=environments.bounds,
        unit_change=unit_change(rows.evaluator, *recipe.formulas.pair, response, None),
        lost=lost,
        notes=tuple(plan_notes(recipe)) if recipe.plan.flexible else (),
    )
    check_varies_within(study)
    check_no_wild_values(plain_columns(*models_of(study)))
    for model, family in zip(models_of(study), recipe.families, strict=True):
        check_range(family, model.response, "The plan's family")
    fits = partial(fits_in_memory, study)
    return adaptive_over(in_memory(study), study, options, fits, flexible=recipe.flexible)
