"""The pooled `Coding`: transform states, then levels. All that are ready share each read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints
from mechtest.design.checks import check_outcome, check_spelling, check_treatment
from mechtest.design.columns import Column, read_column
from mechtest.design.engines import Category, MatrixFactor, get_engine
from mechtest.design.expressions import Factor, parse_factor
from mechtest.design.model_frame import Coding, ModelFrame
from mechtest.design.partitions.census import Census
from mechtest.design.partitions.reads import Parts
from mechtest.design.partitions.tallies import Tally
from mechtest.design.partitions.tracing import Need, Trace
from mechtest.design.partitions.transforms import Learner, OfDistinct, Summarise
from mechtest.design.rows import Table, repeats
from mechtest.design.study import Descriptives
from mechtest.errors import FormulaError, MechtestError

_NUMBERS = ("number", "integer", "boolean")


def learn_coding(
    parts: Parts,
    census: Census,
    traces: Mapping[str, Trace],
    tallies: Mapping[str, Tally],
    wrapped: Mapping[str, Tally],
) -> tuple[Coding, list[Descriptives | None]]:
    """The coding, and the descriptives of each response that is made of numbers."""
    request = census.request
    coding = Coding({name: _category_levels(tally) for name, tally in wrapped.items()})
    responses = [formula.response.label for formula in request.formulas if formula.response]
    unknown = [
        label
        for label, factor in request.factors.items()
        if not factor.column
        and (
            label in responses
            or not traces[label].is_arithmetic
            or any(census.blanks[name].is_coded for name in factor.columns)
        )
    ]
    surveyed = _PooledCalls(parts, census, tallies, coding).run(traces, unknown)

    descriptives = []
    for formula, check in zip(request.formulas, (check_treatment, check_outcome), strict=True):
        factor = formula.response
        assert factor is not None
        tally = tallies[factor.columns[0]] if factor.code is None else surveyed.get(factor.label)
        if factor.wrapped:
            tally = replace(wrapped[factor.wrapped], kind="category")
        if tally is None:
            raise FormulaError(f"The response {factor.label!r} must be a single column.")
        model_frame, bare = _on_stand_in(tally)
        check(model_frame.response(bare))
        coding.levels.setdefault(tally.name, model_frame.coding.levels.get(tally.name, ()))
        descriptives.append(tally.descriptives)
    for label, factor in request.factors.items():
        tally = tallies[factor.columns[0]] if factor.code is None else surveyed.get(label)
        if tally is not None and tally.descriptives is None:
            model_frame, bare = _on_stand_in(tally)
            model_frame.value(bare)
            coding.levels[tally.name] = tally.levels()
    return coding, descriptives


def _category_levels(tally: Tally) -> tuple[Any, ...]:
    check_spelling(tally.blank())
    return tally.levels()


def _on_stand_in(tally: Tally) -> tuple[ModelFrame, Factor]:
    """A model frame that checks and codes a tallied column as it would the real one."""
    table = Table.of({tally.name: tally.stand_in()})
    return ModelFrame(table, get_engine("formulaic"), {}), Factor(tally.name, (tally.name,))


class _PooledCalls:
    """Runs the learners side by side, each as soon as the calls inside its own are known."""

    def __init__(
        self, parts: Parts, census: Census, tallies: Mapping[str, Tally], coding: Coding
    ) -> None:
        self.parts, self.census, self.tallies, self.coding = parts, census, tallies, coding
        self.asked: dict[str, tuple[str, Summarise]] = {}

    def run(self, traces: Mapping[str, Trace], unknown: Sequence[str]) -> dict[str, Tally]:
        """Fill in the coding's calls, and return the tallies of the ``unknown`` factors."""
        needs = {source: need for trace in traces.values() for source, need in trace.needs.items()}
        # An inner call is shorter than the one that it is in, and so comes first.
        waiting = {source: needs[source] for source in sorted(needs, key=len)}
        states = self.coding.calls
        surveyed: dict[str, Tally] = {}
        while True:
            for source, need in list(waiting.items()):
                if all(inner in states for inner in needs if inner in need.argument):
                    self._advance(source, waiting.pop(source), None)
            labels = [label for label in unknown if traces[label].needs.keys() <= states.keys()]
            unknown = [label for label in unknown if label not in labels]
            asked, self.asked = self.asked, {}
            if not asked and not labels:
                return surveyed
            step = partial(
                _read, census=self.census, coding=self.coding, asked=asked, labels=labels
            )
            sums, tallies = self.parts.total(step)
            surveyed |= tallies
            for source, total in sums.items():
                self._advance(source, needs[source], total)

    def _advance(self, source: str, need: Need, answer: Any) -> None:
        """Take a learner as far as it can go without the next shared read."""
        try:
            question = need.learner.send(answer)
            while (answer := self._answer(need.argument, question)) is not None:
                question = need.learner.send(answer)
            self.asked[source] = need.argument, question
        except StopIteration as finished:
            self.coding.calls[source] = finished.value
        except MechtestError:
            raise
        except (ArithmeticError, TypeError, ValueError) as error:
            raise FormulaError(f"Cannot evaluate {source!r}: {error}") from error

    def _answer(self, argument: str, question: Any) -> Any:
        if isinstance(question, OfDistinct):
            values = partial(_distinct, census=self.census, coding=self.coding, argument=argument)
            return _alone(question.learner, self.parts.distinct(values))
        request = self.census.request
        factor = parse_factor(argument, request.names)
        if (
            question == Descriptives.of
            and factor.code is None
            and request.options.freq_weights is None
        ):
            tally = self.tallies[factor.columns[0]]
            return tally.descriptives if tally.kind in _NUMBERS else None
        return None


