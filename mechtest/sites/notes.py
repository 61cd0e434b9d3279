"""What the result of a federated run says about how it was made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from mechtest.glm.linalg import Moments
from mechtest.report.document import listing, number
from mechtest.report.result import warn
from mechtest.sites.recipe import Recipe
from mechtest.sites.summaries import Summary

MOST_SHORT = 0.75  # the share of rows in short summaries past which the shared curve is in doubt


def plan_notes(recipe: Recipe) -> Iterator[str]:
    """What the plan's flexible terms leave open."""
    terms = recipe.plan.flexible
    lacking = [":".join(t) for t in recipe.formulas.every_flexible_term() if t not in terms]
    if lacking:
        which = (
            f"leaves out the flexible terms {listing(lacking)}"
            if terms
            else "has no flexible terms"
        )
        yield f"The plan {which}, so a curve that a formula misses can pass for confounding."


def exchange_notes(recipe: Recipe, summaries: Sequence[Summary]) -> Iterator[str]:
    """What the sites sent, and what they kept back."""
    first = summaries[0]
    yield (
        f"Combined from the sites' summaries under plan {first.plan}, in {first.round} "
        f"round{'s' if first.round > 1 else ''}."
    )
    if first.answer and (absent := first.answer.question.sites_asked - len(summaries)) > 0:
        yield warn(f"{absent:,} of the sites that were asked for round {first.round} are left out.")
    if withholding := [summary.site for summary in summaries if summary.withheld]:
        yield f"Disclosure rules withheld rows at {_sites(withholding)}."
    if uncounted := [summary.site for summary in summaries if summary.incomplete is None]:
        yield (
            f"The rows lost do not count those with missing values at {_sites(uncounted)}, which "
            "were too few to report."
        )
    if short := [summary for summary in summaries if summary.short]:
        note = (
            f"Short summaries came from {_sites([summary.site for summary in short])}. Those are "
            "corrected for the curve that all sites share, and say nothing about it."
        )
        share = sum(each.rows for each in short) / sum(each.rows for each in summaries)
        if share > MOST_SHORT:
            note = warn(
                f"{note} They hold {share:.0%} of the rows, so a curve that a formula misses can "
                "pass for confounding. A plan with fewer flexible terms lets more send in full."
            )
        yield note
    study = recipe.made_up.study
    models = zip((study.treatment, study.outcome), recipe.families, strict=True)
    if stepped := [model.response.name for model, family in models if not family.is_linear]:
        yield (
            f"The coefficients for {listing(stepped)} are one scoring step from a common start. "
            "That is enough for the test, but they are not maximum-likelihood fits, and large "
            "ones can be far from those."
        )


def scale_notes(recipe: Recipe, total: Moments) -> Iterator[str]:
    """Warn where a centre or scale is so far out that rounding would eat a flexible term."""
    for name in recipe.variables:
        if name not in recipe.plan.scales:
            continue
        center, scale = recipe.plan.scales[name]
        raw = name in recipe.names
        column = name if raw else f"z({name})"
        if column not in recipe.names:
            continue
        place = recipe.names.index(column)
        mean, spread = total.mean[place], np.sqrt(total.scatter[place, place] / total.count)
        mean, spread = (mean, spread) if raw else (center + scale * mean, scale * spread)
        if spread and (abs(mean - center) > 15 * spread or spread < 1e-3 * scale):
            yield warn(
                f"The plan's centre and scale for {name} are too far from its mean of "
                f"{number(mean)} and SD of {number(spread)} for its curve to be fitted. Check its "
                "units, and make a plan with better ones."
            )


def _sites(names: Sequence[str]) -> str:
    return f"{len(names):,} site{'s' if len(names) > 1 else ''} ({listing(names, 3)})"
