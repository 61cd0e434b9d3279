"""Ridge regression in a basis where every amount of shrinkage costs the same to apply."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mechtest.arrays import Floats

_NEGLIGIBLE = 1e-9  # a mean square, for columns of about unit size
_RIDGES = np.logspace(-9, 4, 40)


def _orthonormal(columns: Floats) -> tuple[Floats, Floats]:
    """Orthonormal columns with the same span, and the sum of squares along each."""
    sizes, directions = np.linalg.eigh(columns.T @ columns)
    kept = sizes > _NEGLIGIBLE * len(columns)
    return columns @ (directions[:, kept] / np.sqrt(sizes[kept])), sizes[kept]


@dataclass(frozen=True, eq=False)
class Smoother:
    """Orthonormal columns, and the penalty on each for one unit of ridge."""

    basis: Floats
    penalty: Floats

    @classmethod
    def unpenalised(cls, columns: Floats) -> Smoother:
        """Least squares on columns that may be redundant."""
        basis, _ = _orthonormal(columns)
        return cls(basis, np.zeros(basis.shape[1]))

    def with_shrunk(self, columns: Floats) -> Smoother:
        """This regression with penalised columns added. They are overwritten."""
        columns -= self.basis @ (self.basis.T @ columns)
        added, sizes = _orthonormal(columns)
        return Smoother(np.hstack([self.basis, added]), np.r_[self.penalty, 1 / sizes])

    def fit(
        self, targets: Floats | sparse.csr_array, ridge: float | None = None, *, least_df: float = 0
    ) -> tuple[Floats, Floats]:
        """The share of each basis column that the regression takes out, and the coefficients.

        By default the ridge is that of highest restricted likelihood, if all the targets had one
        noise variance. It is lowered, if it can be, until the regression spends ``least_df``.
        """
        products = (targets.T @ self.basis).T
        ridges = _RIDGES * len(self.basis) if ridge is None else np.array([ridge])
        ratios = np.multiply.outer(ridges, self.penalty)
        shares, shrunk = 1 / (1 + ratios), self.penalty > 0
        total = (targets * targets).sum()
        left = np.maximum(total - shares @ np.square(products).sum(axis=1), 1e-12 * total)
        df = len(self.basis) - np.count_nonzero(~shrunk)
        likeliest = np.argmin(df * np.log(left) + np.log1p(1 / ratios[:, shrunk]).sum(axis=1))
        rich_enough = np.count_nonzero(shares[1:].sum(axis=1) >= least_df)
        best = shares[min(int(likeliest), int(rich_enough))]
        return best, best[:, None] * products

    def residuals(self, targets: Floats, shares: Floats) -> Floats:
        return targets - self.basis @ (shares[:, None] * (self.basis.T @ targets))

    def residual_spread(self, shares: Floats) -> Floats:
        """Each residual's SD as a share of the noise's, which is small where leverage is high."""
        taken = np.einsum("ij,ij,j->i", self.basis, self.basis, shares * (2 - shares))
        return np.sqrt(np.maximum(1 - taken, 1e-8))[:, None]
