"""Passes over the rows, a block at a time, that give each environment's cross-products."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design.study import Study
from mechtest.glm.families import Family
from mechtest.glm.index import BANDS, VarianceFunction
from mechtest.glm.linalg import row_blocks
from mechtest.glm.splines import bin_of
from mechtest.glm.working import WorkingColumns

Segments: TypeAlias = list[tuple[int, slice]]


def segments(bounds: Ints, rows: slice) -> Segments:
    """The environments in a run of rows, each with its own rows' place in that run."""
    first = int(np.searchsorted(bounds, rows.start, "right")) - 1
    last = int(np.searchsorted(bounds, rows.stop))
    edges = (np.clip(bounds[first : last + 1], rows.start, rows.stop) - rows.start).tolist()
    return list(enumerate(map(slice, edges[:-1], edges[1:]), first))


def add_grams(grams: Floats, columns: Floats, parts: Segments) -> None:
    """Add each environment's cross-products of ``columns``, (columns, rows), to its matrix."""
    for env, rows in parts:
        own = columns[:, rows]
        grams[env] += own @ own.T


def add_cluster_sums(sums: Floats, columns: Floats, cluster: Ints) -> None:
    """Add ``columns``, (columns, rows), to the entries of ``sums`` for each row's cluster."""
    starts = np.flatnonzero(np.diff(cluster, prepend=-1))
    sums[:, cluster[0] : cluster[-1] + 1] += np.add.reduceat(columns, starts, axis=1)


@dataclass(frozen=True, eq=False)
class Predictor:
    """One response's linear predictor, without its offset, as the steps that led to it.

    Each step is limited row by row, so the predictor is not a linear function of the columns.
    It is replayed from ``start`` and ``targets``, one (environments, working columns) array of
    coefficients for each step, so that nothing need be stored for a row between passes. A linear
    model takes no steps, but may have a ``variance`` function.
    """

    side: int
    level: int
    family: Family
    start: float
    targets: tuple[Floats, ...] = ()
    variance: VarianceFunction | None = None

    def stepped(self, target: Floats) -> Predictor:
        return replace(self, targets=(*self.targets, target))

    def _values(
        self, study: Study, rows: slice, columns: Floats, parts: Segments
    ) -> tuple[Any, ...]:
        """A block's response, its predictor with the offset, and that offset."""
        model = study.models[self.side]
        offset = 0.0 if model.offset is None else model.offset[rows]
        predictor = np.full(columns.shape[1], self.start) + offset
        if self.targets:
            for target in linear_predictors(self.targets, columns, parts):
                predictor = self.family.step_towards(predictor, target + offset)
        return self.family.responses(model.response, rows)[self.level], predictor, offset

    def residuals(self, study: Study, rows: slice, columns: Floats, parts: Segments) -> Floats:
        """The response less its mean, in a block of rows."""
        response, predictor, _ = self._values(study, rows, columns, parts)
        return np.asarray(response - self.family.mean(predictor))

    def working(
        self, study: Study, rows: slice, columns: Floats, parts: Segments
    ) -> tuple[Floats, Floats]:
        """The IRLS working weight and response of a block of rows."""
        response, predictor, offset = self._values(study, rows, columns, parts)
        weights, scores = self.family.working(predictor, response)
        response = predictor - offset + scores / weights
        if self.variance is not None:
            weights *= self.variance.weights(columns)
        # Under a log link a risk near 1 has unbounded weight, and would outvote every other row.
        return np.minimum(weights, 100) if self.family.is_binomial else weights, response


def linear_predictors(coefficients: Sequence[Floats], columns: Floats, parts: Segments) -> Floats:
    """Each row's value under its own environment's coefficients, for several sets of those."""
    first, last = parts[0][0], parts[-1][0]
    stacked = np.stack([each[first : last + 1] for each in coefficients], axis=1)
    return np.hstack([stacked[env - first] @ columns[:, rows] for env, rows in parts])


