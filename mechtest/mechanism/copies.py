"""Environments that are copies of each other, as when an extract is loaded twice.

A copy agrees with its original in both models, noise included, which would pass for confounding.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from mechtest.arrays import Floats, Ints
from mechtest.design.checks import show
from mechtest.errors import DataError
from mechtest.glm.linalg import symmetric_power
from mechtest.glm.working import WorkingColumns

_MOST_CHANCE = 0.35  # that two environments have the same count of some kind of row
_IMPLAUSIBLE = 1e-4


def equal_sets(tables: Floats) -> list[Ints]:
    """The sets of environments whose tables, along the first axis, are equal up to rounding."""
    flat = tables.reshape(len(tables), -1)
    keys = flat @ np.random.default_rng(0).uniform(1, 2, flat.shape[1])
    order, room = np.argsort(keys), 1e-11 * np.sqrt(np.einsum("ij,ij->i", flat, flat))
    equal = np.diff(keys[order]) <= room[order[1:]] * flat.shape[1] ** 0.5
    for i in np.flatnonzero(equal):
        equal[i] = np.abs(flat[order[i]] - flat[order[i + 1]]).max() <= 100 * room[order[i]]
    if not equal.any():
        return []
    return [np.sort(each) for each in np.split(order, np.flatnonzero(~equal) + 1) if len(each) > 1]


def check_no_copies(labels: pd.Index, working: WorkingColumns, grams: Floats) -> None:
    """Refuse equal cross-products, unless small tables of counts could agree so by chance."""
    if not (sets := equal_sets(grams)):
        return
    sizes = grams[:, 0, 0].round()
    firsts = np.array([each[0] for each in sets])
    chances, found = _chances(working, grams, firsts), np.array([len(each) - 1 for each in sets])
    alike = pd.Series(sizes).value_counts()[sizes[firsts]].to_numpy()
    expected = chances * alike * (alike - 1) / 2
    # Each set is judged together with those that are less likely still.
    order = np.argsort(expected)
    tails = pdtrc(np.cumsum(found[order]) - 1, expected[order] * np.arange(1, len(sets) + 1) ** 0.5)
    if tails.min() < _IMPLAUSIBLE:
        raise copied(labels, [sets[i] for i in order[: tails.argmin() + 1]], "the same rows")


def copied(labels: pd.Index, sets: Sequence[Ints], what: str) -> DataError:
    more = f", and so do {len(sets) - 1:,} more sets" if len(sets) > 1 else ""
    return DataError(
        f"The environments {show(labels[sets[0]].tolist())} have {what}{more}, so they are copies "
        "of each other. Copies would pass for confounding: keep one of each."
    )


def _chances(working: WorkingColumns, grams: Floats, environments: Ints) -> Floats:
    """A bound on the chance that another environment of the same size would match each of these.

    Each column's total must match, and is taken to be a count. So must that of every other
    direction in which the rows vary.
    """
    table, own = slice(1, 1 + working.layout.width), grams[environments]
    sums = own[:, 0, table]
    scatter = own[:, table, table] - sums[:, :, None] * sums[:, None] / own[:, :1, :1]
    # E x²/E x is 1 for an indicator, and no less than the step of any other count.
    squares = (working.unwhiten**2).sum(axis=1) + working.mean**2
    in_steps = working.unwhiten * (np.abs(working.mean) / np.maximum(squares, 1e-300))[:, None]
    variances = np.linalg.eigvalsh(in_steps @ scatter @ in_steps.T)
    gains = np.maximum(4 * np.pi * variances * _MOST_CHANCE**2, 1) ** -0.5
    lengths = np.sqrt(np.maximum(grams.sum(axis=0).diagonal(), 1e-6))
    ranks = symmetric_power(own / np.outer(lengths, lengths), 0)[1]
    chances = gains.prod(axis=1) * _MOST_CHANCE ** (ranks - 1.0)
    if not _is_designed(working, grams):
        return np.asarray(chances)
    # Only the outcome is then left to chance. One of whole numbers has about this many events.
    outcome = working.unwhiten[-1]
    total, events = sums @ outcome + own[:, 0, 0] * working.mean[-1], scatter @ outcome @ outcome
    is_count = (np.abs(total - total.round()) < 1e-6) | (events < 1e-9 * (outcome @ outcome))
    return np.maximum(chances, is_count * _MOST_CHANCE ** (1 + events))


def _is_designed(working: WorkingColumns, grams: Floats) -> bool:
    """Whether environments that are not copies have the same covariates, as in an experiment."""
    totals = grams[:, 0, : 1 + working.layout.width]
    terms = working.unwhiten[working.layout.terms_of[0]]
    terms = terms / np.maximum(np.linalg.norm(terms, axis=1, keepdims=True), 1e-300)
    covariates = np.column_stack([totals[:, 0], totals[:, 1:] @ terms.T])
    first, second = (sum(len(each) - 1 for each in equal_sets(t)) for t in (covariates, grams))
    return first > second
