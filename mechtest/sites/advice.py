"""What a site that may send nothing is told. Each change that is suggested has been tried."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mechtest.design import Table
from mechtest.design.text import show
from mechtest.errors import FormulaError
from mechtest.report.document import listing
from mechtest.sites.disclosure import Screening, screen
from mechtest.sites.errors import DisclosureError
from mechtest.sites.recipe import Recipe
from mechtest.sites.rows import from_codes
from mechtest.sites.summaries import Rules

MOST_TRIED = 40  # flexible terms, each of which costs a screening of the rows


def refusal(
    site: str, recipe: Recipe, table: Table, rules: Rules, tried: Sequence[Screening]
) -> DisclosureError:
    form = "even in its short form" if recipe.flexible.width else "as it stands"
    remedies = [*_pooling(recipe, table, rules), *_fewer_terms(recipe, table, rules)]
    advice = (
        f"It could take part under a plan that {', or that '.join(remedies)}."
        if remedies
        else "Neither pooling a category's rarer levels nor dropping flexible terms is enough. It "
        "needs more rows, or a plan with fewer variables."
    )
    return DisclosureError(f"No summary may leave {site!r}, {form}: {tried[-1].reason}. {advice}")


def _passes(recipe: Recipe, table: Table, rules: Rules) -> bool:
    rows = recipe.rows(table)
    return screen(recipe, rows, recipe.columns(rows.study), rules)[-1].kept is not None


def _pooling(recipe: Recipe, table: Table, rules: Rules) -> Iterator[str]:
    for name, column in table.columns.items():
        counts = np.bincount(column.values) if column.is_coded else np.zeros(0)
        rarest = [code for code in np.argsort(counts, kind="stable") if counts[code]]
        most = len(rarest) - 1
        for count in sorted({count for count in (2, 3, most // 2, most) if 2 <= count <= most}):
            levels = [column.levels[code] for code in sorted(rarest[:count])]
            if _passes_pooled(recipe, table, rules, name, levels):
                yield f"pools the levels {show(levels, 10)} of {name}"
                break


def _passes_pooled(
    recipe: Recipe, table: Table, rules: Rules, name: str, pooled: Sequence[object]
) -> bool:
    plan, column = recipe.plan, table.columns[name]
    levels = tuple(level for level in column.levels if level not in pooled[1:])
    codes = np.array([levels.index(pooled[0] if old in pooled else old) for old in column.levels])
    plan = plan.model_copy(update={"levels": plan.levels | {name: levels}})
    columns = {**table.columns, name: from_codes(plan, name, codes[column.values])}
    try:
        return _passes(Recipe(plan), replace(table, columns=columns), rules)
    except FormulaError:  # A formula names one of the levels.
        return False


def _fewer_terms(recipe: Recipe, table: Table, rules: Rules) -> Iterator[str]:
    terms = recipe.plan.flexible

    def passes(kept: Sequence[tuple[str, ...]]) -> bool:
        fewer = Recipe(recipe.plan.model_copy(update={"flexible": tuple(kept)}))
        return _passes(fewer, table, rules)

    if not terms or not passes([]):
        return
    # Put back every term that the site can bear, the treatment's first as they matter most.
    treatment = recipe.formulas.pair[0].own_columns
    kept: list[tuple[str, ...]] = []
    for term in sorted(terms, key=lambda term: (treatment.isdisjoint(term), len(term)))[
        :MOST_TRIED
    ]:
        if passes([*kept, term]):
            kept.append(term)
    dropped = [":".join(term) for term in terms if term not in kept]
    names = [":".join(term) for term in terms if term in kept]
    yield f"drops the flexible terms {listing(dropped, 6)} (flexible={names or False})"