def _alone(learner: Learner[Any], values: Parts) -> Any:
    try:
        question = next(learner)
        while True:
            question = learner.send(values.total(partial(_of_values, summarise=question)))
    except StopIteration as finished:
        return finished.value


def _of_values(partition: pd.DataFrame, summarise: Summarise) -> Any:
    return summarise(partition["value"].to_numpy(), None)


def _values(model_frame: ModelFrame, argument: str) -> Floats:
    value = model_frame.value(parse_factor(argument, model_frame.table.names))
    if not isinstance(value, Column) or value.kind not in _NUMBERS:
        raise FormulaError(
            f"With a Dask DataFrame, a transform or statistic of {argument!r} needs it to be one "
            "column of numbers. Convert it, or make the result a column with data.assign()."
        )
    return value.values


def _distinct(
    partition: pd.DataFrame, census: Census, coding: Coding, argument: str
) -> pd.DataFrame | None:
    if (rows := census.rows(partition)) is None:
        return None
    # Adding 0 turns -0.0, which would be hashed to another worker, into 0.0.
    return pd.DataFrame(
        {"value": np.unique(_values(census.model_frame(rows, coding), argument)) + 0}
    )


def _read(
    partition: pd.DataFrame,
    census: Census,
    coding: Coding,
    asked: Mapping[str, tuple[str, Summarise]],
    labels: Sequence[str],
) -> tuple[dict[str, Any], dict[str, Tally | None]] | None:
    if (rows := census.rows(partition)) is None:
        return None
    model_frame, counts = census.model_frame(rows, coding), rows.numbers.get("freq_weights")
    counts = None if counts is None else repeats(counts, census.sizes.sum())
    sums = {
        source: summarise(_values(model_frame, argument), counts)
        for source, (argument, summarise) in asked.items()
    }
    survey = _Survey(rows.table, model_frame.engine, model_frame.context, model_frame.coding)
    return sums, {label: survey.tally(census.request.factors[label]) for label in labels}


class _Survey(ModelFrame):
    """Evaluates an expression without judging its labels, which only the pooled tally can do."""

    declared: tuple[Any, ...] = ()

    def tally(self, factor: Factor) -> Tally | None:
        value = self.run(factor)
        if isinstance(value, MatrixFactor):
            if len(value.columns) != 1:
                return None
            value = Column(factor.label, "number", next(iter(value.columns.values())))
        if isinstance(value, Category):
            # C() says that the labels are meant, even if they look like numbers.
            column = replace(value.column, kind="category")
            return Tally.of(column, self.declared if value.column.kind == "category" else ())
        return Tally.of(value, self.declared)

    def _column(self, factor: Factor, result: Any, order: Ints | None) -> Column:
        column = super()._column(factor, result, order)
        # pd.cut orders its labels, and no one partition need have rows with them all.
        self.declared = read_column(factor.label, pd.Series(result, copy=False)[:0]).levels
        return column
