"""A proof, made without data, that an expression gives the same on partitions as on the whole.

The expression is run on `AnyColumn`, a stand-in that allows only what works row by row.
A trial on real rows would prove nothing: ``x - x.mean()`` is 0 on every piece of a partition
in which ``x`` is constant.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from numpy.lib.mixins import NDArrayOperatorsMixin

from mechtest.design.engines import as_stateful, evaluate, transforms_of
from mechtest.design.expressions import Categorical, Factor, Namespace, Placeholder
from mechtest.design.partitions.census import Request
from mechtest.design.partitions.transforms import STATISTICS, Learner, learner_of
from mechtest.errors import FormulaError, MechtestError

# Every argument of these is one value, or one for each row.
_FUNCTIONS = {np.clip, np.round, np.where, np.isclose, np.nan_to_num, np.select, np.column_stack}
_METHODS = {"abs", "add", "sub", "mul", "div", "pow", "eq", "ne", "lt", "le", "gt", "ge", "clip"}
_METHODS |= {"round", "between", "where", "mask", "isna", "notna", "to_numpy", "copy"}
# These look each row up in their other arguments, which must be the same for all rows.
_LOOKUP_FUNCTIONS = {np.isin, np.digitize, np.interp}
_LOOKUP_METHODS = {"isin", "map", "astype"}
_TEXT_METHODS = {"lower", "upper", "title", "casefold", "strip", "lstrip", "rstrip", "len", "slice"}
_TEXT_METHODS |= {"contains", "startswith", "endswith", "match", "fullmatch", "replace", "zfill"}
_DATE_PARTS = {
    "year",
    "quarter",
    "month",
    "day",
    "dayofweek",
    "weekday",
    "dayofyear",
    "days",
    "hour",
}


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError("this may look across rows")


class AnyColumn(NDArrayOperatorsMixin):
    """A value for each row, or a pooled statistic.

    ``is_arithmetic`` says that it is a number if the columns are, and ``is_column`` that it is
    a column as it stands.
    """

    __pandas_priority__ = 5000
    __array__ = __bool__ = __iter__ = __len__ = _refuse

    def __init__(self, is_arithmetic: bool = False, is_column: bool = False) -> None:
        self.is_arithmetic, self.is_column = is_arithmetic, is_column

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> AnyColumn:
        if method != "__call__" or ufunc.signature:
            _refuse()
        _elementwise(*args, *kwargs.pop("out", ()), **kwargs)
        # A ufunc made from a Python function has one loop, for objects, and may return labels.
        return AnyColumn(ufunc.ntypes > 1 and all(getattr(a, "is_arithmetic", True) for a in args))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> AnyColumn:
        if function in _LOOKUP_FUNCTIONS:
            return _lookup(*args[1:], **kwargs)
        if function not in _FUNCTIONS or (function is np.where and len(args) != 3):
            _refuse()
        if function in (np.select, np.column_stack):
            args = [each for arg in args for each in (arg if np.iterable(arg) else [arg])]
        return _elementwise(*args, **kwargs)

    def __round__(self, digits: int = 0) -> AnyColumn:
        return AnyColumn()

    def __getattr__(self, name: str) -> Any:
        if name in STATISTICS:
            return _Statistic(name, self)
        if name in ("apply", "fillna"):
            # With other arguments these look across rows: apply("rank"), fillna(method="ffill").
            return _apply if name == "apply" else lambda value: _elementwise(value)
        if name in _METHODS or name in _LOOKUP_METHODS:
            return _elementwise if name in _METHODS else _lookup
        if name in ("values", "str", "dt"):
            return AnyColumn() if name == "values" else _Accessor()
        raise AttributeError(name)


class _Accessor:
    """What follows ``.str`` or ``.dt``."""

    __iter__ = _refuse

    def __getitem__(self, place: Any) -> AnyColumn:
        return _lookup(place)

    def __getattr__(self, name: str) -> Any:
        if name not in _TEXT_METHODS | _DATE_PARTS:
            raise AttributeError(name)
        return AnyColumn() if name in _DATE_PARTS else _lookup


@dataclass(frozen=True, eq=False)
class _Statistic:
    """A method such as ``x.mean``. It can be pooled only where the formula itself calls it."""

    name: str
    of: AnyColumn

    __call__ = _refuse


def _elementwise(*args: Any, **kwargs: Any) -> AnyColumn:
    if not all(
        isinstance(a, AnyColumn) or pd.api.types.is_scalar(a) for a in (*args, *kwargs.values())
    ):
        _refuse()
    return AnyColumn()


def _lookup(*args: Any, **kwargs: Any) -> AnyColumn:
    if _has_rows([args, kwargs]):
        _refuse()
    return AnyColumn()


def _apply(function: Any) -> AnyColumn:
    return _lookup(function) if callable(function) else _refuse()


def _has_rows(value: Any) -> bool:
    """Whether a value is made from a column, or is a function that has one in reach."""
    inner: Iterable[Any] = ()
    if isinstance(value, list | tuple | set | dict):
        inner = value.values() if isinstance(value, dict) else value
    elif isinstance(value, partial):
        inner = value.args, value.keywords
    elif hasattr(value, "__code__"):
        cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        inner = value.__defaults__, [c for c in cells if isinstance(c, AnyColumn)]
    return isinstance(value, AnyColumn | _Statistic) or any(map(_has_rows, inner))


@dataclass(frozen=True, eq=False)
class Need:
    """A call whose state must be learnt from the pooled values of the expression ``argument``."""

    argument: str
    learner: Learner[Any]


def _traced_call(
    needs: dict[str, Need], place: Placeholder, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Make one call of an expression on stand-ins, and add what it must learn to ``needs``."""
    if function is operator.call:
        function, args = args[0], args[1:]
    if isinstance(function, _Statistic):
        if function.name in ("std", "var") and "ddof" not in kwargs:
            # The default is 1 for a Series and 0 for an array, and an expression may be either.
            kwargs["ddof"] = 1 if function.of.is_column else _refuse()
        learner: Any = STATISTICS[function.name]
    elif place.function and (learner := learner_of(function)):
        _, *args = args  # type: ignore[assignment]
    elif function is pd.cut:
        bins = args[1] if len(args) > 1 else kwargs["bins"]
        return _lookup(*args[1:], **kwargs) if np.iterable(bins) else _refuse()
    elif any(function is each for each in (np.asarray, pd.to_numeric, TRANSFORMS["hashed"])):
        return _lookup(*args[1:], **kwargs)
    else:
        return _refuse() if as_stateful(function) else function(*args, **kwargs)
    _lookup(*args, **kwargs)
    needs[place.text] = Need(place.argument, learner(*args, **kwargs))
    return AnyColumn(is_arithmetic=True)


