"""Overlap-weighted signals: a number per row whose conditional mean is zero if the studies agree.

E[ψ | X] = E[w | X]·Δ(X), where Δ is the observational effect less the trial's, if either the
outcome models or both the selection and the treatment models are right. No probability is ever
divided by, so rows without a counterpart in the other study fade out instead of taking over.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats
from mechtest.glm.linalg import row_blocks
from mechtest.trial.sample import Sample
from mechtest.trial.working import WorkingFit, fit_working, orthonormal_design

Features = Callable[[slice], Floats]
"""Functions φ of the covariates, a column each, for a run of rows."""

_MAX_LEVERAGE = 0.5


def runs_of(n_rows: int) -> list[slice]:
    """Runs of rows for which features are built at one time."""
    return list(row_blocks(n_rows, 64))


@dataclass(frozen=True, eq=False)
class Signal:
    """Row by row, the parts of a ratio Σψφ / Σwφ and of its sampling error.

    Attributes
    ----------
    values, weight
        ψ and w.
    noise
        What stands for ψ in its variance.
    fits
        Each working model, with the derivative of ψ by that model's linear predictor.
    leverage
        Each row's largest leverage in any fit.
    """

    values: Floats
    weight: Floats
    noise: Floats
    fits: tuple[tuple[WorkingFit, Floats], ...]
    leverage: Floats

    def totals(self, features: Features) -> tuple[Floats, Floats]:
        """Σψφ and Σwφ."""
        runs = runs_of(len(self.values))
        parts = [np.stack([self.values[rows], self.weight[rows]]) @ features(rows) for rows in runs]
        signal, weight = np.sum(parts, axis=0)
        return signal, weight

    def influence(
        self, features: Features, ratio: Floats | float = 0.0
    ) -> Iterator[tuple[slice, Floats]]:
        """Each row's part in the error of Σ(ψ − ratio·w)φ, its own and through the fits."""
        runs = runs_of(len(self.values))
        width = features(slice(1)).shape[1]
        sensitivities = [np.zeros((len(fit.bread), width)) for fit, _ in self.fits]
        for rows in runs:
            phi = features(rows)
            for k, (fit, derivative) in enumerate(self.fits):
                if derivative[rows].any():
                    sensitivities[k] += (fit.design[rows] * derivative[rows, None]).T @ phi
        loadings = [fit.bread @ s for (fit, _), s in zip(self.fits, sensitivities, strict=True)]
        # A fit draws its own rows' residuals towards zero, which would understate the variance.
        inflation = 1 / np.sqrt(1 - np.minimum(self.leverage, _MAX_LEVERAGE))
        for rows in runs:
            part = (self.noise[rows, None] - ratio * self.weight[rows, None]) * features(rows)
            for (fit, _), loading in zip(self.fits, loadings, strict=True):
                if fit.score[rows].any():
                    part += (fit.design[rows] * fit.score[rows, None]) @ loading
            yield rows, part * inflation[rows, None]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The signal of the gap between the studies, that of the trial alone, and who is where.

    ``selection`` is each row's fitted chance of being in the trial, and ``propensity`` its chance
    of treatment outside it. ``contribution`` is the weight |c| of its outcome in the gap.
    """

    gap: Signal
    trial: Signal
    selection: Floats
    propensity: Floats | None
    contribution: Floats


def compare(sample: Sample) -> Comparison:
    """Fit the working models and form the signals."""
    return _compare_outcomes(sample) if sample.one_arm else _compare_effects(sample)


def _compare_effects(sample: Sample) -> Comparison:
    in_trial, trial = sample.in_trial, slice(sample.n_trial)
    everyone = np.ones(len(in_trial))
    selection, propensity = sample.fit_selection(everyone), sample.fit_propensity(everyone)
    p, e = selection.mean, propensity.mean

    # The allocation is unknown outside the trial, so rows are rescaled to one common variance.
    variances = sample.allocation * (1 - sample.allocation)
    variance = 1 / np.mean(1 / variances)
    centred_arm = sample.arm - e
    centred_arm[trial] = (sample.arm[trial] - sample.allocation) * variance / variances
    trial_share = p * variance / (p * variance + (1 - p) * e * (1 - e))
    contrast = (trial_share - in_trial) * centred_arm
    weight = in_trial * (1 - trial_share) * variance

    control, treated = (sample.fit_outcome(arm, np.abs(contrast)) for arm in (0, 1))
    residual = sample.outcome - np.where(sample.arm == 1, treated.mean, control.mean)
    # Whatever shifts both of the trial's arms alike is noise here, and that includes half of any
    # bias in the predictions. The terms are shrunk: a small trial cannot afford them all.
    terms = sample.outcome_basis.matrix[trial, 1 : sample.outcome_basis.n_free]
    shifts = orthonormal_design(
        sample.n_trial, [], [*terms.T, control.mean[trial], treated.mean[trial]]
    )
    shift = fit_working(shifts, residual[trial], centred_arm[trial] ** 2, binary=False)
    residual[trial] -= shift.mean

    by_selection = trial_share * (1 - trial_share) * centred_arm * residual
    by_propensity = (2 * e - 1) * by_selection - ~in_trial * trial_share * e * (1 - e) * residual
    fits = (
        (selection, by_selection),
        (propensity, by_propensity),
        (control, -contrast * (sample.arm == 0) * control.slope),
        (treated, -contrast * (sample.arm == 1) * treated.slope),
    )
    leverage = largest_leverage(fits)
    leverage[trial] = np.maximum(leverage[trial], shift.leverage)
    values = contrast * residual
    gap = Signal(values, weight, values, fits, leverage)
    alone = _trial_alone(gap, treated.mean - control.mean, sample)
    return Comparison(gap, alone, p, e, np.abs(contrast))


def _compare_outcomes(sample: Sample) -> Comparison:
    in_trial, stands_for = sample.in_trial, sample.stands_for
    selection = sample.fit_selection(stands_for)
    p = selection.mean
    outcome = sample.fit_outcome(sample.arms[0], p)
    residual = sample.outcome - outcome.mean
    contrast = (p - in_trial) * stands_for
    fits = (
        (selection, selection.slope * stands_for * residual),
        (outcome, -contrast * outcome.slope),
    )
    values = contrast * residual
    noise = values
    if sample.binary:
        # Where the trial happens to have no events its residuals are all small and of one
        # sign, which would pass for a precise difference. The model knows their variance.
        noise = np.sign(values) * np.sqrt((values**2 + contrast**2 * outcome.slope) / 2)
    gap = Signal(values, -contrast * in_trial, noise, fits, largest_leverage(fits))
    return Comparison(gap, _trial_alone(gap, outcome.mean, sample), p, None, np.abs(contrast))


def largest_leverage(fits: tuple[tuple[WorkingFit, Floats], ...]) -> Floats:
    """Each row's largest leverage in any of the fits."""
    return np.max([fit.leverage for fit, _ in fits], axis=0)


def _trial_alone(gap: Signal, predicted: Floats, sample: Sample) -> Signal:
    """The trial's own estimate, for the people whom the gap is about."""
    expected, in_trial = gap.weight * predicted, sample.in_trial
    values, noise = expected - in_trial * gap.values, expected - in_trial * gap.noise
    return Signal(values, gap.weight, noise, (), gap.leverage)
