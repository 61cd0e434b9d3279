"""Working models: regressions whose flexible terms are shrunk as far as the data allow.

Their coefficients are never reported. They only have to predict, also from few rows, a rare
outcome or separated arms, so every fit is penalised and none can fail.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from mechtest.arrays import Floats, Ints
from mechtest.glm.linalg import independent_columns, row_blocks

# Prior variances of a flexible coefficient, in units of the dispersion. The columns have unit
# variance, so one grid suits all data.
_PRIOR_VARIANCES = np.logspace(-9, 2, 67)
# A prior SD of 5 logits per SD of a formula's term keeps a separated fit finite and is
# otherwise not felt. A linear fit needs only enough to be solvable.
_LOGISTIC_RIDGE = 1 / 25
_LINEAR_RIDGE = 1e-7
_SHRINKAGE_UPDATES = 4
_MAX_EASING = 10.0
_MAX_STEPS = 50
_MAX_LOGIT = 25.0


@dataclass(frozen=True, eq=False)
class WorkingFit:
    """A fitted model, with what is needed to carry its estimation error into a test.

    Attributes
    ----------
    mean, slope
        The prediction μ for every row, fitted or not, and dμ/dη.
    score, leverage
        κ(y − μ) and κμ′zᵀH⁻¹z, for fitting weights κ; zero outside the fitted rows.
    bread
        H⁻¹, the inverse of the penalised information.
    """

    design: Floats
    mean: Floats
    slope: Floats
    score: Floats
    leverage: Floats
    bread: Floats


def fit_working(
    basis: OrthonormalDesign, response: Floats, weights: Floats, *, binary: bool
) -> WorkingFit:
    """Fit a logistic or linear model to the rows of positive weight, and predict all rows."""
    rows = np.flatnonzero(weights > 0)
    design, y, kappa = _take(basis.matrix, rows), response[rows], weights[rows]
    # These weights say which rows matter, not how precise they are. Scaled to sum to the
    # effective number of rows, they claim no more information than there is.
    kappa = kappa * kappa.sum() / (kappa @ kappa)
    solve = _fit_logistic if binary else _fit_linear
    coefficients, bread = solve(design, y, kappa, basis.n_free)

    predictor = basis.matrix @ coefficients
    mean = expit(predictor.clip(-_MAX_LOGIT, _MAX_LOGIT)) if binary else predictor
    slope = mean * (1 - mean) if binary else np.ones_like(mean)
    score, leverage = np.zeros((2, len(mean)))
    score[rows] = kappa * (y - mean[rows])
    spread = [
        np.einsum("ij,ij->i", design[b] @ bread, design[b]) for b in row_blocks(*design.shape)
    ]
    leverage[rows] = kappa * slope[rows] * np.concatenate(spread)
    return WorkingFit(basis.matrix, mean, slope, score, leverage, bread)


def _take(matrix: Floats, rows: Ints) -> Floats:
    """The given rows, without a copy where they are consecutive, as a study's or an arm's are."""
    consecutive = rows[-1] - rows[0] + 1 == len(rows)
    return matrix[rows[0] : rows[-1] + 1] if consecutive else matrix[rows]


def _information(design: Floats, weights: Floats) -> Floats:
    total = np.zeros((design.shape[1],) * 2)
    for block in row_blocks(*design.shape):
        scaled = design[block] * np.sqrt(weights[block])[:, None]
        total += scaled.T @ scaled
    return total


def _ridge(n_columns: int, size: float) -> Floats:
    """A penalty that spares the constant, so that the outcome's origin does not matter."""
    return np.r_[0.0, np.full(n_columns - 1, size)]


def _fit_linear(design: Floats, y: Floats, kappa: Floats, n_free: int) -> tuple[Floats, Floats]:
    centre = np.average(y, weights=kappa)
    information = _information(design, kappa)
    moment = design.T @ (kappa * (y - centre))
    penalty = _ridge(len(moment), _LINEAR_RIDGE)
    if n_free < len(moment):
        explained, gain, cost = _evidence(information + np.diag(penalty), moment, n_free)
        total = kappa @ (y - centre) ** 2
        left = np.maximum(total - explained - gain, 1e-12 * total + np.finfo(float).tiny)
        evidence = -max(kappa.sum() - n_free, 0) * np.log(left) - cost
        penalty[n_free:] = _shrinkage(evidence)
    bread = np.linalg.inv(information + np.diag(penalty))
    coefficients = np.linalg.solve(information + np.diag(penalty), moment)
    coefficients[0] += centre
    return coefficients, bread


