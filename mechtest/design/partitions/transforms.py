"""The pooled state of each transform and statistic that a formula may use on partitions.

An engine learns a state only from rows that are all in one place. So each transform has a
`Learner` here, which takes the options of the call and finds its state from sums. The columns are
then built by the engine, with that state spelt out.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from formulaic.transforms import TRANSFORMS

from mechtest.arrays import Floats, Ints
from mechtest.design.engines import is_patsy_transform, polynomials, scaled
from mechtest.design.model_frame import PooledCall, pooled_constant
from mechtest.design.study import Descriptives

Result = TypeVar("Result")

Summarise: TypeAlias = Callable[[Floats, Floats | None], Any]
"""From one partition's values and their counts to something that adds up over partitions."""
Learner: TypeAlias = Generator[Any, Any, Result]
"""Yields a `Summarise` for each read that it needs, is sent the sum, and returns what it learnt."""

_SHIFTS = (44, 22, 0)
_FEW = 2**18  # candidates whose remaining bits can all be counted at once
_MAGNITUDE = np.int64(2**63 - 1)


@dataclass(frozen=True, eq=False)
class _BitCounts:
    """The rows under each pattern that occurs, with the patterns in order."""

    keys: Ints
    counts: Floats

    @classmethod
    def of(cls, keys: Ints, counts: Floats | None) -> _BitCounts:
        if counts is None:
            distinct, tally = np.unique(keys, return_counts=True)
            return cls(distinct, tally.astype(float))
        distinct, inverse = np.unique(keys, return_inverse=True)
        return cls(distinct, np.bincount(inverse, counts).astype(float))

    def __add__(self, other: _BitCounts) -> _BitCounts:
        return self.of(np.append(self.keys, other.keys), np.append(self.counts, other.counts))


def quantiles(shares: Floats, low: float = -np.inf, high: float = np.inf) -> Learner[Floats | None]:
    """`numpy.quantile` of the values from ``low`` to ``high``; None if there are none.

    Floats are ordered as their bits are, so counting the rows under each pattern of leading bits
    narrows down the value at a given rank. Three reads fix all 64 bits, whatever the distribution.
    """
    count = partial(_count, low=low, high=high)
    shift = _SHIFTS[0]
    histogram = yield partial(count, shift=shift)
    n_values = histogram.counts.sum()
    if not n_values:
        return None
    places = (n_values - 1) * shares
    ranks = np.concatenate([np.floor(places), np.ceil(places)])
    first = np.zeros(len(ranks), dtype=np.intp)
    while True:
        below = np.append(0, np.cumsum(histogram.counts))
        ranks += below[first]
        found = np.searchsorted(below, ranks, "right") - 1
        ranks -= below[found]
        keys = histogram.keys[found]
        if not shift:
            break
        few = histogram.counts[np.unique(found)].sum() <= _FEW
        known, shift = shift, 0 if few else _SHIFTS[_SHIFTS.index(shift) + 1]
        histogram = yield partial(count, shift=shift, among=(keys, known))
        first = np.searchsorted(histogram.keys, keys << (known - shift))
    pairs = _ordered(keys).view(np.float64).reshape(2, -1).T
    return np.array([np.quantile(pair, at % 1) for pair, at in zip(pairs, places, strict=True)])


def _ordered(bits: Ints) -> Ints:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


def _count(
    values: Floats,
    counts: Floats | None,
    low: float,
    high: float,
    shift: int,
    among: tuple[Ints, int] | None = None,
) -> _BitCounts:
    keys = _ordered(np.ascontiguousarray(values, dtype=np.float64).view(np.int64))
    wanted = (values >= low) & (values <= high)
    if among is not None:
        wanted &= np.isin(keys >> among[1], among[0])
    return _BitCounts.of(keys[wanted] >> shift, None if counts is None else counts[wanted])


@dataclass(frozen=True)
class OfDistinct:
    """Asks that a learner be run on the distinct values instead of on the rows."""

    learner: Learner[Any]


def _ignoring_function(transform: Any, function: Any, values: Any, /, **options: Any) -> Any:
    return transform(values, **options)


def _spelt_out(function: Any, values: Any, /, **options: Any) -> Any:
    return function(values, **options)


def _scale(
    center: Any = True, scale: Any = True, ddof: float = 1, *, about_mean: bool = False
) -> Learner[PooledCall]:
    pooled = yield Descriptives.of
    if isinstance(center, bool):
        center = pooled.mean if center else 0.0
    if scale is True:
        squares = pooled.scatter + (0 if about_mean else pooled.count * (pooled.mean - center) ** 2)
        scale = np.sqrt(squares / (pooled.count - ddof))
    return partial(
        _ignoring_function, scaled, center=center, scale=1.0 if scale is False else scale
    )


def _standardize(center: Any = True, rescale: Any = True, ddof: float = 0) -> Learner[PooledCall]:
    return _scale(center, rescale, ddof)


