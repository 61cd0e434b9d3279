"""Flexible terms: a spline of each number and skewed number's logarithm, and products of pairs.

They let a model absorb a curve that its formula misses. Everything that is learnt from the data
here is a sum over rows, so partitions of a table give the same terms as the whole.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Literal

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design.study import Variable
from mechtest.glm.linalg import Moments, row_blocks
from mechtest.glm.splines import BINS, Logarithm, Tails, bin_of, fill_curve, quartiles

MAX_COLUMNS = 200
MAX_LEVELS = 100  # a category with more has no product that would fit beside the rest


@dataclass(frozen=True, eq=False)
class Scale:
    """How a variable is standardised, and where its spline bends.

    For a category, ``center`` and ``spread`` have an entry for each level's indicator.
    ``knots`` is None for a variable that cannot be curved: a category, or a two-valued number.
    A skewed number has a ``logarithm`` too.
    """

    center: Floats
    spread: Floats
    knots: tuple[float, ...] | None = None
    logarithm: Logarithm | None = None

    @property
    def width(self) -> int:
        return max(len(self.center) - 1, 1)

    def standardise(self, values: Floats) -> Floats:
        """Shape (1, rows) for a number, and (levels, rows) for a category."""
        levels = len(self.center)
        raw = values if levels == 1 else values == np.arange(levels)[:, None]
        standard = raw - self.center[:, None]
        standard *= 1 / self.spread[:, None]
        return standard


@dataclass(frozen=True)
class Block:
    """Columns that are kept or left out together; ``variables`` are positions in the list."""

    kind: Literal["line", "curve", "logarithm", "product"]
    variables: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Flexible:
    """The recipe for flexible columns. It holds no row."""

    scales: tuple[Scale, ...] = ()
    blocks: tuple[Block, ...] = ()

    @classmethod
    def of(
        cls,
        scales: Sequence[Scale],
        lines: Iterable[int] | None = None,
        terms: Iterable[tuple[int, ...]] | None = None,
    ) -> Flexible:
        """The flexible terms of some variables. Every fit's are made here.

        ``lines`` are the variables that also enter as they are, and each of ``terms`` is one
        variable, for its curve, or two for their product. By default there are all of them.
        """
        positions = range(len(scales))
        blocks = [Block("line", (i,)) for i in (positions if lines is None else lines)]
        for term in every_term(positions) if terms is None else terms:
            if len(term) == 2:
                blocks.append(Block("product", term))
            elif scales[term[0]].knots is not None:
                blocks.append(Block("curve", term))
            if len(term) == 1 and scales[term[0]].logarithm:
                blocks.append(Block("logarithm", term))
        return cls(tuple(scales), tuple(blocks))

    def width_of(self, block: Block) -> int:
        first, last = self.scales[block.variables[0]], self.scales[block.variables[-1]]
        if block.kind == "curve":
            return 2 + len(first.knots or ())
        if block.kind == "logarithm" and first.logarithm:
            return 3 + len(first.logarithm.knots)
        return first.width * (last.width if block.kind == "product" else 1)

    @cached_property
    def spans(self) -> list[slice]:
        """Where each block is among the columns."""
        ends = itertools.accumulate(map(self.width_of, self.blocks), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @property
    def width(self) -> int:
        return self.spans[-1].stop if self.blocks else 0

    def names(self, standard: Sequence[Sequence[str]]) -> Iterator[str]:
        """For a plan, which has no logarithms: the columns' names, from the standardised ones'."""
        for block in self.blocks:
            each = [standard[position] for position in block.variables]
            if block.kind == "curve":
                knots = self.scales[block.variables[0]].knots or ()
                yield from (f"{each[0][0]}^{power}" for power in (2, 3))
                yield from (f"({each[0][0]} past {knot:g})^3" for knot in knots)
            else:
                yield from map("*".join, itertools.product(*each))

    def fill(self, out: Floats, variables: Sequence[Variable], rows: slice) -> None:
        """Write the columns of the given rows into ``out``, of shape (width, rows)."""
        standard = {
            i: self.scales[i].standardise(variables[i].values[rows])[: self.scales[i].width]
            for i in {i for block in self.blocks for i in block.variables}
        }
        for block, span in zip(self.blocks, self.spans, strict=True):
            first, last = standard[block.variables[0]], standard[block.variables[-1]]
            scale, part = self.scales[block.variables[0]], out[span]
            if block.kind == "product":
                np.multiply(first[:, None], last, out=part.reshape(len(first), len(last), -1))
            elif block.kind == "curve":
                fill_curve(part, first[0], scale.knots or ())
            elif block.kind == "logarithm" and scale.logarithm:
                part[0] = scale.logarithm(variables[block.variables[0]].values[rows])
                fill_curve(part[1:], part[0], scale.logarithm.knots)
            else:
                part[:] = first

    def scores(
        self, variables: Sequence[Variable], residual: Floats, rows: slice, counts: Floats | None
    ) -> Floats:
        """Sums, over the given rows, from which `within_budget` ranks blocks without building any.

        With z the standardised columns and e the residual: Σ e·z_j·z_k and Σ (e·z_j·z_k)², each
        with one more row for the cubes.
        """
        pairs = zip(self.scales, variables, strict=True)
        z = np.vstack([scale.standardise(variable.values[rows]) for scale, variable in pairs])
        square = z * z
        first = residual if counts is None else residual * counts
        second, cube = first * residual, square * z
        return np.array(
            [
                np.vstack([(z * first) @ z.T, cube @ first]),
                np.vstack([(square * second) @ square.T, (cube * cube) @ second]),
            ]
        )

    def within_budget(
        self,
        budget: int,
        scores: Callable[[], Iterable[Floats]],
        favoured: frozenset[int] = frozenset(),
    ) -> Flexible:
        """Keep the blocks that fit: those of ``favoured`` variables, then the highest scoring.

        ``scores`` reads the rows, for each residual's total `scores`, if there is a choice to make.
        """
        if self.width <= budget:
            return self
        squared = np.max([total**2 / np.maximum(spread, 1e-300) for total, spread in scores()], 0)
        ends = np.cumsum([0, *(len(scale.center) for scale in self.scales)])
        spans = [slice(*pair) for pair in itertools.pairwise(ends)]

        def priority(block: Block) -> tuple[bool, bool, float]:
            first, last = spans[block.variables[0]], spans[block.variables[-1]]
            score = squared[first, last].mean()
            if block.kind in ("curve", "logarithm"):
                score = (score + squared[-1, first].mean()) / 2
            return block.kind != "line", favoured.isdisjoint(block.variables), -score

        kept = set()
        for block in sorted(self.blocks, key=priority):
            if self.width_of(block) <= budget:
                budget -= self.width_of(block)
                kept.add(block)
        return replace(self, blocks=tuple(block for block in self.blocks if block in kept))


def every_term(*models: Iterable[Any]) -> list[tuple[Any, ...]]:
    """Each variable of some models, and then each pair of variables that are in the same one."""
    each = [sorted(variables) for variables in models]
    singles = {(name,) for names in each for name in names}
    pairs = {pair for names in each for pair in itertools.combinations(names, 2)}
    return [*sorted(singles), *sorted(pairs)]


def value_moments(variables: Sequence[Variable], counts: Floats | None) -> Moments:
    """The first thing to learn: the variables' means and spreads."""
    total = Moments.empty(len(variables))
    for rows in row_blocks(len(variables[0].values) if variables else 0, len(variables)):
        columns = np.array([variable.values[rows] for variable in variables], dtype=float)
        total += Moments.of(columns, None if counts is None else counts[rows])
    return total


