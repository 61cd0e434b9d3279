"""What the names in a formula mean while it is evaluated."""

from __future__ import annotations

import builtins
import sys
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mechtest.design.columns import Column
from mechtest.design.frames import suggest
from mechtest.design.limits import check_terms
from mechtest.errors import FormulaError

Context = Mapping[str, Any]

_R_FUNCTIONS = {
    "factor": "Write C(x) for a category.",
    "relevel": "Write C(x, Treatment('level')) to choose the reference.",
    "offset": "Pass offset= or exposure= instead.",
    "ns": "Write cr(x, df=4) for a natural spline.",
    "s": "Write bs(x, df=4) or cr(x, df=4) for a spline.",
    "ifelse": "Write np.where(condition, a, b).",
    "cbind": "Give successes and failures a row each, with freq_weights=.",
    "Surv": "For survival models, fit each environment and use from_estimates.",
}


def caller_context() -> Context:
    """The namespace of whoever called the function that calls this one."""
    frame = sys._getframe(2)
    return ChainMap(frame.f_locals, frame.f_globals)


@dataclass(frozen=True)
class Categorical:
    """The arguments of ``C()``, under the names that either engine gives them."""

    data: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None
    contrast: Any = None
    spans_intercept: bool = True


@dataclass(frozen=True)
class Learnt:
    """A transform's state that was worked out elsewhere, as a function of it and its input."""

    apply: Callable[[Any, Any], Any]


_BASES = ("bs(", "cr(", "cc(", "cs(", "poly(")
_FIXED = {"C": Categorical, "I": lambda values: values}


@dataclass(frozen=True)
class Scope:
    """The hooks that a compiled `Factor` calls.

    Attributes
    ----------
    transforms
        The engine's functions, which the caller's own take precedence over.
    states
        What each call has learnt from the pooled rows, by the call's source. It is filled in.
    row_counts
        The lengths at which an array of the caller's would be mistaken for a column.
    """

    columns: Mapping[str, Column]
    names: Collection[str]
    context: Context
    transforms: Context
    states: dict[str, Any]
    row_counts: Collection[int]

    def column(self, name: str) -> pd.Series:
        return self.columns[name].to_series().rename(name)

    def lookup(self, name: str) -> Any:
        for namespace in (self.context, self.transforms, vars(builtins)):
            if name in namespace:
                return namespace[name]
        raise FormulaError(f"{name!r} is not a column of the data.{suggest(name, self.names)}")

    def function(self, name: str) -> Any:
        for namespace in (_FIXED, self.context, self.transforms, vars(builtins), vars(np)):
            if callable(namespace.get(name)):
                return namespace[name]
        hint = _R_FUNCTIONS.get(name, "Define or import it where mechtest is called.")
        raise FormulaError(f"The function {name}() is not known. {hint}")

    def constant(self, source: str, value: Any) -> Any:
        """Let through knots, levels and scalars, but nothing with a value for each row."""
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        if isinstance(shape, tuple) and shape and shape[0] in self.row_counts:
            raise FormulaError(
                f"{source!r} is not a column of the data, but an array from outside it."
                f"{suggest(source, self.names)} To use the array, make it a column."
            )
        return value

    def call(self, source: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(state := self.states.get(source), Learnt):
            return state.apply(function, args[0])
        self.check_width(source, args, kwargs)
        if getattr(function, "__is_stateful_transform__", False):
            return function(*args, _state=self.states.setdefault(source, {}), **kwargs)
        if hasattr(function, "__patsy_stateful_transform__"):
            if source not in self.states:
                transform = function.__patsy_stateful_transform__()
                transform.memorize_chunk(*args, **kwargs)
                transform.memorize_finish()
                self.states[source] = transform
            return self.states[source].transform(*args, **kwargs)
        if source in self.states:
            return self.states[source]
        value = function(*args, **kwargs)
        # The mean in I(x - x.mean()) is learnt too, or other rows would get another one.
        if np.isscalar(value):
            self.states[source] = value
        return value

    @staticmethod
    def check_width(source: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Refuse a spline or polynomial of too many columns before it is built."""
        if source.startswith(_BASES):
            for size in (*args[1:2], kwargs.get("df"), kwargs.get("degree")):
                check_terms(source, size if isinstance(size, int) else 0)

    @staticmethod
    def number(value: Any) -> Any:
        """An operand of arithmetic. For numpy, True + True would be True."""
        dtype = getattr(value, "dtype", None)
        return value.astype(float) if getattr(dtype, "kind", "") in ("b", "i", "u") else value

    @staticmethod
    def logical(value: Any) -> Any:
        """An operand of ``&``, ``|`` or ``~``, which may be an indicator held as 0 and 1."""
        is_float = getattr(getattr(value, "dtype", None), "kind", "") == "f"
        return value.astype(bool) if is_float and np.isin(value, (0, 1)).all() else value
