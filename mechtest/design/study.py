"""What the numerical code is given: checked arrays, with the names that reports need.

Nothing here refers to the caller's frame or functions, so a study pickles, and a later change
to the frame does not reach it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints


@dataclass(frozen=True)
class Descriptives:
    """The range, mean and spread of some numbers. They add up over parts of the rows.

    ``scatter`` is the sum of squares about the mean; ``whole`` is true of whole numbers.
    """

    count: float
    total: float
    scatter: float
    low: float
    high: float
    whole: bool

    @classmethod
    def of(cls, values: Floats, counts: Floats | None = None) -> Descriptives:
        count = float(len(values) if counts is None else counts.sum())
        with np.errstate(over="ignore", invalid="ignore"):
            total = float(values.sum() if counts is None else values @ counts)
            centred = values - total / count
            scatter = float(centred @ (centred if counts is None else centred * counts))
        whole = bool((values == np.rint(values)).all())
        return cls(count, total, scatter, float(values.min()), float(values.max()), whole)

    def __add__(self, other: Descriptives) -> Descriptives:
        count, gap = self.count + other.count, other.mean - self.mean
        return Descriptives(
            count,
            self.total + other.total,
            self.scatter + other.scatter + gap * gap * self.count * other.count / count,
            min(self.low, other.low),
            max(self.high, other.high),
            self.whole and other.whole,
        )

    @property
    def mean(self) -> float:
        return self.total / self.count

    def deviation(self, ddof: float = 0) -> float:
        return (self.scatter / (self.count - ddof)) ** 0.5


@dataclass(frozen=True, eq=False)
class Variable:
    """A number, or a category whose ``values`` are the positions 0, 1, ... of its ``levels``.

    A response with exactly two values is always a category, and its second level is the one
    that is modelled. If those two values were numbers, ``numbers`` keeps them. Where
    ``values`` are not all the rows, ``pooled`` describes the numbers in all of them.
    """

    name: str
    values: Floats
    levels: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    pooled: Descriptives | None = None


@dataclass(frozen=True, eq=False)
class Term:
    """One column of a design, and the names of the data columns that it is made from."""

    name: str
    values: Floats
    variables: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Model:
    """One formula, evaluated on the rows that are used.

    ``variables`` are the data columns on the right-hand side, untransformed; one that is
    wrapped in ``C()`` is a category. A term or variable that two models have in common is the
    same object in both. ``terms`` may be redundant: the fitting code drops those by name.
    ``offset`` is on the scale of the linear predictor, so an exposure is already logged.
    """

    formula: str
    response: Variable
    terms: tuple[Term, ...]
    variables: tuple[Variable, ...]
    offset: Floats | None = None

    @property
    def term_names(self) -> list[str]:
        return [term.name for term in self.terms]

    def matrix(self, rows: slice | Ints = slice(None)) -> Floats:
        """The design of the given rows, with a column for each term."""
        return np.stack([term.values[rows] for term in self.terms]).T


@dataclass(frozen=True, eq=False)
class Study:
    """Both models on the same rows, sorted by environment and, within one, by cluster.

    Attributes
    ----------
    env_name, labels
        What the environments are called, as a whole and one by one.
    bounds
        Environment ``s`` has the rows ``bounds[s]:bounds[s + 1]``.
    treatment_columns
        The data columns that the treatment is made from.
    unit_change
        For each outcome term, its mean change for one more unit of treatment, or from the first
        level of a binary treatment to the second. None where that is not defined.
    weights
        Sampling weights, scaled to a mean of 1 (over counted rows) within each environment.
    freq_weights
        How many identical rows each row stands for.
    cluster, crossing
        Cluster numbers, which start at 0 and rise by at most 1 from row to row. A cluster has
        another number in each environment; if any has several, ``crossing`` has the same entry
        at each of them.
    traits
        (environments, columns): what ``env_covariates`` says of each environment.
    shared
        The names of the terms whose coefficients are common to all environments.
    options
        The column named for each of ``weights``, ``freq_weights``, ``cluster``, ``offset`` and
        ``exposure`` that was given; "array" for an array. Also what ``env_covariates`` and
        ``shared`` named.
    lost
        The number of rows left out for each cause, such as "missing age". A row counts once.
    """

    treatment: Model
    outcome: Model
    env_name: str
    labels: pd.Index
    bounds: Ints
    treatment_columns: frozenset[str]
    unit_change: Floats | None = None
    weights: Floats | None = None
    freq_weights: Floats | None = None
    cluster: Ints | None = None
    crossing: Ints | None = None
    traits: Floats | None = None
    shared: frozenset[str] = frozenset()
    options: Mapping[str, str] = field(default_factory=dict)
    lost: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def models(self) -> tuple[Model, Model]:
        """The treatment's, which is side 0, and the outcome's."""
        return self.treatment, self.outcome

    @property
    def n_envs(self) -> int:
        return len(self.bounds) - 1

    @property
    def env(self) -> Ints:
        """The position of each row's environment."""
        return np.repeat(np.arange(self.n_envs), np.diff(self.bounds))

    @property
    def row_weights(self) -> Floats | None:
        """The product of both kinds of weight, or None if there is neither."""
        if self.weights is None or self.freq_weights is None:
            return self.freq_weights if self.weights is None else self.weights
        return self.weights * self.freq_weights

    @property
    def sizes(self) -> Floats:
        """The number of rows in each environment, with ``freq_weights`` counted."""
        if self.freq_weights is None:
            return np.diff(self.bounds).astype(float)
        return np.bincount(self.env, self.freq_weights, self.n_envs).astype(float)

    def total(self, values: Floats, rows: slice = slice(None)) -> Floats:
        """Each environment's sum of some rows' values, along the last axis, with their counts."""
        start, stop, _ = rows.indices(self.bounds[-1])
        edges = np.clip(self.bounds, start, stop) - start
        present, sums = np.flatnonzero(np.diff(edges)), np.zeros((*values.shape[:-1], self.n_envs))
        counted = values if self.freq_weights is None else values * self.freq_weights[rows]
        sums[..., present] = np.add.reduceat(counted, edges[present], axis=-1, dtype=float)
        return sums
