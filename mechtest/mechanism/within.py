"""Within environments: each one's coefficients and precision, and the curve that all share.

Everything here starts from the cross-products of √w·[F N z], where F is the formula's design, N
the flexible terms and z the working response. No row is needed.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.errors import DataError
from mechtest.glm.linalg import symmetric_power, transpose
from mechtest.mechanism.dispersion import dispersions

# With more flexible columns than this, shrinking leaves much of the treatment's curve in the
# shifts. The outcome's own curve leaks the same way, and its error would drown the directed test.
_MANY_COLUMNS = 100


@dataclass(frozen=True, eq=False)
class SiteProducts:
    """One response's cross-products, with an entry in each array for every environment.

    Attributes
    ----------
    grams, n_terms
        The cross-products of √w·[F N z], and the number of columns in F.
    constant
        A constant's coefficients on F.
    design_effect
        Kish's, under sampling weights.
    decorrelated, clustered
        With clusters: the cross-products for generalised least squares, and the covariance of
        Fᵀz in units of the dispersion. ``intraclass`` is the correlation behind both.
    lacks_curve
        The environments whose NᵀN and Nᵀz are not known. They are corrected for the shared
        curve, and say nothing about it.
    n_free
        So many first columns of N are not shrunken: the formula's own shared terms, and sometimes
        the index's spline.
    """

    name: str
    grams: Floats
    n_terms: int
    sizes: Floats
    free_dispersion: bool
    design_effect: Floats
    constant: tuple[float, ...]
    decorrelated: Floats | None = None
    clustered: Floats | None = None
    intraclass: float | None = None
    lacks_curve: Bools | None = None
    n_free: int = 0

    def select(self, environments: Ints | Bools) -> SiteProducts:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {k: v[environments] for k, v in values.items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Regression:
    """[N z] regressed on F within each environment, with one unpenalised curve for all.

    Attributes
    ----------
    inverse, rank, slopes, left
        G⁺, its rank, [B b] = G⁺Fᵀ[N z], and R, the cross-products of what is left of [N z].
    curve, curve_inverse
        The unpenalised δ, and (ΣR^NN)⁺.
    df, dispersion
        Rows less rank, and φ.
    """

    inverse: Floats
    rank: Ints
    slopes: Floats
    left: Floats
    curve: Floats
    curve_inverse: Floats
    df: Floats
    dispersion: Floats


def residual_squares(left: Floats, curve: Floats) -> Floats:
    """Each environment's residual sum of squares, under the given shared curve."""
    contrast = np.append(-curve, 1.0)
    return np.maximum(left @ contrast @ contrast, 0)


def regress(products: SiteProducts, grams: Floats) -> Regression:
    """Regress within environments, from the plain or the decorrelated cross-products."""
    p = products.n_terms
    inverse, rank = symmetric_power(grams[:, :p, :p], -1)
    slopes = inverse @ grams[:, :p, p:]
    left = grams[:, p:, :p] @ slopes
    np.subtract(grams[:, p:, p:], left, out=left)
    df = np.maximum(products.sizes - rank, 0)
    left[df == 0] = 0
    if products.lacks_curve is not None:
        left[products.lacks_curve, :-1] = left[products.lacks_curve, :, :-1] = 0
    pooled = left.sum(axis=0)
    # N is orthonormal over all rows, so a direction this small within environments is rounding.
    floor = 1e-7 * grams[:, 0, 0].sum()
    curve_inverse, curve_rank = symmetric_power(pooled[:-1, :-1], -1, floor)
    curve = curve_inverse @ pooled[:-1, -1]
    dispersion: Floats = np.ones(len(grams))
    if products.free_dispersion:
        squares = residual_squares(left, curve)
        spare = df.sum() - curve_rank
        _check_noise(products, spare, squares.sum() / max(grams[:, -1, -1].sum(), 1e-300))
        own_df = df * (spare / df.sum())
        estimates = slopes[:, :, -1] - slopes[:, :, :-1] @ curve
        dispersion = dispersions(
            products.sizes, squares, own_df, grams[:, :p, :p], estimates, products.constant
        )
    return Regression(inverse, rank, slopes, left, curve, curve_inverse, df, dispersion)


def _check_noise(products: SiteProducts, spare_rows: float, unexplained: float) -> None:
    if spare_rows < 1:
        raise DataError(
            f"No environment has rows to spare for the {products.n_terms} terms in the model of "
            f"{products.name}, so its noise cannot be estimated. Use fewer terms, or larger "
            "environments."
        )
    if unexplained < 1e-10:
        raise exact_fit(products.name)


def exact_fit(name: str) -> DataError:
    return DataError(
        f"Within each environment {name} is an exact function of the variables in its formula, "
        "with no noise, so there is nothing to test. Remove the variable that determines it."
    )


