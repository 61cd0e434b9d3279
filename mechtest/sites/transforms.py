"""The short list of transforms that a plan's formulas may use.

A formula is Python code from someone else. Each factor is reduced to its outline, with ``x`` for
a column and ``c`` for a constant, and must match an outline listed here before any is evaluated.

The list is short for a second reason. Free arithmetic can bury one person's value in the last
digits of an innocent sum, as ``I(sex + 1e-6 * Y * (id == 17))`` does, where no rule on cells or
leverage would find it.
"""

from __future__ import annotations

import ast
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from mechtest.design.expressions import Factor, parse_expression
from mechtest.errors import FormulaError

Kind = Literal["column", "category", "power", "function", "comparison", "arithmetic"]

ALLOWED = (
    "a column; C(x); center(x) or scale(x); np.log, np.log2, np.log10, np.log1p or np.sqrt of a "
    "column; a change of units, as in I((x - 50) / 10), or the square or cube of one; a comparison "
    "with a constant, as in I(x >= 65); and I(x + z), I(x - z), I(x * z), I(x / z) or I(x / z**2)"
)

_CENTRED = r"(?:center|scale|standardize)\(x\)"
_SHIFTED = rf"(?:x|\(x[-+]c\)|{_CENTRED})"
_LINEAR = rf"(?:{_SHIFTED}|\({_SHIFTED}[*/]c\)|\(c\*{_SHIFTED}\))"
_OUTLINES: dict[Kind, str] = {
    "column": r"x",
    "category": r"C\(x\)",
    "power": rf"{_CENTRED}|I\((?:{_LINEAR}|\({_LINEAR}\^(?P<power>[23])\))\)",
    "function": r"(?:np\.)?(?:log|log2|log10|log1p|sqrt)\(x\)",
    "comparison": r"I\(\(x\?c\)\)",
    "arithmetic": r"I\(\(x(?:[-+*/]x|/\(x\^2\))\)\)",
}
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)


@dataclass(frozen=True)
class Transform:
    """A factor that is on the list. ``constants`` are the numbers and labels written in it."""

    kind: Kind
    factor: Factor
    power: int = 1
    constants: tuple[float | str, ...] = ()


def check_transform(factor: Factor, names: Collection[str]) -> Transform:
    """Say what a factor does, or refuse it. Nothing is evaluated."""
    if factor.code is None:
        return Transform("column", factor)
    constants: list[float | str] = []
    known = {unicodedata.normalize("NFKC", name) for name in names} | set(names)
    outline = _outline(parse_expression(factor.label).body, known, constants)
    for kind, pattern in _OUTLINES.items():
        match = re.fullmatch(pattern, outline)
        if match and (kind == "comparison" or not any(isinstance(c, str) for c in constants)):
            return Transform(kind, factor, int(match.groupdict().get("power") or 1), (*constants,))
    raise FormulaError(
        f"{factor.label!r} is not allowed in a plan, which may use only: {ALLOWED}. For anything "
        "else, have each site make a column. The flexible terms stand in for splines, and a "
        "category's reference is the first of its levels."
    )


def _outline(node: ast.expr, names: Collection[str], constants: list[float | str]) -> str:
    """The outline of an expression, with a ``!``, which nothing matches, for what is unknown."""

    def inner(part: ast.expr) -> str:
        return _outline(part, names, constants)

    match node:
        case ast.Name() | ast.Attribute() if ast.unparse(node) in names:
            return "x"
        case ast.Call(ast.Name("Q"), [ast.Constant(name)], []) if name in names:
            return "x"
        case ast.Constant(int() | float() | str() as value) if _is_usable(value):
            constants.append(value)
            return "c"
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)) if _is_usable(number):
            constants.append(-number)
            return "c"
        case ast.BinOp(left, ast.Pow(), ast.Constant(2 | 3 as power)):
            return f"({inner(left)}^{power})"
        case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
            return f"({inner(left)}{_SIGNS[type(sign)]}{inner(right)})"
        case ast.Compare(left, [sign], [right]) if isinstance(sign, _COMPARISONS):
            return f"({inner(left)}?{inner(right)})"
        case ast.Call(ast.Name(function), [argument], []):
            return f"{function}({inner(argument)})"
        case ast.Call(ast.Attribute(ast.Name("np"), function), [argument], []):
            return f"np.{function}({inner(argument)})"
    return "!"


def _is_usable(constant: float | str) -> bool:
    return isinstance(constant, str) or constant < 1e30
