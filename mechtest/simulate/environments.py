"""Studies whose environments are related: by time, by their traits, or by shared patients."""

from __future__ import annotations

from typing import Literal, get_args

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Seed
from mechtest.errors import OptionError, check_choice
from mechtest.simulate.cohorts import People, draw_people
from mechtest.simulate.mechanisms import Kind, Mechanisms, assemble, labelled
from mechtest.simulate.studies import SimulatedStudy, check_counts, codes

Period = Literal["year", "month", "wave"]
Drift = Literal["trend", "walk"]
Across = Literal["year", "hospital"]

_FIRST_YEAR = 2001
_REGIONS = np.array(["Midwest", "Northeast", "South", "West"])


def over_time(
    *,
    confounded: bool = False,
    strength: float = 0.45,
    period: Period = "year",
    drift: Drift = "trend",
    fluctuation: float = 0.6,
    n_envs: int = 20,
    n_rows: int = 300,
    rng: Seed = 0,
) -> SimulatedStudy:
    """A registry whose environments are successive periods, in which both mechanisms drift.

    Practice and outcomes drift independently. But any two series that drift tend to be
    correlated, so a test that takes the periods to be exchangeable rejects sound studies.

    Parameters
    ----------
    confounded : bool
        Whether frailty, which is not recorded and raises the dose, affects the outcome. With the
        same ``rng``, nothing else differs.
    strength : float
        The effect of one SD of frailty on the outcome, in SDs of the noise.
    period : {"year", "month", "wave"}
        The environments' column: years from 2001, monthly ``pandas.Period`` values from January
        of that year, or survey waves numbered from 1.
    drift : {"trend", "walk"}
        Whether each coefficient follows a smooth curve or a random walk. Either way it varies
        over time about as much as it does between the states of `cohort`.
    fluctuation : float
        The SD of changes in practice that last for one period, relative to the drift. At 0,
        allowing for a trend leaves nothing to test.
    n_envs, n_rows : int
        The number of periods, and the median number of rows in one.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy

    Examples
    --------
    >>> from mechtest import simulate
    >>> study = simulate.over_time(period="month", n_envs=120, n_rows=50)
    >>> study.data["month"].max()
    Period('2010-12', 'M')
    """
    check_choice("period", period, get_args(Period))
    check_choice("drift", drift, get_args(Drift))
    check_counts(2, n_envs=n_envs)
    check_counts(n_rows=n_rows)
    rng = np.random.default_rng(rng)
    people = draw_people(rng, n_envs=n_envs, n_rows=n_rows, size_spread=0.2)
    drifting = _weighted(rng, _paths(drift, n_envs))
    return assemble(
        rng,
        labelled(people, _periods(period, n_envs)),
        drifting + Mechanisms.draw(rng, n_envs, practice=fluctuation, prognosis=0),
        env=period,
        confounding=confounded * strength,
    )


def state_years(
    *,
    confounded: bool = False,
    strength: float = 0.4,
    state_drift: float = 0.0,
    fluctuation: float = 0.6,
    n_states: int = 12,
    n_years: int = 8,
    n_rows: int = 80,
    rng: Seed = 0,
) -> SimulatedStudy:
    """A repeated survey whose environments are each state in each year.

    Every state and every year has its own effect on the treatment mechanism and, independently,
    on the outcome mechanism. So there are far fewer independent mechanisms than environments.

    Parameters
    ----------
    confounded : bool
        Whether frailty, which is not recorded and raises the dose, affects the outcome. With the
        same ``rng``, nothing else differs.
    strength : float
        The effect of one SD of frailty on the outcome, in SDs of the noise.
    state_drift : float
        The SD of each state's own smooth drift in each mechanism, relative to that between states.
    fluctuation : float
        The SD of changes in practice that belong to one state in one year, on the same scale.
    n_states, n_years, n_rows : int
        The numbers of states and of years, and the median number of rows in one state in one year.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy

    Examples
    --------
    >>> from mechtest import simulate
    >>> simulate.state_years().env
    ['state', 'year']
    """
    check_counts(2, n_states=n_states, n_years=n_years)
    check_counts(n_rows=n_rows)
    rng = np.random.default_rng(rng)
    cells = pd.DataFrame({"state": codes("S", n_states)}).merge(
        _periods("year", n_years), how="cross"
    )
    people = draw_people(rng, n_envs=len(cells), n_rows=n_rows, size_spread=0.3)
    states = np.kron(np.eye(n_states), np.ones((n_years, 1)))
    years = np.kron(np.ones((n_states, 1)), np.eye(n_years))
    drifts = np.kron(np.eye(n_states), _paths("trend", n_years))
    lasting = _weighted(rng, np.hstack([states, 0.7 * years, state_drift * drifts]))
    return assemble(
        rng,
        labelled(people, cells),
        lasting + Mechanisms.draw(rng, len(cells), practice=fluctuation, prognosis=0),
        env=["state", "year"],
        confounding=confounded * strength,
    )