@dataclass(frozen=True, eq=False)
class Within:
    """Each environment's coefficients on F, corrected for the shared curve.

    Attributes
    ----------
    estimates, precision
        γ̂ and H, which is singular where an environment cannot estimate every term.
    inverse, rank, df, dispersion, squares
        G⁺, its rank, rows less rank, φ, and the residual sum of squares under δ.
    curve, curve_root, leakage
        δ; a square root of its covariance V*; and B, by which its error enters γ̂.
    information, score
        J and t, the evidence for δ before shrinkage: tᵀJ⁺t tests the formula's shape.
    curve_gain
        Turns any response's pooled Nᵀz, net of F, into its δ. That is shrunken as this one's is,
        unless N has many columns.
    """

    estimates: Floats
    precision: Floats
    inverse: Floats
    rank: Ints
    df: Floats
    dispersion: Floats
    squares: Floats
    curve: Floats
    curve_root: Floats
    leakage: Floats
    information: Floats
    score: Floats
    curve_gain: Floats


def fit_within(products: SiteProducts) -> Within:
    p = products.n_terms
    plain = regress(products, products.grams)
    efficient = plain
    information = products.grams[:, :p, :p]
    if products.decorrelated is not None and products.clustered is not None:
        efficient = regress(products, products.decorrelated)
        information = information @ symmetric_power(products.clustered, -1)[0] @ information
    noise = (efficient.dispersion * products.design_effect)[:, None, None]
    evidence = efficient.left[:, :-1] / noise
    floor = 1e-7 * float(products.grams[:, 0, 0] @ (1 / noise.ravel()))
    curve, covariance, curve_root = _shared_curve(evidence, floor, products.n_free)
    leakage, pooled = plain.slopes[:, :, :-1], evidence.sum(axis=0)
    gain = plain.curve_inverse
    if len(curve) <= _MANY_COLUMNS:
        gain = covariance @ pooled[:, :-1] @ gain
    return Within(
        estimates=plain.slopes[:, :, -1] - leakage @ curve,
        precision=information / noise,
        inverse=plain.inverse,
        rank=plain.rank,
        df=plain.df,
        dispersion=efficient.dispersion,
        squares=residual_squares(plain.left, curve),
        curve=curve,
        curve_root=curve_root,
        leakage=leakage,
        information=pooled[:, :-1],
        score=pooled[:, -1],
        curve_gain=gain,
    )


def _shared_curve(evidence: Floats, floor: float, n_free: int) -> tuple[Floats, Floats, Floats]:
    """δ, V_δ and a root of V*, from each [J_s t_s].

    The first ``n_free`` coefficients have a flat prior, and the others N(0, τI).
    """
    own, scores = evidence[:, :, :-1], evidence[:, :, -1]
    information, score, size = own.sum(axis=0), scores.sum(axis=0), scores.shape[1]
    covariance = np.zeros((size, size))
    covariance[:n_free, :n_free] = symmetric_power(information[:n_free, :n_free], -1, floor)[0]
    # A step in the shrunken coefficients, with the free ones refitted.
    steps = (np.eye(size) - covariance @ information)[:, n_free:]
    values, vectors = np.linalg.eigh(steps.T @ information @ steps)
    values, vectors = np.where(values > floor, values, 0.0), steps @ vectors
    rotated = (score @ vectors) * (values > 0)
    prior = _prior_variance(values[values > 0], rotated[values > 0])
    if not prior and not n_free:
        return np.zeros(size), covariance, np.zeros((size, 0))
    variance = prior / (1 + prior * values)
    curve = covariance @ score + vectors @ (variance * rotated)
    covariance += (vectors * variance) @ vectors.T
    # δ's error is read from how far leaving out each environment would move it. Unlike the
    # model's own covariance, that holds where the noise differs from row to row.
    system = own @ -covariance
    system += np.eye(size) * (1 + 1e-6 * bool(n_free))  # One alone may know of a free term.
    moves = np.linalg.solve(system, (scores - own @ curve)[..., None])[..., 0] @ covariance
    spread = (vectors * (variance / (1 + prior * values))) @ vectors.T + transpose(moves) @ moves
    return curve, covariance, symmetric_power(spread, 0.5)[0]


def _prior_variance(information: Floats, score: Floats) -> float:
    """The τ with the highest marginal likelihood. A grid, as there can be several peaks."""
    if not len(information):
        return 0.0
    low, high = 1e-3 / information.max(), float(np.max((score / information) ** 2))
    if high <= low:
        return 0.0
    grid = low * np.exp(np.arange(0, np.log(high / low) + 0.1, 0.1))[:, None]
    growth = 1 + grid * information
    gain = (score**2 * grid / growth - np.log(growth)).sum(axis=1)
    return float(grid[gain.argmax(), 0]) if gain.max() > 0 else 0.0
