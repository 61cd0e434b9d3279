"""What `fit` was asked for, in a form that can be sent to a worker."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from formulaic.transforms import TRANSFORMS

from mechtest.arrays import Bools
from mechtest.design.build import check_env_is_no_term, free_columns
from mechtest.design.columns import Column
from mechtest.design.environments import read_groups
from mechtest.design.expressions import Factor, parse_expression
from mechtest.design.formulas import Formula, parse_pair
from mechtest.design.frames import Frame
from mechtest.design.rows import complete_rows, read_columns
from mechtest.design.scope import Context
from mechtest.design.weights import read_numbers, zero_weights
from mechtest.errors import OptionError


@dataclass(frozen=True, eq=False)
class Cleaned:
    """One partition's columns, with all its rows, and which of those can be used."""

    env: list[Column]
    columns: dict[str, Column]
    options: dict[str, Column]
    keep: Bools
    lost: dict[str, int]


@dataclass(frozen=True, eq=False)
class Request:
    """Formulas as text, and options as the names of columns.

    Of the caller's namespace it keeps only what the formulas name, since it goes out with every
    read. Some of formulaic's transforms cannot be pickled, so any that the caller has
    ``imported`` are kept by their names.
    """

    texts: tuple[str, str]
    names: tuple[str, ...]
    dot: tuple[str, ...]
    env: tuple[str, ...]
    options: Mapping[str, str]
    engine: str
    own: Context = field(default_factory=dict)
    imported: Mapping[str, str] = field(default_factory=dict)

    @property
    def context(self) -> Context:
        return {**self.own, **{word: TRANSFORMS[name] for word, name in self.imported.items()}}

    @property
    def formulas(self) -> tuple[Formula, Formula]:
        return parse_pair(*self.texts, self.names, engine=self.engine, dot=self.dot)

    @property
    def factors(self) -> dict[str, Factor]:
        """The factors of both formulas, responses included, by label."""
        every = (f for each in self.formulas for f in (each.response, *each.factors.values()))
        return {factor.label: factor for factor in every if factor}

    @property
    def used(self) -> list[str]:
        """The columns that are read, in the order in which missing values are counted."""
        columns = [name for formula in self.formulas for name in formula.columns]
        return list(dict.fromkeys([*self.env, *columns, *self.options.values()]))

    def clean(self, partition: pd.DataFrame) -> Cleaned:
        frame = Frame(partition)
        env = [column for name in self.env for column in read_groups(frame, "env", name)]
        columns = read_columns(frame, self.formulas)
        options = {role: read_numbers(frame, role, name) for role, name in self.options.items()}
        needed = [*env, *columns.values(), *options.values()]
        keep, lost = complete_rows(frame.n_rows, needed, zero_weights(options))
        return Cleaned(env, columns, options, keep, lost)


def check_request(
    texts: tuple[str, str],
    example: pd.DataFrame,
    env: Any,
    options: Mapping[str, Any],
    engine: str,
    context: Context,
) -> Request:
    """Check formulas and options against the names of the columns alone."""
    frame = Frame(example)
    envs = tuple(env) if isinstance(env, list | tuple) and 0 < len(env) < 10 else (env,)
    for role, name in [*(("env", name) for name in envs), *options.items()]:
        if not isinstance(name, str):
            raise OptionError(
                f"With a Dask DataFrame, {role} must be the name of a column, not "
                f"{type(name).__name__}. Add the values with data.assign(), and pass their name."
            )
        frame.option(role, name)
    dot = tuple(free_columns(frame, envs, *options.values()))
    request = Request(texts, frame.names, dot, envs, options, engine)
    check_env_is_no_term(set(envs), request.formulas)
    for name in request.used:
        frame.series(name)
    own = _named_part(context, request)
    imported = {word: name for word in own for name, f in TRANSFORMS.items() if f is own[word]}
    own = {word: value for word, value in own.items() if word not in imported}
    return replace(request, own=own, imported=imported)


def _named_part(context: Context, request: Request) -> Context:
    trees = [parse_expression(f.label) for f in request.factors.values() if f.code is not None]
    words = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return {
        word: context[word]
        for word in words
        if word in context and (word not in request.names or callable(context[word]))
    }
