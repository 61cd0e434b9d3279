"""The first read: which rows can be used, and what each column and environment holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints
from mechtest.design.columns import Column
from mechtest.design.environments import arrange, check_environments
from mechtest.design.evaluation import Evaluator
from mechtest.design.factors import Coding
from mechtest.design.limits import check_size
from mechtest.design.partitions.reads import Parts
from mechtest.design.partitions.request import Request
from mechtest.design.partitions.tallies import Tally, conform
from mechtest.design.rows import Table, check_rows_left
from mechtest.design.weights import take_numbers
from mechtest.errors import DataError

CHANGED = (
    "The Dask DataFrame gave other rows on a later read than on the first. If it is sampled at "
    "random, or its files are being written, save it with to_parquet() and read that."
)


@dataclass(frozen=True, eq=False)
class Batch:
    """Usable rows in the order of their environments, whose pooled positions are ``env``."""

    env: Ints
    columns: dict[str, Column]
    numbers: dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Census:
    """What a worker must know of the whole in order to read its part.

    Attributes
    ----------
    blanks
        Each column of the formulas, with its pooled kind and levels.
    rows, sizes, mean_weights
        For each environment: its rows, those with ``freq_weights`` counted, and the mean of its
        sampling weights.
    """

    request: Request
    blanks: Mapping[str, Column]
    env_name: str
    labels: pd.Index
    rows: Floats
    sizes: Floats
    mean_weights: Floats
    lost: Mapping[str, int]

    def batch(self, partition: pd.DataFrame) -> Batch | None:
        """A partition's usable rows, if it has any."""
        cleaned = self.request.clean(partition)
        if not cleaned.keep.any():
            return None
        local = arrange(cleaned.env, [], cleaned.keep)
        pooled = {label: position for position, label in enumerate(self.labels.tolist())}
        positions = np.array([pooled.get(label, -1) for label in local.labels.tolist()])
        if positions.min() < 0:
            raise DataError(CHANGED)
        env, rows = np.repeat(positions, np.diff(local.bounds)), local.rows
        if (np.diff(positions) < 0).any():
            order = np.argsort(env, kind="stable")
            env, rows = env[order], rows[order]
        columns = {
            name: conform(column.take(rows), self.blanks[name])
            for name, column in cleaned.columns.items()
        }
        return Batch(env, columns, take_numbers(cleaned.options, rows))

    def evaluator(self, batch: Batch, coding: Coding) -> Evaluator:
        request, n_rows = self.request, len(batch.env)
        table = Table(batch.columns, np.arange(n_rows), request.names, n_rows, is_whole=False)
        # Threads share the coding, and an evaluator adds to the one that it is given.
        own = replace(coding, levels=dict(coding.levels), states=dict(coding.states))
        return Evaluator(table, engine=request.engine, context=request.context, coding=own)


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
        columns = [
            Column(n, "number", np.array([0.0 if p else np.nan])) for n, p in present.items()
        ]
        check_rows_left(np.zeros(1, dtype=bool), lost, columns, "the data")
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
    cleaned = request.clean(partition)
    every = [*cleaned.env, *cleaned.columns.values(), *cleaned.options.values()]
    present = {column.name: int(not column.missing().all()) for column in every}
    if not cleaned.keep.any():
        return present, cleaned.lost, None
    local = arrange(cleaned.env, [], cleaned.keep)
    columns = Table.take(cleaned.columns, local.rows, request.names).columns
    tallies = {name: Tally.of(c, cleaned.columns[name].levels) for name, c in columns.items()}
    wrapped = {
        name: tallies[name] if columns[name].is_coded else Tally.of(columns[name].as_category())
        for factor in request.factors.values()
        if (name := factor.wrapped)
    }
    env = tuple(Tally.of(column.take(local.rows), column.levels) for column in cleaned.env)

    numbers, ones = take_numbers(cleaned.options, local.rows), np.ones(len(local.rows))
    counts = numbers.get("freq_weights", ones)
    summed = (ones, counts, counts * numbers.get("weights", ones))
    sums = np.array([np.add.reduceat(values, local.bounds[:-1]) for values in summed]).T
    groups = _Groups(dict(zip(local.labels.tolist(), sums, strict=True)))
    return present, cleaned.lost, (tallies, wrapped, env, groups)
