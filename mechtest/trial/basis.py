"""The columns of a working model, freed from the units and coding of what they are made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats
from mechtest.glm.linalg import independent_columns
from mechtest.glm.moments import row_blocks

# A flexible term that repeats one of the formula's differs from it by magnified rounding error.
_REPEAT = 1e-7


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal columns: a constant, the rest of the ``n_free`` that are not shrunk, others."""

    matrix: Floats
    n_free: int


def orthonormal_basis(n_rows: int, free: Sequence[Floats], shrunk: Sequence[Floats] = ()) -> Basis:
    """A basis, with mean squares of 1, for a constant and the columns that add to earlier ones."""
    columns = [np.ones(n_rows), *free, *shrunk]
    means = np.array([0.0, *(column.mean() for column in columns[1:])])
    runs = list(row_blocks(n_rows, len(columns)))

    def centred(rows: slice) -> Floats:
        return np.array([column[rows] for column in columns]).T - means

    kept, factor = independent_columns(np.vstack([np.linalg.qr(centred(r), "r") for r in runs]))
    distinct = np.abs(factor.diagonal()) > _REPEAT * np.linalg.norm(factor, axis=0)
    kept, factor = kept[distinct], np.asarray(np.linalg.qr(factor[:, distinct], "r"))
    rotation = np.zeros((len(columns), len(kept)))
    rotation[kept] = np.linalg.inv(factor) * np.sign(factor.diagonal()) * np.sqrt(n_rows)
    matrix = np.empty((n_rows, len(kept)))
    for rows in runs:
        np.matmul(centred(rows), rotation, out=matrix[rows])
    return Basis(matrix, int(np.count_nonzero(kept <= len(free))))
