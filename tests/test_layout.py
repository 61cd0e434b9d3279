"""Imports run one way, in the order in which CONTRIBUTING.md lists the folders."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported(path):
    """The part of the package that each import names; "" for the package as a whole."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if hasattr(node, "module") else [n.name for n in node.names]
            for module in modules:
                package, part, *_ = [*module.split("."), ""]
                if package == "mechtest":
                    yield part


def test_each_folder_imports_only_from_those_above_it():
    guide = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    order = [
        "version",
        "errors",
        "arrays",
        *re.findall(r"^\| `(\w+)(?:/|\.py)` \|", guide, re.M),
        "__init__",
    ]
    for path in (ROOT / "mechtest").rglob("*.py"):
        own = path.relative_to(ROOT / "mechtest").parts[0].removesuffix(".py")
        allowed = order[: order.index(own) + 1] + ([""] if own == "__init__" else [])
        assert set(imported(path)) <= set(allowed), path
