"""From checked rows and formulas to a `Study`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mechtest.design.checks import check_outcome, check_treatment, check_varies_within, show
from mechtest.design.effects import unit_change
from mechtest.design.environments import check_environments
from mechtest.design.formulas import Formula, parse_formula, parse_pair
from mechtest.design.frames import Frame
from mechtest.design.model_frame import ModelFrame
from mechtest.design.rows import RowOptions, Rows, Table, read_columns, screen
from mechtest.design.shared import with_shared
from mechtest.design.study import Study
from mechtest.design.traits import Ranges, with_table, with_traits
from mechtest.errors import FormulaError


def build_study(formula_a: str, formula_y: str, data: Any, options: RowOptions) -> Study:
    """Check a table in memory and two formulas, and turn them into arrays."""
    frame = Frame(data)
    dot = options.free_columns(frame)
    formulas = parse_pair(formula_a, formula_y, frame.names, engine=options.engine, dot=dot)
    return _read_study(formulas, frame, options)


def build_outcome_study(formula_y: str, data: Any, options: RowOptions) -> Study:
    """Like `build_study`, for tests that have no model of the treatment.

    The study's ``treatment`` is its ``outcome``, and ``treatment_columns`` is empty.
    """
    frame = Frame(data)
    dot = options.free_columns(frame)
    outcome = parse_formula(formula_y, frame.names, engine=options.engine, dot=dot)
    return _read_study([outcome], frame, options)


def _read_study(formulas: Sequence[Formula], frame: Frame, options: RowOptions) -> Study:
    traits = options.trait_formula(frame.names)
    screened = screen(frame, read_columns(frame, [*formulas, *filter(None, [traits])]), options)
    if screened.env[0].name != "env" or frame.column_of(options.env):
        check_env_is_no_term({column.name for column in screened.env}, formulas)
    rows = screened.arrange()
    check_environments(rows.environments, rows.table.counts)
    model_frame = ModelFrame(rows.table, formulas[0].engine, options.context)
    study = completed(study_of(rows, formulas, model_frame), formulas, model_frame)
    study = with_shared(study, options, frame.names)
    if traits is None:
        return with_table(study, options.env_covariates)
    columns = rows.table.columns
    ranges = Ranges.of([columns[name].values for name in traits.columns], study.bounds)
    return with_traits(study, traits, columns, ranges, options.context)


def study_of(rows: Rows, formulas: Sequence[Formula], model_frame: ModelFrame) -> Study:
    """Both models on some rows, which may be only a part of the study's."""
    environments = rows.environments
    n_envs = len(environments.labels)
    models = [
        model_frame.model(
            formula, rows.offset("" if formula is formulas[-1] else "_a"), n_envs=n_envs
        )
        for formula in formulas
    ]
    return Study(
        treatment=models[0],
        outcome=models[-1],
        env_name=environments.name,
        labels=environments.labels,
        bounds=environments.bounds,
        treatment_columns=formulas[0].own_columns if len(formulas) == 2 else frozenset(),
        weights=rows.scaled_weights(),
        freq_weights=rows.numbers.get("freq_weights"),
        cluster=environments.cluster,
        crossing=environments.crossing,
        options=rows.options,
        lost=rows.lost,
        notes=date_notes(rows.table, formulas),
    )


def completed(study: Study, formulas: Sequence[Formula], model_frame: ModelFrame) -> Study:
    """A study that has all its rows, with what can be checked and found only on all of them."""
    if len(formulas) == 2:
        check_treatment(study.treatment.response)
    check_outcome(study.outcome.response)
    check_varies_within(study)
    # A test of the outcome alone takes rows as its units, so there the clusters must stay.
    if len(formulas) == 1:
        return study
    if (
        study.cluster is not None
        and study.crossing is None
        and study.cluster[-1] + 1 == study.n_envs
    ):
        note = "Each environment is one cluster, which the test allows for without cluster=."
        options = {role: name for role, name in study.options.items() if role != "cluster"}
        study = replace(study, cluster=None, options=options, notes=(*study.notes, note))
    treatment, outcome = formulas
    response, weights = study.treatment.response, study.row_weights
    return replace(
        study, unit_change=unit_change(model_frame, treatment, outcome, response, weights)
    )


def check_env_is_no_term(names: set[str], formulas: Sequence[Formula]) -> None:
    # One column of several, such as the year of state and year, is merely constant within each.
    for formula in formulas:
        if names <= set(formula.columns):
            raise FormulaError(
                f"{show(sorted(names))} names the environments, so it cannot be in "
                f"{formula.text!r}. Remove it: each environment has coefficients of its own."
            )


def date_notes(table: Table, formulas: Sequence[Formula]) -> tuple[str, ...]:
    """A note for each date or duration that is used as a number."""
    factors = [f for formula in formulas for f in (formula.response, *formula.factors.values())]
    bare = dict.fromkeys(f.columns[0] for f in factors if f and f.code is None)
    units = {"date": "days since 1970", "duration": "days"}
    return tuple(
        f"{name} is counted in {units[kind]}."
        for name in bare
        if (kind := table.columns[name].kind) in units
    )
