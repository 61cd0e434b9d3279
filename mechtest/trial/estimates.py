"""Both studies' effects and their gap, overall or within subgroups, with standard errors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from mechtest.arrays import Floats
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
