import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import mechtest
from mechtest.simulate import cohort


@pytest.fixture(scope="session")
def study():
    return cohort(confounded=True, n_envs=20, n_rows=120)


@pytest.fixture(scope="session")
def result(study):
    return study.fit(n_resamples=999)


@pytest.fixture(scope="session")
def planted():
    """Rows from given coefficients: A = a₀ + a₁X + noise, and Y = y₀ + y₁X + A + noise."""

    def build(a0, a1, y0, y1, rows=80, seed=0):
        rng = np.random.default_rng(seed)
        env = np.repeat(np.arange(len(a0)), rows)
        x = rng.normal(size=len(env))
        a = rng.normal(a0[env] + a1[env] * x)
        y = rng.normal(y0[env] + y1[env] * x + a)
        return pd.DataFrame({"site": env, "X": x, "A": a, "Y": y})

    return build


@pytest.fixture(scope="session")
def reported(study):
    sites = study.data.groupby("state")
    formulas = study.formula_a, study.formula_y
    fits = [{label: smf.ols(each, rows).fit() for label, rows in sites} for each in formulas]
    with pytest.warns(mechtest.MechtestWarning, match="sparse"):
        return mechtest.from_estimates(*fits, n_resamples=199)