def value_tails(variables: Sequence[Variable], counts: Floats | None) -> dict[int, Tails]:
    """And the tails of each number, by its position."""

    def own(values: Floats) -> Tails:
        blocks = row_blocks(len(values), 8)
        return reduce(
            add, (Tails.of(values[b], None if counts is None else counts[b]) for b in blocks)
        )

    return {i: own(variable.values) for i, variable in enumerate(variables) if not variable.levels}


def histogram(values: Floats, to_bins: Callable[[Floats], Ints], counts: Floats | None) -> Floats:
    tally = np.zeros(BINS)
    for rows in row_blocks(len(values), 8):
        tally += np.bincount(to_bins(values[rows]), None if counts is None else counts[rows], BINS)
    return tally


def histograms(variables: Sequence[Variable], moments: Moments, counts: Floats | None) -> Floats:
    """The second: for each variable, the rows in each level or in each of a fixed set of bins."""

    def own(variable: Variable, mean: float, scale: float) -> Floats:
        if variable.levels:
            return histogram(variable.values, lambda codes: codes.astype(int), counts)
        return histogram(variable.values, lambda values: bin_of(values - mean, scale), counts)

    return np.array(list(map(own, variables, moments.mean, moments.scale)))


def learn_scales(variables: Sequence[Variable], moments: Moments, tallies: Floats) -> list[Scale]:
    """Each variable's scale and knots, from their moments and histograms."""
    scales = []
    for variable, mean, scale, tally in zip(
        variables, moments.mean, moments.scale, tallies, strict=True
    ):
        if variable.levels:
            share = tally[: len(variable.levels)] / moments.count
            scales.append(Scale(share, np.sqrt(np.maximum(share * (1 - share), 1e-12))))
        else:
            scales.append(Scale(np.array([mean]), np.array([scale]), quartiles(tally)))
    return scales


def can_flex(variable: Variable) -> bool:
    return len(variable.levels) != 1 and len(variable.levels) <= MAX_LEVELS


def learn_flexible(
    variables: Sequence[Variable], residuals: Sequence[Floats], budget: int = MAX_COLUMNS
) -> Flexible:
    """All the terms of one model's variables in memory, each of which `can_flex`.

    Over ``budget`` columns, the blocks that best explain any of ``residuals`` are kept.
    """
    moments = value_moments(variables, None)
    every = Flexible.of(learn_scales(variables, moments, histograms(variables, moments, None)))
    blocks = list(row_blocks(len(residuals[0]), len(variables)))

    def scores(residual: Floats) -> Floats:
        return np.sum([every.scores(variables, residual[rows], rows, None) for rows in blocks], 0)

    return every.within_budget(budget, lambda: map(scores, residuals))


def flexible_matrix(
    variables: Sequence[Variable], residuals: Sequence[Floats], budget: int = MAX_COLUMNS
) -> Floats:
    """Those terms' columns, linear ones included but no constant, as (rows, columns)."""
    usable = [variable for variable in variables if can_flex(variable)]
    flexible = learn_flexible(usable, residuals, budget)
    out = np.empty((flexible.width, len(residuals[0])))
    flexible.fill(out, usable, slice(None))
    return out.T
