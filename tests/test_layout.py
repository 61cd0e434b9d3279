"""Imports run one way, in the order in which CONTRIBUTING.md lists the folders."""

import ast
import graphlib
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


def modules():
    for path in (ROOT / "mechtest").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        yield name, ast.parse(path.read_text(encoding="utf-8"))


def run_time_imports(node):
    """Every dotted name that is imported, also inside functions, but not for types alone."""
    if isinstance(node, ast.ImportFrom):
        yield from ((node.module, f"{node.module}.{alias.name}") for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from run_time_imports(child)


def test_no_modules_import_each_other():
    trees = dict(modules())
    graph = {
        name: {inner if inner in trees else outer for outer, inner in run_time_imports(tree)}
        for name, tree in trees.items()
    }
    assert set(trees) <= set(graphlib.TopologicalSorter(graph).static_order())


def test_other_libraries_private_names_are_in_three_files():
    trees = dict(modules())
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            ours.add(getattr(node, "attr", None) or node.id)
    ours |= {*dir(object), "__dict__", "__name__", "__module__", "__defaults__"}
    ours |= {"__array__", "__closure__", "__code__"}

    def names(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
                yield str(getattr(node.args[1], "value", ""))
            elif isinstance(node, ast.Attribute | ast.keyword):
                yield getattr(node, "attr", None) or node.arg or ""

    leaning = {
        module
        for module, tree in trees.items()
        if any(name.startswith("_") and name not in ours for name in names(tree))
    }
    assert leaning == {
        "mechtest.design.engines",
        "mechtest.design.partitions.reads",
        "mechtest.mechanism.models",
    }
