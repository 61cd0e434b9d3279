"""What must not change the default test's answer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mechtest
from mechtest import simulate

STUDIES = {
    "gaussian": {},
    "skewed": {"skewed": True, "curve": "dose"},
    "logit": {"treatment": "binary", "outcome": "binary"},
    "arms": {"treatment": "three-arm"},
    "counts": {"outcome": "count"},
    "survey-clusters": {"survey": True, "cluster_size": 4},
    "over-budget": {"n_markers": 14},
}


def make(name):
    study = simulate.cohort(n_envs=12, n_rows=90, **STUDIES[name])
    rng = np.random.default_rng(1)
    n = len(study.data)
    extra = {"region": rng.choice(list("nsew"), n), "income": rng.lognormal(10, 1.5, n)}
    data = study.data.assign(**extra, parity=rng.poisson(1, n))
    formulas = [f"{f} + region + income + parity" for f in (study.formula_a, study.formula_y)]
    return data, lambda rows, **more: mechtest.fit(
        *formulas, rows, "state", n_resamples=399, **{**study.options, **more}
    )


def assert_same(first, second):
    assert second.statistic == pytest.approx(first.statistic, rel=1e-6)
    np.testing.assert_allclose(second.tests.statistic, first.tests.statistic, rtol=1e-6)
    assert second.pvalue == first.pvalue


@pytest.mark.parametrize("name", STUDIES)
def test_units_origins_references_order_and_labels(name):
    data, fit = make(name)
    changed = data.assign(
        age=365.25 * data.age + 7e5,
        bmi=-data.bmi / 1e4,
        income=data.income / 1e3,
        parity=10 - data.parity,
        region=pd.Categorical(data.region, list("wens")),
        sex=data.sex.astype(str).map({"female": "z", "male": "a", "F": "z", "M": "a"}),
        state=data.state.astype(str).str[::-1],
    )
    for column in {"dose", "sbp"} & set(data):
        changed[column] = 1e4 - 18 * data[column]
    if "arm" in data:
        changed["arm"] = pd.Categorical(data.arm, ["surgery", "control", "drug"])
    if "treated" in data:
        changed["treated"] = 1 - data.treated
    assert_same(fit(data), fit(changed.sample(frac=1, random_state=0)))


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.floats(-6, 6), st.floats(-100, 100))
def test_a_polynomial_in_any_units(log_scale, origin):
    data = simulate.cohort(n_envs=10, n_rows=60).data
    formulas = "dose ~ age + I(age**2)", "sbp ~ dose*age + I(age**2) + I(dose**2)"
    moved = {c: (data[c] + origin * data[c].std()) * 10**log_scale for c in ("age", "dose", "sbp")}
    assert_same(*(mechtest.fit(*formulas, rows, "state") for rows in (data, data.assign(**moved))))


@pytest.mark.parametrize("name", STUDIES)
def test_frequency_weights_are_repeated_rows(name):
    data, fit = make(name)
    copies = np.random.default_rng(2).integers(1, 4, len(data))
    weighted, expanded = fit(data, freq_weights=copies), fit(data.loc[data.index.repeat(copies)])
    assert_same(expanded, weighted)
    assert weighted.nobs == expanded.nobs


def test_the_scale_of_sampling_weights():
    data, fit = make("survey-clusters")
    assert_same(fit(data), fit(data.assign(weight=1000 * data.weight)))


def test_weights_and_clusters_that_say_nothing():
    data, fit = make("logit")
    assert_same(fit(data), fit(data, weights=np.full(len(data), 3), cluster=np.arange(len(data))))


def test_the_size_of_the_blocks_of_rows(monkeypatch):
    data, fit = make("survey-clusters")
    whole = fit(data)
    monkeypatch.setattr("mechtest.glm.linalg._BLOCK", 1)
    monkeypatch.setattr("mechtest.glm.linalg._LEAST_ROWS", 37)
    assert_same(whole, fit(data))
