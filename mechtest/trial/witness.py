"""For whom the studies disagree: the gap along one covariate, with a simultaneous band."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from mechtest.arrays import Floats
from mechtest.design.frames import suggest
from mechtest.design.study import Variable
from mechtest.errors import DataError, OptionError
from mechtest.glm.linalg import symmetric_power
from mechtest.report.document import listing
from mechtest.trial.arms import MIN_ARM_ROWS
from mechtest.trial.estimates import cell_counts, degrees_of_freedom, members_of, ratio
from mechtest.trial.mmr import laplace_kernel
from mechtest.trial.sample import Sample, covariate_columns
from mechtest.trial.signal import Features, Signal

_POINTS = 25
MOST_DISCRETE = 6
_DRAWS = 20_000


@dataclass(frozen=True, eq=False)
class Witness:
    """The rows that a result keeps, so that any covariate can be looked along later.

    ``published`` holds the signals of an MMR test, by the name of their column.
    """

    sample: Sample
    signal: Signal
    published: Mapping[str, Floats]
    seed: int

    def table(self, covariate: str, alpha: float) -> pd.DataFrame:
        """The gap at each point or level, with a band that holds at all of them at once."""
        variable = self._find(covariate)
        points, features = locate(self.sample, variable)
        if not len(points):
            raise DataError(
                f"No value of {covariate!r} has {MIN_ARM_ROWS} rows in every arm of both studies."
            )
        gap, errors = ratio(self.signal, features)
        covariance = np.asarray(sum(part.T @ part for part in errors))
        se = np.sqrt(covariance.diagonal())
        root = symmetric_power(covariance / np.outer(se, se), 0.5)[0]
        normal = np.random.default_rng(self.seed).standard_normal((_DRAWS, len(se)))
        critical = np.quantile(np.abs(normal @ root).max(axis=1), 1 - alpha)
        # A standard error from few rows is itself uncertain.
        df = degrees_of_freedom(cell_counts(self.sample, features)).min(axis=0)
        reach = stdtrit(df, ndtr(critical)) * se
        labels = [variable.levels[int(p)] for p in points] if variable.levels else points
        columns = {"gap": gap, "std_error": se, "low": gap - reach, "high": gap + reach}
        table = pd.DataFrame(columns, index=pd.Index(labels, name=covariate))
        return table.assign(**self._published(variable, points))

    def candidates(self) -> list[str]:
        """The covariates along which there is a gap to show."""
        return [v.name for v in self.sample.covariates if len(locate(self.sample, v)[0]) > 1]

    def _find(self, covariate: str) -> Variable:
        variables = {variable.name: variable for variable in self.sample.covariates}
        if not isinstance(covariate, str) or covariate not in variables:
            known = f" They are {listing(variables, 10)}." if variables else ""
            raise OptionError(
                f"{covariate!r} is not among the covariates that vary in the formulas."
                f"{suggest(str(covariate), variables) or known}"
            )
        return variables[covariate]

    def _published(self, variable: Variable, points: Floats) -> dict[str, Floats]:
        """Σψᵢk(Xᵢ, x)/n, with the other covariates of x at their means in the trial."""
        if not self.published:
            return {}
        parts = []
        for other in self.sample.covariates:
            if other is variable:
                parts.append(covariate_columns(variable, points))
            else:
                in_trial = covariate_columns(other, other.values[: self.sample.n_trial])
                parts.append(np.tile(in_trial.mean(axis=0), (len(points), 1)))
        kernel = laplace_kernel(np.hstack(parts), self.sample.covariate_matrix())
        return {name: kernel @ signal / len(signal) for name, signal in self.published.items()}


def locate(sample: Sample, variable: Variable) -> tuple[Floats, Features]:
    """Points along a covariate where every arm has rows enough, and each row's nearness to them."""
    values, in_trial = variable.values, variable.values[: sample.n_trial]
    points = np.unique(in_trial)
    discrete = bool(variable.levels) or len(points) <= MOST_DISCRETE
    width = 1.5 * in_trial.std() * sample.n_trial ** (-1 / 5)
    if not discrete:
        first, last = np.quantile(in_trial, [0.05, 0.95])
        points = np.unique(np.linspace(first, last, _POINTS))

    def near(centres: Floats) -> Features:
        if discrete:
            return members_of(values, centres)
        return lambda rows: np.exp(-0.5 * np.square((values[rows, None] - centres) / width))

    enough = cell_counts(sample, near(points)).min(axis=(0, 1)) >= MIN_ARM_ROWS
    return points[enough], near(points[enough])
