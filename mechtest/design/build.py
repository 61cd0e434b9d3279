"""From a frame and formulas to a `Study`, one stage after another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mechtest.arrays import Bools
from mechtest.design.columns import Column
from mechtest.design.effects import unit_change
from mechtest.design.engines import EngineName
from mechtest.design.environments import arrange, check_environments, read_groups
from mechtest.design.evaluation import Evaluator
from mechtest.design.formulas import Formula, parse_formula, parse_pair
from mechtest.design.frames import Frame
from mechtest.design.responses import check_outcome, check_treatment, check_varies_within
from mechtest.design.rows import Table, check_rows_left, complete_rows, date_notes, read_columns
from mechtest.design.scope import Context
from mechtest.design.study import Study
from mechtest.design.text import show
from mechtest.design.weights import (
    read_numbers,
    scale_weights,
    take_numbers,
    total_offset,
    zero_weights,
)
from mechtest.errors import FormulaError


def build_study(
    formula_a: str,
    formula_y: str,
    data: Any,
    env: Any,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    cluster: Any = None,
    offset: Any = None,
    exposure: Any = None,
    offset_a: Any = None,
    exposure_a: Any = None,
    left_out: Mapping[str, Bools] | None = None,
    engine: EngineName = "formulaic",
    context: Context,
) -> Study:
    """Check a study's rows and formulas, and turn them into arrays.

    Parameters
    ----------
    formula_a, formula_y
        The models of the treatment and of the outcome.
    data
        A pandas, polars or Arrow table, or a mapping of columns.
    env, cluster
        A column's name, a list of names, or a label for each row.
    weights, freq_weights
        A column's name, or a number for each row.
    offset, exposure, offset_a, exposure_a
        The same, for the outcome's model and for the treatment's.
    left_out
        Further rows to leave out, by the cause under which they are counted.
    engine
        The library whose grammar, transforms and column names are used.
    context
        Where the formulas' functions and constants are looked up: see `caller_context`.
    """
    given = _given(
        weights=weights,
        freq_weights=freq_weights,
        cluster=cluster,
        offset=offset,
        exposure=exposure,
        offset_a=offset_a,
        exposure_a=exposure_a,
    )
    frame = Frame(data)
    dot = free_columns(frame, env, *given.values())
    treatment, outcome = parse_pair(formula_a, formula_y, frame.names, engine=engine, dot=dot)
    study, evaluator = _assemble([treatment, outcome], frame, env, given, engine, context, left_out)
    response = study.treatment.response
    change = unit_change(evaluator, treatment, outcome, response, study.row_weights)
    return replace(study, treatment_columns=treatment.own_columns, unit_change=change)


def build_outcome_study(
    formula_y: str,
    data: Any,
    env: Any,
    *,
    engine: EngineName = "formulaic",
    context: Context,
    **options: Any,
) -> Study:
    """Like `build_study`, for tests that have no model of the treatment.

    The study's ``treatment`` is its ``outcome``, and ``treatment_columns`` is empty. ``options``
    are ``weights``, ``freq_weights``, ``cluster``, ``offset`` and ``exposure``.
    """
    given = _given(**options)
    frame = Frame(data)
    dot = free_columns(frame, env, *given.values())
    outcome = parse_formula(formula_y, frame.names, engine=engine, dot=dot)
    return _assemble([outcome], frame, env, given, engine, context)[0]


def _given(**options: Any) -> dict[str, Any]:
    return {role: value for role, value in options.items() if value is not None}


def free_columns(frame: Frame, *options: Any) -> list[str]:
    """The columns that a ``.`` stands for: those that no option has taken."""
    parts = [p for o in options for p in (o[:10] if isinstance(o, list | tuple) else [o])]
    taken = {frame.column_of(part) for part in parts}
    return [name for name in frame.columns if name not in taken]


def _assemble(
    formulas: Sequence[Formula],
    frame: Frame,
    env: Any,
    given: Mapping[str, Any],
    engine: str,
    context: Context,
    left_out: Mapping[str, Bools] | None = None,
) -> tuple[Study, Evaluator]:
    env_columns = read_groups(frame, "env", env)
    if env_columns[0].name != "env" or frame.column_of(env):
        check_env_is_no_term({column.name for column in env_columns}, formulas)
    clusters = read_groups(frame, "cluster", given["cluster"]) if "cluster" in given else []
    options = {r: read_numbers(frame, r, value) for r, value in given.items() if r != "cluster"}
    columns = read_columns(frame, formulas)

    needed = [*env_columns, *columns.values(), *options.values(), *clusters]
    keep, lost = complete_rows(frame.n_rows, needed, {**(left_out or {}), **zero_weights(options)})
    check_rows_left(keep, lost, needed, frame.title)
    environments = arrange(env_columns, clusters, keep)
    numbers = take_numbers(options, environments.rows)
    counts = numbers.get("freq_weights")
    check_environments(environments, counts)

    table = Table.take(columns, environments.rows, frame.names, counts)
    evaluator = Evaluator(table, engine=engine, context=context)
    n_envs = len(environments.labels)
    models = []
    for formula in formulas:
        suffix = "" if formula is formulas[-1] else "_a"
        offset = total_offset(numbers.get(f"offset{suffix}"), numbers.get(f"exposure{suffix}"))
        models.append(evaluator.model(formula, offset, n_envs=n_envs))
    if len(models) == 2:
        check_treatment(models[0].response)
    check_outcome(models[-1].response)

    weights = numbers.get("weights")
    names = {role: [column] for role, column in options.items()} | {"cluster": clusters}
    cluster, notes = environments.cluster, date_notes(table, formulas)
    # A test of the outcome alone takes rows as its units, so there the option must stay.
    if cluster is not None and cluster[-1] + 1 == n_envs and len(models) == 2:
        cluster, given = None, {role: given[role] for role in options}
        notes += ("Each environment is one cluster, which the test allows for without cluster=.",)
    study = Study(
        treatment=models[0],
        outcome=models[-1],
        env_name=environments.name,
        labels=environments.labels,
        bounds=environments.bounds,
        treatment_columns=frozenset(),
        weights=None if weights is None else scale_weights(weights, counts, environments.bounds),
        freq_weights=counts,
        cluster=cluster,
        options={role: _option_name(role, given[role], names[role]) for role in given},
        lost=lost,
        notes=notes,
    )
    check_varies_within(study)
    return study, evaluator


def _option_name(role: str, given: Any, columns: Sequence[Column]) -> str:
    names = ", ".join(column.name for column in columns)
    return "array" if names == role and not isinstance(given, str) else names


def check_env_is_no_term(names: set[str], formulas: Sequence[Formula]) -> None:
    # One column of several, such as the year of state and year, is merely constant within each.
    for formula in formulas:
        if names <= set(formula.columns):
            raise FormulaError(
                f"{show(sorted(names))} names the environments, so it cannot be in "
                f"{formula.text!r}. Remove it: each environment has coefficients of its own."
            )
