"""A randomised trial beside observational studies whose bias is known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from mechtest.arrays import Floats, Ints, Seed
from mechtest.errors import OptionError, check_choice
from mechtest.simulate.studies import SimulatedTrial, check_counts, numbered, skew

Outcome = Literal["continuous", "binary", "rare"]
Shape = Literal["constant", "subgroup", "tail", "linear", "quadratic"]

# Here and below, x[0] is the covariate X1.
_SHAPES: dict[str, Callable[[Floats], Floats]] = {
    "constant": lambda x: np.ones_like(x[0]),
    "subgroup": lambda x: (x[0] > 0) * x[4],
    "tail": lambda x: 1.0 * (x[1] > 1),
    "linear": lambda x: x[2],
    "quadratic": lambda x: x[2] ** 2 - 1,
}
_GROUPS = np.array(["low X1, X5=0", "high X1, X5=0", "low X1, X5=1", "high X1, X5=1"])
_LOG_ODDS = {"binary": -1.0, "rare": -3.5}


def trial(
    *,
    bias: float | Sequence[float] = 0.0,
    shape: Shape = "constant",
    n_trial: int = 300,
    n_observational: int = 2000,
    allocation: float = 0.5,
    outcome: Outcome = "continuous",
    poor_overlap: bool = False,
    wrong_outcome: bool = False,
    wrong_selection: bool = False,
    heteroskedastic: bool = False,
    skewed: bool = False,
    study_shift: bool = False,
    outcome_shift: float = 0.0,
    pure_noise: bool = False,
    n_extra: int = 0,
    restricted: bool = False,
    rng: Seed = 0,
) -> SimulatedTrial:
    """A trial, and one or more observational studies of the same binary treatment.

    X1 to X4 are standard normal and X5 is a fair coin. In an observational study X1 and X2 are
    0.5 higher, and the log odds of treatment are 0.5 (X1 - X3). The outcome is::

        Y = f + noise,    f = X1 + 0.5 (X2 + X3) + 0.5 (A - 0.5) (1 + X1)

    and the bias is added to f for those who are treated in an observational study.

    Parameters
    ----------
    bias : float or sequence of float
        The size of the bias; a sequence gives one study for each. With the same ``rng``,
        nothing else changes with it.
    shape : {"constant", "subgroup", "tail", "linear", "quadratic"}
        What ``bias`` multiplies: 1, [X1 > 0 and X5 = 1], [X2 > 1], X3, or X3² - 1.
    n_trial, n_observational : int
        The rows in the trial, and in each observational study.
    allocation : float
        The chance of treatment in the trial.
    outcome : {"continuous", "binary", "rare"}
        The last two are events, with log odds f - 1 and f - 3.5.
    poor_overlap : bool
        X1 and X2 are 1.5 higher, and the log odds of treatment are tripled.
    wrong_outcome : bool
        f gains 0.5 X1² + 0.5 A X2², which the formula misses.
    wrong_selection : bool
        Main effects are wrong for both selection and treatment: observational X1 has SD 0.6,
        and the log odds of treatment gain 0.7 (X2² - 1).
    heteroskedastic : bool
        The noise is multiplied by (0.5 + A) exp(X1 / 2).
    skewed : bool
        The noise is log-normal, still with mean 0 and variance 1.
    study_shift : bool
        f gains 2 + X2 in both arms of the trial. That leaves the effect as it was only for a
        continuous outcome, and is refused for others.
    outcome_shift : float
        A constant added to f.
    pure_noise : bool
        The f above is replaced by 0, so that covariates predict nothing.
    n_extra : int
        Further standard normal covariates, from X6 on, that affect nothing.
    restricted : bool
        The trial admits only people with X5 = 1, which leaves two subgroups to extrapolate to.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedTrial
        Each frame has the covariates, ``A``, ``Y`` and ``group``, the sign of X1 crossed with X5.

    Examples
    --------
    >>> from mechtest import simulate
    >>> simulated = simulate.trial(bias=[0, 0, 0.5])
    >>> len(simulated.trial), len(simulated.studies)
    (300, 3)
    """
    check_choice("shape", shape, get_args(Shape))
    check_choice("outcome", outcome, get_args(Outcome))
    check_counts(n_trial=n_trial, n_observational=n_observational)
    check_counts(0, n_extra=n_extra)
    biases = np.atleast_1d(np.asarray(bias, dtype=float))
    if biases.ndim > 1 or not biases.size or not np.isfinite(biases).all():
        raise OptionError(f"bias must be a number, or one number for each study, not {bias!r}.")
    if not 0 < allocation < 1:
        raise OptionError(f"allocation must be between 0 and 1, not {allocation!r}.")
    if outcome != "continuous" and (heteroskedastic or skewed or study_shift):
        raise OptionError("heteroskedastic, skewed and study_shift need outcome='continuous'.")

    rng = np.random.default_rng(rng)
    names = numbered("X", 5 + n_extra)
    model = _OutcomeModel(outcome, wrong_outcome, pure_noise, outcome_shift)
    shift, sd = 1.5 if poor_overlap else 0.5, 0.6 if wrong_selection else 1.0

    def covariates(count: int) -> Floats:
        x = rng.normal(size=(len(names), count))
        x[4] = x[4] > 0
        return x

    def rows(x: Floats, a: Ints, added: Floats | float) -> pd.DataFrame:
        y, chance = model.mean(x, a, added), rng.normal(size=len(a))
        if outcome == "continuous":
            noise = skew(chance) if skewed else chance
            y = y + noise * ((0.5 + a) * np.exp(x[0] / 2) if heteroskedastic else 1)
        else:
            y = (ndtr(chance) < y).astype(int)
        columns = {**dict(zip(names, x, strict=True)), "X5": x[4].astype(int), "A": a, "Y": y}
        return pd.DataFrame({**columns, "group": _GROUPS[(x[0] > 0) + 2 * columns["X5"]]})

    enrolled = covariates(n_trial)
    if restricted:
        enrolled[4] = 1
    assigned = 1 * (rng.random(n_trial) < allocation)
    randomised = rows(enrolled, assigned, study_shift * (2 + enrolled[1]))
    studies = []
    for size in biases:
        x = covariates(n_observational)
        x[0] *= sd
        x[:2] += shift
        log_odds = (1.5 if poor_overlap else 0.5) * (x[0] - x[2])
        log_odds += wrong_selection * 0.7 * (x[1] ** 2 - 1)
        a = 1 * (rng.random(n_observational) < expit(log_odds))
        studies.append(rows(x, a, a * size * _SHAPES[shape](x)))

    covered = model.effects(0.0, 1.0)
    effects = [*(model.effects(shift, sd) if restricted else covered), *covered]
    added = np.outer(biases, _SHAPES[shape](enrolled))
    return SimulatedTrial(
        formula_a=f"A ~ {' + '.join(names)}",
        formula_y=f"Y ~ A * ({' + '.join(names)})",
        trial=randomised,
        studies=tuple(studies),
        groups="group",
        allocation=allocation,
        effects=pd.Series(effects, index=pd.Index(_GROUPS, name="group"), name="effect"),
        gaps=pd.DataFrame((model.mean(enrolled, 1, added) - model.mean(enrolled, 1, 0)).T),
    )


@dataclass(frozen=True)
class _OutcomeModel:
    kind: Outcome
    curved: bool
    pure_noise: bool
    level: float

    def mean(self, x: Floats, a: Ints | int, added: Floats | float) -> Floats:
        f = (not self.pure_noise) * (x[0] + 0.5 * (x[1] + x[2]) + 0.5 * (a - 0.5) * (1 + x[0]))
        f = f + self.curved * 0.5 * (x[0] ** 2 + a * x[1] ** 2) + self.level + added
        return f if self.kind == "continuous" else expit(f + _LOG_ODDS[self.kind])

    def effects(self, shift: float, sd: float) -> list[float]:
        """The population's average effect where X1 is negative, and where it is positive."""
        (distance, x2, x3), weight = _grid()
        averages = []
        for x1 in (-distance, distance):
            x = np.array([x1, x2 + shift, x3])
            density = weight * np.exp(-0.5 * ((x1 - shift) / sd) ** 2)
            effect = self.mean(x, 1, 0) - self.mean(x, 0, 0)
            averages.append(float(np.average(effect, weights=density)))
        return averages


@cache
def _grid() -> tuple[Floats, Floats]:
    """Quadrature points and weights: flat on [0, 8] for X1, and normal for X2 and X3."""
    flat, flat_weight = np.polynomial.legendre.leggauss(24)
    normal, normal_weight = np.polynomial.hermite_e.hermegauss(10)
    points = np.meshgrid(4 + 4 * flat, normal, normal)
    weights = np.meshgrid(flat_weight, normal_weight, normal_weight)
    return np.reshape(points, (3, -1)), np.prod(weights, axis=0).ravel()
