"""The pooled state of each transform and statistic that a formula may use on partitions.

Each function here takes the options of the call that it stands for, and is a `Learner`. A spline
is then built by the engine itself, with its knots and bounds spelt out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from mechtest.arrays import Floats
from mechtest.design.extent import Extent
from mechtest.design.partitions.quantiles import Learner, quantiles
from mechtest.design.scope import Learnt


@dataclass(frozen=True)
class OfDistinct:
    """Asks that a learner be run on the distinct values instead of on the rows."""

    learner: Learner[Any]


def _shifted(function: Any, values: Any, center: Any, scale: Any) -> Any:
    return (values - center) / scale


def _spelt_out(function: Any, values: Any, /, **options: Any) -> Any:
    return function(values, **options)


def _scale(center: Any = True, scale: Any = True, ddof: float = 1) -> Learner[Learnt]:
    extent = yield Extent.of
    if isinstance(center, bool):
        center = extent.mean if center else 0.0
    if scale is True:
        squares = extent.scatter + extent.count * (extent.mean - center) ** 2
        scale = np.sqrt(squares / (extent.count - ddof))
    return Learnt(partial(_shifted, center=center, scale=1.0 if scale is False else scale))


def _standardize(center: Any = True, rescale: Any = True, ddof: float = 0) -> Learner[Learnt]:
    return _scale(center, rescale, ddof)


def _patsy_standardize(center: Any = True, rescale: Any = True, ddof: float = 0) -> Learner[Learnt]:
    """Unlike formulaic, patsy scales by the deviation about the mean even without centring."""
    extent = yield Extent.of
    scale = extent.deviation(ddof) if rescale else 1.0
    return Learnt(partial(_shifted, center=extent.mean if center else 0.0, scale=scale))


@dataclass(frozen=True, eq=False)
class _Triangle:
    """The R of a QR decomposition, which has twice the digits of the cross-products."""

    factor: Floats

    @classmethod
    def of_powers(cls, values: Floats, counts: Floats | None, of: Extent, degree: int) -> _Triangle:
        powers = np.vander((values - of.mean) / (of.deviation() or 1), degree + 1, increasing=True)
        rows = powers if counts is None else powers * np.sqrt(counts)[:, None]
        return cls(np.zeros((degree + 1, degree + 1))) + cls(rows)

    def __add__(self, other: _Triangle) -> _Triangle:
        return _Triangle(np.asarray(np.linalg.qr(np.vstack([self.factor, other.factor]), "r")))


def _poly(degree: int = 1, raw: bool = False) -> Learner[Learnt]:
    """The three-term recurrence of the orthogonal polynomials, read from R (Golub and Welsch)."""
    if raw:
        return Learnt(partial(_spelt_out, degree=degree, raw=True))
    extent = yield Extent.of
    factor = (yield partial(_Triangle.of_powers, of=extent, degree=degree)).factor
    lengths, scale = factor.diagonal(), extent.deviation()
    if (np.abs(lengths) <= 1e-10 * np.linalg.norm(factor, axis=0)).any():
        raise ValueError(f"a polynomial of degree {degree} needs more distinct values than that")
    alpha = extent.mean + scale * np.diff(factor.diagonal(1) / lengths[:-1], prepend=0)
    norms = (lengths * scale ** np.arange(degree + 1)) ** 2
    state = {"alpha": dict(enumerate(alpha)), "norms2": dict(enumerate(norms))}
    return Learnt(partial(_spelt_out, degree=degree, _state=state))


def _bounds(lower: float | None, upper: float | None) -> Learner[dict[str, Any]]:
    extent = yield Extent.of
    return {
        "lower_bound": extent.low if lower is None else lower,
        "upper_bound": extent.high if upper is None else upper,
    }


def _inner_knots(count: int, *within: float) -> Learner[list[float]]:
    if count < 0:
        raise ValueError("df is too small for this spline")
    if not count:
        return []
    knots = yield from quantiles(np.linspace(0, 1, count + 2)[1:-1], *within)
    if knots is None:
        raise ValueError("no value lies between lower_bound and upper_bound")
    return list(knots)


def _bs(
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    **others: Any,
) -> Learner[Learnt]:
    bounds = yield from _bounds(lower_bound, upper_bound)
    if df and knots is None:
        trimmed = others.get("extrapolation") in ("clip", "na", "zero")
        within = bounds.values() if trimmed else ()
        knots = yield from _inner_knots(df - degree - include_intercept, *within)
        df = None
    shape = {"df": df, "knots": knots, "degree": degree, "include_intercept": include_intercept}
    return Learnt(partial(_spelt_out, **shape, **bounds, **others))


def _cubic(
    is_cyclic: bool,
    /,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
    **others: Any,
) -> Learner[Learnt]:
    bounds = yield from _bounds(lower_bound, upper_bound)
    if df is not None and knots is None:
        n_constraints = 0 if constraints is None else len(np.atleast_2d(constraints))
        count = df - 2 + n_constraints + others.get("cyclic", is_cyclic)
        df, knots = None, (yield OfDistinct(_inner_knots(count, *bounds.values())))
    if isinstance(constraints, str) and constraints == "center":
        free = {"knots": knots, **bounds, **others}
        if free.get("extrapolation") == "zero":  # The engine centres first, and zeroes after.
            free["extrapolation"] = "extend"
        sums, count = yield partial(_column_sums, is_cyclic=is_cyclic, options=free)
        constraints = sums[None] / count
    shape = {"df": df, "knots": knots, "constraints": constraints}
    return Learnt(partial(_spelt_out, **shape, **bounds, **others))


def _column_sums(
    values: Floats, counts: Floats | None, is_cyclic: bool, options: dict[str, Any]
) -> tuple[Floats, float]:
    """Before any constraint, both engines have the same basis."""
    columns = np.array(list(TRANSFORMS["cc" if is_cyclic else "cr"](values, **options).values()))
    counts = np.ones(len(values)) if counts is None else counts
    return columns @ counts, float(counts.sum())


def _from_extent(field: str) -> Learner[float]:
    return getattr((yield Extent.of), field)


def _deviation(*, ddof: float = 0) -> Learner[float]:
    return (yield Extent.of).deviation(ddof)


def _variance(*, ddof: float = 0) -> Learner[float]:
    extent = yield Extent.of
    return extent.scatter / (extent.count - ddof)


def _quantile(q: float = 0.5) -> Learner[float]:
    if not 0 <= q <= 1:
        raise ValueError("a quantile must be from 0 to 1")
    found = yield from quantiles(np.array([q]))
    assert found is not None
    return float(found[0])


# By the name of the method, which is also the name of numpy's function.
STATISTICS: dict[str, Callable[..., Learner[float]]] = {
    "mean": partial(_from_extent, "mean"),
    "sum": partial(_from_extent, "total"),
    "min": partial(_from_extent, "low"),
    "max": partial(_from_extent, "high"),
    "std": _deviation,
    "var": _variance,
    "median": partial(_quantile, q=0.5),
    "quantile": _quantile,
}

_FORMULAIC = {
    "center": partial(_scale, scale=False),
    "scale": _scale,
    "standardize": _standardize,
    "poly": _poly,
    "bs": _bs,
    "cr": partial(_cubic, False),
    "cc": partial(_cubic, True),
}


def learner_of(function: Any) -> Callable[..., Learner[Any]] | None:
    """What learns the state of an engine's transform, or the value of a numpy statistic."""
    known: list[tuple[Any, Any]] = [(TRANSFORMS[name], each) for name, each in _FORMULAIC.items()]
    known += [(getattr(np, name), each) for name, each in STATISTICS.items()]
    if hasattr(function, "__patsy_stateful_transform__"):
        import patsy

        known = [
            (patsy.center, _FORMULAIC["center"]),
            (patsy.standardize, _patsy_standardize),
            (patsy.bs, _bs),
            (patsy.cr, partial(_cubic, False)),
            (patsy.cc, partial(_cubic, True)),
        ]
    return next((learner for candidate, learner in known if candidate is function), None)
