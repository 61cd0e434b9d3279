"""Which rows may be in a summary, and in which form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from mechtest.arrays import Bools, Floats, Ints
from mechtest.report.document import listing
from mechtest.sites.cells import Cells
from mechtest.sites.recipe import Recipe, Rows
from mechtest.sites.summaries import Rules

NUMBERS_PER_ROW = 2
MOST_WITHHELD = 0.2


@dataclass(frozen=True, eq=False)
class Screening:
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


def screen(recipe: Recipe, rows: Rows, columns: Floats, rules: Rules) -> list[Screening]:
    """Try the full summary and then the short one. The last entry is the verdict."""
    cells = Cells(recipe, rows, rules.min_cell)
    tried = [_screen(recipe, cells, columns, rules, short=False)]
    if tried[0].kept is None:
        tried.append(_screen(recipe, cells, columns, rules, short=True))
    return tried


def _screen(recipe: Recipe, cells: Cells, columns: Floats, rules: Rules, short: bool) -> Screening:
    total = columns.shape[1]
    least = max(rules.min_rows, rows_needed(recipe, first_forms(recipe, short)))
    if total < least:
        return Screening(short, None, f"it needs at least {least:,} complete rows")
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
            return Screening(short, None, reason)

    # To withhold rows for their outcome would bias the fit, so here the whole form gives way.
    if small:
        tables = listing(dict.fromkeys(map(str, small)), 3)
        return Screening(short, None, f"the outcome has a small cell in the table of {tables}")
    if _uncovers(leverage, leverages(columns[:, kept]), 1 - rules.max_leverage).any():
        reason = "one row's outcome would stand out from all the rest, as a miscoded value does"
        return Screening(short, None, reason)
    return Screening(short, kept, listing(causes, 3) if causes else "")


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
