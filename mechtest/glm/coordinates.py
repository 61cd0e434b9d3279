"""Orthonormal coordinates for a model, from cross-products alone.

In them the test cannot depend on units, origins or reference levels.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.errors import FormulaError
from mechtest.glm.index import INDEX
from mechtest.glm.linalg import (
    RANK_TOLERANCE,
    independent_columns,
    solve_in_order,
    symmetric_power,
    triangle,
)

REDUNDANT = "redundant given the other terms"
BETWEEN_ONLY = "constant, or fixed by other terms, within every environment"


@dataclass(frozen=True, eq=False)
class ModelColumns:
    """A model's columns, each as its coefficients on the working columns; the first of those is 1.

    ``flexible`` are candidates, which may overlap the terms and each other. ``responses`` has one
    column, or one for each level of a treatment with three or more. ``shared`` names the terms
    whose coefficients are common to all environments.
    """

    name: str
    term_names: tuple[str, ...]
    term_variables: tuple[frozenset[str], ...]
    terms: Floats
    flexible_variables: tuple[frozenset[str], ...]
    flexible: Floats
    responses: Floats
    shared: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Maps from the working columns to a model's F and N, with [F N]ᵀ[F N]/n = I.

    Attributes
    ----------
    design, flexible
        The maps to F and to N. N begins with what the shared terms add to F, and then the
        ``n_index`` columns of the index's spline.
    kept, shared, dropped
        The positions of the terms that F spans and of the shared ones, and why each other term
        was dropped.
    shared_overlap
        What was taken from those first columns of N to make them orthogonal to F, on F.
    to_terms
        Turns coefficients on F into coefficients on the kept terms.
    pooled
        The mean cross-products of the working columns over all rows.
    """

    columns: ModelColumns
    design: Floats
    flexible: Floats
    kept: Ints
    dropped: dict[str, str]
    to_terms: Floats
    pooled: Floats
    shared: Ints
    shared_overlap: Floats
    n_index: int

    @property
    def fitted(self) -> Ints:
        """The positions of all the terms that were not dropped."""
        return np.union1d(self.kept, self.shared)

    @property
    def constant(self) -> Floats:
        """A constant's coefficients on F, which are also the mean of F's rows."""
        return self.design.T @ self.pooled[0]

    @property
    def term_names(self) -> list[str]:
        return [self.columns.term_names[i] for i in self.kept]

    def project(self, columns: Floats) -> Floats:
        """The pooled least-squares coefficients on F of the given columns: Fᵀx/n."""
        return self.design.T @ (self.pooled @ columns)


def orthonormalise(grams: Floats, columns: ModelColumns) -> Coordinates:
    """Coordinates from each environment's cross-products of the working columns."""
    pooled = grams.sum(axis=0)
    pooled /= pooled[0, 0]
    used = np.flatnonzero(columns.terms.any(axis=1))
    values, vectors = np.linalg.eigh(pooled[np.ix_(used, used)])
    # These few rows have the same cross-products as the terms over all the real ones.
    rows = np.sqrt(np.maximum(values, 0))[:, None] * (vectors.T @ columns.terms[used])
    kept, factor = independent_columns(rows)
    if not len(kept):
        raise FormulaError(f"The formula for {columns.name} has no term that is not zero.")
    dropped = dict.fromkeys(np.delete(np.arange(rows.shape[1]), kept).tolist(), REDUNDANT)
    between = kept[_between_only(grams, np.linalg.solve(factor.T, columns.terms[:, kept].T).T)]
    dropped |= dict.fromkeys(between.tolist(), BETWEEN_ONLY)
    fitted = np.setdiff1d(kept, between)
    is_shared = np.array([columns.term_names[i] in columns.shared for i in fitted], dtype=bool)
    if is_shared.all():
        raise FormulaError(
            f"Every term in the model of {columns.name} is shared, so none is left to vary "
            "between environments. Keep its intercept."
        )
    kept, shared = fitted[~is_shared], fitted[is_shared]
    order, size = np.append(kept, shared), len(kept)
    if len(between) or len(shared):
        factor = triangle(rows[:, order])
    to_terms = np.linalg.inv(factor)
    basis = columns.terms[:, order] @ to_terms

    # A variable that never varies within an environment has no curve to learn there.
    gone = frozenset().union(*(columns.term_variables[i] for i in between))
    gone = gone.difference(*(columns.term_variables[i] for i in fitted))
    made_of = columns.flexible_variables
    is_index = np.array([each == INDEX for each in made_of], dtype=bool)
    usable = np.array([gone.isdisjoint(each) for each in made_of], dtype=bool)
    index = _beyond(basis, columns.flexible[:, is_index], pooled)
    others = _beyond(np.hstack([basis, index]), columns.flexible[:, usable & ~is_index], pooled)
    return Coordinates(
        columns,
        design=basis[:, :size],
        flexible=np.hstack([basis[:, size:], index, others]),
        kept=kept,
        dropped={columns.term_names[i]: reason for i, reason in sorted(dropped.items())},
        to_terms=to_terms[:size, :size],
        pooled=pooled,
        shared=shared,
        shared_overlap=factor[:size, size:] @ to_terms[size:, size:],
        n_index=index.shape[1],
    )


def _between_only(grams: Floats, design: Floats) -> Ints:
    """The columns that earlier ones span within every environment that has rows to tell."""
    size = design.shape[1]
    totals = grams[:, 0, 0]
    largest = design.T @ grams[totals.argmax()] @ design
    if symmetric_power(largest, 1)[1] == size:
        return np.zeros(0, dtype=int)
    within = (design.T @ grams @ design).transpose(1, 2, 0)
    floor = RANK_TOLERANCE * np.trace(within)
    _, estimable = solve_in_order(within, within[:, :0], floor)
    # Once an environment's rows are used up, every later column looks spanned.
    has_rows = np.cumsum(estimable, axis=0) < totals - 0.5
    return np.flatnonzero(~estimable.any(axis=1) & has_rows.any(axis=1))


def _beyond(design: Floats, candidates: Floats, pooled: Floats) -> Floats:
    """An orthonormal basis for what the candidates add to the design."""
    # Rank is judged against each column's size before the design is projected out of it.
    squares = np.einsum("ij,ij->j", candidates, pooled @ candidates)
    left = candidates[:, squares > 1e-20] / np.sqrt(squares[squares > 1e-20])
    for _ in range(2):  # the second sweep mends the first one's rounding
        left = left - design @ (design.T @ (pooled @ left))
        values, vectors = np.linalg.eigh(left.T @ pooled @ left)
        left = left @ (vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9]))
    return left
