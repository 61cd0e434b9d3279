"""Each partition as a `Study` with the pooled coding and labels, and sums over all of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.design.effects import slopes
from mechtest.design.evaluation import Evaluator
from mechtest.design.extent import Extent
from mechtest.design.factors import Coding
from mechtest.design.partitions.census import CHANGED, Batch, Census, take_census
from mechtest.design.partitions.learning import learn_coding
from mechtest.design.partitions.reads import Parts
from mechtest.design.partitions.request import check_request
from mechtest.design.partitions.spreads import check_spreads, spreads_of
from mechtest.design.partitions.tracing import trace
from mechtest.design.responses import check_varies_within
from mechtest.design.rows import date_notes
from mechtest.design.scope import Context
from mechtest.design.study import Model, Study
from mechtest.design.weights import total_offset
from mechtest.errors import DataError

Result = TypeVar("Result")

_GROUP = 2_000_000  # numbers that one task gathers, unless a single environment has more


@dataclass(frozen=True, eq=False)
class _Recipe:
    """All that a worker needs to turn its rows into a study."""

    census: Census
    coding: Coding
    extents: Sequence[Extent | None]

    def study(self, batch: Batch) -> tuple[Study, Evaluator]:
        census, numbers = self.census, batch.numbers
        evaluator, n_envs = census.evaluator(batch, self.coding), len(census.labels)
        formulas = census.request.formulas
        offsets = None, total_offset(numbers.get("offset"), numbers.get("exposure"))
        treatment, outcome = (
            _with_extent(evaluator.model(formula, offset, n_envs=n_envs), extent)
            for formula, offset, extent in zip(formulas, offsets, self.extents, strict=True)
        )
        weights = numbers.get("weights")
        study = Study(
            treatment=treatment,
            outcome=outcome,
            env_name=census.env_name,
            labels=census.labels,
            bounds=np.searchsorted(batch.env, np.arange(n_envs + 1)),
            treatment_columns=formulas[0].own_columns,
            weights=None if weights is None else weights / census.mean_weights[batch.env],
            freq_weights=numbers.get("freq_weights"),
            options=census.request.options,
            lost=census.lost,
            notes=date_notes(evaluator.table, formulas),
        )
        return study, evaluator


@dataclass(frozen=True, eq=False)
class Partitions:
    """A study whose rows stay on the workers. ``outline`` has its names and levels."""

    outline: Study
    _parts: Parts
    _recipe: _Recipe

    def total(self, step: Callable[[Study], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Run a step on every partition, and add up the results. This is one read."""
        return self._checked(self._parts.total(partial(_run, recipe=self._recipe, step=step)))

    def by_environment(self, step: Callable[[Study], Result]) -> list[Result]:
        """A step's results, in order, on studies of a few whole environments each.

        This is one read, and a shuffle of the rows between the workers.
        """
        census = self._recipe.census
        names = [str(i) for i in range(1 + len(census.blanks) + len(census.request.options))]
        width = max(len(names), len(self.outline.treatment.terms), len(self.outline.outcome.terms))
        groups = (np.cumsum(census.rows) - census.rows) * width // _GROUP
        divisions = [*np.flatnonzero(np.diff(groups, prepend=-1)), len(groups)]
        parts = self._parts.regrouped(partial(_flatten, census=census), names, divisions)
        results = self._checked(parts.total(partial(_run_whole, recipe=self._recipe, step=step)))
        return [results[first] for first in sorted(results)]

    def _checked(self, counted: tuple[int, Any] | None) -> Any:
        if counted is None or counted[0] != self._recipe.census.rows.sum():
            raise DataError(CHANGED)
        return counted[1]


