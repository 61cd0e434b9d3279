"""Sound studies that a plain test would reject, and copies, which cannot be tested."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import mechtest
from mechtest import DataError, simulate


def guards(result):
    return " ".join(json.loads(result.to_json())["guards"])


@pytest.mark.parametrize(
    "make",
    [
        partial(simulate.skewed_outcome, strength=0.2),
        partial(simulate.skewed_outcome, outcome="score", strength=0.07),
        simulate.biomarker,
        partial(simulate.tiny_sites, noise_ratio=10),
        simulate.panel,
    ],
    ids=["costs", "ceiling", "biomarker", "tiny sites", "panel"],
)
def test_size_and_power(make):
    def rejections(confounded, count):
        studies = (make(confounded=confounded, rng=seed) for seed in range(count))
        return sum(each.fit(n_resamples=199).falsified for each in studies)

    assert rejections(False, 60) <= 7
    assert rejections(True, 20) >= 12


@pytest.mark.parametrize(("n_sites", "n_rows", "log_sd"), [(200, 15, 1.2), (50, 80, 1.6)])
def test_very_skewed_costs(n_sites, n_rows, log_sd):
    """One patient can raise a site's level and its dispersion, and hide the bend in the mean."""
    rng, site = np.random.default_rng(0), np.repeat(np.arange(n_sites), n_rows)
    rejections = 0
    for _ in range(80):
        age, a, noise = rng.normal(size=(3, len(site)))
        a += 0.7 * rng.normal(size=n_sites)[site] + rng.normal(0.4, 0.3, n_sites)[site] * age
        rows = {"site": site, "age": age, "a": a, "y": np.exp(0.5 * a + 0.3 * age + log_sd * noise)}
        rejections += mechtest.fit(
            "a ~ age", "y ~ a + age", rows, "site", n_resamples=199
        ).falsified
    assert rejections <= 8


def test_weights_are_named_and_leave_the_users_own_estimates_alone():
    study = simulate.skewed_outcome(n_envs=12)
    res, plain = study.fit(), study.fit(flexible=False)
    assert "a spline of predicted cost" in guards(res) and "variance function" in guards(res)
    assert "variance function" in " ".join(str(res.summary()).split())
    assert guards(plain) == ""
    label, rows = next(iter(study.data.groupby(study.env, observed=True)))
    expected = smf.ols(study.formula_y, rows).fit().params
    np.testing.assert_allclose(res.params_y.loc[label][expected.index], expected, rtol=1e-8)
    assert res.bias().usual == pytest.approx(plain.bias().usual, rel=0.1)


@pytest.mark.parametrize("growth", [0, 0.3, -0.5])
def test_the_variance_function_is_recovered_whatever_each_sites_own_noise(growth):
    rng = np.random.default_rng(0)
    env = np.repeat(np.arange(20), 2000)
    x, a, noise = rng.normal(size=(3, len(env)))
    index = (x + a) / 2**0.5
    y = 3 * index + noise * np.exp(growth * index + env / 10)
    rows = pd.DataFrame({"env": env, "x": x, "a": a, "y": y})
    words = guards(mechtest.fit("a ~ x", "y ~ a + x", rows, "env", n_resamples=9))
    if growth:
        ratio = float(words.split("differs ")[1].split("-fold")[0])
        assert ratio == pytest.approx(np.exp(abs(growth) * 2 * 1.645), rel=0.06)
    else:
        assert "variance function" not in words


def test_an_index_with_few_values_gets_neither():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers([10, 2, 2], size=(3000, 3)), columns=["site", "sex", "a"])
    rows["y"] = rng.lognormal(rows.a + rows.sex)
    assert guards(mechtest.fit("a ~ sex", "y ~ a + sex", rows, "site")) == ""


def test_the_logarithm_of_a_skewed_number_from_either_end():
    study = simulate.biomarker(n_envs=12, n_rows=100)
    name = next(
        c
        for c in study.data
        if c in study.formula_a and study.data[c].dtype == float and study.data[c].skew() > 5
    )
    res = study.fit()
    assert f"logarithm of {name}" in guards(res)
    flipped = study.data.assign(**{name: 3 - 2 * study.data[name]})
    again = mechtest.fit(study.formula_a, study.formula_y, flipped, study.env)
    pd.testing.assert_frame_equal(again.tests, res.tests, rtol=1e-5)
    assert "logarithm" not in guards(simulate.cohort(n_envs=8).fit())


def test_the_correlation_across_environments_is_recovered():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(6000), 2)
    x, a, noise = rng.normal(size=(3, len(patient)))
    y = a + x + 0.4**0.5 * rng.normal(size=6000)[patient] + 0.6**0.5 * noise
    site = (patient + np.arange(len(patient)) % 2) % 20
    rows = pd.DataFrame({"site": site, "patient": patient, "x": x, "a": a, "y": y})
    res = mechtest.fit("a ~ x", "y ~ a + x", rows, "site", cluster="patient")
    assert res._evidence.crossing.correlation == pytest.approx(0.4, abs=0.03)
    assert "6,000 clusters have rows in several environments" in res.notes[-1]
    renamed = rows.assign(patient=-patient, site=(7 * site) % 20).sample(frac=1, random_state=0)
    again = mechtest.fit("a ~ x", "y ~ a + x", renamed, "site", cluster="patient")
    pd.testing.assert_frame_equal(again.tests, res.tests, rtol=1e-6)
    assert res.leave_one_out().refitted.all()


