"""Environments, clusters, weights and offsets."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import mechtest
from mechtest import DataError, FormulaError, MechtestError


def saved(result):
    return json.loads(result.to_json())


@pytest.mark.parametrize(
    "label",
    [
        lambda k: k,
        lambda k: k / 4,
        lambda k: k + 2**60,
        lambda k: pd.array(k, dtype="Int8"),
        lambda k: pd.to_datetime(k, unit="D"),
        lambda k: pd.period_range("2001", periods=6, freq="Y")[k],
        lambda k: pd.cut(k, 6),
        lambda k: pd.Categorical.from_codes(k, list("zyxwvu")),
        lambda k: [f"site {i}" for i in k],
    ],
)
def test_any_labels_name_the_same_environments(label, data, fit, assert_same):
    labels = label(np.arange(240) % 6)
    for result in (fit(data.assign(site=labels), trend=False), fit(data, env=labels, trend=False)):
        assert_same(result, fit(data))
        assert list(result.environments.index) == list(labels[:6])


def test_several_columns_name_environments(data, fit, assert_same):
    data = data.assign(state=np.where(data.index % 6 < 3, "a", "b"), year=2000 + data.index % 3)
    for env in (["state", "year"], data[["state", "year"]], [data["state"], data["year"]]):
        result = fit(data, env=env, trend=False)
        assert_same(result, fit(data))
        assert (saved(result)["env"], result.environments.index[1]) == ("state, year", ("a", 2001))


def test_options_may_be_polars_series(data, fit, assert_same):
    frame = pl.from_pandas(data)
    result = fit(frame, env=frame["site"], weights=frame["w"] * 2)
    assert_same(result, fit(data, weights="w"))
    assert (saved(result)["env"], saved(result)["options"]) == ("site", {"weights": "array"})


def test_env_may_be_derived_from_a_covariate(data, fit):
    assert fit(data, env=data["age"] // 20).n_envs == 4
    with pytest.raises(FormulaError, match="names the environments"):
        fit(data, env=data["race"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": "Site"}, "Did you mean 'site'"),
        ({"env": ["site", "yaer"]}, "'yaer' is not a column"),
        ({"env": None}, "env must be"),
        ({"env": 3}, "env must be"),
        ({"env": np.zeros(240)}, "needs several"),
        ({"env": np.arange(240)}, "looks like an id"),
        ({"env": "w"}, "looks like an id"),
        ({"env": np.arange(12)}, "12 values, but"),
        ({"env": ["1", "2", "."] * 80}, "missing value"),
        ({"weights": np.arange(240) - 1}, "negative in 1 rows"),
        ({"weights": np.zeros(240)}, "240 for zero weights"),
        ({"weights": np.full(240, np.inf)}, "infinite"),
        ({"weights": "race"}, "must be numbers"),
        ({"weights": np.ones((240, 2))}, "one value for each row"),
        ({"freq_weights": "w"}, "not whole.*use weights="),
        ({"exposure": "A"}, "zero or negative"),
        ({"cluster": np.arange(240) % 2 + np.arange(240) % 6 // 4 * 2}, "cluster= leaves too few"),
    ],
)
def test_bad_options_are_named(options, message, data, fit):
    with pytest.raises(MechtestError, match=message):
        fit(data, **options)


def test_the_scale_of_weights_matters_in_no_environment(data, fit, assert_same):
    data["n"] = 1 + data.index % 5
    result = fit(data, weights="w", freq_weights="n")
    for scale in (1e306, 10.0 ** (data.index % 6)):
        assert_same(fit(data, weights=data["w"] * scale, freq_weights="n"), result)
    assert_same(result, fit(data.loc[data.index.repeat(data["n"])], weights="w"))
    assert saved(result)["options"] == {"weights": "w", "freq_weights": "n"}


@pytest.mark.parametrize("role", ["weights", "freq_weights"])
def test_zero_weights_are_dropped_and_counted(role, data, fit, assert_same):
    data["n"] = 1 * (data["site"] != "CA")
    result = fit(data, "center(X)", **{role: "n"})
    assert_same(result, fit(data[data["n"] > 0], "center(X)"))
    assert result.lost == {"zero n": 40}


def test_transforms_count_repeated_rows(data, fit, assert_same, engine):
    terms, counts = "bs(X, df=6) + scale(age) + I(w - w.mean())", 1 + data["age"] // 25
    result = fit(data, terms, freq_weights=counts, engine=engine)
    expanded = fit(data.loc[data.index.repeat(counts)], terms, engine=engine)
    assert_same(result, expanded)


def test_a_clusters_rows_need_not_be_together(data, fit):
    result = fit(data, "X", cluster=["site", "race"])
    for site, rows in data.groupby("site"):
        clusters = {"groups": pd.factorize(rows["race"])[0]}
        expected = smf.ols("Y ~ A + X", rows).fit(cov_type="cluster", cov_kwds=clusters)
        np.testing.assert_allclose(result.params_y.loc[site], expected.params)
        np.testing.assert_allclose(result.bse_y.loc[site], expected.bse)


def test_clusters_that_are_the_environments_are_no_clusters(data, fit, assert_same):
    result, plain = fit(data, cluster="site"), fit(data)
    assert_same(result, plain)
    pd.testing.assert_frame_equal(result.bse_y, plain.bse_y)
    assert "Each environment is one cluster" in result.notes[0]
    # A test of the outcome alone takes rows as its units, so there the clusters count.
    with pytest.raises(MechtestError, match="cluster"):
        mechtest.transportability("Y ~ A", data, "site", cluster="site")


def test_each_model_has_its_own_offset(data):
    rng = np.random.default_rng(1)
    data = data.assign(
        A=rng.poisson(data["dose"]), Y=rng.poisson(3 * data["w"] * np.exp(data["X"]))
    )

    def models(rows):
        treatment = smf.poisson("A ~ age", rows, exposure=rows["dose"])
        return treatment, smf.poisson("Y ~ A + age", rows, offset=rows["X"], exposure=rows["w"])

    result = mechtest.from_models(*models(data), "site", n_resamples=19)
    for site, rows in data.groupby("site"):
        for params, model in zip((result.params_a, result.params_y), models(rows), strict=True):
            np.testing.assert_allclose(params.loc[site], model.fit(disp=False).params, atol=1e-7)


def test_a_study_of_the_outcome_alone(data):
    result = mechtest.transportability("Y ~ A + X", data, "site", test="pearson")
    expected = anova_lm(*(smf.ols(y, data).fit() for y in ("Y ~ A + X", "Y ~ A + X + site")))
    assert [result.statistic, result.pvalue] == pytest.approx(
        list(expected.loc[1, ["F", "Pr(>F)"]])
    )


@pytest.mark.parametrize(
    ("n_envs", "terms", "message"), [(100_001, "1", "100,000"), (20_000, "C(k)", "terms\\^2")]
)
def test_too_many_environments(n_envs, terms, message):
    k = np.arange(2 * n_envs)
    data = {"env": k // 2, "A": k % 2, "Y": k, "k": k % 60}
    with pytest.raises(DataError, match=message):
        mechtest.fit(f"A ~ {terms}", "Y ~ A", data, "env")
