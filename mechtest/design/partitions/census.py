"""The first read: which rows can be used, and what each column and environment holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from mechtest.arrays import Floats, Ints
from mechtest.design.build import check_env_is_no_term
from mechtest.design.checks import check_size
from mechtest.design.columns import Column
from mechtest.design.environments import Environments, arrange, check_environments
from mechtest.design.expressions import Context, Factor
from mechtest.design.formulas import Formula, parse_pair
from mechtest.design.frames import Frame
from mechtest.design.model_frame import Coding, ModelFrame
from mechtest.design.partitions.reads import Parts
from mechtest.design.partitions.tallies import Tally
from mechtest.design.rows import (
    RowOptions,
    Rows,
    Screened,
    Table,
    no_rows_left,
    read_columns,
    screen,
)
from mechtest.errors import DataError, OptionError

CHANGED = (
    "The Dask DataFrame gave other rows on a later read than on the first. If it is sampled at "
    "random, or its files are being written, save it with to_parquet() and read that."
)


@dataclass(frozen=True, eq=False)
class Request:
    """What `fit` was asked for, in a form that can be sent to a worker.

    Of the caller's namespace, ``options`` keep only what the formulas name, since they go out
    with every read. Some of formulaic's transforms cannot be pickled, so any that the caller has
    ``imported`` are kept by their names.
    """

    texts: tuple[str, str]
    names: tuple[str, ...]
    dot: tuple[str, ...]
    env: tuple[str, ...]
    options: RowOptions
    imported: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def checked(cls, texts: tuple[str, str], example: pd.DataFrame, options: RowOptions) -> Request:
        """Check formulas and options against the names of the columns alone."""
        frame, env = Frame(example), options.env
        envs = tuple(env) if isinstance(env, list | tuple) and 0 < len(env) < 10 else (env,)
        for role, name in [*(("env", name) for name in envs), *options.by_role.items()]:
            if not isinstance(name, str):
                raise OptionError(
                    f"With a Dask DataFrame, {role} must be the name of a column, not "
                    f"{type(name).__name__}. Add the values with data.assign(), and pass their "
                    "name."
                )
            frame.option(role, name)
        request = cls(texts, frame.names, tuple(options.free_columns(frame)), envs, options)
        check_env_is_no_term(set(envs), request.formulas)
        for name in request.used:
            frame.series(name)
        places = [place for factor in request.factors.values() for place in factor.placeholders]
        words = {p.text if p.role == "name" else p.function.partition(".")[0] for p in places}
        own = {word: options.context[word] for word in words if word in options.context}
        imported = {word: name for word in own for name, f in TRANSFORMS.items() if f is own[word]}
        own = {word: value for word, value in own.items() if word not in imported}
        return replace(request, options=replace(options, context=own), imported=imported)

    @property
    def context(self) -> Context:
        imported = {word: TRANSFORMS[name] for word, name in self.imported.items()}
        return {**self.options.context, **imported}

    @property
    def formulas(self) -> tuple[Formula, Formula]:
        return parse_pair(*self.texts, self.names, engine=self.options.engine, dot=self.dot)

    @property
    def factors(self) -> dict[str, Factor]:
        """The factors of both formulas, responses included, by label."""
        every = (f for each in self.formulas for f in (each.response, *each.factors.values()))
        return {factor.label: factor for factor in every if factor}

    @property
    def read(self) -> list[Formula]:
        """Both formulas, and that of the traits if there is one."""
        return [*self.formulas, *filter(None, [self.options.trait_formula(self.names)])]

    @property
    def used(self) -> list[str]:
        """The columns that are read, in the order in which missing values are counted."""
        columns = [name for formula in self.read for name in formula.columns]
        return list(dict.fromkeys([*self.env, *columns, *self.options.by_role.values()]))

    def screen(self, partition: pd.DataFrame) -> Screened:
        frame = Frame(partition, is_partition=True)
        return screen(frame, read_columns(frame, self.read), self.options)


@dataclass(frozen=True, eq=False)
class Census:
    """What a worker must know of the whole in order to read its part.

    Attributes
    ----------
    blanks
        Each column of the formulas, with its pooled kind and levels.
    counts, sizes, mean_weights
        For each environment: its rows, those with ``freq_weights`` counted, and the mean of its
        sampling weights.
    """

    request: Request
    blanks: Mapping[str, Column]
    env_name: str
    labels: pd.Index
    counts: Floats
    sizes: Floats
    mean_weights: Floats
    lost: Mapping[str, int]

    def rows(self, partition: pd.DataFrame) -> Rows | None:
        """A partition's usable rows, if it has any, with the pooled levels and environments."""
        screened = self.request.screen(partition)
        if not screened.keep.any():
            return None
        own = screened.arrange(self.blanks)
        pooled = {label: position for position, label in enumerate(self.labels.tolist())}
        positions = np.array([pooled.get(label, -1) for label in own.environments.labels.tolist()])
        if positions.min() < 0:
            raise DataError(CHANGED)
        values = {name: column.values for name, column in own.table.columns.items()}
        return self.rows_of(positions[own.environments.codes], values, own.numbers)

    def rows_of(
        self, env: Ints, values: Mapping[str, np.ndarray], numbers: Mapping[str, Floats]
    ) -> Rows:
        """From checked values, and the pooled position of each row's environment."""
        order = np.argsort(env, kind="stable") if (np.diff(env) < 0).any() else slice(None)
        columns = {name: replace(c, values=values[name][order]) for name, c in self.blanks.items()}
        table = replace(Table.of(columns, self.request.names), is_partition=True)
        bounds = np.searchsorted(env[order], np.arange(len(self.labels) + 1))
        return Rows(
            table,
            Environments(self.env_name, self.labels, table.rows, bounds),
            {role: each[order] for role, each in numbers.items()},
            self.request.options.by_role,
            self.lost,
            self.mean_weights,
        )

    def model_frame(self, rows: Rows, coding: Coding) -> ModelFrame:
        # Threads share the coding, and a model frame adds to the one that it is given.
        own = Coding(dict(coding.levels), dict(coding.calls))
        return ModelFrame(rows.table, self.request.formulas[0].engine, self.request.context, own)