def _patsy_standardize(
    center: Any = True, rescale: Any = True, ddof: float = 0
) -> Learner[PooledCall]:
    """Unlike formulaic, patsy scales by the deviation about the mean even without centring."""
    return _scale(bool(center), bool(rescale), ddof, about_mean=True)


@dataclass(frozen=True, eq=False)
class _Triangle:
    """The R of a QR decomposition, which has twice the digits of the cross-products."""

    factor: Floats

    @classmethod
    def of_powers(
        cls, values: Floats, counts: Floats | None, of: Descriptives, degree: int
    ) -> _Triangle:
        powers = np.vander((values - of.mean) / (of.deviation() or 1), degree + 1, increasing=True)
        rows = powers if counts is None else powers * np.sqrt(counts)[:, None]
        return cls(np.zeros((degree + 1, degree + 1))) + cls(rows)

    def __add__(self, other: _Triangle) -> _Triangle:
        return _Triangle(np.asarray(np.linalg.qr(np.vstack([self.factor, other.factor]), "r")))


def _poly(degree: int = 1, raw: bool = False) -> Learner[PooledCall]:
    """The three-term recurrence of the orthogonal polynomials, read from R (Golub and Welsch)."""
    if raw:
        return partial(_spelt_out, degree=degree, raw=True)
    descriptives = yield Descriptives.of
    factor = (yield partial(_Triangle.of_powers, of=descriptives, degree=degree)).factor
    lengths, scale = factor.diagonal(), descriptives.deviation()
    if (np.abs(lengths) <= 1e-10 * np.linalg.norm(factor, axis=0)).any():
        raise ValueError(f"a polynomial of degree {degree} needs more distinct values than that")
    alpha = descriptives.mean + scale * np.diff(factor.diagonal(1) / lengths[:-1], prepend=0)
    norms = (lengths * scale ** np.arange(degree + 1)) ** 2
    return partial(_ignoring_function, polynomials, alpha=alpha, norms=norms)


def _bounds(lower: float | None, upper: float | None) -> Learner[dict[str, Any]]:
    descriptives = yield Descriptives.of
    return {
        "lower_bound": descriptives.low if lower is None else lower,
        "upper_bound": descriptives.high if upper is None else upper,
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
) -> Learner[PooledCall]:
    bounds = yield from _bounds(lower_bound, upper_bound)
    if df and knots is None:
        trimmed = others.get("extrapolation") in ("clip", "na", "zero")
        within = bounds.values() if trimmed else ()
        knots = yield from _inner_knots(df - degree - include_intercept, *within)
        df = None
    shape = {"df": df, "knots": knots, "degree": degree, "include_intercept": include_intercept}
    return partial(_spelt_out, **shape, **bounds, **others)


def _cubic(
    is_cyclic: bool,
    /,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
    **others: Any,
) -> Learner[PooledCall]:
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
    return partial(_spelt_out, **shape, **bounds, **others)


def _column_sums(
    values: Floats, counts: Floats | None, is_cyclic: bool, options: dict[str, Any]
) -> tuple[Floats, float]:
    """Before any constraint, both engines have the same basis."""
    columns = np.array(list(TRANSFORMS["cc" if is_cyclic else "cr"](values, **options).values()))
    counts = np.ones(len(values)) if counts is None else counts
    return columns @ counts, float(counts.sum())


def _descriptive(field: str) -> Learner[float]:
    return getattr((yield Descriptives.of), field)


def _deviation(*, ddof: float = 0) -> Learner[float]:
    return (yield Descriptives.of).deviation(ddof)


def _variance(*, ddof: float = 0) -> Learner[float]:
    descriptives = yield Descriptives.of
    return descriptives.scatter / (descriptives.count - ddof)


def _quantile(q: float = 0.5) -> Learner[float]:
    if not 0 <= q <= 1:
        raise ValueError("a quantile must be from 0 to 1")
    found = yield from quantiles(np.array([q]))
    assert found is not None
    return float(found[0])


# By the name of the method, which is also the name of numpy's function.
_STATISTICS: dict[str, Callable[..., Learner[float]]] = {
    "mean": partial(_descriptive, "mean"),
    "sum": partial(_descriptive, "total"),
    "min": partial(_descriptive, "low"),
    "max": partial(_descriptive, "high"),
    "std": _deviation,
    "var": _variance,
    "median": partial(_quantile, q=0.5),
    "quantile": _quantile,
}


def _constant(statistic: Callable[..., Learner[float]], *args: Any, **kwargs: Any) -> Learner[Any]:
    learner = statistic(*args, **kwargs)  # so that bad options are refused before any read

    def learn() -> Learner[PooledCall]:
        return partial(pooled_constant, (yield from learner))

    return learn()


STATISTICS = {name: partial(_constant, each) for name, each in _STATISTICS.items()}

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
    if is_patsy_transform(function):
        import patsy

        known = [
            (patsy.center, _FORMULAIC["center"]),
            (patsy.standardize, _patsy_standardize),
            (patsy.bs, _bs),
            (patsy.cr, partial(_cubic, False)),
            (patsy.cc, partial(_cubic, True)),
        ]
    return next((learner for candidate, learner in known if candidate is function), None)
