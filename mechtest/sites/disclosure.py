"""Which rows may be in a summary and in which form, and what a site that may send none is told."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design.checks import show
from mechtest.design.rows import Rows
from mechtest.errors import FormulaError
from mechtest.report.document import listing
from mechtest.sites.cells import Cells
from mechtest.sites.files import DisclosureError
from mechtest.sites.recipe import Evaluated, Recipe
from mechtest.sites.rows import from_codes
from mechtest.sites.summaries import NUMBERS_PER_ROW, Rules

MOST_WITHHELD = 0.2


@dataclass(frozen=True, eq=False)
class Attempt:
    """One form of summary, tried.

    ``kept`` are the rows that may be in it, or None if it may not be sent. ``reason`` says why
    not, or why rows were withheld. It names variables, and never a row, value or small count.
    """

    short: bool
    kept: Ints | None
    reason: str = ""


def rows_needed(recipe: Recipe, forms: Sequence[bool]) -> int:
    """The fewest rows for a summary in each round, by whether each is short."""
    return math.ceil(sum(recipe.numbers_sent[short] for short in forms) / NUMBERS_PER_ROW)


def first_forms(recipe: Recipe, short: bool) -> list[bool]:
    """The rounds that a first summary must have rows for.

    A full one must leave enough for a short second, or its site would drop out there.
    """
    return [short] if short or recipe.families[1].is_linear else [short, True]


def try_forms(recipe: Recipe, rows: Evaluated, columns: Floats, rules: Rules) -> list[Attempt]:
    """Try the full summary and then the short one. The last entry is the verdict."""
    cells = Cells(recipe, rows, rules.min_cell)
    tried = [_try_form(recipe, cells, columns, rules, short=False)]
    if tried[0].kept is None:
        tried.append(_try_form(recipe, cells, columns, rules, short=True))
    return tried


def _try_form(recipe: Recipe, cells: Cells, columns: Floats, rules: Rules, short: bool) -> Attempt:
    total = columns.shape[1]
    least = max(rules.min_rows, rows_needed(recipe, first_forms(recipe, short)))
    if total < least:
        return Attempt(short, None, f"it needs at least {least:,} complete rows")
    kept: Ints = np.arange(total)
    causes: dict[str, None] = {}
    while True:
        small = cells.small(kept, short)
        covariates = columns[:-1, kept]
        leverage = leverages(covariates)
        exposed = shared(leverage, covariates, rules.min_cell) > rules.max_leverage + 1e-9
        if exposed.any():
            causes[f"a leverage above {rules.max_leverage:g}"] = None
        for table in small:
            if not table.has_outcome:
                exposed |= table.rows
                causes[f"a small cell of {table}"] = None
        if not exposed.any():
            # Anyone who knew the site's totals could subtract, and so learn of the rows that are
            # withheld. Those therefore make a cell like any other.
            lacking = rules.min_cell - (total - len(kept))
            if len(kept) == total or lacking <= 0:
                break
            exposed[np.argsort(-leverage, kind="stable")[:lacking]] = True
        kept = kept[~exposed]
        if len(kept) < max(least, (1 - MOST_WITHHELD) * total):
            too_many = "leave too few" if len(kept) < least else "take over a fifth of the rows"
            reason = f"withholding the rows with {listing(causes, 3)} would {too_many}"
            return Attempt(short, None, reason)

    # To withhold rows for their outcome would bias the fit, so here the whole form gives way.
    if small:
        tables = listing(dict.fromkeys(map(str, small)), 3)
        return Attempt(short, None, f"the outcome has a small cell in the table of {tables}")
    if _uncovers(leverage, leverages(columns[:, kept]), 1 - rules.max_leverage).any():
        reason = "one row's outcome would stand out from all the rest, as a miscoded value does"
        return Attempt(short, None, reason)
    return Attempt(short, kept, listing(causes, 3) if causes else "")


class Weighting(NamedTuple):
    """A later round, row by row: the weight w, and w times the working response as a line in y."""

    weights: Floats
    intercepts: Floats
    slopes: Floats


def stay_hidden(covariates: Floats, rounds: Sequence[Weighting], rules: Rules) -> bool:
    """Whether the rows stay hidden under the weights of these later rounds.

    Weights may fall on one row. They may also be even, and differ from a constant or from an
    earlier round's in that row alone, so that subtracting two summaries leaves it. So every
    round's weights are checked together with the columns.
    """
    room = 1 - rules.max_leverage
    with_constant = np.vstack([np.ones(covariates.shape[1]), _centred(covariates)])
    weighted = [with_constant * by for each in rounds for by in (each.weights, each.slopes)]
    views = [
        (leverages(with_constant * np.sqrt(rounds[-1].weights), centre=False), room),
        (leverages(np.vstack([covariates, *map(np.array, rounds)])), room),
        # Weights that pick out a handful of rows, which the columns then tell apart. Smooth
        # weights also raise this leverage, at the edges of the data, so its limit is looser.
        (leverages(np.vstack([covariates, *weighted])), room**3),
    ]
    before = shared(leverages(covariates), covariates, rules.min_cell)
    return not any(
        _uncovers(before, shared(after, covariates, rules.min_cell), limit).any()
        for after, limit in views
    )


def leverages(columns: Floats, *, centre: bool = True) -> Floats:
    """Each row's leverage on the columns, of shape (columns, rows), and with them a constant."""
    lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns))
    columns = _centred(columns) if centre else columns
    # Against the lengths before centring, a column that varies only by rounding has no rank.
    scaled = columns[lengths > 0] / lengths[lengths > 0, None]
    # A direction that is tiny beside the others can still be read from sixteen digits, so the
    # rank is judged on the rows and not on their cross-products.
    basis, factor, _ = qr(scaled.T, mode="economic", pivoting=True, overwrite_a=True)
    basis = basis[:, : np.count_nonzero(np.abs(factor.diagonal()) > 1e-13)]
    return np.einsum("ij,ij->i", basis, basis) + centre / columns.shape[1]


