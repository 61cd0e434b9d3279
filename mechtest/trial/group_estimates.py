"""Each study's effect in each group, from its rows or from a published table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd

from mechtest.design import Frame
from mechtest.design.columns import Column, read_labels
from mechtest.design.text import check_spelling, show
from mechtest.design.weights import read_numbers
from mechtest.errors import DataError
from mechtest.report.progress import track
from mechtest.report.result import warn
from mechtest.trial import overlap
from mechtest.trial.arms import check_groups
from mechtest.trial.combine import GroupEstimates
from mechtest.trial.estimates import Estimates, cell_counts
from mechtest.trial.inputs import TRIAL, Studies
from mechtest.trial.pairing import pair
from mechtest.trial.subgroups import members_of
from mechtest.trial.transport import observational_effects, transport, trial_effects


def from_rows(
    studies: Studies, names: Sequence[Any], flexible: bool, progress: bool | None
) -> tuple[GroupEstimates, list[str]]:
    """Estimates for the trial's population where it has one, and notes about overlap."""
    if len(studies.arms.compared) == 1:
        raise DataError(
            f"Every row of {studies.titles[1]} has {studies.arms.label(studies.arms.compared[0])}. "
            "To extrapolate an effect, each study needs both arms."
        )
    labels, codes = studies.group_labels, np.arange(len(studies.group_labels))
    covered = np.isin(codes, studies.group[studies.source == 0])
    found, notes = [], []
    for study in track(range(1, len(studies.titles)), label="Studies", progress=progress):
        sample, title = (
            pair(studies, study, flexible=flexible, by_group=True),
            studies.titles[study],
        )
        members = members_of(sample.group, codes)
        in_trial, outside = cell_counts(sample, members)
        check_groups(in_trial[:, covered], labels[covered].tolist(), studies.arms, TRIAL)
        check_groups(outside, labels.tolist(), studies.arms, title)
        among = covered[sample.group]
        carried = transport(sample, among)
        isolated = overlap.assess(sample, carried.selection, carried.propensity, among, title)
        for code in codes[~covered]:
            where = f"{title} in the group {labels[code]!r}"
            overlap.check_arms(sample, carried.propensity, sample.group == code, where)
        if overlap.is_poor(isolated):
            notes.append(warn(f"In {title}: {overlap.extrapolation_note(isolated)}"))
        found.append(astuple(observational_effects(sample, carried.signal, members)))
    trial = trial_effects(sample, members_of(sample.group, codes[covered]))
    observational = Estimates(*np.stack(found, axis=1))
    index = pd.Index(names, name="study", tupleize_cols=False)
    return GroupEstimates(index, labels, covered, trial, observational), notes


def from_table(table: Any, trial: Any) -> GroupEstimates:
    """Read a row for each study and group. ``trial`` is the trial's label among the studies."""
    frame = Frame(table, "estimates")
    error_name = "se" if "se" in frame.names and "std_error" not in frame.names else "std_error"
    if absent := [n for n in ("study", "group", "estimate", error_name) if n not in frame.names]:
        raise DataError(
            "estimates needs the columns 'study', 'group', 'estimate' and 'std_error' (or 'se'), "
            f"but lacks {show(absent)}."
        )
    value, se = (read_numbers(frame, name, name).values for name in ("estimate", error_name))
    # A blank row is how a table says that the trial left a group out.
    rows = np.flatnonzero(~(np.isnan(value) & np.isnan(se)))
    (study, studies), (group, groups) = (
        _in_order(read_labels(name, frame.series(name)), rows) for name in ("study", "group")
    )

    def refuse(bad: Any, fault: str) -> None:
        if bad.any():
            k, j = np.argwhere(bad)[0]
            where = f"study {studies.tolist()[k]!r} and group {groups.tolist()[j]!r}"
            raise DataError(f"In estimates, {where} {fault}.")

    counts = np.zeros((len(studies), len(groups)))
    np.add.at(counts, (study, group), 1)
    refuse(counts > 1, "have more than one row. Keep one")
    cells = np.full((3, *counts.shape), np.inf)
    cells[:2, study, group] = value[rows], se[rows]
    usable = np.isfinite(cells[:2]).all(axis=0) & (cells[1] > 0)
    refuse((counts == 1) & ~usable, "need a finite estimate and a standard error above zero")
    is_trial = np.array([label == trial for label in studies], dtype=bool)
    if is_trial.all() or not is_trial.any():
        raise DataError(
            f"estimates needs rows for the trial, whose study is {trial!r}, and for at least one "
            f"other study. It has {show(studies.tolist())}; trial= says which is the trial."
        )
    refuse((counts == 0) & ~is_trial[:, None], "have no estimate. Each study needs every group")
    covered = counts[is_trial][0] == 1
    randomised = Estimates(*cells[:, is_trial.argmax(), covered])
    observational = Estimates(*cells[:, ~is_trial])
    return GroupEstimates(studies[~is_trial], groups, covered, randomised, observational)


def _in_order(column: Column, rows: Any) -> tuple[Any, pd.Index]:
    """Codes and labels, in the order in which the table first has them."""
    if column.missing()[rows].any():
        raise DataError(f"In estimates, {column.name!r} is missing in some rows. Fill in each one.")
    check_spelling(column)
    codes, first = pd.factorize(column.values[rows])
    return codes, pd.Index([column.levels[code] for code in first], name=column.name)