def test_ids_that_start_again_in_each_environment_do_no_harm():
    study = simulate.cohort(cluster_size=5, n_envs=20)
    clinic = study.data.groupby("state", observed=True).clinic.transform(
        lambda c: pd.factorize(c)[0]
    )
    assert study.fit(cluster=clinic).statistic == pytest.approx(study.fit().statistic, rel=0.05)


def test_clusters_of_whole_environments_are_groups():
    study = simulate.state_years(n_states=6, n_years=4, n_rows=40)
    res = study.fit(cluster="state", trend=False)
    expected = study.fit(env_covariates="state", trend=False)
    stray = study.data.state.mask(study.data.index == 0, study.data.state.iloc[-1])
    assert study.fit(cluster=stray, trend=False).statistic == pytest.approx(res.statistic, rel=0.3)
    assert "each cluster's own effect" in study.fit(cluster=stray, trend=False).describe()
    pd.testing.assert_frame_equal(res.tests, expected.tests, rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"flexible": False}, {"method": "mint"}, {"method": "kernel"}]
)
@pytest.mark.parametrize("kind", ["continuous", "binary"])
def test_a_copy_is_refused(kind, options):
    study = simulate.cohort(treatment=kind, outcome=kind, n_envs=20, n_rows=60, size_spread=0)
    rows = study.data.astype({"state": str})
    first = rows.state.iloc[0]
    copy = rows[rows.state == first].assign(state="~").sample(frac=1, random_state=0)
    with pytest.raises(DataError, match=f"'{first}', '~' have the same rows"):
        mechtest.fit(study.formula_a, study.formula_y, pd.concat([rows, copy]), "state", **options)


def counts(n_sites, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        rng.random((n_sites * n_rows, 3)) < [0.5, 0.3, 0.1], columns=["sex", "a", "y"]
    )
    return rows.astype(int).assign(site=np.repeat(np.arange(n_sites), n_rows))


@pytest.mark.parametrize(("n_sites", "n_rows"), [(30, 3), (300, 4), (2000, 12), (500, 40)])
def test_small_tables_may_agree_by_chance(n_sites, n_rows):
    for seed in range(3):
        rows = counts(n_sites, n_rows, seed)
        assert mechtest.fit("a ~ sex", "y ~ a + sex", rows, "site", n_resamples=9).n_envs == n_sites


def test_large_tables_may_not():
    rows = counts(10, 500)
    with pytest.raises(DataError, match="and so do 9 more sets"):
        mechtest.fit(
            "a ~ sex", "y ~ a + sex", pd.concat([rows, rows.assign(site=rows.site + 10)]), "site"
        )


def test_copied_estimates_are_refused():
    groups = simulate.cohort(n_envs=8).data.groupby("state", observed=True)
    fits = [
        {s: smf.ols(f, rows).fit() for s, rows in groups}
        for f in ("dose ~ age", "sbp ~ dose + age")
    ]
    with pytest.raises(DataError, match="'again' have the same estimates"):
        mechtest.from_estimates(*({**side, "again": next(iter(side.values()))} for side in fits))


@pytest.mark.parametrize("n_sites", [10, 40])
def test_an_experiment_may_repeat_its_design_and_its_few_events(n_sites):
    rng = np.random.default_rng(0)
    levels = [range(n_sites), range(40, 80, 5), [0, 1], [0, 1]]
    rows = pd.MultiIndex.from_product(levels, names=["site", "age", "sex", "a"]).to_frame(
        index=False
    )
    rows["y"] = (rng.random(len(rows)) < 0.02).astype(int)
    assert mechtest.fit("a ~ age + sex", "y ~ a + age + sex", rows, "site").n_envs == n_sites
    rows["y"] = rng.normal(size=(n_sites, 32))[np.maximum(rows.site, 1), rows.index % 32]
    with pytest.raises(DataError, match="0, 1 have the same rows"):
        mechtest.fit("a ~ age + sex", "y ~ a + age + sex", rows, "site")


@pytest.mark.parametrize("seed", range(4))
def test_terms_that_are_barely_determined(seed):
    options = {"n_envs": 10, "n_rows": 50, "degree": 2, "fitted_degree": 10, "rng": seed}
    assert 0 < simulate.polynomial(confounded=False, **options).fit(n_resamples=99).pvalue <= 1


def test_mildly_unequal_noise_keeps_its_power():
    studies = (
        simulate.linear(vary=["alpha_0", "beta_0"], confounded=True, rng=i) for i in range(10)
    )
    assert sum(each.fit(n_resamples=199).falsified for each in studies) >= 9
