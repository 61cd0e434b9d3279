"""Screen observational studies against a trial, and combine the estimates of those that pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mechtest.arrays import Bools, Floats
from mechtest.trial.estimates import Estimates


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
