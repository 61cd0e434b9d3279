"""Each environment's two mechanisms, and the study that they give when people meet them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.errors import check_choice
from mechtest.simulate.cohorts import MG, People, observe, treat
from mechtest.simulate.studies import SimulatedStudy

Kind = Literal["continuous", "binary"]

# Coefficients on a constant, age, sex and body-mass index, and in the outcome's mechanism on the
# treatment too: their means, and their usual SDs between environments, which are those of `cohort`.
_PRACTICE = np.array([[0.0, 0.5, -0.3, 0.3], [0.6, 0.25, 0.25, 0.15]])
_PROGNOSIS = np.array([[0.0, 0.6, -0.25, 0.35, -0.4], [0.25, 0.1, 0.1, 0.05, 0.1]])
N_PRACTICE, N_PROGNOSIS = _PRACTICE.shape[1], _PROGNOSIS.shape[1]
_RISK = 0.25


@dataclass(frozen=True, eq=False)
class Mechanisms:
    """How far each environment's coefficients lie from their means, in their usual SDs.

    ``practice`` is for the treatment and ``prognosis`` for the outcome. Each has a row for every
    environment.
    """

    practice: Floats
    prognosis: Floats

    @classmethod
    def draw(
        cls, rng: np.random.Generator, n_envs: int, practice: float = 1.0, prognosis: float = 1.0
    ) -> Mechanisms:
        """Mechanisms that are independent of each other and between environments."""
        return cls(
            practice * rng.normal(size=(n_envs, N_PRACTICE)),
            prognosis * rng.normal(size=(n_envs, N_PROGNOSIS)),
        )

    def __add__(self, other: Mechanisms) -> Mechanisms:
        return Mechanisms(self.practice + other.practice, self.prognosis + other.prognosis)

    def mixed(self, weights: Floats) -> Mechanisms:
        """New environments, each a weighted sum of these, with the same weights on both sides."""
        return Mechanisms(weights @ self.practice, weights @ self.prognosis)

    def predictors(self, people: People) -> tuple[Floats, Floats, Floats]:
        """For each row, the propensity, the untreated outcome's predictor, and the effect on it."""
        practice = (_PRACTICE[0] + _PRACTICE[1] * self.practice)[people.state]
        prognosis = (_PROGNOSIS[0] + _PROGNOSIS[1] * self.prognosis)[people.state]
        return (
            np.einsum("ij,ij->i", people.design[:, :N_PRACTICE], practice) + people.frailty,
            np.einsum("ij,ij->i", people.design[:, :N_PRACTICE], prognosis[:, :-1]),
            prognosis[:, -1],
        )


def labelled(people: People, environments: pd.DataFrame) -> People:
    """The people with their environment's row of a table, in place of the column ``state``."""
    own = environments.iloc[people.state].reset_index(drop=True)
    return replace(people, data=pd.concat([own, people.data.drop(columns="state")], axis=1))


def assemble(
    rng: np.random.Generator,
    people: People,
    mechanisms: Mechanisms,
    *,
    env: str | list[str],
    confounding: float,
    treatment: Kind = "continuous",
    outcome: Kind = "continuous",
    covariates: str = "age + sex + bmi",
    shift_a: Floats | float = 0.0,
    shift_y: Floats | float = 0.0,
    options: Mapping[str, Any] | None = None,
) -> SimulatedStudy:
    """Treat the people and observe their outcomes.

    ``confounding`` is the effect of frailty on the outcome. ``shift_a`` and ``shift_y`` are what
    anything other than the mechanisms adds to each row's predictors.
    """
    check_choice("treatment", treatment, get_args(Kind))
    check_choice("outcome", outcome, get_args(Kind))
    propensity, untreated, slope = mechanisms.predictors(people)
    a, recorded = treat(treatment, [propensity + shift_a], people, people.chance_a)
    predictor = untreated + shift_y + slope * a + confounding * people.frailty
    observed, unit = observe(outcome, predictor, people, people.chance_y, _RISK, rng)
    return SimulatedStudy(
        formula_a=f"{recorded.name} ~ {covariates}",
        formula_y=f"{observed.columns[0]} ~ {recorded.name} + {covariates}",
        data=pd.concat([people.data, recorded, observed], axis=1),
        env=env,
        options=options or {},
        confounded=bool(confounding),
        effect=float(slope.mean()) * (unit / MG if treatment == "continuous" else unit),
        hidden=pd.Series(people.frailty, name="frailty"),
    )
