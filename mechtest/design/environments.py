"""Environments and clusters: their labels, and the order of rows that they give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design.checks import check_missing_marks, check_size, check_spelling
from mechtest.design.columns import Column, read_labels
from mechtest.design.frames import Frame
from mechtest.errors import DataError, OptionError


@dataclass(frozen=True, eq=False)
class Environments:
    """``rows`` are positions in the frame, sorted so that each environment is a slice of them."""

    name: str
    labels: pd.Index
    rows: Ints
    bounds: Ints
    cluster: Ints | None = None
    crossing: Ints | None = None

    @classmethod
    def single(cls, rows: Ints) -> Environments:
        return cls("", pd.Index([""]), rows, np.array([0, len(rows)]))

    @property
    def codes(self) -> Ints:
        """The position of each row's environment."""
        return np.repeat(np.arange(len(self.labels)), np.diff(self.bounds))


def read_groups(frame: Frame, role: str, given: Any) -> list[Column]:
    """The column or columns whose combinations name the environments or the clusters."""
    if given is None:
        raise OptionError(f"{role} must be the name of a column, several names, or an array.")
    return [read_labels(name, series) for name, series in frame.parts(role, given)]


def arrange(env: Sequence[Column], cluster: Sequence[Column], keep: Bools) -> Environments:
    """Sort the rows that are kept by environment, then by cluster."""
    rows = np.flatnonzero(keep)
    if not env:
        return Environments.single(rows)
    name = ", ".join(column.name for column in env)
    parts = [column.take(rows) for column in env]
    codes, n_envs = _combine(parts)
    check_size(n_envs)
    for part in parts:
        check_spelling(part)
        check_missing_marks(part)
    # Numpy sorts 16-bit keys by radix, in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(n_envs)), kind="stable")
    if cluster:
        cluster_parts = [column.take(rows) for column in cluster]
        for part in cluster_parts:
            check_missing_marks(part)
        members, n_clusters = _combine(cluster_parts)
        order = np.argsort(codes * n_clusters + members, kind="stable")
    bounds = np.concatenate([[0], np.cumsum(np.bincount(codes))])
    labels = _labels(parts, order[bounds[:-1]])
    if not cluster:
        return Environments(name, labels, rows[order], bounds)

    starts = (np.diff(members[order]) != 0) | (np.diff(codes[order]) != 0)
    numbers = np.concatenate([[0], np.cumsum(starts)])
    crossing = members[order][np.append(True, starts)] if numbers[-1] + 1 > n_clusters else None
    return Environments(name, labels, rows[order], bounds, numbers, crossing)


def check_environments(environments: Environments, freq_weights: Floats | None) -> None:
    """Refuse a single environment, and a column that names rows instead of groups of them."""
    name, labels = environments.name, environments.labels
    if len(labels) == 1:
        raise DataError(
            f"{name!r} is {labels.tolist()[0]!r} in every row that can be used. The test "
            "compares environments, so it needs several."
        )
    n_rows = len(environments.rows) if freq_weights is None else freq_weights.sum()
    if n_rows < 2 * len(labels):
        raise DataError(
            f"{name!r} has {len(labels):,} values in {int(n_rows):,} rows, so it looks like an id "
            "or a measurement. env must name groups of many rows, such as sites or regions."
        )


def _combine(parts: Sequence[Column]) -> tuple[Ints, int]:
    codes, count = parts[0].values, len(parts[0].levels)
    for part in parts[1:]:
        codes, distinct = pd.factorize(codes * len(part.levels) + part.values, sort=True)
        count = len(distinct)
    return codes, count


def _labels(parts: Sequence[Column], rows: Ints) -> pd.Index:
    indexes = [
        pd.Index([part.levels[code] for code in part.values[rows].tolist()], name=part.name)
        for part in parts
    ]
    return indexes[0] if len(parts) == 1 else pd.MultiIndex.from_arrays(indexes)
