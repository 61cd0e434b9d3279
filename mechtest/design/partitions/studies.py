"""Each partition as a `Study` with the pooled coding and labels, and sums over all of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.design.build import study_of
from mechtest.design.checks import check_varies_within
from mechtest.design.effects import slopes
from mechtest.design.model_frame import Coding, ModelFrame
from mechtest.design.partitions.census import CHANGED, Census, Request, take_census
from mechtest.design.partitions.learning import learn_coding
from mechtest.design.partitions.reads import Parts
from mechtest.design.partitions.tallies import check_histograms, histograms_of
from mechtest.design.partitions.tracing import trace
from mechtest.design.rows import RowOptions, Rows
from mechtest.design.shared import with_shared
from mechtest.design.study import Descriptives, Model, Study
from mechtest.design.traits import Ranges, with_table, with_traits
from mechtest.errors import DataError

Result = TypeVar("Result")

_GROUP = 2_000_000  # numbers that one task gathers, unless a single environment has more


@dataclass(frozen=True, eq=False)
class _Recipe:
    """All that a worker needs to turn its rows into a study."""

    census: Census
    coding: Coding
    descriptives: Sequence[Descriptives | None]

    def study(self, rows: Rows) -> tuple[Study, ModelFrame]:
        model_frame = self.census.model_frame(rows, self.coding)
        study = study_of(rows, self.census.request.formulas, model_frame)
        treatment, outcome = map(
            _with_descriptives, (study.treatment, study.outcome), self.descriptives
        )
        return replace(study, treatment=treatment, outcome=outcome), model_frame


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
        names = [
            str(i) for i in range(1 + len(census.blanks) + len(census.request.options.by_role))
        ]
        width = max(len(names), len(self.outline.treatment.terms), len(self.outline.outcome.terms))
        groups = (np.cumsum(census.counts) - census.counts) * width // _GROUP
        divisions = [*np.flatnonzero(np.diff(groups, prepend=-1)), len(groups)]
        parts = self._parts.regrouped(partial(_flatten, census=census), names, divisions)
        results = self._checked(parts.total(partial(_run_whole, recipe=self._recipe, step=step)))
        return [results[first] for first in sorted(results)]

    def _checked(self, counted: tuple[int, Any] | None) -> Any:
        if counted is None or counted[0] != self._recipe.census.counts.sum():
            raise DataError(CHANGED)
        return counted[1]


def open_partitions(formula_a: str, formula_y: str, data: Any, options: RowOptions) -> Partitions:
    """Check a Dask DataFrame and formulas, and learn what its partitions must agree on.

    The data is read twice, and in between as often as its transforms need.
    """
    parts = Parts(data)
    request = Request.checked((formula_a, formula_y), parts.example(), options)
    traces = {label: trace(factor, request) for label, factor in request.factors.items()}
    parts = parts.only(request.used)
    census, tallies, wrapped = take_census(parts, request)
    recipe = _Recipe(census, *learn_coding(parts, census, traces, tallies, wrapped))

    descriptives = {
        n: t.descriptives for n, t in tallies.items() if t.descriptives and len(t.counts) > 2
    }
    overview, ranges, trait_ranges, change, histograms = parts.total(
        partial(_overview, recipe=recipe, descriptives=descriptives)
    )
    study = overview.study
    # An environment's least and greatest response show whether that varies there.
    treatment, outcome = (
        replace(model, response=replace(model.response, values=np.ravel([low, high], "F")))
        for model, low, high in zip(
            (study.treatment, study.outcome), ranges.low, ranges.high, strict=True
        )
    )
    outline = replace(study, treatment=treatment, outcome=outcome, unit_change=change.mean())
    check_varies_within(replace(outline, bounds=2 * np.arange(study.n_envs + 1)))
    check_histograms(histograms)
    outline = with_shared(outline, options, request.names)
    if traits := options.trait_formula(request.names):
        outline = with_traits(outline, traits, census.blanks, trait_ranges, options.context)
    else:
        outline = with_table(outline, options.env_covariates)
    return Partitions(outline, parts, recipe)


def _with_descriptives(model: Model, descriptives: Descriptives | None) -> Model:
    response = model.response
    if response.levels and not response.numbers:
        return model
    return replace(model, response=replace(response, pooled=descriptives))


@dataclass(frozen=True, eq=False)
class _Overview:
    """A study without rows, which is the same from every partition."""

    study: Study

    def __add__(self, other: _Overview) -> _Overview:
        return self


def _overview(
    partition: pd.DataFrame, recipe: _Recipe, descriptives: Mapping[str, Descriptives]
) -> tuple[Any, ...] | None:
    if (rows := recipe.census.rows(partition)) is None:
        return None
    study, model_frame = recipe.study(rows)
    ranges = Ranges.of([model.response.values for model in study.models], study.bounds)
    names = [name for traits in recipe.census.request.read[2:] for name in traits.columns]
    trait_ranges = Ranges.of([rows.table.columns[name].values for name in names], study.bounds)
    formulas = recipe.census.request.formulas
    change = slopes(model_frame, *formulas, study.treatment.response, study.row_weights)
    return (
        _Overview(_without_rows(study)),
        ranges,
        trait_ranges,
        change,
        histograms_of(study, descriptives),
    )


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
    rows = recipe.census.rows(partition)
    return None if rows is None else (len(rows.table.rows), step(recipe.study(rows)[0]))


def _flatten(partition: pd.DataFrame, census: Census) -> pd.DataFrame | None:
    if (rows := census.rows(partition)) is None:
        return None
    columns = (column.values for column in rows.table.columns.values())
    arrays = [rows.environments.codes, *columns, *rows.numbers.values()]
    return pd.DataFrame({str(i): values for i, values in enumerate(arrays)}, dtype=float)


def _run_whole(flat: pd.DataFrame, recipe: _Recipe, step: Callable[[Study], Any]) -> Any:
    census, flat = recipe.census, flat.sort_index(kind="stable")
    arrays = (series.to_numpy() for _, series in flat.items())
    values = {
        name: next(arrays).astype(np.intp if blank.is_coded else float)
        for name, blank in census.blanks.items()
    }
    env = flat.index.to_numpy().astype(np.intp)
    numbers = dict(zip(census.request.options.by_role, arrays, strict=True))
    study, _ = recipe.study(census.rows_of(env, values, numbers))
    first, stop = int(env[0]), int(env[-1]) + 1
    own = replace(study, labels=study.labels[first:stop], bounds=study.bounds[first : stop + 1])
    return len(env), {first: step(own)}
