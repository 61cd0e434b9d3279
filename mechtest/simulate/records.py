"""Studies whose rows are awkward: bent outcomes, wide or many covariates, and tiny sites."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from mechtest.arrays import Floats, Seed
from mechtest.errors import OptionError, check_choice
from mechtest.simulate.cohorts import MG, draw_people, treat
from mechtest.simulate.mechanisms import Kind, Mechanisms, assemble
from mechtest.simulate.studies import SimulatedStudy, check_counts, numbered

Skewed = Literal["cost", "drug_cost", "days", "score"]


def skewed_outcome(
    *,
    confounded: bool = False,
    strength: float = 0.15,
    outcome: Skewed = "cost",
    n_envs: int = 30,
    n_rows: int = 300,
    rng: Seed = 0,
) -> SimulatedStudy:
    """A cohort whose outcome a line fits badly, to be modelled as Gaussian all the same.

    States differ in how they dose, and all have one outcome mechanism. Its mean bends along the
    predictor and its noise changes with the mean, so the line that fits a state best depends on
    the state's doses even without confounding.

    Parameters
    ----------
    confounded : bool
        Whether frailty, which is not recorded and raises the dose, affects the outcome. With the
        same ``rng``, nothing else differs.
    strength : float
        The effect of one SD of frailty on the outcome's predictor. That of age is 0.6.
    outcome : {"cost", "drug_cost", "days", "score"}
        The outcome's column: a log-normal cost; a cost that is zero for over half of the rows;
        days in hospital, which are negative binomial; or a score from 0 to 100, with about
        a fifth of the rows at its ceiling.
    n_envs, n_rows : int
        The number of states, and the median number of rows in one.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy
        Its ``effect`` is the average slope of the outcome's mean in the dose.

    Examples
    --------
    >>> from mechtest import simulate
    >>> simulate.skewed_outcome(outcome="days").formula_y
    'days ~ dose + age + sex + bmi'
    """
    check_choice("outcome", outcome, get_args(Skewed))
    check_counts(n_envs=n_envs, n_rows=n_rows)
    rng = np.random.default_rng(rng)
    people = draw_people(rng, n_envs=n_envs, n_rows=n_rows, size_spread=0.5)
    propensity, untreated, slope = Mechanisms.draw(rng, n_envs, prognosis=0).predictors(people)
    a, dose = treat("continuous", [propensity], people, people.chance_a)
    predictor = untreated + slope * a + confounded * strength * people.frailty
    observed, steepness = _bend(outcome, predictor, people.chance_y, rng)
    return SimulatedStudy(
        formula_a="dose ~ age + sex + bmi",
        formula_y=f"{outcome} ~ dose + age + sex + bmi",
        data=people.data.assign(dose=dose, **{outcome: observed}),
        env="state",
        confounded=bool(confounded and strength),
        effect=float(np.mean(slope * steepness)) / MG,
        hidden=pd.Series(people.frailty, name="frailty"),
    )


def _bend(
    kind: Skewed, predictor: Floats, chance: Floats, rng: np.random.Generator
) -> tuple[np.ndarray, Floats]:
    """The outcome, and the slope of its mean in the predictor."""
    if kind == "score":
        centre, unit, noise = 85 - 15 * predictor, -15, 5
        between = ndtr((100 - centre) / noise) - ndtr(-centre / noise)
        return np.rint(centre - noise * chance).clip(0, 100).astype(int), unit * between
    if kind == "days":
        from scipy.stats import nbinom  # Slow to import, and needed only here.

        mean, shape = 4 * np.exp(predictor), 2
        return nbinom.ppf(ndtr(chance), shape, shape / (shape + mean)).astype(int), mean
    mean, log_sd = 3000 * np.exp(predictor), 0.7
    cost = mean * np.exp(log_sd * chance - log_sd**2 / 2)
    if kind == "cost":
        return cost.round(2), mean
    share = expit(predictor - 0.4)
    return (cost * (rng.random(len(cost)) < share)).round(2), mean * share * (2 - share)


def biomarker(
    *,
    confounded: bool = False,
    strength: float = 0.25,
    treatment: Kind = "continuous",
    log_sd: float = 2.6,
    n_envs: int = 30,
    n_rows: int = 300,
    rng: Seed = 0,
) -> SimulatedStudy:
    """A cohort with a covariate that acts through its logarithm, but is entered as it is.

    ``viral_load`` spans several orders of magnitude, and raises both the treatment and the
    outcome, in the same way in every state. A state's few largest values decide its slope in both
    formulas, so the two slopes move together even without confounding.

    Parameters
    ----------
    confounded : bool
        Whether frailty, which is not recorded and raises the treatment, affects the outcome. With
        the same ``rng``, nothing else differs.
    strength : float
        The effect of one SD of frailty on the outcome, in SDs of the noise.
    treatment : {"continuous", "binary"}
        Gives the column ``dose`` (mg) or ``treated``.
    log_sd : float
        The SD of the marker's natural logarithm within a state. The default puts 95% of its
        values within about four and a half orders of magnitude.
    n_envs, n_rows : int
        The number of states, and the median number of rows in one.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy

    Examples
    --------
    >>> from mechtest import simulate
    >>> simulate.biomarker(treatment="binary").formula_a
    'treated ~ age + sex + bmi + viral_load'
    """
    check_counts(n_envs=n_envs, n_rows=n_rows)
    if not log_sd > 0:
        raise OptionError(f"log_sd must be above 0, not {log_sd!r}.")
    rng = np.random.default_rng(rng)
    people = draw_people(rng, n_envs=n_envs, n_rows=n_rows, size_spread=0.5)
    level = rng.normal(rng.normal(0, 0.4, n_envs)[people.state])
    return assemble(
        rng,
        replace(people, data=people.data.assign(viral_load=300 * np.exp(log_sd * level))),
        Mechanisms.draw(rng, n_envs, prognosis=0.5),
        env="state",
        confounding=confounded * strength,
        treatment=treatment,
        covariates="age + sex + bmi + viral_load",
        shift_a=level,
        shift_y=1.5 * level,
    )


def claims(
    *,
    confounded: bool = False,
    strength: float = 0.4,
    n_diagnoses: int = 40,
    treatment: Kind = "continuous",
    outcome: Kind = "continuous",
    n_envs: int = 40,
    n_rows: int = 100,
    rng: Seed = 0,
) -> SimulatedStudy:
    """Insurance claims with many recorded diagnoses, each of which is a confounder.

    The diagnoses ``dx1``, ``dx2`` and so on are 0 or 1, go together, and range from common to
    rare. Their coefficients are the same in every state, so the study's options name them as
    ``shared``. Those of age, sex and body-mass index differ between states.

    Parameters
    ----------
    confounded : bool
        Whether frailty, which is not recorded and raises the treatment, affects the outcome. With
        the same ``rng``, nothing else differs.
    strength : float
        The effect of one SD of frailty on the outcome, in SDs of the noise or in log odds.
    n_diagnoses : int
        How many diagnoses there are. Both formulas have them all.
    treatment, outcome : {"continuous", "binary"}
        Give the columns ``dose`` (mg) or ``treated``, and ``sbp`` (mmHg) or ``died``.
    n_envs, n_rows : int
        The number of states, and the median number of rows in one.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy

    Examples
    --------
    >>> from mechtest import simulate
    >>> simulate.claims(n_diagnoses=3).options
    {'shared': ['dx1', 'dx2', 'dx3']}
    """
    check_counts(n_diagnoses=n_diagnoses, n_envs=n_envs, n_rows=n_rows)
    rng = np.random.default_rng(rng)
    people = draw_people(rng, n_envs=n_envs, n_rows=n_rows, size_spread=0.5)
    illness = rng.normal(0.4 * people.design[:, 1] + rng.normal(0, 0.4, n_envs)[people.state])
    chances = expit(np.linspace(-1, -4, n_diagnoses) + 0.6 * illness[:, None])
    diagnoses = 1 * (rng.random(chances.shape) < chances)
    on_treatment, on_outcome = rng.uniform(0, 0.6, (2, n_diagnoses))
    excess = diagnoses - chances.mean(axis=0)
    names = numbered("dx", n_diagnoses)
    return assemble(
        rng,
        replace(people, data=people.data.join(pd.DataFrame(diagnoses, columns=names))),
        Mechanisms.draw(rng, n_envs),
        env="state",
        confounding=confounded * strength,
        treatment=treatment,
        outcome=outcome,
        covariates=" + ".join(["age", "sex", "bmi", *names]),
        shift_a=excess @ on_treatment,
        shift_y=excess @ on_outcome,
        options={"shared": names},
    )


def tiny_sites(
    *,
    confounded: bool = False,
    strength: float = 0.2,
    n_tiny: int = 60,
    tiny_rows: int = 7,
    n_large: int = 8,
    large_rows: int = 200,
    noise_ratio: float = 5.0,
    n_markers: int = 4,
    rng: Seed = 0,
) -> SimulatedStudy:
    """Many tiny sites with little noise in the outcome, beside a few large and noisy ones.

    By default a tiny site has fewer rows than the outcome's formula has terms, so it cannot show
    how little noise it has. It then looks unremarkable in both mechanisms, and a large site does
    not. Sites differ in how they dose, and all have the same coefficients for the outcome.

    Parameters
    ----------
    confounded : bool
        Whether frailty, which is not recorded and raises the dose, affects the outcome. With the
        same ``rng``, nothing else differs.
    strength : float
        The effect of one SD of frailty on the outcome, in SDs of a large site's noise.
    n_tiny, tiny_rows, n_large, large_rows : int
        The number of sites of each kind, and the typical number of rows in one.
    noise_ratio : float
        The SD of the outcome's noise in a large site, over that in a tiny one.
    n_markers : int
        Further normal covariates, ``marker1`` and so on. The outcome's formula has five terms more.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy

    Examples
    --------
    >>> from mechtest import simulate
    >>> simulate.tiny_sites(n_tiny=20, n_large=4).data["site"].nunique()
    24
    """
    check_counts(n_tiny=n_tiny, tiny_rows=tiny_rows, n_large=n_large, large_rows=large_rows)
    check_counts(0, n_markers=n_markers)
    if not noise_ratio > 0:
        raise OptionError(f"noise_ratio must be above 0, not {noise_ratio!r}.")
    rng = np.random.default_rng(rng)
    n_envs = n_tiny + n_large
    tiny = rng.permutation(n_envs) < n_tiny
    sizes = np.where(tiny, tiny_rows, large_rows)
    people = draw_people(rng, n_envs=n_envs, n_rows=sizes, size_spread=0.15, n_markers=n_markers)
    noise = np.where(tiny, 1 / noise_ratio, 1)[people.state] * people.chance_y
    markers = numbered("marker", n_markers)
    shift = 0.3 * people.data[markers].to_numpy().sum(axis=1) / np.sqrt(n_markers or 1)
    return assemble(
        rng,
        replace(people, data=people.data.rename(columns={"state": "site"}), chance_y=noise),
        Mechanisms.draw(rng, n_envs, prognosis=0),
        env="site",
        confounding=confounded * strength,
        covariates=" + ".join(["age", "sex", "bmi", *markers]),
        shift_a=shift,
        shift_y=shift,
    )
