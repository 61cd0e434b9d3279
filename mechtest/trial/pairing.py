"""The trial and one observational study become a `Sample`, with flexible terms in its models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design import Variable
from mechtest.errors import DataError
from mechtest.glm.flexible import flexible_matrix
from mechtest.trial.basis import Basis, orthonormal_basis
from mechtest.trial.inputs import Predictors, Studies
from mechtest.trial.sample import Sample
from mechtest.trial.working import fit_working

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

    def basis(model: Predictors) -> Basis:
        _check_size(len(rows), len(model.terms) + len(indicators) + n_flexible)
        terms = [*(values[chosen] for values in model.terms), *indicators]
        plain, flexing = orthonormal_basis(len(rows), terms), variables(model.variables)
        if not n_flexible or not flexing:
            return plain
        residuals = _residuals(plain, n_trial, arm, outcome)
        # The budget also has to hold the linear terms, which the formula has already.
        columns = flexible_matrix(flexing, residuals, budget=len(model.terms) + n_flexible)
        return orthonormal_basis(len(rows), terms, list(columns.T))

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


def _residuals(plain: Basis, n_trial: int, arm: Ints, outcome: Floats) -> list[Floats]:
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
