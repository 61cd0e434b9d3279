"""The estimators of Hussain et al. (2022), behind the z-tests and extrapolation.

The observational effect is carried to the trial's population by a doubly robust estimator, and
set against the trial's difference in means.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Bools, Floats
from mechtest.trial.estimates import Effects, Estimates, cell_counts, degrees_of_freedom, ratio
from mechtest.trial.sample import Sample
from mechtest.trial.signal import Features, Signal, largest_leverage


@dataclass(frozen=True, eq=False)
class Transport:
    """The observational signal, with each row's chances of being in the trial and of treatment."""

    signal: Signal
    selection: Floats
    propensity: Floats | None


def transport(sample: Sample, covered: Bools) -> Transport:
    """Aim ``covered`` rows at the trial's population, and the rest at their own."""
    in_trial, everyone = sample.in_trial, np.ones(len(sample.arm))
    selection = sample.fit_selection(covered * sample.stands_for)
    propensity = None if sample.one_arm else sample.fit_propensity(everyone)
    target = np.where(covered, in_trial * sample.stands_for, 1.0)
    odds = ~in_trial * np.where(covered, selection.mean / (1 - selection.mean), 1.0)

    predicted, correction, by_propensity = np.zeros((3, len(everyone)))
    fits = []
    for arm in sample.arms:
        sign, outcome = sample.sign(arm), sample.fit_outcome(arm, everyone)
        chance = sample.observed_chance(arm, propensity)
        inverse = odds * (sample.arm == arm) / chance
        residual = inverse * (sample.outcome - outcome.mean)
        predicted += sign * outcome.mean
        correction += sign * residual
        by_propensity -= residual * (1 - chance)
        fits.append((outcome, sign * (target - inverse) * outcome.slope))
    fits.append((selection, covered * correction))
    if propensity:
        fits.append((propensity, by_propensity))
    values = target * predicted + correction
    signal = Signal(values, target, values, tuple(fits), largest_leverage(tuple(fits)))
    return Transport(signal, selection.mean, propensity.mean if propensity else None)


def observational_effects(sample: Sample, signal: Signal, members: Features) -> Estimates:
    """The observational study's estimate in each subgroup."""
    value, errors = ratio(signal, members)
    se = np.sqrt(sum(np.square(part).sum(axis=0) for part in errors))
    return Estimates(value, se, degrees_of_freedom(cell_counts(sample, members))[1])


def trial_effects(sample: Sample, members: Features) -> Estimates:
    """The trial's difference in means in each subgroup, weighted if the allocation varies."""
    trial = slice(sample.n_trial)
    inside, outcome = members(trial), sample.outcome[trial]
    value, variance = np.zeros((2, inside.shape[1]))
    for arm in sample.arms:
        weights = inside * ((sample.arm[trial] == arm) / sample.chance_of(arm))[:, None]
        weights /= weights.sum(axis=0)
        mean, effective = outcome @ weights, 1 / np.square(weights).sum(axis=0)
        value += sample.sign(arm) * mean
        if sample.binary:
            # One more event and one more non-event, or an arm without events would look exact.
            risk = (effective * mean + 1) / (effective + 2)
            variance += risk * (1 - risk) / effective
        else:
            squares = np.square(weights * (outcome[:, None] - mean)).sum(axis=0)
            variance += squares * effective / (effective - 1)
    return Estimates(value, np.sqrt(variance), degrees_of_freedom(cell_counts(sample, members))[0])


def transported_effects(sample: Sample, members: Features) -> Effects:
    """Both studies' effects in the trial's population, in subgroups that it covers."""
    signal = transport(sample, np.ones(len(sample.arm), dtype=bool)).signal
    trial = trial_effects(sample, members)
    observational = observational_effects(sample, signal, members)
    return Effects(trial, observational, observational.minus(trial))
