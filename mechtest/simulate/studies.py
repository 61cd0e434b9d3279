"""What the generators return, and the checks and columns that they share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.errors import DataError, OptionError
from mechtest.mechanism.fit import fit
from mechtest.mechanism.results import MechanismResult


@dataclass(frozen=True, kw_only=True, eq=False)
class SimulatedStudy:
    """A multi-environment study whose truth is known.

    Attributes
    ----------
    formula_a, formula_y, data, env
        The arguments of `mechtest.fit`.
    options : mapping
        Further keywords that this study needs, such as ``weights`` or ``family_y``.
    confounded : bool
        Whether a hidden variable causes both the treatment and the outcome.
    effect : float
        The average effect of one unit of treatment, or of the second arm against the first, on
        the scale of the outcome model's linear predictor.
    hidden : Series
        The hidden variable, for each row of ``data``.
    sources : mapping
        For covariates taken from real data, the column that each one came from.
    """

    formula_a: str
    formula_y: str
    data: pd.DataFrame = field(repr=False)
    env: str | list[str]
    options: Mapping[str, Any] = field(default_factory=dict)
    confounded: bool
    effect: float
    hidden: pd.Series = field(repr=False)
    sources: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def fit(self, **options: Any) -> MechanismResult:
        """Run `mechtest.fit` on this study, with its own options and any that are given."""
        options = {**self.options, **options}
        return fit(self.formula_a, self.formula_y, self.data, self.env, **options)


@dataclass(frozen=True, kw_only=True, eq=False)
class SimulatedTrial:
    """A randomised trial and observational studies of the same treatment.

    Attributes
    ----------
    formula_a, formula_y : str
        The treatment model, and an outcome model with main effects in each arm.
    trial : DataFrame
        The trial's rows.
    studies : tuple of DataFrame
        The rows of each observational study. ``observational`` is the first.
    groups : str
        The column that names each row's subgroup.
    allocation : float
        The chance of treatment in the trial.
    effects : Series
        The true average effect in each subgroup: in the trial's population where the trial
        covers the subgroup, and otherwise in the observational population.
    gaps : DataFrame
        For each row of the trial, and with a column for each study, how far the effect that the
        study shows for such a person exceeds the true one.
    """

    formula_a: str
    formula_y: str
    trial: pd.DataFrame = field(repr=False)
    studies: tuple[pd.DataFrame, ...] = field(repr=False)
    groups: str
    allocation: float
    effects: pd.Series = field(repr=False)
    gaps: pd.DataFrame = field(repr=False)

    @property
    def observational(self) -> pd.DataFrame:
        return self.studies[0]

    @property
    def confounded(self) -> bool:
        """Whether any of the observational studies is biased."""
        return bool(self.gaps.to_numpy().any())


def check_counts(least: int = 1, /, **counts: object) -> None:
    """Refuse a count that is not a whole number, or is too small."""
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < least:
            raise OptionError(f"{name} must be a whole number of at least {least}, not {count!r}.")


def numbered(stem: str, count: int) -> list[str]:
    """The names X1, X2, ... for the stem X."""
    return [f"{stem}{position}" for position in range(1, count + 1)]


def codes(stem: str, count: int) -> np.ndarray:
    """The labels S01, S02, ... for the stem S, padded so that they sort in order."""
    return np.array([f"{stem}{number:0{len(str(count))}}" for number in range(1, count + 1)])


def skew(normal: Floats) -> Floats:
    """Standard normal draws as log-normal ones, still with mean 0 and variance 1."""
    return (np.exp(normal) - np.exp(0.5)) / np.sqrt(math.e * (math.e - 1))


def standardised(covariates: pd.DataFrame) -> pd.DataFrame:
    """Each column with mean 0 and SD 1, after its mean has replaced missing values."""
    for name, column in covariates.items():
        if not pd.api.types.is_numeric_dtype(column):
            raise DataError(f"The covariate {name!r} is not numeric. Code it or leave it out.")
        if column.nunique() < 2 or np.isinf(column).any():
            raise DataError(f"The covariate {name!r} must vary and be finite. Leave it out.")
    numbers = covariates.astype(float)
    centred = (numbers - numbers.mean()).fillna(0)
    return centred / centred.std(ddof=0)