def hospitals(
    *,
    confounded: bool = False,
    strength: float = 0.4,
    treatment: Kind = "continuous",
    outcome: Kind = "continuous",
    n_envs: int = 40,
    n_rows: int = 150,
    rng: Seed = 0,
) -> SimulatedStudy:
    """Hospitals whose recorded size and region shape both their practice and their outcomes.

    Every coefficient of both mechanisms is linear in the logarithm of ``beds``, and differs by
    ``region``. Given those traits, which the study's options name as ``env_covariates``, the two
    mechanisms are independent.

    Parameters
    ----------
    confounded : bool
        Whether frailty, which is not recorded and raises the treatment, affects the outcome. With
        the same ``rng``, nothing else differs.
    strength : float
        The effect of one SD of frailty on the outcome, in SDs of the noise or in log odds.
    treatment, outcome : {"continuous", "binary"}
        Give the columns ``dose`` (mg) or ``treated``, and ``sbp`` (mmHg) or ``died``.
    n_envs, n_rows : int
        The number of hospitals, and the median number of rows in one. Larger hospitals have more.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy

    Examples
    --------
    >>> from mechtest import simulate
    >>> simulate.hospitals().options
    {'env_covariates': 'np.log(beds) + region'}
    """
    check_counts(n_envs=n_envs, n_rows=n_rows)
    rng = np.random.default_rng(rng)
    beds = np.ceil(rng.lognormal(np.log(250), 0.7, n_envs)).astype(int)
    size = np.log(beds / 250) / 0.7
    region = rng.permutation(n_envs) % len(_REGIONS)
    sizes = np.ceil(n_rows * np.sqrt(beds / 250)).astype(int)
    people = draw_people(rng, n_envs=n_envs, n_rows=sizes, size_spread=0.2)
    traits = {"hospital": codes("H", n_envs), "beds": beds, "region": _REGIONS[region]}
    shaped = _weighted(rng, 0.8 * np.column_stack([size, np.eye(len(_REGIONS))[region]]))
    return assemble(
        rng,
        labelled(people, pd.DataFrame(traits)),
        shaped + Mechanisms.draw(rng, n_envs),
        env="hospital",
        confounding=confounded * strength,
        treatment=treatment,
        outcome=outcome,
        options={"env_covariates": "np.log(beds) + region"},
    )


def panel(
    *,
    confounded: bool = False,
    strength: float = 0.8,
    across: Across = "year",
    n_visits: int = 5,
    fluctuation: float = 0.3,
    n_envs: int = 20,
    n_rows: int = 100,
    rng: Seed = 0,
) -> SimulatedStudy:
    """Patients who are each seen in several environments, and bring their own effects to all.

    A patient's frailty, which is not recorded, raises the dose at every visit. Each also has a
    lasting effect on the outcome, independent of frailty. Environments that share patients
    therefore share sampling error in both mechanisms. The outcome mechanism is the same in all,
    and the study's options give ``cluster="patient"``.

    Parameters
    ----------
    confounded : bool
        Whether frailty affects the outcome. With the same ``rng``, nothing else differs.
    strength : float
        The effect of one SD of frailty on the outcome, in SDs of the patients' own effects.
    across : {"year", "hospital"}
        The environments' column. Patients enter in any year and stay for successive ones, or are
        seen at each hospital of one town.
    n_visits : int
        The number of environments that a patient is seen in. It is fewer for those who are cut
        off by the first or last year, or whose town has the hospitals that are left over.
    fluctuation : float
        How much practice differs between environments, relative to the states of `cohort`.
    n_envs, n_rows : int
        The number of environments, and the typical number of rows in one.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy

    Examples
    --------
    >>> from mechtest import simulate
    >>> study = simulate.panel(across="hospital", n_visits=2)
    >>> study.data.groupby("patient")["hospital"].nunique().unique().tolist()
    [2]
    """
    check_choice("across", across, get_args(Across))
    check_counts(n_visits=n_visits, n_envs=n_envs, n_rows=n_rows)
    if n_visits > n_envs:
        raise OptionError(f"n_visits must be at most n_envs, which is {n_envs}, not {n_visits}.")
    rng = np.random.default_rng(rng)
    if across == "year":
        firsts, entering = np.arange(1 - n_visits, n_envs), -(-n_rows // n_visits)
        environments = _periods("year", n_envs)
    else:
        firsts, entering = np.arange(0, n_envs, n_visits), n_rows
        # Codes are dealt at random, so that their order does not give the towns away.
        environments = pd.DataFrame({"hospital": rng.permutation(codes("H", n_envs))})
    patients = draw_people(rng, n_envs=len(firsts), n_rows=entering, size_spread=0.2)
    visited = firsts[patients.state, None] + np.arange(n_visits)
    patient, visit = np.nonzero((visited >= 0) & (visited < n_envs))
    data = patients.data.iloc[patient].reset_index(drop=True)
    data.insert(0, "patient", patient + 1)
    chance_a, chance_y = 0.5 * rng.normal(size=(2, len(patient)))
    visits = People(
        data,
        visited[patient, visit],
        patients.design[patient],
        patients.frailty[patient],
        chance_a,
        patients.chance_y[patient] + chance_y,
    )
    return assemble(
        rng,
        labelled(visits, environments),
        Mechanisms.draw(rng, n_envs, practice=fluctuation, prognosis=0),
        env=across,
        confounding=confounded * strength,
        options={"cluster": "patient"},
    )


def _periods(period: Period, count: int) -> pd.DataFrame:
    """One column, with the labels of successive periods."""
    if period == "month":
        return pd.DataFrame({period: pd.period_range(str(_FIRST_YEAR), periods=count, freq="M")})
    return pd.DataFrame({period: np.arange(count) + (_FIRST_YEAR if period == "year" else 1)})


def _paths(drift: Drift, count: int) -> Floats:
    """Columns whose sum, with standard normal weights, drifts with a variance over time of 1."""
    if drift == "walk":
        paths = np.tri(count)
    else:
        time = np.linspace(-1, 1, count)
        paths = np.column_stack([time, 0.5 * time**2, 0.15 * np.sin(np.pi * time)])
    paths = paths - paths.mean(axis=0)
    return paths / np.sqrt(paths.var(axis=0).sum())


def _weighted(rng: np.random.Generator, columns: Floats) -> Mechanisms:
    """Mechanisms in which each column has its own normal effect on every coefficient."""
    return Mechanisms.draw(rng, columns.shape[1]).mixed(columns)
