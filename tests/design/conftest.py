import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest

import mechtest


def cohort(n):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "site": np.tile(["AZ", "CA", "MA", "NY", "OR", "TX"], n // 6),
            "age": rng.integers(20, 90, n),
            "X": rng.normal(size=n),
            "race": rng.choice(["black", "other", "white"], n),
            "smoker": rng.random(n) < 0.4,
            "dose": rng.gamma(4.0, size=n),
            "A": rng.integers(0, 2, n),
            "Y": rng.normal(10, 1, n),
            "w": rng.uniform(0.5, 2, n),
        }
    )


@pytest.fixture
def data():
    """A clean cohort of 240 rows in six sites, which are interleaved."""
    return cohort(240)


@pytest.fixture
def large():
    """The same, with enough rows for each site to estimate every cell of a cross-table."""
    return cohort(1800)


@pytest.fixture(params=["formulaic", "patsy"])
def engine(request):
    return request.param


@pytest.fixture
def fit():
    """`mechtest.fit` on the formulas' own terms, from a caller who has only ``context``."""

    def fit(
        data, covariates="age + X + race", *, a=None, y=None, env="site", context=(), **options
    ):
        a, y = a or f"A ~ {covariates}", y or f"Y ~ A + {covariates}"
        options = {"flexible": False, "n_resamples": 19, **options}
        call = partial(mechtest.fit, a, y, data, env, **options)
        # Each warning is also among the result's notes.
        with warnings.catch_warnings(action="ignore", category=mechtest.MechtestWarning):
            return eval("call()", dict(context, call=call))

    return fit


@pytest.fixture
def assert_same():
    """Two results hold the same numbers, whatever things are called."""

    def usual(result):
        try:
            return result.bias().usual
        except mechtest.OptionError:
            return np.nan

    def assert_same(actual, expected):
        close = partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-10)
        np.testing.assert_array_equal(actual.environments["rows"], expected.environments["rows"])
        close(actual.tests["statistic"], expected.tests["statistic"])
        close(usual(actual), usual(expected))
        for table in ("params_a", "params_y"):
            close(getattr(actual, table), getattr(expected, table), err_msg=table)

    return assert_same


@pytest.fixture
def least_squares():
    """Each site's coefficients of a response on some columns, with a row for each site."""

    def least_squares(response, columns, site):
        response, columns = np.asarray(response, float), np.asarray(columns, float)
        sites = [np.asarray(site == label) for label in sorted(set(site))]
        return np.array([np.linalg.lstsq(columns[s], response[s], rcond=None)[0] for s in sites])

    return least_squares
