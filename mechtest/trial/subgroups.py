"""Subgroups as features: the caller's own, or the halves and levels of each covariate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints
from mechtest.design import Variable
from mechtest.report.document import number
from mechtest.trial.arms import MIN_ARM_ROWS
from mechtest.trial.estimates import Effects, cell_counts
from mechtest.trial.sample import Sample
from mechtest.trial.signal import Features


@dataclass(frozen=True, eq=False)
class _Range:
    """The rows whose value is above ``low`` and at most ``high``."""

    label: str
    values: Floats
    low: float
    high: float


def members_of(values: Floats | Ints, levels: Floats | Ints) -> Features:
    """A column of 0 and 1 for each level."""
    return lambda rows: 1.0 * (values[rows, None] == levels)


def everyone(sample: Sample) -> Features:
    """The one subgroup that every row is in."""
    return members_of(np.zeros(len(sample.arm)), np.zeros(1))


def covariate_splits(sample: Sample) -> tuple[pd.Index, Features]:
    """Each covariate's levels, or its halves in the trial, where every arm has rows enough."""
    ranges = [part for v in sample.covariates for part in _split(v, sample.n_trial)]

    def members(parts: list[_Range]) -> Features:
        def columns(rows: slice) -> Floats:
            inside = [(p.low < p.values[rows]) & (p.values[rows] <= p.high) for p in parts]
            return np.array(inside, dtype=float).reshape(len(parts), len(sample.arm[rows])).T

        return columns

    enough = cell_counts(sample, members(ranges)).min(axis=(0, 1)) >= MIN_ARM_ROWS
    kept = [part for part, keep in zip(ranges, enough, strict=True) if keep]
    return pd.Index([part.label for part in kept], name="subgroup", dtype=object), members(kept)


def _split(variable: Variable, n_trial: int) -> list[_Range]:
    name, values = variable.name, variable.values
    if variable.levels:
        levels = enumerate(variable.levels)
        return [_Range(f"{name} = {level}", values, code - 1, code) for code, level in levels]
    cut, top = np.quantile(values[:n_trial], [0.5, 1], method="lower").tolist()
    if cut == top:
        cut = float(values[:n_trial].max(where=values[:n_trial] < top, initial=-np.inf))
    if cut == -np.inf:
        return []
    shown = number(int(cut)) if cut % 1 == 0 else number(cut)
    labels = [f"{name} <= {shown}", f"{name} > {shown}"]
    if ((values == cut) | (values == top)).all():
        labels = [f"{name} = {cut:g}", f"{name} = {top:g}"]
    return [_Range(labels[0], values, -np.inf, cut), _Range(labels[1], values, cut, np.inf)]


def subgroup_table(labels: pd.Index, effects: Effects, alpha: float) -> pd.DataFrame:
    """The gap in each subgroup, with Bonferroni's intervals and p-values."""
    gap, count = effects.gap, max(len(labels), 1)
    low, high = gap.limits(alpha / count)
    columns = {"trial": effects.trial.value, "observational": effects.observational.value}
    columns |= {"gap": gap.value, "std_error": gap.se, "low": low, "high": high}
    return pd.DataFrame({**columns, "pvalue": np.minimum(count * gap.pvalue, 1)}, index=labels)
