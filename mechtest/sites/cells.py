"""The tables of counts that a summary implies, and the rows in their small cells.

Each sum that is sent is of a product of two columns, and so of a few variables. Where those are
categories, the sum is a count, or a total over the people in one cell of their table.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design.columns import Column
from mechtest.sites.recipe import Evaluated, Recipe
from mechtest.sites.transforms import Transform

# The variables that a column or a sum multiplies together, sorted, each as often as its power.
# Each is a name and the function applied to it, which is "" for the variable itself.
Product = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class CellTable:
    """A cross-classification of the rows.

    Attributes
    ----------
    names
        The variables whose every value is a class.
    sparse
        Numbers that most rows have one value of, such as pack-years. Sums of those are sums over
        the other rows alone, which make a cell.
    solvable
        The most people in a cell whose values the cell's own sums could be solved for.
    numbers
        The other variables that are summed in each cell, with how many values of each those sums
        could tabulate. A number may have many values in all, and few within one cell.
    """

    names: tuple[str, ...]
    sparse: tuple[str, ...]
    solvable: int
    numbers: tuple[tuple[str, int], ...]


@dataclass(frozen=True, eq=False)
class SmallCells:
    """The variables of a table, and which rows are in a small cell of it."""

    names: tuple[str, ...]
    rows: Bools
    has_outcome: bool

    def __str__(self) -> str:
        return " by ".join(dict.fromkeys(self.names)) or "all rows"


def _parts(transform: Transform) -> Product:
    factor = transform.factor
    if transform.kind == "comparison":
        return ((factor.label, ""),)
    if transform.kind == "arithmetic":
        return ((factor.label, ""), *((name, "") for name in factor.columns))
    function = factor.label if transform.kind == "function" else ""
    return ((factor.columns[0], function),) * transform.power


@lru_cache(maxsize=32)
def _sums(recipe: Recipe, short: bool) -> frozenset[Product]:
    """What each sum in a summary is a product of."""
    transforms = recipe.formulas.transforms
    treatment, outcome = (
        _parts(transforms[formula.response.label]) if formula.response else ()
        for formula in recipe.formulas.pair
    )
    terms = [term for formula in recipe.formulas.pair for term in formula.terms]
    own = {(), treatment, *(sum((_parts(transforms[f]) for f in term), ()) for term in terms)}
    rest = {outcome}
    for block in recipe.flexible.blocks:
        parts = tuple((recipe.order[position], "") for position in block.variables)
        rest |= {parts * 2, parts * 3} if block.kind == "curve" else {parts}
    pairs = [*itertools.product(own if short else own | rest, own | rest), (outcome, outcome)]
    return frozenset(tuple(sorted(left + right)) for left, right in pairs)


@lru_cache(maxsize=256)
def _tables(
    recipe: Recipe, short: bool, kinds: tuple[tuple[str, int, bool], ...]
) -> tuple[CellTable, ...]:
    """``kinds`` has each variable's name, its number of values, and whether it is sparse."""
    sums = _sums(recipe, short)
    functions = Counter(name for name, function in {p for each in sums for p in each} if function)
    n_values = {name: count for name, count, _ in kinds}
    sparse = {name for name, _, is_sparse in kinds if is_sparse}
    outcome = _outcome_names(recipe)

    def tabulated(name: str, power: int) -> int:
        """The moments to the k-th give the whole table of a number with k + 1 values."""
        return (power + 1) * (1 + functions[name])

    within: dict[tuple[tuple[str, ...], tuple[str, ...]], set[Product]] = defaultdict(set)
    for product in sums:
        powers = Counter(name for name, _ in product)
        classes = [n for n, k in powers.items() if n_values[n] <= tabulated(n, k)]
        key = tuple(classes), tuple(n for n in powers if n in sparse and n not in classes)
        within[key].add(tuple(part for part in product if part[0] not in classes))

    tables = []
    for (names, thin), moments in sorted(within.items(), key=lambda item: item[0]):
        # Each person in a cell is an unknown for each number, and each sum is an equation.
        known = [m for m in moments if m and outcome.isdisjoint(name for name, _ in m)]
        numbers = {name for moment in known for name, _ in moment}
        solvable = max([len(known) // max(len(numbers), 1), *map(_single_power, moments)])
        highest: Counter[str] = Counter()
        for moment in moments:
            highest |= Counter(name for name, _ in moment)
        reach = tuple((name, tabulated(name, power)) for name, power in sorted(highest.items()))
        tables.append(CellTable(names, thin, solvable, reach))
    return tuple(tables)


def _outcome_names(recipe: Recipe) -> set[str]:
    formula = recipe.formulas.pair[1]
    assert formula.response is not None
    return {formula.response.label, *formula.own_columns}


def _single_power(moment: Product) -> int:
    return len(moment) if len(set(moment)) == 1 else 0


class Cells:
    """Finds the small cells among any of a site's rows."""

    def __init__(self, recipe: Recipe, rows: Evaluated, min_cell: int) -> None:
        self.recipe, self.min_cell = recipe, min_cell
        values: dict[str, Floats] = {n: c.values for n, c in rows.model_frame.table.columns.items()}
        # No table depends on how many more values than this a number has, so sites share them.
        transforms = recipe.formulas.transforms.values()
        functions = sum(transform.kind == "function" for transform in transforms)
        self.many = (max(map(len, _sums(recipe, False))) + 1) * (1 + functions) + 1
        self.categories = set(recipe.plan.levels)
        for label, transform in recipe.formulas.transforms.items():
            if transform.kind in ("comparison", "arithmetic"):
                column = rows.model_frame.value(transform.factor)
                assert isinstance(column, Column)
                values[label] = column.values
        self.codes = {name: np.unique(v, return_inverse=True)[1] for name, v in values.items()}

    def small(self, kept: Ints, short: bool) -> list[SmallCells]:
        """The tables in which some of the kept rows make a small cell."""
        if self.min_cell == 1:
            return []
        outcome = _outcome_names(self.recipe)
        return [
            SmallCells(names, rows, not outcome.isdisjoint(names))
            for names, rows in self._look(kept, short)
            if rows.any()
        ]

    def is_split(self, kept: Ints, short: bool, predictors: Floats) -> bool:
        """Whether some rounds' predictors, (rounds, kept rows), cut a small cell out of a table."""
        codes = np.unique(predictors.round(9), axis=1, return_inverse=True)[1].ravel()
        if self.min_cell == 1 or codes.max() + 1 == len(kept):
            return False
        return any(
            (inside & self._within(cell, codes, len(predictors) + 2)).any()
            for _, inside, cell in self._classify(kept, short)
        )

    def _look(self, kept: Ints, short: bool) -> Iterator[tuple[tuple[str, ...], Bools]]:
        tied = {name for name, each in self.codes.items() if each.max() + 1 < len(each)}
        for table, inside, cell in self._classify(kept, short):
            names, least = table.names + table.sparse, max(self.min_cell, table.solvable + 1)
            yield names, inside & (np.bincount(cell)[cell] < least)
            for name, reach in table.numbers:
                if names and name in tied:
                    yield (*names, name), inside & self._within(cell, self.codes[name][kept], reach)

    def _classify(self, kept: Ints, short: bool) -> Iterator[tuple[CellTable, Bools, Ints]]:
        """Each table, which of the kept rows add to its sums, and each row's cell."""
        codes = {name: each[kept] for name, each in self.codes.items()}
        kinds, unusual = [], {}
        for name, each in codes.items():
            counts = np.bincount(each)
            n_values = 2 if name in self.categories else int(np.count_nonzero(counts))
            if 2 * counts.max() > len(kept):
                unusual[name] = each != counts.argmax()
            kinds.append((name, min(max(n_values, 2), self.many), name in unusual))
        for table in _tables(self.recipe, short, tuple(kinds)):
            inside = np.ones(len(kept), dtype=bool)
            for name in table.sparse:
                inside &= unusual[name]
            yield table, inside, _cell_numbers(codes, table.names, len(kept)) * 2 + inside

    def _within(self, cell: Ints, codes: Ints, reach: int) -> Bools:
        """The rows that stand apart, within their cell, by their value of one number."""
        base, sizes = codes.max() + 1, np.bincount(cell)
        keys, group, counts = np.unique(
            cell * base + codes, return_inverse=True, return_counts=True
        )
        n_values, commonest = np.bincount(keys // base), np.zeros_like(sizes)
        np.maximum.at(commonest, keys // base, counts)
        others = sizes - commonest
        lopsided = (others < self.min_cell) & (commonest >= 3 * others)
        return (lopsided | (n_values <= reach))[cell] & (counts[group] < self.min_cell)


def _cell_numbers(codes: Mapping[str, Ints], names: tuple[str, ...], n_rows: int) -> Ints:
    cell: Ints = np.zeros(n_rows, dtype=np.intp)
    for name in names:
        cell = cell * (codes[name].max() + 1) + codes[name]
        if cell.max() > 16 * n_rows:
            cell = np.unique(cell, return_inverse=True)[1]
    return cell
