"""One factor of a formula, such as ``np.log(age)``, compiled against the data's column names.

Left to `eval`, a column named ``C`` would hide the function, and a misspelt column would find an
array of the caller's. So each name is settled here: a column, unless it is called or absent.
"""

from __future__ import annotations

import ast
import keyword
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from types import CodeType

from mechtest.errors import FormulaError

QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_BITWISE = (ast.BitAnd, ast.BitOr)


@dataclass(frozen=True)
class Factor:
    """A column or an expression that terms are products of.

    Attributes
    ----------
    label
        The engine's name for it.
    columns
        The data columns that it reads.
    code
        The compiled expression, which calls the hooks of `Scope`; None for a bare column.
    wrapped
        The column ``x`` of ``C(x, ...)``.
    calls
        The names of the functions and methods that it calls.
    """

    label: str
    columns: tuple[str, ...]
    code: CodeType | None = None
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


def is_plain(name: str) -> bool:
    """Whether Python can read a column's name without quotes."""
    return name.isidentifier() and not keyword.iskeyword(name)


def quote_keywords(formula: str, names: Collection[str]) -> str:
    """Put backticks around columns that are named like ``lambda`` or ``class``."""
    words = "|".join(word for word in keyword.kwlist if word in names)
    if not words:
        return formula
    pattern = rf"{QUOTED.pattern}|(?<![\w.])({words})(?![\w.])"
    return re.sub(pattern, lambda match: f"`{match[3]}`" if match[3] else match[0], formula)


def compile_factor(label: str, names: Collection[str]) -> Factor:
    """Compile a factor, given the names of the data's columns."""
    if label in names:
        return Factor(label, (label,))
    rewriter = _Rewriter(label, names)
    tree = rewriter.visit(parse_expression(label))
    columns = tuple(rewriter.columns)
    body = tree.body
    if _column_of(body) is not None:
        return Factor(label, columns)
    wrapped = None
    if rewriter.outermost == "C" and len(body.args) > 2:
        wrapped = _column_of(body.args[2])
    code = compile(ast.fix_missing_locations(tree), "<formula>", "eval")
    return Factor(label, columns, code, wrapped, frozenset(rewriter.calls))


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


def _hook(name: str, *args: ast.expr | str) -> ast.Call:
    nodes = [ast.Constant(arg) if isinstance(arg, str) else arg for arg in args]
    scope = ast.Name("__scope__", ast.Load())
    return ast.Call(ast.Attribute(scope, name, ast.Load()), nodes, [])


def _column_of(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Attribute(ast.Name("__scope__"), "column"), [ast.Constant(str(name))]):
            return name
    return None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, label: str, names: Collection[str]) -> None:
        self.label = label
        # Python normalises identifiers, so that the micro sign arrives as a Greek mu.
        self.names = {unicodedata.normalize("NFKC", name): name for name in names}
        self.names.update({name: name for name in names})
        self.columns: dict[str, None] = {}
        self.calls: set[str] = set()
        self.local: set[str] = set()
        self.outermost = ""
        self.reads = 0

    def column(self, name: str) -> ast.expr:
        self.columns[name] = None
        self.reads += 1
        return _hook("column", name)

    def visit_Expression(self, node: ast.Expression) -> ast.AST:
        for inner in ast.walk(node):
            if isinstance(inner, ast.arg):
                self.local.add(inner.arg)
            elif isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
                self.local.add(inner.id)
        if isinstance(node.body, ast.Call) and isinstance(node.body.func, ast.Name):
            self.outermost = node.body.func.id
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.local:
            return node
        if node.id in self.names:
            return self.column(self.names[node.id])
        return _hook("constant", node.id, _hook("lookup", node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)
        if dotted in self.names:
            return self.column(self.names[dotted])
        if isinstance(node.value, ast.Name) and node.value.id == "np":
            return ast.Attribute(_hook("lookup", "np"), node.attr, node.ctx)
        return self.checked(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return self.checked(node)

    def checked(self, node: ast.expr) -> ast.expr:
        """Visit a node, and make sure that it brings in no rows from outside the data."""
        source, reads = ast.unparse(node), self.reads
        self.generic_visit(node)
        return node if self.reads > reads else _hook("constant", source, node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
                return self.column(self.names.get(str(name), str(name)))
        source, reads = ast.unparse(node), self.reads
        if isinstance(node.func, ast.Name) and node.func.id not in self.local:
            self.calls.add(node.func.id)
            function: ast.expr = _hook("function", node.func.id)
        else:
            self.calls.add(getattr(node.func, "attr", "lambda"))
            function = self.visit(node.func)
        repeated = any(isinstance(n, ast.Name) and n.id in self.local for n in ast.walk(node))
        args = [self.visit(arg) for arg in node.args]
        keywords = [self.visit(keyword) for keyword in node.keywords]
        if repeated:
            return ast.Call(function, args, keywords)
        if self.reads == reads:
            return _hook("constant", source, ast.Call(function, args, keywords))
        call = _hook("call", source, function, *args)
        call.keywords = keywords
        return call

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if isinstance(node.op, ast.BitXor):
            raise FormulaError(
                f"In {self.label!r}, ^ is Python's exclusive or. For a power, write **, as in "
                "I(x**2)."
            )
        cast = "logical" if isinstance(node.op, _BITWISE) else "number"
        left, right = (_hook(cast, self.visit(side)) for side in (node.left, node.right))
        return ast.BinOp(left, node.op, right)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = (node.left, *node.comparators)
        if any(isinstance(side, ast.BinOp) and isinstance(side.op, _BITWISE) for side in sides):
            raise FormulaError(
                f"In {self.label!r}, Python applies & and | before it compares. Put each "
                "comparison in parentheses, as in I((age > 65) & (sex == 1))."
            )
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        cast = "logical" if isinstance(node.op, ast.Invert) else "number"
        return ast.UnaryOp(node.op, _hook(cast, self.visit(node.operand)))