def shared(leverage: Floats, columns: Floats, min_cell: int) -> Floats:
    """Leverage, added up over each small group of identical rows: twins hide no better than one."""
    large = np.flatnonzero(leverage * min_cell > 0.5)
    if not len(large):
        return leverage
    _, group, counts = np.unique(
        columns[:, large].T, axis=0, return_inverse=True, return_counts=True
    )
    summed = leverage.copy()
    summed[large] *= np.where(counts < min_cell, counts, 1)[group.ravel()]
    return summed


def _centred(columns: Floats) -> Floats:
    shifted = columns - columns[:, :1]  # so that a constant column becomes exactly zero
    shifted -= shifted.mean(axis=1, keepdims=True)
    return shifted


def _uncovers(before: Floats, after: Floats, room: float) -> Bools:
    """The rows of which less than the share ``room`` of what was hidden stays hidden."""
    return 1 - after < room * (1 - before) - 1e-9


MOST_TRIED = 40  # flexible terms, each of which costs a screening of the rows


def refusal(
    site: str, recipe: Recipe, rows: Rows, rules: Rules, tried: Sequence[Attempt]
) -> DisclosureError:
    form = "even in its short form" if recipe.flexible.width else "as it stands"
    remedies = [*_pooling(recipe, rows, rules), *_fewer_terms(recipe, rows, rules)]
    advice = (
        f"It could take part under a plan that {', or that '.join(remedies)}."
        if remedies
        else "Neither pooling a category's rarer levels nor dropping flexible terms is enough. It "
        "needs more rows, or a plan with fewer variables."
    )
    return DisclosureError(f"No summary may leave {site!r}, {form}: {tried[-1].reason}. {advice}")


def _passes(recipe: Recipe, rows: Rows, rules: Rules) -> bool:
    evaluated = recipe.evaluate(rows)
    return try_forms(recipe, evaluated, recipe.columns(evaluated.study), rules)[-1].kept is not None


def _pooling(recipe: Recipe, rows: Rows, rules: Rules) -> Iterator[str]:
    for name, column in rows.table.columns.items():
        counts = np.bincount(column.values) if column.is_coded else np.zeros(0)
        rarest = [code for code in np.argsort(counts, kind="stable") if counts[code]]
        most = len(rarest) - 1
        for count in sorted({count for count in (2, 3, most // 2, most) if 2 <= count <= most}):
            levels = [column.levels[code] for code in sorted(rarest[:count])]
            if _passes_pooled(recipe, rows, rules, name, levels):
                yield f"pools the levels {show(levels, 10)} of {name}"
                break


def _passes_pooled(
    recipe: Recipe, rows: Rows, rules: Rules, name: str, pooled: Sequence[object]
) -> bool:
    plan, column = recipe.plan, rows.table.columns[name]
    levels = tuple(level for level in column.levels if level not in pooled[1:])
    codes = np.array([levels.index(pooled[0] if old in pooled else old) for old in column.levels])
    plan = plan.model_copy(update={"levels": plan.levels | {name: levels}})
    columns = {**rows.table.columns, name: from_codes(plan, name, codes[column.values])}
    try:
        return _passes(
            Recipe(plan), replace(rows, table=replace(rows.table, columns=columns)), rules
        )
    except FormulaError:  # A formula names one of the levels.
        return False


def _fewer_terms(recipe: Recipe, rows: Rows, rules: Rules) -> Iterator[str]:
    terms = recipe.plan.flexible

    def passes(kept: Sequence[tuple[str, ...]]) -> bool:
        fewer = Recipe(recipe.plan.model_copy(update={"flexible": tuple(kept)}))
        return _passes(fewer, rows, rules)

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