def working_blocks(
    study: Study, working: WorkingColumns
) -> Iterator[tuple[slice, Floats, Segments]]:
    """Each block's rows, its working columns, and the environments in it."""
    for rows in row_blocks(study.bounds[-1], working.width):
        columns = np.empty((working.width, rows.stop - rows.start))
        working.fill(columns, study, rows)
        yield rows, columns, segments(study.bounds, rows)


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """Each environment's cross-products of some columns, and each cluster's sums of them.

    ``lacks_curve`` marks sites that kept back their flexible terms' products with each other and
    with the response.
    """

    grams: Floats
    cluster_sums: Floats | None = None
    lacks_curve: Bools | None = None

    def __add__(self, other: CrossProducts) -> CrossProducts:
        return CrossProducts(self.grams + other.grams)  # Rows in several parts have no clusters.


class _Tally:
    """Running cross-products for each environment, and running sums for each cluster."""

    def __init__(self, study: Study, width: int) -> None:
        self.study = study
        self.grams = np.zeros((study.n_envs, width, width))
        self.sums = np.zeros((width, 0 if study.cluster is None else study.cluster[-1] + 1))

    def add(self, columns: Floats, rows: slice, parts: Segments) -> None:
        """Count a block, whose ``columns`` are overwritten."""
        study = self.study
        if study.weights is not None:
            columns *= np.sqrt(study.weights[rows])
        counts = None if study.freq_weights is None else study.freq_weights[rows]
        if study.cluster is not None:
            counted = columns if counts is None else columns * counts
            add_cluster_sums(self.sums, counted, study.cluster[rows])
        if counts is not None:
            columns *= np.sqrt(counts)
        add_grams(self.grams, columns, parts)

    def total(self) -> CrossProducts:
        return CrossProducts(self.grams, None if self.study.cluster is None else self.sums)


def plain_products(study: Study, working: WorkingColumns) -> CrossProducts:
    """The cross-products of the working columns."""
    tally = _Tally(study, working.width)
    for rows, columns, parts in working_blocks(study, working):
        tally.add(columns, rows, parts)
    return tally.total()


def weighted_products(
    study: Study, working: WorkingColumns, predictors: Sequence[Predictor]
) -> tuple[CrossProducts, ...]:
    """The same for √w·[working columns, z], at each predictor in turn."""
    tallies = [_Tally(study, working.width + 1) for _ in predictors]
    for rows, columns, parts in working_blocks(study, working):
        weighted = np.empty((len(columns) + 1, columns.shape[1]))
        for tally, predictor in zip(tallies, predictors, strict=True):
            weights, response = predictor.working(study, rows, columns, parts)
            root = np.sqrt(weights)
            np.multiply(columns, root, out=weighted[:-1])
            np.multiply(response, root, out=weighted[-1])
            tally.add(weighted, rows, parts)
    return tuple(tally.total() for tally in tallies)


def residual_moments(
    study: Study, working: WorkingColumns, treatments: Sequence[Predictor], outcome: Predictor
) -> tuple[Floats, ...]:
    """Each environment's Σw·v·[working columns]: v is a treatment's residual, w the outcome's."""
    moments = np.zeros((len(treatments), study.n_envs, working.width))
    row_weights = study.row_weights
    for rows, columns, parts in working_blocks(study, working):
        weighted = np.array([each.residuals(study, rows, columns, parts) for each in treatments])
        weighted *= outcome.working(study, rows, columns, parts)[0]
        if row_weights is not None:
            weighted *= row_weights[rows]
        for env, own in parts:
            moments[:, env] += weighted[:, own] @ columns[:, own].T
    return tuple(moments)


def residual_sizes(study: Study, working: WorkingColumns, residuals: Floats) -> tuple[Floats]:
    """Sums of 1, |e| and e² in each environment and band of the index.

    ``residuals`` are each environment's coefficients of e on the working columns.
    """
    assert working.index is not None
    bands, sums = working.index.bands, np.zeros((3, study.n_envs * BANDS))
    for rows, columns, parts in working_blocks(study, working):
        sizes = np.abs(linear_predictors([residuals], columns, parts)[0])
        places = bands[bin_of(columns[working.index_column])]
        places += np.repeat(np.arange(len(parts)) * BANDS, [p.stop - p.start for _, p in parts])
        counts = np.ones(len(sizes)) if study.freq_weights is None else study.freq_weights[rows]
        own = sums[:, parts[0][0] * BANDS : (parts[-1][0] + 1) * BANDS]
        for total, values in zip(own, (counts, counts * sizes, counts * sizes**2), strict=True):
            total += np.bincount(places, values, len(total))
    return (sums.reshape(3, study.n_envs, BANDS),)