def _fit_logistic(design: Floats, y: Floats, kappa: Floats, n_free: int) -> tuple[Floats, Floats]:
    coefficients = np.zeros(design.shape[1])
    coefficients[0] = logit((kappa @ y + 0.5) / (kappa.sum() + 1))
    # The constant is penalised too: an arm may have no events.
    penalty = np.full(len(coefficients), _LOGISTIC_RIDGE)
    coefficients[:n_free], bread = _newton(
        design[:, :n_free], y, kappa, coefficients[:n_free], penalty[:n_free], n_free
    )
    if n_free == len(coefficients):
        return coefficients, bread
    return _newton(design, y, kappa, coefficients, penalty, n_free)


def _newton(
    design: Floats, y: Floats, kappa: Floats, coefficients: Floats, penalty: Floats, n_free: int
) -> tuple[Floats, Floats]:
    """Penalised logistic regression, with the shrinkage chosen during the first steps."""
    penalty = penalty.copy()

    def loss(beta: Floats, eta: Floats) -> float:
        softplus = np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))
        return float(kappa @ (softplus - y * eta) + penalty @ beta**2 / 2)

    predictor = design @ coefficients
    for count in range(_MAX_STEPS):
        mean = expit(predictor)
        information = _information(design, kappa * mean * (1 - mean))
        score = design.T @ (kappa * (y - mean))
        if n_free < len(penalty) and count < _SHRINKAGE_UPDATES:
            moment = score + information @ coefficients
            steadied = information + _LOGISTIC_RIDGE * np.eye(len(penalty))
            _, gain, cost = _evidence(steadied, moment, n_free)
            penalty[n_free:] = max(_shrinkage(gain - cost), _LOGISTIC_RIDGE)
        bread = np.linalg.inv(information + np.diag(penalty))
        gradient = score - penalty * coefficients
        step = bread @ gradient
        if gradient @ step < 1e-6:
            return coefficients + step, bread
        before, change = loss(coefficients, predictor), design @ step
        while loss(coefficients + step, predictor + change) > before and gradient @ step > 1e-9:
            step, change = step / 2, change / 2
        coefficients, predictor = coefficients + step, predictor + change
    return coefficients, bread


def _shrinkage(evidence: Floats) -> float:
    """The penalty, from twice the log marginal likelihood of each prior variance.

    The likeliest one predicts best, but leaves part of a real curve unfitted, and a test would
    take that part for a gap. So it is eased by the log likelihood ratio in favour of any curve.
    """
    best = np.argmax(evidence)
    easing = np.clip((evidence[best] - evidence[0]) / 2, 1, _MAX_EASING)
    return float(1 / (_PRIOR_VARIANCES[best] * easing))


def _evidence(information: Floats, moment: Floats, n_free: int) -> tuple[float, Floats, Floats]:
    """The parts of the marginal likelihood, for each candidate prior variance τ.

    These are the sum of squares that the free terms explain; what the shrunk terms add,
    Σt²τ/(1 + τλ); and what they cost, Σlog(1 + τλ), where λ and t are the eigenvalues and the
    rotated moments of the shrunk terms once the free ones are projected out.
    """
    free, shrunk = slice(n_free), slice(n_free, None)
    solved = np.linalg.solve(
        information[free, free], np.column_stack([information[free, shrunk], moment[free]])
    )
    removed = information[shrunk, free] @ solved
    eigenvalues, vectors = np.linalg.eigh(information[shrunk, shrunk] - removed[:, :-1])
    rotated = (moment[shrunk] - removed[:, -1]) @ vectors
    inflation = 1 + np.outer(_PRIOR_VARIANCES, eigenvalues.clip(0))
    gain = _PRIOR_VARIANCES * (rotated**2 / inflation).sum(axis=1)
    return float(moment[free] @ solved[:, -1]), gain, np.log(inflation).sum(axis=1)


# A flexible term that repeats one of the formula's differs from it by magnified rounding error.
_REPEAT = 1e-7


@dataclass(frozen=True, eq=False)
class OrthonormalDesign:
    """Orthonormal columns: a constant, the rest of the ``n_free`` that are not shrunk, others."""

    matrix: Floats
    n_free: int


def orthonormal_design(
    n_rows: int, free: Sequence[Floats], shrunk: Sequence[Floats] = ()
) -> OrthonormalDesign:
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
    return OrthonormalDesign(matrix, int(np.count_nonzero(kept <= len(free))))
