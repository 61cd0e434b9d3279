"""Traits of the environments, and taking out of their coefficients what those explain."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mechtest.arrays import Bools, Floats, Ints
from mechtest.glm.linalg import RANK_TOLERANCE, symmetric_power, transpose


@dataclass(frozen=True, eq=False)
class Traits:
    """Z: an indicator for each group of environments, and orthonormal columns beyond those.

    Groups are taken out one at a time, so there may be thousands. One group is a constant.
    """

    groups: Ints
    columns: Floats

    @classmethod
    def of(cls, groups: Ints, columns: Floats | None = None) -> Traits:
        """From any labels of groups and any columns. What is redundant is dropped."""
        alone = cls(np.unique(groups, return_inverse=True)[1], np.zeros((len(groups), 0)))
        if columns is None or not columns.size:
            return alone
        centred = columns - columns.mean(axis=0)
        lengths = np.linalg.norm(centred, axis=0)
        varies = lengths > 1e-12 * np.linalg.norm(columns, axis=0)
        left = alone.residuals(centred[:, varies] / lengths[varies])
        vectors, sizes, _ = np.linalg.svd(left, full_matrices=False)
        return cls(alone.groups, vectors[:, sizes > 1e-8])

    @classmethod
    def constant(cls, n_envs: int) -> Traits:
        return cls(np.zeros(n_envs, dtype=np.intp), np.zeros((n_envs, 0)))

    @cached_property
    def _sizes(self) -> Ints:
        return np.bincount(self.groups)

    @cached_property
    def _members(self) -> sparse.csr_array:
        count = len(self.groups)
        return sparse.csr_array((np.ones(count), (self.groups, np.arange(count))))

    @property
    def rank(self) -> int:
        """q."""
        return len(self._sizes) + self.columns.shape[1]

    @property
    def df(self) -> int:
        """K − q: the comparisons between environments that are left to test."""
        return len(self.groups) - self.rank

    def sums(self, values: Floats) -> Floats:
        """Each group's sum over the first axis."""
        if len(self._sizes) == 1:
            return values.sum(axis=0, keepdims=True)
        flat = values.reshape(len(values), -1)
        return np.asarray(self._members @ flat).reshape(len(self._sizes), *values.shape[1:])

    def residuals(self, values: Floats) -> Floats:
        """What least squares on Z leaves of the values, along their first axis."""
        flat = values.reshape(len(values), -1)
        left = flat - (self.sums(flat) / self._sizes[:, None])[self.groups]
        return (left - self.columns @ (self.columns.T @ left)).reshape(values.shape)

    def hat(self, first: Ints, second: Ints) -> Floats:
        """The entries of that fit's hat matrix, for some pairs of environments."""
        together = (self.groups[first] == self.groups[second]) / self._sizes[self.groups[first]]
        return together + np.einsum("ij,ij->i", self.columns[first], self.columns[second])

    def select(self, environments: Ints | Bools) -> Traits:
        return Traits.of(self.groups[environments], self.columns[environments])


class TraitRegression:
    """Generalised least squares of every coefficient on the traits, with the weights W_s."""

    def __init__(self, traits: Traits, weights: Floats) -> None:
        self.traits, self.weights = traits, weights
        count, size, _ = weights.shape
        z, width = traits.columns, traits.columns.shape[1]
        floor = RANK_TOLERANCE * float(np.einsum("sii->", weights)) / count
        self._group_inverse = symmetric_power(traits.sums(weights), -1, floor)[0]
        # How each group's mean moves with the columns' coefficients, (groups, terms, q·terms).
        crossed = traits.sums(weights[:, :, None] * z[:, None, :, None]).reshape(
            len(self._group_inverse), size, width * size
        )
        self._absorbed = self._group_inverse @ crossed
        self._pairs = (z[:, :, None] * z[:, None]).reshape(count, width**2)
        blocks = (self._pairs.T @ weights.reshape(count, -1)).reshape(width, width, size, size)
        information = blocks.transpose(0, 2, 1, 3).reshape(width * size, width * size)
        information = information - np.tensordot(crossed, self._absorbed, axes=([0, 1], [0, 1]))
        self._inverse = symmetric_power(information, -1, floor)[0]

    def residuals(self, values: Floats) -> Floats:
        """What the fit leaves of (environments, terms, columns)."""
        groups, z = self.traits.groups, self.traits.columns
        left = values - (self._group_inverse @ self.traits.sums(self.weights @ values))[groups]
        if not z.size or not values.size:
            return left
        moments = np.tensordot(z, self.weights @ left, axes=(0, 0))
        slopes = self._inverse @ moments.reshape(len(self._inverse), -1)
        fitted = np.tensordot(z, slopes.reshape(moments.shape), axes=1)
        return left - fitted + (self._absorbed @ slopes)[groups]

    @property
    def fitted_covariance(self) -> Floats:
        """The covariance of each environment's fitted coefficients."""
        groups, z = self.traits.groups, self.traits.columns
        (count, size, _), width = self.weights.shape, z.shape[1]
        moved = self._absorbed @ self._inverse
        by_group = self._group_inverse + moved @ transpose(self._absorbed)
        blocks = self._inverse.reshape(width, size, width, size).transpose(0, 2, 1, 3)
        by_columns = (self._pairs @ blocks.reshape(width**2, size**2)).reshape(count, size, size)
        mixed = np.einsum("sijk,sj->sik", moved.reshape(len(moved), size, width, size)[groups], z)
        return by_group[groups] + by_columns - mixed - transpose(mixed)
