"""One factor of a formula, such as ``np.log(age)``, and what each name in it means.

Left to an engine, a column named ``C`` would hide the function, and a misspelt column would find
an array of the caller's. So each name is settled here, as a column unless it is called or absent,
and the engine is given the expression with a placeholder for each.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import operator
import re
import unicodedata
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from mechtest.design.checks import check_terms
from mechtest.design.engines import QUOTED, STATE_NAMES
from mechtest.design.frames import suggest
from mechtest.errors import FormulaError

Context = Mapping[str, Any]

_BITWISE = (ast.BitAnd, ast.BitOr)
_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SPLINES = ("bs", "cr", "cc", "cs", "poly")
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


class Placeholder(NamedTuple):
    """What stands at one place in an expression. ``text`` is how the formula wrote it.

    A "call" reads columns. It has the dotted name of its ``function``, or none if it is a method,
    and the text of the ``argument`` that it works on.
    """

    role: Literal[
        "column", "name", "text", "function", "call", "outside", "width", "number", "logical"
    ]
    text: str = ""
    function: str = ""
    argument: str = ""


@dataclass(frozen=True)
class Factor:
    """A column or an expression that terms are products of.

    Attributes
    ----------
    label
        The engine's name for it.
    columns
        The data columns that it reads.
    code, placeholders
        The expression, in terms of ``_0``, ``_1``, ..., and what those are; None for a column.
    wrapped
        The column ``x`` of ``C(x, ...)``.
    calls
        The names of the functions and methods that it calls.
    """

    label: str
    columns: tuple[str, ...]
    code: str | None = None
    placeholders: tuple[Placeholder, ...] = ()
    wrapped: str | None = None
    calls: frozenset[str] = frozenset()

    @property
    def column(self) -> str | None:
        """The column whose own values this is, as numbers or as levels."""
        return self.columns[0] if self.code is None else self.wrapped

    @property
    def is_arithmetic(self) -> bool:
        """Whether it calls no function that might look across rows or tidy labels."""
        return self.calls <= {"C", "I"}


def parse_factor(label: str, names: Collection[str]) -> Factor:
    """Settle the names in a factor, given those of the data's columns. Nothing is evaluated."""
    if label in names:
        return Factor(label, (label,))
    tree = parse_expression(label)
    found = _Placeholders(label, names, tree)
    body = found.visit(tree.body)
    places = tuple(found.places)
    columns = tuple(dict.fromkeys(place.text for place in places if place.role == "column"))
    if found.column_at(body) is not None:
        return Factor(label, columns)
    is_category = isinstance(body, ast.Call) and places and places[-1].function == "C"
    wrapped = found.column_at(body.args[0]) if is_category and body.args else None
    return Factor(label, columns, ast.unparse(body), places, wrapped, frozenset(found.calls))


def parse_expression(label: str) -> ast.Expression:
    """The syntax tree of a factor, with ``Q("name")`` for a name in backticks."""
    source = QUOTED.sub(lambda match: match[1] or f"Q({match[2]!r})", label).strip()
    try:
        return ast.parse(source, mode="eval")
    except (SyntaxError, ValueError):
        raise FormulaError(
            f"{label!r} is neither a column nor valid Python. Join terms with +, and put a name "
            "with spaces or signs in backticks, as in `blood pressure`."
        ) from None


