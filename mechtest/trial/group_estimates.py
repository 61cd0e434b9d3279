"""Each study's effect in each group, and the combination of the studies that match the trial."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mechtest.arrays import Bools, Floats
from mechtest.design.checks import check_spelling, show
from mechtest.design.columns import Column, read_labels
from mechtest.design.frames import Frame
from mechtest.design.rows import read_numbers
from mechtest.errors import DataError
from mechtest.report.progress import track
from mechtest.report.result import warn
from mechtest.trial import overlap
from mechtest.trial.arms import check_groups
from mechtest.trial.estimates import Estimates, cell_counts, members_of
from mechtest.trial.inputs import TRIAL, Studies
from mechtest.trial.sample import pair
from mechtest.trial.transport import observational_effects, transport, trial_effects


@dataclass(frozen=True, eq=False)
class GroupEstimates:
    """Effects by group: the trial's, for the ``covered`` groups, and a row for each study."""

    studies: pd.Index
    groups: pd.Index
    covered: Bools
    trial: Estimates
    observational: Estimates

    def within(self, groups: Bools) -> Estimates:
        """The studies' estimates for some of the groups."""
        each = self.observational
        return Estimates(each.value[:, groups], each.se[:, groups], each.df[:, groups])

    @property
    def gaps(self) -> Estimates:
        return self.within(self.covered).minus(self.trial)

    @property
    def pvalues(self) -> Floats:
        """For each study, Bonferroni's p-value over the covered groups."""
        return np.minimum(self.covered.sum() * self.gaps.pvalue.min(axis=1), 1)

    def passed(self, alpha: float) -> Bools:
        """Which studies survive a screen that spends half of ``alpha``."""
        return self.pvalues > alpha / 2


def combine(estimates: GroupEstimates, method: str, alpha: float) -> Floats:
    """Estimate, low and high for each group that is not covered. An envelope has no estimate."""
    targets = estimates.within(~estimates.covered)
    passed = estimates.passed(alpha)
    limits = np.full((targets.value.shape[1], 3), np.nan)
    if not passed.any():
        return limits
    used = passed | (method in ("simple", "meta"))
    if method in ("expcs", "simple"):
        low, high = targets.limits(alpha / 2 if method == "expcs" else alpha)
        limits[:, 1], limits[:, 2] = low[used].min(axis=0), high[used].max(axis=0)
        return limits
    for row, values, errors in zip(limits, targets.value[used].T, targets.se[used].T, strict=True):
        mean, se = _random_effects(values, errors)
        row[:] = mean + se * ndtri([0.5, alpha / 2, 1 - alpha / 2])
    return limits


def _random_effects(values: Floats, errors: Floats) -> tuple[float, float]:
    """DerSimonian and Laird's pooled estimate and its standard error."""
    from statsmodels.stats.meta_analysis import combine_effects

    if len(values) == 1:
        return values[0], errors[0]
    # statsmodels lets the between-study variance fall below zero, where it should stop.
    with np.errstate(all="ignore"):
        pooled = combine_effects(values, errors**2, method_re="dl")
    if pooled.tau2 > 0:
        return pooled.mean_effect_re, pooled.sd_eff_w_re
    return pooled.mean_effect_fe, pooled.sd_eff_w_fe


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
