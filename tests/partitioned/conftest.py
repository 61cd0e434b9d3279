from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import mechtest


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def data():
    """A confounded study whose rows run by region, so that most partitions miss some regions."""
    rng = np.random.default_rng(7)
    n_rows, n_sites = 1500, 12
    site = rng.integers(n_sites, size=n_rows)
    hidden = rng.normal(size=n_rows) + rng.normal(size=n_sites)[site]
    age, dose = rng.integers(20, 80, n_rows), rng.lognormal(size=n_rows)
    x = rng.normal(size=n_rows)
    a = 0.02 * age + 0.5 * x + hidden + rng.normal(size=n_rows)
    y = a + 0.3 * x**2 + 0.1 * dose + hidden + rng.normal(size=n_rows)
    time = rng.uniform(0.5, 2, n_rows)
    columns = {
        "site": [f"s{number:02}" for number in site],
        "region": np.sort(rng.choice(["east", "north", "south", "west"], n_rows)),
        "grade": rng.integers(1, 4, n_rows),
        "age": age,
        "dose": dose,
        "x": x,
        "A": a,
        "Y": y,
        "treated": (a + rng.logistic(size=n_rows) > 1).astype(int),
        "died": np.where(y / 2 + rng.logistic(size=n_rows) > 1, "yes", "no"),
        "visits": rng.poisson(time * np.exp(0.1 * y)),
        "time": time,
        "count": rng.integers(0, 4, n_rows),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def cut():
    def cut(data, edges=(3, 3, 4, 400, 1100), each=lambda piece: piece):
        """By default the partitions have 3 rows, none, 1, and hundreds."""
        bounds = [0, *edges, len(data)]
        pieces = [each(data.iloc[a:b]) for a, b in pairwise(bounds)]
        return dd.from_delayed([dask.delayed(p) for p in pieces], pieces[0][:0], verify_meta=False)

    return cut


@pytest.fixture
def assert_same():
    def assert_same(result, expected):
        np.testing.assert_allclose(
            result.tests["statistic"], expected.tests["statistic"], rtol=1e-6
        )
        assert result.pvalue == expected.pvalue
        assert (result.nobs, result.notes) == (expected.nobs, expected.notes)
        assert list(result.lost.items()) == list(expected.lost.items())
        # These are on the scale of the terms, so they differ if a knot or a centre does.
        pd.testing.assert_frame_equal(result.variation, expected.variation, rtol=1e-5, atol=1e-7)
        ours, theirs = result._setting, expected._setting
        pd.testing.assert_frame_equal(ours.environments, theirs.environments)
        assert (ours.treatment, ours.outcome) == (theirs.treatment, theirs.outcome)
        assert ours.options == theirs.options
        assert (ours.unit_change is None) == (theirs.unit_change is None)
        if theirs.unit_change is not None:
            np.testing.assert_allclose(ours.unit_change, theirs.unit_change, rtol=1e-6, atol=1e-9)

    return assert_same


@pytest.fixture
def agree(cut, assert_same):
    def agree(formula_a, formula_y, data, env="site", *, parts=None, **options):
        options["n_resamples"] = 99
        expected = mechtest.fit(formula_a, formula_y, data, env, **options)
        result = mechtest.fit(
            formula_a, formula_y, cut(data) if parts is None else parts, env, **options
        )
        assert_same(result, expected)
        return result, expected

    return agree