class _Placeholders(ast.NodeTransformer):
    def __init__(self, label: str, names: Collection[str], tree: ast.AST) -> None:
        self.label = label
        # Python normalises identifiers, so that the micro sign arrives as a Greek mu.
        self.names = {unicodedata.normalize("NFKC", name): name for name in names}
        self.names.update({name: name for name in names})
        self.places: list[Placeholder] = []
        self.calls: set[str] = set()
        self.local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)} | {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }

    def place(self, place: Placeholder, *args: ast.expr) -> ast.expr:
        """The placeholder's name or, with arguments, a call of it."""
        self.places.append(place)
        name = ast.Name(f"_{len(self.places) - 1}")
        return ast.Call(name, list(args), []) if args else name

    def column_at(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Name) and node.id not in self.local:
            place = self.places[int(node.id[1:])]
            return place.text if place.role == "column" else None
        return None

    def reads_since(self, start: int) -> bool:
        return any(place.role == "column" for place in self.places[start:])

    def visit(self, node: ast.AST) -> Any:
        start, visited = len(self.places), super().visit(node)
        if not isinstance(node, _OWN_SCOPE):
            return visited
        # An engine's names are not seen inside a lambda or a comprehension, unless passed in.
        names = ", ".join([*STATE_NAMES, *(f"_{i}" for i in range(start, len(self.places)))])
        return ast.parse(f"(lambda {names}: {ast.unparse(visited)})({names})", mode="eval").body

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.local:
            return node
        if node.id in self.names:
            return self.place(Placeholder("column", self.names[node.id]))
        return self.place(Placeholder("name", node.id))

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        # Formulaic pastes a transform's source into other code, which these signs would break.
        if isinstance(node.value, str) and re.search(r"""["'`\\]|[^ -~]""", node.value):
            return self.place(Placeholder("text", node.value))
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        """An f-string as a call of `str.format`, since its text cannot hold a placeholder."""
        template, args = "", []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                template += "{:{}}" if part.conversion < 0 else f"{{!{chr(part.conversion)}:{{}}}}"
                args += [part.value, part.format_spec or ast.Constant("")]
            else:
                template += "{}"
                args.append(part)
        method = ast.Attribute(ast.Constant(template), "format")
        return ast.Call(method, [self.visit(arg) for arg in args], [])

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        dotted = ast.unparse(node)
        if dotted in self.names:
            return self.place(Placeholder("column", self.names[dotted]))
        if isinstance(node.value, ast.Name) and node.value.id == "np":
            return ast.Attribute(self.place(Placeholder("name", "np")), node.attr)
        return self.visit_Subscript(node)

    def visit_Subscript(self, node: ast.expr) -> ast.expr:
        source, start = ast.unparse(node), len(self.places)
        self.generic_visit(node)
        return node if self.reads_since(start) else self.place(Placeholder("outside", source), node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
                return self.place(Placeholder("column", self.names.get(str(name), str(name))))
        source, start, function = ast.unparse(node), len(self.places), self.dotted_name(node.func)
        self.calls.add(getattr(node.func, "attr", function or "lambda"))
        is_repeated = any(isinstance(n, ast.Name) and n.id in self.local for n in ast.walk(node))
        subject = node.args[0] if function and node.args else getattr(node.func, "value", node)
        call = Placeholder("call", source, function, ast.unparse(subject))

        # A method is called through a placeholder too, with the method as the first argument.
        args = [self.visit(arg) for arg in ([] if function else [node.func]) + node.args]
        keywords = [self.visit(keyword) for keyword in node.keywords]
        if function in _SPLINES:
            args[1:2] = [self.place(Placeholder("width", source), arg) for arg in args[1:2]]
            for keyword in (each for each in keywords if each.arg in ("df", "degree")):
                keyword.value = self.place(Placeholder("width", source), keyword.value)
        if self.reads_since(start) and not is_repeated:
            return ast.Call(self.place(call), args, keywords)
        plain = ast.Call(self.place(Placeholder("function", source, function)), args, keywords)
        return plain if is_repeated else self.place(Placeholder("outside", source), plain)

    def dotted_name(self, node: ast.expr) -> str:
        """The name of a function, such as "np.log"; "" for a column's method, or anything else."""
        dotted = ast.unparse(node)
        parts = dotted.split(".")
        if not all(map(str.isidentifier, parts)) or parts[0] in self.local:
            return ""
        owners = (".".join(parts[:count]) for count in range(1, len(parts)))
        return "" if parts[0] != "np" and any(owner in self.names for owner in owners) else dotted

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if isinstance(node.op, ast.BitXor):
            raise FormulaError(
                f"In {self.label!r}, ^ is Python's exclusive or. For a power, write **, as in "
                "I(x**2)."
            )
        cast = Placeholder("logical" if isinstance(node.op, _BITWISE) else "number")
        left, right = (self.place(cast, self.visit(side)) for side in (node.left, node.right))
        return ast.BinOp(left, node.op, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        cast = Placeholder("logical" if isinstance(node.op, ast.Invert) else "number")
        return ast.UnaryOp(node.op, self.place(cast, self.visit(node.operand)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = (node.left, *node.comparators)
        if any(isinstance(side, ast.BinOp) and isinstance(side.op, _BITWISE) for side in sides):
            raise FormulaError(
                f"In {self.label!r}, Python applies & and | before it compares. Put each "
                "comparison in parentheses, as in I((age > 65) & (sex == 1))."
            )
        return self.generic_visit(node)


def caller_context() -> Context:
    """The namespace of whoever called the function that calls this one."""
    frame: Any = inspect.currentframe()
    frame = frame.f_back.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


@dataclass(frozen=True)
class Categorical:
    """The arguments of ``C()``, under the names that either engine gives them."""

    data: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None
    contrast: Any = None
    spans_intercept: bool = True


_FIXED = {"C": Categorical, "I": lambda values: values}


@dataclass(frozen=True)
class Namespace:
    """What the names that are not columns mean.

    Attributes
    ----------
    context, transforms
        The caller's names, which take precedence, and the engine's.
    columns
        The names of the data's columns, to suggest one.
    row_counts
        The lengths at which an array of the caller's would be mistaken for a column.
    """

    context: Context
    transforms: Context
    columns: Collection[str]
    row_counts: Collection[int] = ()

    def bind(
        self,
        factor: Factor,
        column: Callable[[str], Any],
        call: Callable[[Placeholder, Any], Any],
    ) -> dict[str, Any]:
        """A value for each placeholder. ``column`` and ``call`` give those that involve rows."""
        meanings: dict[str, Callable[[Placeholder], Any]] = {
            "column": lambda place: column(place.text),
            "call": lambda place: call(place, self._function(place.function)),
            # As a partial it is given no state, which an engine cannot pass into a lambda.
            "function": lambda place: partial(self._function(place.function)),
            "name": lambda place: self._value(place.text),
            "text": lambda place: place.text,
            "outside": lambda place: partial(self._outside, place.text),
            "width": lambda place: partial(_width, place.text),
            "number": lambda _: _number,
            "logical": lambda _: _logical,
        }
        return {f"_{i}": meanings[each.role](each) for i, each in enumerate(factor.placeholders)}

    def _value(self, name: str) -> Any:
        for namespace in (self.context, self.transforms, vars(builtins)):
            if name in namespace:
                return self._outside(name, namespace[name])
        raise FormulaError(f"{name!r} is not a column of the data.{suggest(name, self.columns)}")

    def _function(self, dotted: str) -> Any:
        if not dotted:
            return operator.call
        name, *attributes = dotted.split(".")
        if attributes:
            found = self._value(name)
            for attribute in attributes:
                name += f".{attribute}"
                found = self._outside(name, getattr(found, attribute))
            return found
        for namespace in (_FIXED, self.context, self.transforms, vars(builtins), vars(np)):
            if callable(namespace.get(name)):
                return namespace[name]
        hint = _R_FUNCTIONS.get(name, "Define or import it where mechtest is called.")
        raise FormulaError(f"The function {name}() is not known. {hint}")

    def _outside(self, source: str, value: Any) -> Any:
        """Let through knots, levels and scalars, but nothing with a value for each row."""
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        if isinstance(shape, tuple) and shape and shape[0] in self.row_counts:
            raise FormulaError(
                f"{source!r} is not a column of the data, but an array from outside it."
                f"{suggest(source, self.columns)} To use the array, make it a column."
            )
        return value


def _width(source: str, size: Any) -> Any:
    """Refuse a spline or polynomial of too many columns before it is built."""
    check_terms(source, size if isinstance(size, int) else 0)
    return size


def _number(value: Any) -> Any:
    """An operand of arithmetic. For numpy, True + True would be True."""
    dtype = getattr(value, "dtype", None)
    return value.astype(float) if getattr(dtype, "kind", "") in ("b", "i", "u") else value


def _logical(value: Any) -> Any:
    """An operand of ``&``, ``|`` or ``~``, which may be an indicator held as 0 and 1."""
    is_float = getattr(getattr(value, "dtype", None), "kind", "") == "f"
    return value.astype(bool) if is_float and np.isin(value, (0, 1)).all() else value
