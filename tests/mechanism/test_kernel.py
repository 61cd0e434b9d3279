import numpy as np
import pandas as pd
import pytest

import mechtest
from mechtest import simulate


def bends(confounding):
    """Sites that differ only in how the treatment bends with x, which no straight line sees."""
    rng = np.random.default_rng(0)
    env = np.repeat(np.arange(30), 150)
    x, u = rng.normal(size=(2, len(env)))
    a = rng.normal(x + rng.normal(0, 0.5, 30)[env] * (x**2 - 1) + u)
    y = rng.normal(a + x + rng.normal(0, 0.3, 30)[env] + confounding * u)
    return pd.DataFrame({"x": x, "a": a, "y": y, "env": env})


def test_confounding_that_shows_only_in_a_curve_is_found():
    def kernel(confounding):
        return mechtest.fit("a ~ x", "y ~ a + x", bends(confounding), "env", method="kernel")

    assert kernel(0.5).pvalue < 0.002
    assert not kernel(0).falsified


def test_the_formulas_need_only_name_the_variables():
    plain, shaped = (
        mechtest.fit(*formulas, bends(0.1), "env", method="kernel")
        for formulas in [("a ~ x", "y ~ a + x"), ("a ~ bs(x, df=5)", "y ~ a * np.exp(x)")]
    )
    assert shaped.statistic == pytest.approx(plain.statistic)
    assert shaped.pvalue == plain.pvalue
    assert plain.method == "kernel"
    assert list(plain.params_a)[:3] == ["Intercept", "x", "kernel 1"]


def test_with_one_binary_covariate_there_is_no_curve_to_add():
    data = simulate.cohort(treatment="binary").data
    default, kernel = (
        mechtest.fit("treated ~ sex", "sbp ~ treated * sex", data, "state", method=method)
        for method in ("adaptive", "kernel")
    )
    assert kernel.statistic == pytest.approx(default.statistic, rel=1e-4)
