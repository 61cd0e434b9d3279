"""The rows of a trial and of one observational study, as the numerical code is given them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design import Variable
from mechtest.trial.basis import Basis
from mechtest.trial.working import WorkingFit, fit_working


@dataclass(frozen=True, eq=False)
class Sample:
    """Both studies' rows, the trial's first.

    Attributes
    ----------
    arm
        0 for a control, 1 for a treated row.
    arms
        ``(0, 1)`` where effects are compared; one arm, which every row is in, where outcomes are.
    allocation
        Each trial row's chance of arm 1; with one arm, its chance of that arm, relative to the
        other rows'.
    covariates
        The variables of all three models.
    group
        Each row's position among the subgroups.
    """

    n_trial: int
    arm: Ints
    arms: tuple[int, ...]
    outcome: Floats
    binary: bool
    allocation: Floats
    selection_basis: Basis
    treatment_basis: Basis
    outcome_basis: Basis
    covariates: tuple[Variable, ...]
    group: Ints

    @property
    def in_trial(self) -> Bools:
        return np.arange(len(self.arm)) < self.n_trial

    @property
    def one_arm(self) -> bool:
        return len(self.arms) == 1

    @property
    def stands_for(self) -> Floats:
        """Row weights of mean 1 that let one arm of the trial stand for the whole of it."""
        weights = np.ones(len(self.arm))
        if self.one_arm:
            weights[: self.n_trial] = 1 / self.allocation
        return weights

    def sign(self, arm: int) -> int:
        """How an arm's mean enters what is compared: the effect, or the only arm's mean."""
        return 1 if self.one_arm or arm == 1 else -1

    def chance_of(self, arm: int) -> Floats:
        """Each trial row's chance of the given arm."""
        return self.allocation if self.sign(arm) == 1 else 1 - self.allocation

    def observed_chance(self, arm: int, propensity: WorkingFit | None) -> Floats | float:
        """Each row's chance of the given arm in the observational study."""
        if propensity is None:
            return 1.0
        return propensity.mean if arm == 1 else 1 - propensity.mean

    def cells(self) -> Bools:
        """Which rows are in each study and arm, of shape (2, arms, rows); the trial is first."""
        in_arm = self.arm == np.array(self.arms)[:, None]
        return np.array([in_arm & self.in_trial, in_arm & ~self.in_trial])

    def covariate_matrix(self) -> Floats:
        """The covariates as columns: measurements standardised, the rest 0 or 1."""
        columns = [covariate_columns(variable, variable.values) for variable in self.covariates]
        return np.hstack([np.empty((len(self.arm), 0)), *columns])

    def fit_selection(self, weights: Floats) -> WorkingFit:
        """Model the chance of being in the trial."""
        return fit_working(self.selection_basis, self.in_trial * 1.0, weights, binary=True)

    def fit_propensity(self, weights: Floats) -> WorkingFit:
        """Model the chance of treatment in the observational study."""
        rows = weights * ~self.in_trial
        return fit_working(self.treatment_basis, self.arm * 1.0, rows, binary=True)

    def fit_outcome(self, arm: int, weights: Floats) -> WorkingFit:
        """Model one arm's outcome in the observational study."""
        rows = weights * (~self.in_trial & (self.arm == arm))
        return fit_working(self.outcome_basis, self.outcome, rows, binary=self.binary)


def covariate_columns(variable: Variable, values: Floats) -> Floats:
    """The given values of a variable, standardised, or as 0/1 columns if it has levels."""
    if len(variable.levels) > 2:
        return 1.0 * (values[:, None] == np.arange(len(variable.levels)))
    low, high = variable.values.min(), variable.values.max()
    if ((variable.values == low) | (variable.values == high)).all():
        return (values[:, None] - low) / (high - low)
    return (values[:, None] - variable.values.mean()) / variable.values.std()