@dataclass(frozen=True, eq=False)
class _Groups:
    """For each environment's label: its rows, counted rows, and total sampling weight."""

    sums: dict[Any, Floats]

    def __add__(self, other: _Groups) -> _Groups:
        sums = self.sums | {k: self.sums.get(k, 0) + value for k, value in other.sums.items()}
        check_size(len(sums))
        return _Groups(sums)


def take_census(
    parts: Parts, request: Request
) -> tuple[Census, dict[str, Tally], dict[str, Tally]]:
    """The census, each column's tally, and the tally as a category of each that is in ``C()``."""
    counted = parts.total(partial(_count, request=request))
    if counted is None:
        raise DataError("There are no rows in the data.")
    present, causes, found = counted
    order = [f"{cause} {name}" for cause in ("missing", "zero") for name in request.used]
    lost = {cause: causes[cause] for cause in order if cause in causes}
    if found is None:
        raise no_rows_left([name for name in present if not present[name]], lost, "the data")
    tallies, wrapped, env_tallies, groups = found

    # With one row for each environment, the labels are ordered and checked as in memory.
    labels = [label if len(request.env) > 1 else (label,) for label in groups.sums]
    env = []
    for tally, values in zip(env_tallies, zip(*labels, strict=True), strict=True):
        blank = tally.blank()
        code = {level: position for position, level in enumerate(blank.levels)}
        env.append(replace(blank, values=np.array([code[value] for value in values])))
    environments = arrange(env, [], np.ones(len(labels), dtype=bool))
    rows, sizes, weights = np.array(list(groups.sums.values()))[environments.rows].T
    check_environments(environments, sizes)

    blanks = {name: tally.blank() for name, tally in tallies.items()}
    name, index = environments.name, environments.labels
    return (
        Census(request, blanks, name, index, rows, sizes, weights / sizes, lost),
        tallies,
        wrapped,
    )


def _count(partition: pd.DataFrame, request: Request) -> tuple[Any, ...]:
    screened = request.screen(partition)
    empty = screened.empty
    present = {name: int(name not in empty) for name in request.used}
    if not screened.keep.any():
        return present, screened.lost, None
    rows = screened.arrange()
    local, columns = rows.environments, rows.table.columns
    tallies = {name: Tally.of(c, screened.columns[name].levels) for name, c in columns.items()}
    wrapped = {
        name: tallies[name] if columns[name].is_coded else Tally.of(columns[name].as_category())
        for factor in request.factors.values()
        if (name := factor.wrapped)
    }
    env = tuple(Tally.of(column.take(local.rows), column.levels) for column in screened.env)

    numbers, ones = rows.numbers, np.ones(len(local.rows))
    counts = numbers.get("freq_weights", ones)
    summed = (ones, counts, counts * numbers.get("weights", ones))
    sums = np.array([np.add.reduceat(values, local.bounds[:-1]) for values in summed]).T
    groups = _Groups(dict(zip(local.labels.tolist(), sums, strict=True)))
    return present, screened.lost, (tallies, wrapped, env, groups)
