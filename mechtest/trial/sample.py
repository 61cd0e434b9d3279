"""The rows of a trial and of one observational study, with flexible terms in their models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.design.study import Variable
from mechtest.errors import DataError
from mechtest.glm.flexible import flexible_matrix
from mechtest.trial.inputs import Predictors, Studies
from mechtest.trial.working import OrthonormalDesign, WorkingFit, fit_working, orthonormal_design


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
    selection_basis: OrthonormalDesign
    treatment_basis: OrthonormalDesign
    outcome_basis: OrthonormalDesign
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


MAX_CELLS = 300_000_000
_MAX_FLEXIBLE = 100
_ROWS_PER_FLEXIBLE = 8


def pair(studies: Studies, study: int, *, flexible: bool, by_group: bool = False) -> Sample:
    """The rows of the trial and of one study. ``by_group`` puts the subgroups in every model."""
    rows = np.flatnonzero((studies.source == 0) | (studies.source == study))
    chosen: slice | Ints = slice(None) if len(rows) == len(studies.source) else rows
    n_trial, compared = len(studies.allocation), studies.arms.compared
    arm, outcome = studies.arms.codes[chosen], studies.outcome.values[chosen]
    group = studies.group[chosen]
    indicators = [1.0 * (group == code) for code in range(1, by_group * group.max() + 1)]
    n_flexible = flexible * min(_MAX_FLEXIBLE, len(rows) // _ROWS_PER_FLEXIBLE)

    def variables(originals: Sequence[Variable]) -> list[Variable]:
        taken = (replace(variable, values=variable.values[chosen]) for variable in originals)
        return [variable for variable in taken if np.ptp(variable.values) > 0]

    def basis(model: Predictors) -> OrthonormalDesign:
        _check_size(len(rows), len(model.terms) + len(indicators) + n_flexible)
        terms = [*(values[chosen] for values in model.terms), *indicators]
        plain, flexing = orthonormal_design(len(rows), terms), variables(model.variables)
        if not n_flexible or not flexing:
            return plain
        residuals = _residuals(plain, n_trial, arm, outcome)
        # The budget also has to hold the linear terms, which the formula has already.
        columns = flexible_matrix(flexing, residuals, budget=len(model.terms) + n_flexible)
        return orthonormal_design(len(rows), terms, list(columns.T))

    # The three models usually have the same columns, which are then built and held once.
    models = studies.selection_model, studies.treatment_model, studies.outcome_model
    built = {key: basis(model) for key, model in {m.key: m for m in models}.items()}

    allocation = studies.allocation
    if len(compared) == 1:
        allocation = allocation if compared == (1,) else 1 - allocation
        allocation = allocation * np.mean(1 / allocation)
    return Sample(
        n_trial=n_trial,
        arm=arm,
        arms=compared,
        outcome=outcome,
        binary=bool(studies.outcome.levels),
        allocation=allocation,
        selection_basis=built[studies.selection_model.key],
        treatment_basis=built[studies.treatment_model.key],
        outcome_basis=built[studies.outcome_model.key],
        covariates=tuple(variables(studies.covariates)),
        group=group,
    )


def _residuals(plain: OrthonormalDesign, n_trial: int, arm: Ints, outcome: Floats) -> list[Floats]:
    """What linear models miss, by which flexible terms are chosen when there are too many."""
    observational = 1.0 * (np.arange(len(arm)) >= n_trial)
    tasks: list[tuple[Floats, Floats]] = [(observational, np.ones(len(arm)))]
    tasks += [(outcome, observational * (arm == level)) for level in np.unique(arm)]
    if np.ptp(arm):
        tasks.append((1.0 * arm, observational))
    return [fit_working(plain, response, rows, binary=False).score for response, rows in tasks]


def _check_size(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_CELLS:
        raise DataError(
            f"{n_rows:,} rows with up to {n_columns} terms are past the limit: rows x terms may "
            f"be at most {MAX_CELLS:,}. Use fewer terms, or a random sample of the larger study."
        )