@dataclass(frozen=True, eq=False)
class Trace:
    """What an expression needs, by the source of each call, and whether it is only arithmetic."""

    needs: dict[str, Need]
    is_arithmetic: bool


def trace(factor: Factor, request: Request) -> Trace:
    """Refuse a factor unless it works row by row once its needs are met."""
    if factor.code is None:
        return Trace({}, is_arithmetic=True)
    needs: dict[str, Need] = {}
    namespace = Namespace(request.context, transforms_of(request.formulas[0].engine), request.names)
    try:
        names = namespace.bind(
            factor,
            column=lambda _: AnyColumn(is_arithmetic=True, is_column=True),
            call=lambda place, function: partial(_traced_call, needs, place, function),
        )
        result = evaluate(factor.code, names, {})
        if isinstance(result, Categorical):
            _lookup([value for name, value in vars(result).items() if name != "data"])
        marked = result.data if isinstance(result, Categorical) else result
        parts = marked.values() if isinstance(marked, dict) else [marked]
        if not all(isinstance(part, AnyColumn) for part in parts):
            _refuse()
    except MechtestError:
        raise
    except Exception as error:  # The formula is the caller's code, and may raise anything.
        raise FormulaError(
            f"{factor.label!r} cannot be used with a Dask DataFrame, because it is not known to "
            "work row by row, and each partition might give it another meaning. Make it a "
            "column first, with data.assign()."
        ) from error
    return Trace(needs, isinstance(result, AnyColumn) and result.is_arithmetic)
