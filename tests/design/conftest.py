import numpy as np
import pandas as pd
import pytest

from mechtest.design import build_study


@pytest.fixture
def data():
    """A clean cohort of 240 rows in six sites, which are interleaved."""
    rng = np.random.default_rng(0)
    n = 240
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


@pytest.fixture(params=["formulaic", "patsy"])
def engine(request):
    return request.param


@pytest.fixture
def build():
    def build(data, covariates="age + X + race", *, a=None, y=None, env="site", **options):
        options.setdefault("context", {})
        a, y = a or f"A ~ {covariates}", y or f"Y ~ A + {covariates}"
        return build_study(a, y, data, env, **options)

    return build


@pytest.fixture
def assert_same():
    """Two studies hold the same numbers, whatever things are called."""

    def assert_same(actual, expected):
        np.testing.assert_array_equal(actual.bounds, expected.bounds)
        np.testing.assert_allclose(actual.unit_change, expected.unit_change, atol=1e-8)
        for side in ("treatment", "outcome"):
            ours, theirs = getattr(actual, side), getattr(expected, side)
            np.testing.assert_allclose(ours.response.values, theirs.response.values)
            np.testing.assert_allclose(ours.matrix(), theirs.matrix(), atol=1e-12)

    return assert_same
