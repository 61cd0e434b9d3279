"""The processes in appendix D of Karlsson and Krijthe (2025).

Where the paper's text and its experiments differ, these follow the experiments.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints, Seed
from mechtest.errors import DataError, OptionError, check_choice
from mechtest.simulate.studies import SimulatedStudy, check_counts, numbered, standardised

_LINEAR_DEFAULTS = {
    "alpha_0": 1 / 2,
    "alpha_x": 1 / 3,
    "alpha_u": 1 / 4,
    "beta_0": 1 / 2,
    "beta_x": 1 / 3,
    "beta_a": 1 / 2,
    "beta_ax": 1 / 3,
    "beta_u": 1 / 4,
    "beta_au": 1 / 4,
    "mu_x": 1.0,
    "mu_u": 1.0,
}


def polynomial(
    *,
    confounded: bool = False,
    n_envs: int = 50,
    n_rows: int = 100,
    n_covariates: int = 1,
    degree: int = 1,
    fitted_degree: int | None = None,
    transportable: bool = True,
    rng: Seed = 0,
) -> SimulatedStudy:
    """The paper's process with polynomial basis functions (appendix D.1).

    Treatment and outcome are sums of the covariates' powers, with coefficients of ±1 and 1, and
    noise of SD 0.5. Each environment has its own treatment intercept and covariate means, all
    standard normal. The confounder is the absolute value of a normal variable with SD 2.

    Parameters
    ----------
    confounded : bool
        Whether the confounder is added to treatment and outcome. With the same ``rng``, nothing
        else differs.
    n_envs, n_rows, n_covariates : int
        The paper's K, N and d.
    degree : int
        The highest power in the process.
    fitted_degree : int, optional
        The highest power in the formulas; by default ``degree``.
    transportable : bool
        If false, the outcome's intercept is drawn anew in each environment.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy
        With columns ``env``, ``X1``, ``X2``, ..., ``A`` and ``Y``.

    Examples
    --------
    >>> from mechtest import simulate
    >>> simulate.polynomial(degree=2).formula_y
    'Y ~ X1 + I(X1**2) + A + I(A**2)'
    """
    check_counts(n_envs=n_envs, n_rows=n_rows, n_covariates=n_covariates)
    rng = np.random.default_rng(rng)
    env = np.repeat(np.arange(n_envs), n_rows)
    # A variance of 2 and a covariance of 0.1, both over the root of the number of covariates.
    own = np.sqrt(1.9) * rng.normal(size=(len(env), n_covariates))
    common = np.sqrt(0.1) * rng.normal(size=(len(env), 1))
    x = rng.normal(size=(n_envs, n_covariates))[env] + (own + common) / n_covariates**0.25
    hidden = np.abs(rng.normal(size=n_envs)[env] + 2 * rng.normal(size=len(env)))
    return _from_powers(
        rng, x, hidden, env, env, confounded, degree, fitted_degree, transportable, {}
    )


def semi_synthetic(
    covariates: pd.DataFrame,
    env: Hashable,
    *,
    confounded: bool = False,
    n_confounders: int = 5,
    n_observed: int = 4,
    degree: int = 2,
    fitted_degree: int | None = None,
    transportable: bool = True,
    min_rows: int = 100,
    rng: Seed = 0,
) -> SimulatedStudy:
    """The process of `polynomial` on real covariates (appendix D.3, which uses twin births).

    Columns are standardised, with the mean in place of a missing value, and ``n_confounders``
    of them are drawn at random. The confounder is the sum of the absolute values of those that
    are not observed.

    Parameters
    ----------
    covariates : DataFrame
        Numeric columns to draw from, and the environment.
    env : str
        The column that names the environment.
    confounded : bool
        Whether the confounder is added to treatment and outcome. With the same ``rng``, nothing
        else differs.
    n_confounders, n_observed : int
        How many columns are drawn, and how many of those are in the study.
    degree, fitted_degree, transportable, rng
        As for `polynomial`.
    min_rows : int
        Only rows of environments that are at least this large are used.

    Returns
    -------
    SimulatedStudy
        With columns ``env``, ``X1``, ``X2``, ..., ``A`` and ``Y``, and the index of the rows
        used. Its ``sources`` names the column behind each ``X`` and each hidden ``U``.
    """
    check_counts(n_confounders=n_confounders, n_observed=n_observed, min_rows=min_rows)
    if n_observed > n_confounders:
        raise OptionError("n_observed cannot be more than n_confounders.")
    if env not in covariates:
        raise DataError(f"The covariates have no column {env!r}.")
    rows = covariates[covariates.groupby(env, observed=True)[env].transform("size") >= min_rows]
    if rows.empty:
        raise DataError(f"No environment has {min_rows} rows. Lower min_rows.")
    pool = standardised(rows.drop(columns=env))
    if pool.shape[1] < n_confounders:
        raise DataError(f"There are only {pool.shape[1]} covariates. Lower n_confounders.")

    rng = np.random.default_rng(rng)
    drawn = pool.iloc[:, rng.permutation(pool.shape[1])[:n_confounders]]
    x, unseen = np.hsplit(drawn.to_numpy(), [n_observed])
    names = numbered("X", n_observed) + numbered("U", n_confounders - n_observed)
    return _from_powers(
        rng,
        x,
        np.abs(unseen).sum(axis=1),
        pd.factorize(rows[env])[0],
        rows[env],
        confounded and n_observed < n_confounders,
        degree,
        fitted_degree,
        transportable,
        dict(zip(names, drawn.columns, strict=True)),
    )


def _from_powers(
    rng: np.random.Generator,
    x: Floats,
    hidden: Floats,
    env: Ints,
    labels: Ints | pd.Series,
    confounded: bool,
    degree: int,
    fitted_degree: int | None,
    transportable: bool,
    sources: dict[str, Hashable],
) -> SimulatedStudy:
    fitted_degree = degree if fitted_degree is None else fitted_degree
    check_counts(degree=degree, fitted_degree=fitted_degree)
    signs = rng.choice([-1.0, 1.0], (degree, x.shape[1]))
    intercept_a, intercept_y = rng.normal(size=(2, env.max() + 1))[:, env]
    a, y = 0.5 * rng.normal(size=(2, len(env))) + confounded * hidden
    for power, sign in enumerate(signs, start=1):
        a += x**power @ sign
        y += (x**power).sum(axis=1)
    a += intercept_a
    y += a + (1 if transportable else intercept_y)

    names = numbered("X", x.shape[1])
    data = pd.DataFrame({"env": labels, **dict(zip(names, x.T, strict=True)), "A": a, "Y": y})
    return SimulatedStudy(
        formula_a=f"A ~ {_powers(names, fitted_degree)}",
        formula_y=f"Y ~ {_powers([*names, 'A'], fitted_degree)}",
        data=data,
        env="env",
        confounded=bool(confounded),
        effect=1.0,
        hidden=pd.Series(hidden, index=data.index, name="U"),
        sources=sources,
    )


def _powers(names: Sequence[str], degree: int) -> str:
    return " + ".join(
        name if power == 1 else f"I({name}**{power})"
        for name in names
        for power in range(1, degree + 1)
    )


def linear(
    *,
    confounded: bool = False,
    vary: str | Collection[str] = "alpha_0",
    n_envs: int = 250,
    n_rows: int = 1000,
    rng: Seed = 0,
) -> SimulatedStudy:
    """The paper's linear process with interactions (appendix D.2).

    ::

        A = alpha_0 + alpha_x X + alpha_u U + noise
        Y = beta_0 + beta_x X + (beta_a + beta_ax X) A + (beta_u + beta_au A) U + noise

    X and U are normal with means ``mu_x`` and ``mu_u`` and SD 1. The noise has SD 1/8.

    Parameters
    ----------
    confounded : bool
        If false, U enters neither equation. With the same ``rng``, nothing else differs.
    vary : str or collection of str
        The parameters, named as above, that each environment draws uniformly from [0.1, 3].
        The others keep the paper's values.
    n_envs, n_rows : int
        The number of environments, and of rows in each.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedStudy
        With columns ``env``, ``X``, ``A`` and ``Y``.
    """
    check_counts(n_envs=n_envs, n_rows=n_rows)
    vary = [vary] if isinstance(vary, str) else vary
    for name in vary:
        check_choice("vary", name, _LINEAR_DEFAULTS)
    rng = np.random.default_rng(rng)
    env = np.repeat(np.arange(n_envs), n_rows)
    drawn = rng.uniform(0.1, 3, (len(_LINEAR_DEFAULTS), n_envs))
    value = {
        name: by_env[env] if name in vary else default
        for (name, default), by_env in zip(_LINEAR_DEFAULTS.items(), drawn, strict=True)
    }
    x, hidden, noise_a, noise_y = rng.normal(size=(4, len(env)))
    x += value["mu_x"]
    hidden += value["mu_u"]
    u = confounded * hidden
    a = value["alpha_0"] + value["alpha_x"] * x + value["alpha_u"] * u + noise_a / 8
    effect = value["beta_a"] + value["beta_ax"] * x + value["beta_au"] * u
    y = value["beta_0"] + value["beta_x"] * x + value["beta_u"] * u + effect * a + noise_y / 8
    return SimulatedStudy(
        formula_a="A ~ X",
        formula_y="Y ~ X*A + I(A**2)",
        data=pd.DataFrame({"env": env, "X": x, "A": a, "Y": y}),
        env="env",
        confounded=bool(confounded),
        effect=float(effect.mean()),
        hidden=pd.Series(hidden, name="U"),
    )
