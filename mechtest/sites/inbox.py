"""The summaries that a coordinator has been sent, read and checked against each other."""

from __future__ import annotations

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mechtest.design.checks import check_size
from mechtest.report.document import listing
from mechtest.sites.files import ExchangeError
from mechtest.sites.recipe import Recipe
from mechtest.sites.summaries import Summary, Sums, sent_products


def read_summaries(recipe: Recipe, given: Any) -> list[Summary]:
    """One sound summary for each site, all of the same round, in the order of their names."""
    if isinstance(given, str | os.PathLike) and Path(given).expanduser().is_dir():
        given = sorted(Path(given).expanduser().glob("*.json"))
    elif isinstance(given, str | os.PathLike):
        raise ExchangeError(
            f"{os.fspath(given)[:300]!r} is not a folder. Pass a list of summaries or of paths, "
            "or the folder that holds them."
        )
    elif isinstance(given, Mapping):
        given = given.values()
    elif isinstance(given, Summary) or not isinstance(given, Iterable):
        raise ExchangeError("summaries must be a list of summaries or of paths, or a folder.")
    summaries = sorted(map(Summary.load, given), key=lambda summary: summary.site)
    if len(summaries) < 2:
        raise ExchangeError(f"The test compares sites, so it needs several; got {len(summaries)}.")
    check_size(len(summaries), len(recipe.names))
    fingerprint = recipe.plan.fingerprint
    if strays := [summary for summary in summaries if summary.plan != fingerprint]:
        raise ExchangeError(
            f"These summaries were made for another plan than {fingerprint}: "
            f"{listing(f'{each.site!r} ({each.plan})' for each in strays)}. Send those sites the "
            "current plan."
        )
    _check_one_round(summaries)
    _check_distinct(summaries)
    for summary in summaries:
        _check_sums(recipe, summary)
    return summaries


def _check_one_round(summaries: list[Summary]) -> None:
    last = max(summary.round for summary in summaries)
    if behind := [summary for summary in summaries if summary.round < last]:
        raise ExchangeError(
            f"Some summaries are of round {last}, and these of an earlier round: "
            f"{listing(f'{each.site!r} (round {each.round})' for each in behind)}. Pass only "
            f"those of round {last}, which repeat what is needed of the earlier ones."
        )
    batches = defaultdict(list)
    for summary in summaries:
        batches[summary.answer.question.batch if summary.answer else ""].append(summary.site)
    if len(batches) > 1:
        fewest = min(batches.values(), key=len)
        raise ExchangeError(
            f"{listing(map(repr, fewest))} answered another request for "
            f"round {last} than the other sites did. Pass the answers to one set of requests."
        )


def _check_distinct(summaries: list[Summary]) -> None:
    seen: dict[object, Summary] = {}
    for summary in summaries:
        name = " ".join(unicodedata.normalize("NFC", summary.site).casefold().split())
        if name in seen:
            raise ExchangeError(f"The site {summary.site!r} was sent twice. Pass one summary.")
        seen[name] = summary
        if (twin := seen.setdefault(summary.sums, summary)) is not summary:
            raise ExchangeError(
                f"{twin.site!r} and {summary.site!r} have the same sums, so one site was sent "
                "twice under two names. Pass one summary."
            )


def _check_sums(recipe: Recipe, summary: Summary) -> None:
    where = f"The summary of {summary.site!r}"
    if summary.columns != recipe.names:
        raise ExchangeError(
            f"{where} has other columns than the plan gives here. Make it again with the same "
            "versions of mechtest and formulaic as the coordinator's."
        )
    steps = summary.answer.question.steps if summary.answer else ()
    is_sound = all(len(step) == len(recipe.names) for step in steps) and all(
        _could_be_real(sums, recipe.n_own) for sums in (summary.sums, summary.latest)
    )
    if not is_sound or (summary.answer and len(steps) != recipe.n_steps(summary.round)):
        raise ExchangeError(
            f"{where} has sums that no rows could give, so it was altered or rounded. Ask for it "
            "again."
        )


def _could_be_real(sums: Sums, n_own: int) -> bool:
    table = sums.square()
    if (np.isnan(table) == sent_products(len(table), n_own, sums.short)).any():
        return False
    known = np.flatnonzero(~np.isnan(table.diagonal()))
    table = table[np.ix_(known, known)]
    if table.diagonal().min() < 0:
        return False
    lengths = np.sqrt(np.where(table.diagonal() > 0, table.diagonal(), 1))
    return bool(np.linalg.eigvalsh(table / lengths / lengths[:, None])[0] > -1e-9)
