import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from mechtest import DataError, OptionError
from mechtest.simulate import linear, polynomial, semi_synthetic


def test_polynomial_has_the_published_coefficients():
    study = polynomial(n_envs=5, n_rows=4000, n_covariates=2, degree=2)
    treatment = smf.ols(study.formula_a + " + C(env)", study.data).fit()
    outcome = smf.ols(study.formula_y, study.data).fit()
    np.testing.assert_allclose(treatment.params.filter(like="X").abs(), 1, atol=0.02)
    np.testing.assert_allclose(outcome.params, [1, 1, 1, 1, 1, 1, 0], atol=0.03)
    np.testing.assert_allclose([treatment.scale, outcome.scale], 0.25, rtol=0.03)
    within = study.data.groupby("env")[["X1", "X2"]].cov().groupby(level=1).mean()
    np.testing.assert_allclose(within * np.sqrt(2), [[2, 0.1], [0.1, 2]], atol=0.05)


@pytest.mark.parametrize(("transportable", "spread"), [(True, 0), (False, 1)])
def test_polynomial_intercepts(transportable, spread):
    data = polynomial(n_envs=500, transportable=transportable).data
    means = data.assign(rest=data.Y - data.A - data.X1).groupby("env").mean()
    assert means["rest"].std() == pytest.approx(spread, abs=0.1)
    assert means["X1"].std() == pytest.approx(1, abs=0.1)


def test_polynomial_studies_are_paired():
    clean, confounded = polynomial(), polynomial(confounded=True)
    expected = np.outer(clean.hidden, [0, 0, 1, 2])
    np.testing.assert_allclose(confounded.data - clean.data, expected, atol=1e-12)
    assert clean.hidden.min() >= 0
    assert polynomial(degree=3, fitted_degree=1).formula_y == "Y ~ X1 + A"


def test_linear_has_the_published_coefficients():
    study = linear(confounded=True, vary=(), n_envs=2, n_rows=20_000)
    data = study.data.assign(U=study.hidden)
    treatment, outcome = (smf.ols(f, data).fit() for f in ("A ~ X + U", "Y ~ X*A + U + A:U"))
    np.testing.assert_allclose(treatment.params, [1 / 2, 1 / 3, 1 / 4], atol=0.01)
    np.testing.assert_allclose(
        outcome.params, [1 / 2, 1 / 3, 1 / 2, 1 / 3, 1 / 4, 1 / 4], atol=0.02
    )
    np.testing.assert_allclose([treatment.scale, outcome.scale], 1 / 64, rtol=0.03)
    assert study.effect == pytest.approx(1 / 2 + 1 / 3 + 1 / 4, abs=0.01)


def test_linear_varies_only_what_is_named():
    data = linear(vary="alpha_x", n_envs=100).data
    slope, level = np.transpose([np.polyfit(rows.X, rows.A, 1) for _, rows in data.groupby("env")])
    assert (slope.min(), slope.max()) == pytest.approx((0.1, 3), abs=0.15)
    np.testing.assert_allclose(level, 0.5, atol=0.03)
    with pytest.raises(OptionError, match="alpha_0"):
        linear(vary=["gamma"])


@pytest.fixture
def births():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.integers(0, 9, (450, 6)), columns=[f"mother's {i}" for i in range(6)])
    frame = frame.astype("Int64").mask(rng.random(frame.shape) < 0.05)
    return frame.assign(state=np.repeat(["small", "a", "b"], [50, 200, 200]))


def test_semi_synthetic_hides_real_columns(births):
    before = births.copy()
    clean, confounded = (
        semi_synthetic(births, "state", confounded=c, n_observed=3) for c in (False, True)
    )
    pd.testing.assert_frame_equal(births, before)
    assert set(clean.data["env"]) == {"a", "b"}
    used = births.iloc[50:, :6].astype(float)
    used = used.fillna(used.mean())
    scaled = (used - used.mean()) / used.std(ddof=0)
    np.testing.assert_allclose(clean.data["X2"], scaled[clean.sources["X2"]], atol=1e-12)
    hidden = scaled[[clean.sources["U1"], clean.sources["U2"]]].abs().sum(axis=1)
    np.testing.assert_allclose(confounded.data["A"] - clean.data["A"], hidden, atol=1e-12)
    assert not semi_synthetic(births, "state", confounded=True, n_observed=5).confounded


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"note": "text"}, {}, "'note' is not numeric"),
        ({"one": 1}, {}, "'one' must vary"),
        ({}, {"min_rows": 500}, "Lower min_rows"),
        ({}, {"n_confounders": 7}, "only 6 covariates"),
    ],
)
def test_semi_synthetic_names_what_it_cannot_use(births, columns, options, message):
    with pytest.raises(DataError, match=message):
        semi_synthetic(births.assign(**columns), "state", **options)
