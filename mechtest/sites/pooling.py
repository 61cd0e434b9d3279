"""The sites' sums, moved onto one set of working columns, as a pooled fit would have them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.effects import unit_change
from mechtest.glm.linalg import Moments, transpose
from mechtest.glm.working import WorkingColumns
from mechtest.sites.recipe import Recipe
from mechtest.sites.summaries import Summary, Sums


class Pool:
    """The summaries of one round.

    Attributes
    ----------
    total
        The moments of the columns that were sent, over all sites.
    working, grams
        The working columns, and each site's unweighted cross-products of them.
    """

    def __init__(self, recipe: Recipe, summaries: Sequence[Summary]) -> None:
        self.recipe = recipe
        own = [summary.sums.moments(recipe.n_own) for summary in summaries]
        self.means = np.array([each.mean for each in own])
        self.total: Moments = reduce(add, own)
        self.working = _working_columns(recipe, self.total)
        width, to_table = recipe.layout.width, recipe.to_table

        # The working columns after the constant are ``_forth @ (sent columns - _origin)``.
        self._forth = np.zeros((self.working.width, len(recipe.names)))
        self._forth[1 : 1 + width] = self.working.whiten @ to_table
        self._forth[1 + width :, recipe.n_own : -1] = np.eye(recipe.flexible.width)
        self._back = np.zeros(self._forth.shape[::-1])
        self._back[:, 1 : 1 + width] = self.working.unwhiten[to_table.argmax(axis=0)]
        self._back[recipe.n_own : -1] = np.eye(self.working.width)[1 + width :]
        self._origin = self.total.mean * to_table.any(axis=0)
        self.grams = _grams(own, self._forth, self._origin)

    def weighted_grams(self, sums: Sequence[Sums]) -> Floats:
        """Each site's cross-products of √w·[working columns, z], from a later round.

        The working response z is sent in the outcome's place. No model's terms have any of the
        outcome in them, so that may be taken to be at its mean.
        """
        forth, origin = np.pad(self._forth, ((0, 1), (0, 0))), self._origin.copy()
        forth[:, -1], origin[-1] = np.eye(len(forth))[-1], 0
        return _grams([each.moments(self.recipe.n_own) for each in sums], forth, origin)

    def to_sites(self, coefficients: Floats) -> Floats:
        """Each site's coefficients on the working columns, as a step of its question."""
        constants = np.einsum("si,si->s", coefficients, self._centres())
        return np.column_stack([constants, coefficients @ self._forth[:, :-1]])

    def from_sites(self, steps: Floats) -> Floats:
        """The inverse of `to_sites`."""
        coefficients = steps[:, 1:] @ self._back[:-1]
        coefficients[:, 0] = steps[:, 0] - np.einsum("si,si->s", coefficients, self._centres())
        return coefficients

    def _centres(self) -> Floats:
        return _working_means(self.means, self._forth, self._origin)

    def unit_change(self) -> Floats | None:
        """The outcome terms' mean change for a unit of treatment, if the means determine it.

        It is the mean over made-up rows, weighted to have the sites' means. Where two such
        weightings disagree, it depends on more than was sent.
        """
        made_up = self.recipe.made_up
        columns = self.recipe.columns(made_up.study)[:-1]
        center, spread = columns.mean(axis=1), columns.std(axis=1)
        spread[spread == 0] = 1
        rows = np.vstack([np.ones(columns.shape[1]), (columns - center[:, None]) / spread[:, None]])
        means = np.append(1, (self.total.mean[:-1] - center) / spread)
        changes = []
        for half in np.arange(rows.shape[1]) % 2 == np.array([[0], [1]]):
            weights = np.zeros(rows.shape[1])
            weights[half] = np.linalg.lstsq(rows[:, half], means, rcond=1e-11)[0]
            if not np.allclose(rows @ weights, means, atol=1e-6):
                weights = half / half.sum()
            response = made_up.study.treatment.response
            changes.append(
                unit_change(made_up.model_frame, *self.recipe.formulas.pair, response, weights)
            )
        if changes[0] is None or changes[1] is None:
            return None
        return changes[0] if np.allclose(changes[0], changes[1], rtol=1e-6, atol=0) else None


def _working_columns(recipe: Recipe, total: Moments) -> WorkingColumns:
    pick = recipe.to_table
    mean = np.where(pick.any(axis=1), pick @ total.mean, 1.0)
    table = Moments(total.count, mean, pick @ total.scatter @ pick.T)
    return WorkingColumns.of(recipe.layout, table, recipe.flexible, from_sums=True)


def _working_means(means: Floats, forth: Floats, origin: Floats) -> Floats:
    working = (means - origin) @ forth.T
    working[:, 0] = 1
    return working


def _grams(moments: Sequence[Moments], forth: Floats, origin: Floats) -> Floats:
    means = _working_means(np.array([each.mean for each in moments]), forth, origin)[:, :, None]
    counts = np.array([each.count for each in moments])[:, None, None]
    scatters = forth @ np.array([each.scatter for each in moments]) @ forth.T
    return (scatters + transpose(scatters)) / 2 + counts * means * transpose(means)
