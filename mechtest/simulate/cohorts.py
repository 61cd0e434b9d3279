"""A cohort as an epidemiologist might meet it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

from mechtest.arrays import Floats, Ints, Seed
from mechtest.errors import OptionError, check_choice
from mechtest.simulate.studies import SimulatedStudy, check_counts, codes, skew

_FEWEST_ROWS = 10
_WITHIN_CLINIC_CORRELATION = 0.4


@dataclass(frozen=True, eq=False)
class People:
    """The sampled rows.

    ``design`` is a constant and the covariates, on a scale of about one SD. ``chance_a`` and
    ``chance_y`` are the standard normal draws that decide each row's treatment and outcome.
    """

    data: pd.DataFrame
    state: Ints
    design: Floats
    frailty: Floats
    chance_a: Floats
    chance_y: Floats


def draw_people(
    rng: np.random.Generator,
    *,
    n_envs: int,
    n_rows: int | Ints,
    size_spread: float,
    n_markers: int = 0,
    case_mix: float = 0.0,
    survey: bool = False,
    cluster_size: int = 1,
) -> People:
    """Draw a population, and from it the sample.

    The options are those of `cohort`, but ``n_rows`` may also be given for each state.
    """
    sizes = np.rint(n_rows * rng.lognormal(0, size_spread, n_envs)).astype(int)
    sizes = np.maximum(sizes, np.minimum(n_rows, _FEWEST_ROWS)) * (2 if survey else 1)
    state = np.repeat(np.arange(n_envs), sizes)
    total = len(state)
    opens_clinic = (np.arange(total) - (sizes.cumsum() - sizes)[state]) % cluster_size == 0
    clinic = opens_clinic.cumsum() - 1

    def person() -> Floats:
        """A standard normal draw for each row, correlated within a clinic."""
        common, own = rng.normal(size=clinic[-1] + 1), rng.normal(size=total)
        share = _WITHIN_CLINIC_CORRELATION
        return np.sqrt(share) * common[clinic] + np.sqrt(1 - share) * own

    age = np.rint(rng.normal(58, 4, n_envs)[state] + 11 * person()).clip(18, 99).astype(int)
    female = rng.random(total) < rng.uniform(0.4, 0.6, n_envs)[state]
    bmi = np.round(rng.normal(27.5, 1.2, n_envs)[state] * np.exp(0.15 * person()), 1)
    markers = rng.normal(size=(total, n_markers))
    frailty = case_mix * rng.normal(size=n_envs)[state] + person()
    chance_a, chance_y = person(), person()

    data = pd.DataFrame(
        {
            "state": codes("S", n_envs)[state],
            "age": age,
            "sex": np.where(female, "female", "male"),
            "bmi": bmi,
            **{f"marker{j}": marker for j, marker in enumerate(markers.T, start=1)},
        }
    )
    design = np.column_stack(
        [np.ones(total), (age - 58) / 11, female - 0.5, (bmi - 28) / 4.5, markers]
    )
    if cluster_size > 1:
        data["clinic"] = clinic + 1
    kept = np.ones(total, bool)
    if survey:
        # Sampling on both chances ties treatment to outcome, as a confounder would, for any
        # analysis that ignores the weights.
        sampled = 0.15 + 0.7 * expit(1.5 * chance_a * chance_y + 0.5 * design[:, 1])
        data["weight"] = 100 / sampled
        kept = rng.random(total) < sampled
    arrays = (design, frailty, chance_a, chance_y)
    return People(
        data[kept].reset_index(drop=True), state[kept], *(array[kept] for array in arrays)
    )


Treatment = Literal["continuous", "binary", "three-arm"]
Outcome = Literal["continuous", "binary", "count"]
Curve = Literal["age", "dose", "interaction"]

# One unit of each mechanism is this many milligrams, or millimetres of mercury.
MG, MMHG = 10.0, 8.0
# Counts grow exponentially, so their mechanism is damped to keep rates plausible.
_LOG_RATE = 0.4
_ARMS = np.array(["control", "drug", "surgery"])


def cohort(
    *,
    confounded: bool = False,
    strength: float = 0.8,
    n_envs: int = 30,
    n_rows: int = 200,
    size_spread: float = 0.7,
    n_markers: int = 0,
    treatment: Treatment = "continuous",
    outcome: Outcome = "continuous",
    baseline: float = 0.2,
    case_mix: float = 0.0,
    outcome_spread: float = 1.0,
    skewed: bool = False,
    curve: Curve | None = None,
    noise_growth: float = 0.0,
    survey: bool = False,
    cluster_size: int = 1,
    cluster_slopes: float = 0.0,
    rng: Seed = 0,
) -> SimulatedStudy:
    """A cohort from states of unequal size, with age, sex and body-mass index as covariates.

    Each state has its own treatment mechanism and, independently, its own outcome mechanism.
    Frailty, which is not recorded, always makes treatment more likely. It also worsens the
    outcome if the study is ``confounded``.

    Parameters
    ----------
    confounded : bool
        Whether frailty affects the outcome. With the same ``rng``, nothing else differs.
    strength : float
        The effect of one SD of frailty on the outcome: in SDs of the noise, in log odds, or,
        for counts, in units of 0.4 in the log rate.
    n_envs, n_rows : int
        The number of states, and the median number of rows in one.
    size_spread : float
        The SD of the logarithm of a state's size. At 0 all are equal.
    n_markers : int
        Further normal covariates, ``marker1`` and so on.
    treatment : {"continuous", "binary", "three-arm"}
        Gives the column ``dose`` (mg), ``treated`` or ``arm``.
    outcome : {"continuous", "binary", "count"}
        Gives the column ``sbp`` (mmHg), ``died``, or ``admissions`` with its exposure ``years``.
    baseline : float
        A typical person's risk of death, or yearly rate of admission.
    case_mix : float
        The SD of mean frailty between states, in SDs within one.
    outcome_spread : float
        Scales how much the outcome mechanism differs between states. At 0 it does not.
    skewed : bool
        Whether the states' coefficients and the noise are log-normal instead of normal.
    curve : {"age", "dose", "interaction"}, optional
        What the formulas miss: age squared in both mechanisms, or, in the outcome's, the
        treatment squared or its product with age.
    noise_growth : float
        The SD of a continuous outcome's noise is proportional to ``exp(noise_growth * a)``,
        where ``a`` is the dose in units of 10 mg, or the number of the arm.
    survey : bool
        Whether rows are sampled with unequal chances, which the column ``weight`` undoes.
    cluster_size : int
        Above 1, rows come in correlated groups of this size, named by the column ``clinic``.
    cluster_slopes : float
        The SD of each clinic's own slopes: on every covariate, independently in the two
        mechanisms, and on the treatment. For comparison, the slope on age is about 0.5.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy

    Examples
    --------
    >>> from mechtest import simulate
    >>> study = simulate.cohort(confounded=True, treatment="binary")
    >>> study.formula_a, study.env
    ('treated ~ age + sex + bmi', 'state')
    """
    check_choice("treatment", treatment, get_args(Treatment))
    check_choice("outcome", outcome, get_args(Outcome))
    if curve is not None:
        check_choice("curve", curve, get_args(Curve))
    check_counts(n_envs=n_envs, n_rows=n_rows, cluster_size=cluster_size)
    check_counts(0, n_markers=n_markers)
    if not 0 < baseline < (1 if outcome == "binary" else np.inf):
        raise OptionError(f"baseline must be above 0, and a risk below 1, not {baseline!r}.")
    if noise_growth and outcome != "continuous":
        raise OptionError("noise_growth needs outcome='continuous'.")
    if cluster_slopes and cluster_size == 1:
        raise OptionError("cluster_slopes needs a cluster_size above 1.")

    rng = np.random.default_rng(rng)
    people = draw_people(
        rng,
        n_envs=n_envs,
        n_rows=n_rows,
        size_spread=size_spread,
        n_markers=n_markers,
        case_mix=case_mix,
        survey=survey,
        cluster_size=cluster_size,
    )
    age = people.design[:, 1]

    def shaped(normal: Floats) -> Floats:
        return skew(normal) if skewed else normal

    def by_state(mean: Any, sd: Any) -> Floats:
        return (mean + sd * shaped(rng.normal(size=(n_envs, len(mean)))))[people.state]

    def by_clinic(columns: Floats) -> Floats | float:
        """What the clinics' own slopes on these columns add. Without any, nothing is drawn."""
        if not cluster_slopes:
            return 0.0
        clinic = people.data["clinic"].to_numpy() - 1
        slopes = rng.normal(0, cluster_slopes, (clinic.max() + 1, columns.shape[1]))
        return np.einsum("ij,ij->i", columns, slopes[clinic])

    def mechanism(mean: list[float], sd: list[float], spread: float = 1.0) -> Floats:
        marker = [1 / np.sqrt(n_markers or 1)] * n_markers
        means = np.append(mean, 0.3 * np.array(marker))
        sds = np.append(sd, 0.1 * np.array(marker))
        linear = np.einsum("ij,ij->i", people.design, by_state(means, spread * sds))
        linear += by_clinic(people.design[:, 1:])
        return linear + (0.3 * (age**2 - 1) if curve == "age" else 0)

    propensity = [
        mechanism([0.0, 0.5, -0.3, 0.3], [0.6, 0.25, 0.25, 0.15]) + people.frailty
        for _ in range(2 if treatment == "three-arm" else 1)
    ]
    noise_a, noise_y = rng.lognormal(0, 0.2, (2, n_envs))[:, people.state]
    a, recorded = treat(treatment, propensity, people, noise_a * shaped(people.chance_a))

    untreated = mechanism([0.0, 0.6, -0.25, 0.35], [0.25, 0.1, 0.1, 0.05], outcome_spread)
    benefits = by_state([-0.4, -0.7], 0.1 * outcome_spread)
    slope = benefits[:, 0] + (0.25 * age if curve == "interaction" else 0)
    slope += by_clinic(people.design[:, :1])
    bend = 0.08 if curve == "dose" else 0.0
    predictor = untreated + slope * a + bend * a**2 + confounded * strength * people.frailty
    if treatment == "three-arm":
        predictor += (a == 2) * (benefits[:, 1] - 2 * benefits[:, 0])
    effect = slope + bend * (2 * a if treatment == "continuous" else 1)
    noise = noise_y**outcome_spread * np.exp(noise_growth * a) * shaped(people.chance_y)
    observed, unit = observe(outcome, predictor, people, noise, baseline, rng)

    covariates = " + ".join(["age", "sex", "bmi", *people.data.filter(like="marker")])
    options = {"family_y": "poisson", "exposure": "years"} if outcome == "count" else {}
    options |= {"weights": "weight"} if survey else {}
    options |= {"cluster": "clinic"} if cluster_size > 1 else {}
    return SimulatedStudy(
        formula_a=f"{recorded.name} ~ {covariates}",
        formula_y=f"{observed.columns[0]} ~ {recorded.name} + {covariates}",
        data=pd.concat([people.data, recorded, observed], axis=1),
        env="state",
        options=options,
        confounded=bool(confounded and strength),
        effect=float(np.average(effect, weights=people.data.get("weight")))
        * (unit / MG if treatment == "continuous" else unit),
        hidden=pd.Series(people.frailty, name="frailty"),
    )