def open_partitions(
    formula_a: str,
    formula_y: str,
    data: Any,
    env: Any,
    options: Mapping[str, Any],
    engine: str,
    context: Context,
) -> Partitions:
    """Check a Dask DataFrame and formulas, and learn what its partitions must agree on.

    ``options`` name the columns of ``weights``, ``freq_weights``, ``offset`` and ``exposure``.
    The data is read twice, and in between as often as its transforms need.
    """
    parts = Parts(data)
    options = {role: name for role, name in options.items() if name is not None}
    request = check_request((formula_a, formula_y), parts.example(), env, options, engine, context)
    traces = {label: trace(factor, request) for label, factor in request.factors.items()}
    parts = parts.only(request.used)
    census, tallies, wrapped = take_census(parts, request)
    recipe = _Recipe(census, *learn_coding(parts, census, traces, tallies, wrapped))

    extents = {n: t.extent for n, t in tallies.items() if t.extent and len(t.counts) > 2}
    overview, change, spreads = parts.total(partial(_overview, recipe=recipe, extents=extents))
    study = overview.study
    # An environment's least and greatest response show whether that varies there.
    treatment, outcome = (
        replace(model, response=replace(model.response, values=np.ravel([low, high], "F")))
        for model, low, high in zip(
            (study.treatment, study.outcome), overview.low, overview.high, strict=True
        )
    )
    outline = replace(study, treatment=treatment, outcome=outcome, unit_change=change.mean())
    check_varies_within(replace(outline, bounds=2 * np.arange(study.n_envs + 1)))
    check_spreads(spreads)
    return Partitions(outline, parts, recipe)


def _with_extent(model: Model, extent: Extent | None) -> Model:
    response = model.response
    if response.levels and not response.numbers:
        return model
    return replace(model, response=replace(response, pooled=extent))


@dataclass(frozen=True, eq=False)
class _Overview:
    """A study without rows, and each response's range in each environment."""

    study: Study
    low: Floats
    high: Floats

    def __add__(self, other: _Overview) -> _Overview:
        return _Overview(self.study, np.fmin(self.low, other.low), np.fmax(self.high, other.high))


def _overview(
    partition: pd.DataFrame, recipe: _Recipe, extents: Mapping[str, Extent]
) -> tuple[Any, ...] | None:
    if (batch := recipe.census.batch(partition)) is None:
        return None
    study, evaluator = recipe.study(batch)
    present = np.flatnonzero(np.diff(study.bounds))
    low, high = np.full((2, 2, study.n_envs), np.nan)
    for side, model in enumerate((study.treatment, study.outcome)):
        low[side, present] = np.minimum.reduceat(model.response.values, study.bounds[present])
        high[side, present] = np.maximum.reduceat(model.response.values, study.bounds[present])
    formulas = recipe.census.request.formulas
    change = slopes(evaluator, *formulas, study.treatment.response, study.row_weights)
    return _Overview(_without_rows(study), low, high), change, spreads_of(study, extents)


def _without_rows(study: Study) -> Study:
    empties: dict[int, Floats] = {}

    def empty(values: Floats | None) -> Any:
        """Terms that the models share must stay the same object."""
        return None if values is None else empties.setdefault(id(values), np.zeros(0))

    treatment, outcome = (
        replace(
            model,
            response=replace(model.response, values=np.zeros(0)),
            terms=tuple(replace(term, values=empty(term.values)) for term in model.terms),
            variables=tuple(replace(each, values=np.zeros(0)) for each in model.variables),
            offset=empty(model.offset),
        )
        for model in (study.treatment, study.outcome)
    )
    return replace(
        study,
        treatment=treatment,
        outcome=outcome,
        bounds=np.zeros_like(study.bounds),
        weights=empty(study.weights),
        freq_weights=empty(study.freq_weights),
    )


def _run(partition: pd.DataFrame, recipe: _Recipe, step: Callable[[Study], Any]) -> Any:
    batch = recipe.census.batch(partition)
    return None if batch is None else (len(batch.env), step(recipe.study(batch)[0]))


def _flatten(partition: pd.DataFrame, census: Census) -> pd.DataFrame | None:
    if (batch := census.batch(partition)) is None:
        return None
    arrays = [batch.env, *(c.values for c in batch.columns.values()), *batch.numbers.values()]
    return pd.DataFrame({str(i): values for i, values in enumerate(arrays)}, dtype=float)


def _run_whole(rows: pd.DataFrame, recipe: _Recipe, step: Callable[[Study], Any]) -> Any:
    census, rows = recipe.census, rows.sort_index(kind="stable")
    arrays = (series.to_numpy() for _, series in rows.items())
    columns = {
        name: replace(blank, values=next(arrays).astype(np.intp if blank.is_coded else float))
        for name, blank in census.blanks.items()
    }
    env = rows.index.to_numpy().astype(np.intp)
    numbers = dict(zip(census.request.options, arrays, strict=True))
    study, _ = recipe.study(Batch(env, columns, numbers))
    first, stop = int(env[0]), int(env[-1]) + 1
    own = replace(study, labels=study.labels[first:stop], bounds=study.bounds[first : stop + 1])
    return len(env), {first: step(own)}
