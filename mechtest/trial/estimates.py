"""Both studies' effects and their gap, overall or within subgroups, with standard errors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from mechtest.arrays import Floats, Ints
from mechtest.design.study import Variable
from mechtest.report.document import number
from mechtest.trial.arms import MIN_ARM_ROWS
from mechtest.trial.sample import Sample
from mechtest.trial.signal import Comparison, Features, Signal, runs_of


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates with their standard errors and degrees of freedom, which may be infinite."""

    value: Floats
    se: Floats
    df: Floats

    @property
    def z(self) -> Floats:
        return np.divide(self.value, self.se, out=np.zeros_like(self.se), where=self.se > 0)

    @property
    def pvalue(self) -> Floats:
        return 2 * stdtr(self.df, -np.abs(self.z))

    def limits(self, alpha: float) -> tuple[Floats, Floats]:
        reach = stdtrit(np.minimum(self.df, 1e10), 1 - alpha / 2) * self.se
        return self.value - reach, self.value + reach

    def minus(self, other: Estimates) -> Estimates:
        """The difference from estimates that are independent of these."""
        se = np.hypot(self.se, other.se)
        return Estimates(self.value - other.value, se, np.minimum(self.df, other.df))


@dataclass(frozen=True, eq=False)
class Effects:
    """What each study finds, and the observational finding less the trial's."""

    trial: Estimates
    observational: Estimates
    gap: Estimates


def cell_counts(sample: Sample, members: Features) -> Floats:
    """The rows of each subgroup in each study and arm, of shape (2, arms, subgroups)."""
    cells = sample.cells()
    return np.sum([cells[..., rows] @ members(rows) for rows in runs_of(len(sample.arm))], axis=0)


def degrees_of_freedom(counts: Floats) -> Floats:
    """For each study and subgroup, those of a t-test whose arms are all as small as the least."""
    return counts.shape[1] * (counts.min(axis=1) - 1)


def ratio(signal: Signal, features: Features) -> tuple[Floats, Iterator[Floats]]:
    """Σψφ / Σwφ, and each row's part in its error, a run of rows at a time."""
    total, weight = signal.totals(features)
    value = total / weight
    return value, (part / weight for _, part in signal.influence(features, value))


def weighted_effects(sample: Sample, comparison: Comparison, members: Features) -> Effects:
    """Effects among the people of each subgroup whom both studies represent."""
    trial, trial_errors = ratio(comparison.trial, members)
    gap, gap_errors = ratio(comparison.gap, members)
    variances = sum(
        np.square([own, own + between, between]).sum(axis=1)
        for own, between in zip(trial_errors, gap_errors, strict=True)
    )
    se = np.sqrt(variances)
    df = degrees_of_freedom(cell_counts(sample, members))
    return Effects(
        Estimates(trial, se[0], df[0]),
        Estimates(trial + gap, se[1], df[1]),
        Estimates(gap, se[2], df.min(axis=0)),
    )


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