def treat(
    kind: Treatment, propensity: Sequence[Floats], people: People, noise: Floats
) -> tuple[Floats, pd.Series]:
    """The treatment on the mechanism's scale, and as it is recorded."""
    if kind == "continuous":
        dose = propensity[0] + noise
        return dose, pd.Series(100 + MG * dose, name="dose")
    chances = softmax([np.zeros(len(noise)), *propensity], axis=0)
    arm = (ndtr(people.chance_a) > chances.cumsum(axis=0)[:-1]).sum(axis=0)
    recorded = (
        pd.Series(arm, name="treated") if kind == "binary" else pd.Series(_ARMS[arm], name="arm")
    )
    return arm.astype(float), recorded


def observe(
    kind: Outcome,
    predictor: Floats,
    people: People,
    noise: Floats,
    baseline: float,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, float]:
    """The outcome's columns, and what one unit of the predictor is on its model's scale."""
    if kind == "continuous":
        return pd.DataFrame({"sbp": 135 + MMHG * (predictor + noise)}), MMHG
    if kind == "binary":
        risk = expit(np.log(baseline / (1 - baseline)) + predictor)
        return pd.DataFrame({"died": (ndtr(-people.chance_y) < risk).astype(int)}), 1.0
    from scipy.stats import poisson  # Slow to import, and needed only here.

    years = rng.uniform(1, 10, len(predictor)).round(2)
    expected = baseline * years * np.exp(_LOG_RATE * predictor)
    admissions = poisson.ppf(ndtr(people.chance_y), expected).astype(int)
    return pd.DataFrame({"admissions": admissions, "years": years}), _LOG_RATE
