"""Environments, clusters, weights and offsets."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mechtest import DataError, FormulaError, MechtestError
from mechtest.design import build_outcome_study, build_study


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
def test_any_labels_name_the_same_environments(label, data, build, assert_same):
    labels = label(np.arange(240) % 6)
    for study in (build(data.assign(site=labels)), build(data, env=labels)):
        assert_same(study, build(data))
        assert list(study.labels) == list(labels[:6])


def test_several_columns_name_environments(data, build, assert_same):
    data = data.assign(state=np.where(data.index % 6 < 3, "a", "b"), year=2000 + data.index % 3)
    for env in (["state", "year"], data[["state", "year"]], [data["state"], data["year"]]):
        study = build(data, env=env)
        assert_same(study, build(data))
        assert (study.env_name, study.labels[1]) == ("state, year", ("a", 2001))


def test_options_may_be_polars_series(data, build):
    frame = pl.from_pandas(data)
    study = build(frame, env=frame["site"], weights=frame["w"] * 2)
    np.testing.assert_allclose(study.weights, build(data, weights="w").weights)
    assert (study.env_name, study.options) == ("site", {"weights": "array"})


def test_env_may_be_derived_from_a_covariate(data, build):
    assert build(data, env=data["age"] // 20).n_envs == 4
    with pytest.raises(FormulaError, match="names the environments"):
        build(data, env=data["race"])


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
        ({"cluster": "race"}, r"cluster 'black' has rows in.*\['site', 'race'\]"),
    ],
)
def test_bad_options_are_named(options, message, data, build):
    with pytest.raises(MechtestError, match=message):
        build(data, **options)


def test_weights_have_a_mean_of_one_in_each_environment(data, build):
    data["n"] = 1 + data.index % 5
    study = build(data, weights="w", freq_weights="n")
    np.testing.assert_allclose(study.total(study.weights), study.sizes)
    larger = build(data, weights=data["w"] * 1e306, freq_weights="n")
    np.testing.assert_allclose(larger.weights, study.weights)
    assert study.options == {"weights": "w", "freq_weights": "n"}


@pytest.mark.parametrize("role", ["weights", "freq_weights"])
def test_zero_weights_are_dropped_and_counted(role, data, build, assert_same):
    data["n"] = 1 * (data["site"] != "CA")
    study = build(data, "center(X)", **{role: "n"})
    assert_same(study, build(data[data["n"] > 0], "center(X)"))
    assert study.lost == {"zero n": 40}


def test_transforms_count_repeated_rows(data, build, engine):
    terms, counts = "bs(X, df=6) + scale(age) + I(w - w.mean())", 1 + data["age"] // 25
    study = build(data, terms, freq_weights=counts, engine=engine)
    expanded = build(data.loc[data.index.repeat(counts)], terms, engine=engine)
    repeated = np.repeat(study.outcome.matrix(), study.freq_weights.astype(int), axis=0)
    np.testing.assert_allclose(repeated, expanded.outcome.matrix(), atol=1e-10)


def test_rows_are_sorted_by_cluster_within_environment(data, build):
    study = build(data, cluster=["site", "race"])
    rows = data.sort_values(["site", "race"], kind="stable")
    np.testing.assert_array_equal(study.outcome.response.values, rows["Y"])
    np.testing.assert_array_equal(study.cluster, rows.groupby(["site", "race"]).ngroup())


def test_clusters_that_are_the_environments_are_no_clusters(data, build):
    study = build(data, cluster="site")
    assert study.cluster is None
    assert "Each environment is one cluster" in study.notes[0]
    assert (
        "cluster" in build_outcome_study("Y ~ A", data, "site", cluster="site", context={}).options
    )


def test_each_model_has_its_own_offset(data, build):
    rows = data.sort_values("site", kind="stable")
    study = build(data, offset="X", exposure="w", exposure_a="dose")
    np.testing.assert_allclose(study.outcome.offset, rows["X"] + np.log(rows["w"]))
    np.testing.assert_allclose(study.treatment.offset, np.log(rows["dose"]))


def test_a_study_of_the_outcome_alone(data, build):
    study = build_outcome_study("Y ~ A + X", data, "site", context={})
    np.testing.assert_array_equal(study.outcome.matrix(), build(data, "X").outcome.matrix())
    assert not study.treatment_columns


@pytest.mark.parametrize(
    ("n_envs", "terms", "message"), [(100_001, "1", "100,000"), (20_000, "C(k)", "terms\\^2")]
)
def test_too_many_environments(n_envs, terms, message):
    k = np.arange(2 * n_envs)
    data = {"env": k // 2, "A": k % 2, "Y": k, "k": k % 60}
    with pytest.raises(DataError, match=message):
        build_study(f"A ~ {terms}", "Y ~ A", data, "env", context={})
