"""Does a formula miss a curve? Score tests of the flexible terms, a variable or pair at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from mechtest.arrays import Floats
from mechtest.glm.index import INDEX
from mechtest.glm.linalg import symmetric_power
from mechtest.mechanism.sides import Mechanism
from mechtest.mechanism.within import regress

LEVEL = 0.01  # for all of a study's tests together
_MOST_FOUND = 3


@dataclass(frozen=True)
class Curve:
    """The test of one variable's spline, or of the product of two variables."""

    variables: tuple[str, ...]
    statistic: float
    df: int
    pvalue: float


def blocks_of(mechanism: Mechanism) -> dict[tuple[str, ...], Floats]:
    """For each variable and pair, an orthonormal basis, within N, of what it adds to F."""
    coordinates = mechanism.coordinates
    candidates, made_of = coordinates.columns.flexible, coordinates.columns.flexible_variables
    weighted = coordinates.pooled @ candidates
    sizes = np.sqrt(np.maximum(np.einsum("ij,ij->j", candidates, weighted), 1e-300))
    inside = coordinates.flexible.T @ weighted / sizes
    inside[: len(coordinates.shared)] = 0
    blocks = {}
    for variables in dict.fromkeys(filter(None, made_of) if len(inside) else ()):
        if variables == INDEX:
            continue
        own = inside[:, [each == variables for each in made_of]]
        vectors, lengths, _ = np.linalg.svd(own, full_matrices=False)
        if lengths[0] > 1e-4:
            blocks[tuple(sorted(variables))] = vectors[:, lengths > 1e-4]
    return blocks


def check_curves(
    mechanism: Mechanism, blocks: dict[tuple[str, ...], Floats], n_tests: int
) -> list[Curve]:
    """Test each block, with Bonferroni's adjustment for ``n_tests``.

    One missed curve shows in every block that resembles it. So once the strongest is found, the
    others are tested with it in the model.
    """
    if not blocks:
        return []
    products = mechanism.products
    grams = products.grams if products.decorrelated is None else products.decorrelated
    fit = regress(products, grams)
    own = fit.left[:, :-1] / (fit.dispersion * products.design_effect)[:, None, None]
    own_information, total = own[..., :-1], own.sum(axis=0)
    information, score = total[:, :-1], total[:, -1]
    floor = 1e-7 * float(np.abs(information).max())
    disagreement = own[..., -1] - own_information @ (
        symmetric_power(information, -1, floor)[0] @ score
    )

    def test(variables: tuple[str, ...], basis: Floats) -> Curve:
        unroot, rank = symmetric_power(basis.T @ information @ basis, -0.5, floor)
        white = basis @ unroot
        # Where the noise differs from row to row the score varies more than the model says, and
        # so do the environments' own scores about the others' fit. The larger variance is used.
        others = 1.001 * np.eye(len(unroot)) - white.T @ own_information @ white
        apart = np.linalg.solve(others, (disagreement @ white)[..., None])[..., 0]
        variances, directions = np.linalg.eigh(apart.T @ apart)
        statistic = float((score @ white @ directions) ** 2 @ (1 / np.maximum(variances, 1)))
        pvalue = min(float(chdtrc(rank, statistic)) * n_tests, 1.0) if rank else 1.0
        return Curve(variables, statistic, int(rank), pvalue)

    def given(
        basis: Floats, blocks: dict[tuple[str, ...], Floats]
    ) -> dict[tuple[str, ...], Floats]:
        inverse = symmetric_power(basis.T @ information @ basis, -1, floor)[0]
        taken = basis @ inverse @ basis.T @ information
        return {name: block - taken @ block for name, block in blocks.items()}

    blocks = given(np.eye(len(score), len(mechanism.coordinates.shared)), blocks)
    found: list[Curve] = []
    while True:
        curves = sorted(map(test, blocks, blocks.values()), key=lambda c: (c.pvalue, -c.statistic))
        if len(found) == _MOST_FOUND - 1 or not curves or curves[0].pvalue > LEVEL:
            return found + curves
        found.append(curves[0])
        blocks = given(blocks.pop(curves[0].variables), blocks)
