"""Rounds of tests on one pair of rows from each environment, and their combination.

A round takes a first and a second row from every environment that has two left. It asks whether,
across environments, the second row's treatment is independent of the first row's outcome. Every
p-value comes with its values under the same flips of the environments' signs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import ndtr

from mechtest.arrays import Floats, Ints
from mechtest.conditional.kci import kci
from mechtest.conditional.ordering import at_rows
from mechtest.design.study import Variable
from mechtest.glm.linalg import apply, symmetric_power, transpose

Combination: TypeAlias = Literal["fisher", "stouffer", "tippett"]

_BATCH = 2**20  # numbers in one batch of rounds


@dataclass(frozen=True, eq=False)
class Rounds:
    """Some rounds of ``n_envs`` pairs. Each has a row: its p-value, then one for each flip."""

    n_envs: int
    pvalues: Floats


def pair_rows(
    rows: Ints, env: Ints, places: Ints, min_envs: int, max_pairs: int | None
) -> list[Ints]:
    """Disjoint pairs, in arrays of shape (2, rounds, environments), from shuffled rows.

    Larger environments come first, so an environment keeps its position as others run out.
    """
    sizes = np.bincount(env)
    grouped = rows[np.argsort(env[rows], kind="stable")]
    order = np.lexsort((places, -sizes))
    starts, pairs = (sizes.cumsum() - sizes)[order], sizes[order] // 2
    if max_pairs is not None:
        pairs = np.minimum(pairs, max_pairs)
    batches, done = [], 0
    for end in np.unique(pairs[min_envs - 1 :]):
        if end > done:
            first = starts[pairs >= end] + 2 * np.arange(done, end)[:, None]
            batches.append(grouped[np.stack([first, first + 1])])
        done = end
    return batches


def pearson_rounds(
    batches: Iterable[Ints],
    outcome: Floats,
    treatment: Floats,
    given: tuple[Floats, Floats],
    flips: Floats,
) -> Iterator[Rounds]:
    """Fisher's z test of the partial correlation, given columns of the first and second row.

    All columns are on a scale of 1. A round that leaves no residual is passed over.
    """
    width = 1 + given[0].shape[1] + given[1].shape[1]
    for batch in batches:
        n = batch.shape[2]
        step = max(1, _BATCH // (width * max(n, len(flips))))
        for start in range(0, batch.shape[1], step):
            first, second = batch[:, start : start + step]
            design = np.dstack([np.ones(first.shape), given[0][first], given[1][second]])
            yield Rounds(n, _pearson(outcome[first], treatment[second], design, flips[:, :n]))


def _pearson(outcome: Floats, treatment: Floats, design: Floats, flips: Floats) -> Floats:
    n = design.shape[1]
    whitener, rank = symmetric_power(transpose(design) @ design, -0.5)
    basis = design @ whitener
    y, a = (
        values - apply(basis, apply(transpose(basis), values)) for values in (outcome, treatment)
    )
    usable = np.minimum(_squares(y), _squares(a)) > 1e-12 * n
    y, a, basis, rank = y[usable], a[usable], basis[usable], rank[usable]
    a /= np.sqrt(_squares(a))[:, None]
    observed = (a * y).sum(axis=1) / np.sqrt(_squares(y))
    # The wild bootstrap: flipped residuals, at the size of the noise, are regressed again.
    y /= np.sqrt(np.maximum(1 - _squares(basis), 1e-8))
    explained = transpose(basis * y[..., None]) @ flips.T
    left = _squares(y)[:, None] - np.einsum("rjb,rjb->rb", explained, explained)
    flipped = (a * y) @ flips.T / np.sqrt(np.maximum(left, 1e-12 * n))
    size = np.minimum(np.abs(np.column_stack([observed, flipped])), 1 - 1e-9)
    return 2 * ndtr(-np.arctanh(size) * np.sqrt(n - rank - 2)[:, None])


def _squares(values: Floats) -> Floats:
    return np.einsum("...i,...i->...", values, values)


def kernel_rounds(
    rounds: Iterable[Ints],
    outcome: Variable,
    treatment: Variable,
    given: tuple[Sequence[Variable], Sequence[Variable]],
    flips: Floats,
) -> Iterator[Rounds]:
    """KCI in each round, which is an array of shape (2, environments)."""
    # Rounds of one size are handed on together, since combining them costs a call each time.
    for n_envs, same_size in groupby(rounds, key=lambda pair: pair.shape[1]):
        pvalues = []
        for first, second in same_size:
            y, *given_first = at_rows([outcome, *given[0]], first)
            a, *given_second = at_rows([treatment, *given[1]], second)
            if (test := kci(a, y, given_first + given_second)) is not None:
                pvalues.append(test.tail(np.append(test.statistic, test.draws(flips))))
            if len(pvalues) * len(flips) >= _BATCH:
                yield Rounds(n_envs, np.array(pvalues))
                pvalues = []
        yield Rounds(n_envs, np.array(pvalues))


@dataclass(frozen=True, eq=False)
class Combined:
    """Each round's size and p-value, and the combined statistic, observed and under each flip."""

    n_envs: Ints
    pvalues: Floats
    statistics: Floats
    pvalue_if_independent: float


def combine_rounds(tested: Iterable[Rounds], method: Combination) -> Combined | None:
    """Combine the rounds a batch at a time, or return None if there are none.

    Stouffer's method weights a round by the square root of its number of environments.
    """
    from scipy.stats import combine_pvalues  # slow to import

    sizes: list[int] = []
    observed: list[float] = []
    total = None
    for batch in tested:
        pvalues = np.clip(batch.pvalues, 1e-300, 1 - 1e-15)
        if not len(pvalues):
            continue
        sizes += [batch.n_envs] * len(pvalues)
        observed += pvalues[:, 0].tolist()
        part = combine_pvalues(pvalues, method, axis=0).statistic
        if method == "stouffer":
            part *= np.sqrt(batch.n_envs * len(pvalues))
        total = (
            part if total is None else (np.minimum if method == "tippett" else np.add)(total, part)
        )
    if total is None:
        return None
    if method == "stouffer":
        total /= np.sqrt(sum(sizes))
    independent = combine_pvalues(observed, method, weights=np.sqrt(sizes)).pvalue
    return Combined(np.array(sizes), np.array(observed), total, float(independent))
