"""`mechtest.sites.summarize`: the one call that a site makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from mechtest.arrays import Floats, Ints
from mechtest.design.checks import check_no_wild_values, plain_columns
from mechtest.design.frames import Frame
from mechtest.design.rows import RowOptions, screen
from mechtest.design.study import Study
from mechtest.errors import DataError, OptionError
from mechtest.glm.families import check_range
from mechtest.glm.linalg import Moments
from mechtest.glm.passes import Predictor
from mechtest.report.result import warn
from mechtest.sites.cells import Cells
from mechtest.sites.disclosure import (
    Attempt,
    Weighting,
    refusal,
    rows_needed,
    stay_hidden,
    try_forms,
)
from mechtest.sites.files import DisclosureError, ExchangeError, Name, PathLike, faults
from mechtest.sites.plans import Plan
from mechtest.sites.recipe import Evaluated, Recipe, recipe_of
from mechtest.sites.requests import NextRound, Request
from mechtest.sites.rows import read_planned
from mechtest.sites.summaries import Answer, Question, Rules, Summary, Sums

_SITE = TypeAdapter(Name)


def summarize(
    plan: Plan | PathLike,
    data: Any,
    *,
    site: str,
    request: Request | NextRound | PathLike | None = None,
    previous: Summary | PathLike | None = None,
    min_rows: int = 20,
    min_cell: int = 5,
    max_leverage: float = 0.9,
) -> Summary:
    """Reduce one site's rows to the counts, means and sums of products that may leave it.

    Rows that the sums would expose are withheld, or the summary is shortened, with a warning
    that says which and why. Nothing is written or sent.

    Parameters
    ----------
    plan : Plan or path
        The coordinator's plan. Its formulas are checked before anything is evaluated.
    data : DataFrame
        The site's own pandas, polars or Arrow table, with one row for each person.
    site : str
        The site's name in the results.
    request : Request or path, optional
        The coordinator's request for a later round. Use the same rows and rules as before.
    previous : Summary or path, optional
        From round 3 on, the site's own copy of the summary that it sent last. It shows what the
        site has already answered, which a request cannot be trusted to say.
    min_rows : int
        The fewest rows in a summary. There must also be one for every two numbers sent.
    min_cell : int
        The fewest people in any cell, other than an empty one, of a table that the sums imply.
        1 turns the rules on cells off.
    max_leverage : float
        The highest leverage of any row on the columns sent. 1 turns the rules on leverage off.

    Returns
    -------
    Summary
        Print it for an account in words, and send the file that its ``save`` writes.

    Raises
    ------
    DisclosureError
        If no summary may leave. The message says what change of plan would allow one.
    ExchangeError
        If a file is damaged, or the request is not for this plan, site or rows.
    """
    recipe = recipe_of(plan)
    name, rules = _options(site, min_rows=min_rows, min_cell=min_cell, max_leverage=max_leverage)
    if request is None and previous is not None:
        raise OptionError("previous= is for a later round. Also pass that round's request=.")
    frame = Frame(data)
    read = read_planned(recipe.plan, frame, recipe.formulas.columns, rules.min_cell)
    screened = screen(frame, read, RowOptions())
    complete = int(screened.keep.sum())
    if complete < rules.min_rows:
        empty = screened.empty
        raise DisclosureError(
            f"No summary may leave {name!r}: it needs at least {rules.min_rows:,} complete rows."
            + (f" {empty[0]!r} is missing in every row." if empty else "")
        )
    rows = screened.arrange(agreed=read)
    evaluated = recipe.evaluate(rows)
    _check_responses(recipe, evaluated.study)
    columns = recipe.columns(evaluated.study)
    tried = try_forms(recipe, evaluated, columns, rules)
    kept, short = tried[-1].kept, tried[-1].short
    if kept is None:
        raise refusal(name, recipe, rows, rules, tried)
    _check_no_codes(evaluated.study, kept)

    incomplete = frame.n_rows - complete
    summary = Summary(
        site=name,
        plan=recipe.plan.fingerprint,
        round=1,
        rules=rules,
        rows=len(kept),
        withheld=complete - len(kept),
        incomplete=None if 0 < incomplete < rules.min_cell else incomplete,
        columns=recipe.names,
        sums=Sums.of(_moments(columns[:, kept]), recipe.n_own, short),
        answer=None,
    )
    if request is None:
        _tell(summary, tried)
        return summary
    asked = _own_request(request, summary)
    history = _history(recipe, asked, previous)
    answer = _answer(recipe, summary, history, evaluated, columns, kept)
    return summary.model_copy(update={"round": asked.round, "answer": answer})


def _options(site: Any, **limits: Any) -> tuple[str, Rules]:
    plain = {name: np.asarray(value).tolist() for name, value in limits.items()}
    try:
        name = _SITE.validate_python(str(site).strip() if np.isscalar(site) else site)
    except ValidationError as error:
        raise OptionError(f"site must be the site's name: {faults(error)}") from None
    try:
        return name, Rules(**plain)
    except ValidationError as error:
        raise OptionError(faults(error)) from None


def _check_responses(recipe: Recipe, study: Study) -> None:
    for model, family in zip(study.models, recipe.families, strict=True):
        try:
            # A site with no events is sound, though its mean is not positive.
            if model.response.values.any() or family.distribution != "Gaussian":
                check_range(family, model.response, "")
        except DataError:  # Its own message gives the minimum and the maximum.
            raise DataError(
                f"{model.response.name!r} has values that the plan's family ({family}) cannot "
                "describe. Correct them, or ask for a plan with another family."
            ) from None


def _check_no_codes(study: Study, kept: Ints) -> None:
    """Refuse, as `fit` does, a code such as 999999 that too many rows have to be withheld."""
    for name, values in plain_columns(*study.models).items():
        try:
            check_no_wild_values({name: values[kept]})
        except DataError:  # Its own message gives a row's value, and the range of the rest.
            raise DataError(
                f"{name!r} has values so far from the rest that they would swamp them. If "
                "they stand for missing values, set them to NaN. If they are real, cap them, or "
                "ask for a plan that transforms the column."
            ) from None


def _moments(columns: Floats, weights: Floats | None = None) -> Moments:
    """With exact zeros for a constant column, whose rounding would pass for variation."""
    moments = Moments.of(columns, weights)
    varies = (columns != columns[:, :1]).any(axis=1)
    mean = np.where(varies, moments.mean, columns[:, 0])
    # Adding 0 drops the sign of a negative zero, which would be one bit about some row.
    return Moments(moments.count, mean + 0.0, moments.scatter * np.outer(varies, varies) + 0.0)


def _tell(summary: Summary, tried: Sequence[Attempt]) -> None:
    said = []
    if summary.short:
        said.append(f"The summary is short. The full one may not leave: {tried[0].reason}.")
    if summary.withheld:
        said.append(
            f"{summary.withheld:,} rows are withheld, to hide those with {tried[-1].reason}."
        )
    if said:
        warn(f"{summary.site}: {' '.join(said)}")


def _own_request(request: Request | NextRound | PathLike, first: Summary) -> Request:
    if isinstance(request, NextRound) and first.site not in request:
        raise ExchangeError(f"Round {request.round} asks nothing of {first.site!r}.")
    asked = request[first.site] if isinstance(request, NextRound) else Request.load(request)
    if asked.plan != first.plan:
        raise ExchangeError(f"The request is for plan {asked.plan}, and this is {first.plan}.")
    if asked.site != first.site:
        raise ExchangeError(f"The request is for the site {asked.site!r}, not {first.site!r}.")
    if any(len(each) != len(first.columns) for each in (asked.means, *asked.question.steps)):
        raise ExchangeError("The request does not have a number for each of the plan's columns.")
    # A short summary has no spread for its flexible terms, which are of the order of 1.
    spread = np.nan_to_num(np.sqrt(first.sums.square().diagonal() / first.rows), nan=1.0)
    same = np.allclose(asked.means, first.sums.means, rtol=1e-12, atol=1e-10 * spread)
    if asked.rows != first.rows or not same:
        raise ExchangeError(
            "These rows or rules are not those of the first round, and the difference between "
            "the two summaries would show the rows that changed. Use the same extract and rules."
        )
    return asked


def _history(recipe: Recipe, asked: Request, previous: Summary | PathLike | None) -> list[Question]:
    """The question of each later round so far, this one last."""
    question = asked.question
    if len(question.steps) != recipe.n_steps(asked.round):
        raise ExchangeError(f"Under this plan there is no such request for round {asked.round}.")
    history = [
        question.model_copy(update={"steps": question.steps[: recipe.n_steps(earlier)]})
        for earlier in range(2, asked.round + 1)
    ]
    if asked.round == 2:
        return history
    if previous is None:
        raise ExchangeError(
            f"For round {asked.round}, also pass previous=, the site's own copy of its summary "
            f"of round {asked.round - 1}."
        )
    last = Summary.load(previous)
    if last.answer is None or (last.site, last.plan, last.round + 1) != (
        asked.site,
        asked.plan,
        asked.round,
    ):
        raise ExchangeError(
            f"previous= must be the summary of {asked.site!r} for round {asked.round - 1} of this "
            f"plan. It is that of {last.site!r} for round {last.round} of plan {last.plan}."
        )
    answered = last.answer.question
    if (answered.start, answered.steps) != (question.start, question.steps[:-1]):
        raise ExchangeError("The request does not go on from the one that this site answered last.")
    return history


def _answer(
    recipe: Recipe,
    first: Summary,
    history: Sequence[Question],
    rows: Evaluated,
    columns: Floats,
    kept: Ints,
) -> Answer:
    refused = f"{first.site!r} may not answer round {len(history) + 1}"
    instead = "The coordinator can go on without this site."
    forms = [first.short]
    for _ in history:
        forms.append(forms[-1] or first.rows < rows_needed(recipe, [*forms, False, True]))
    if first.rows < (least := rows_needed(recipe, forms)):
        raise DisclosureError(
            f"{refused}: the numbers sent in all rounds need at least {least:,} rows. {instead}"
        )

    centred = columns[:-1] - np.array(first.sums.means[:-1])[:, None]
    working = np.vstack([np.ones(columns.shape[1]), centred])
    every = [_working(recipe, rows.study, working, question)[:, kept] for question in history]
    if not all((np.abs(each) < 1e30).all() and (each[0] > 1e-30).all() for each in every):
        raise ExchangeError("The request gives weights that no fit would. Ask for it again.")
    rounds = [Weighting(w, w * at_zero, w * (at_one - at_zero)) for w, _, at_zero, at_one in every]
    weights, response = every[-1][:2]
    weighted = np.vstack([columns[:-1, kept], response])
    # Rows can tie in their weights, or only in the predictor less its offset. The working response
    # at an outcome of 0 stands for the latter.
    cells, by_round = Cells(recipe, rows, first.rules.min_cell), np.array(every)
    ties = np.log(by_round[:, 0]), by_round[:, 2]
    is_split = any(cells.is_split(kept, forms[-1], each) for each in ties)
    if is_split or not stay_hidden(weighted[:-1], rounds, first.rules):
        raise DisclosureError(
            f"{refused}: its weights would expose some rows, alone or by their difference from "
            f"an earlier round's. {instead}"
        )
    sums = Sums.of(_moments(weighted, weights), recipe.n_own, forms[-1])
    return Answer(question=history[-1], sums=sums)


def _working(recipe: Recipe, study: Study, columns: Floats, question: Question) -> Floats:
    """Each row's weight, and its working response at its own outcome, at 0 and at 1."""
    targets = tuple(np.array([step]) for step in question.steps)
    predictor = Predictor(1, 0, recipe.families[1], question.start, targets)
    outcome, responses = study.outcome.response, []
    for values in (outcome.values, 0 * outcome.values, 0 * outcome.values + 1):
        model = replace(study.outcome, response=replace(outcome, values=values))
        with np.errstate(all="ignore"):
            weights, response = predictor.working(
                replace(study, outcome=model), slice(None), columns, [(0, slice(None))]
            )
        responses.append(response)
    return np.array([weights, *responses])
