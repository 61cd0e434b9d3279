"""Environments that are times, or a place at a time."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import mechtest
from mechtest import OptionError, simulate

MONTHS = pd.period_range("2009-05", periods=12, freq="M")
K = np.arange(12)


@pytest.fixture(scope="module")
def study():
    return simulate.over_time(n_envs=12, n_rows=100)


@pytest.fixture(scope="module")
def fit(study):
    place = pd.factorize(study.data.year, sort=True)[0]

    def fit(labels, name="when", **options):
        data = study.data.assign(**{name: pd.Series(labels).array[place]})
        return mechtest.fit(study.formula_a, study.formula_y, data, name, n_resamples=99, **options)

    return fit


def allowed(result):
    return json.loads(result.to_json())["allowed_for"]


def rejections(make, confounded=False, **options):
    studies = (make(confounded=confounded, rng=seed) for seed in range(30))
    return sum(each.fit(n_resamples=199, **options).falsified for each in studies)


@pytest.mark.parametrize(
    "make",
    [
        partial(simulate.over_time, n_rows=150, strength=0.6),
        partial(simulate.over_time, period="wave", n_rows=150, strength=0.6),
        partial(
            simulate.over_time, period="month", drift="walk", n_envs=70, n_rows=40, strength=0.7
        ),
        partial(simulate.state_years, n_rows=40, strength=0.5),
    ],
    ids=["years", "waves", "months", "states"],
)
def test_drift_does_not_pass_for_confounding(make):
    assert rejections(make) <= 4 < 10 <= rejections(make, trend=False)
    assert rejections(make, confounded=True) >= 15


@pytest.mark.parametrize(
    "labels",
    [
        1990 + 2 * K,
        (2000 + K).astype(float),
        2000 + K / 4,
        (2000 + K).astype(str),
        [f"{year}/{year % 100 + 1:02}" for year in 2005 + K],
        [f"FY{year}" for year in 2005 + K],
        [f"Q{k % 4 + 1} {2005 + k // 4}" for k in K],
        pd.IntervalIndex.from_breaks(1950 + 5 * np.arange(13)),
        pd.Categorical(2000 + K, (2000 + K)[[*range(5, 12), *range(5)]]),
        pd.to_timedelta(K, unit="D"),
        MONTHS,
        MONTHS.to_timestamp(),
        MONTHS.to_timestamp().date,
        MONTHS.astype(str),
        MONTHS.strftime("%Y%m").astype(int),
        MONTHS.strftime("%b %Y"),
        MONTHS.strftime("%Y-%m-01"),
        MONTHS.strftime("15/%m/%Y"),
        MONTHS.strftime("01/%m/%Y"),
        MONTHS.strftime("%m/01/%Y"),
        MONTHS.strftime("%b-%y"),
        MONTHS.strftime("%B%Y"),
        MONTHS.strftime("01/%m/%y"),
        pd.period_range("2020-11-02", periods=12, freq="W").astype(str),
        [f"Week {2 * k}" for k in K],
        K + 1,
        [f"wave {k + 1}" for k in K],
    ],
    ids=lambda labels: str(labels[0]),
)
def test_times_are_found_and_put_in_order(fit, labels):
    res = fit(labels)
    assert allowed(res) == ["a trend in when (a polynomial of degree 4)"]
    assert res.statistic == pytest.approx(fit(2000 + K).statistic)
    assert "pass trend=False" in res.notes[0]


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        (2001 + K, "hospital"),
        (K + 1, "site_id"),
        (2001 + K, "hospid"),
        (101 + 3 * K, "when"),
        ([f"H{k:02}" for k in K], "when"),
        ([f"Trust {2001 + k}" for k in K], "when"),
        (np.random.default_rng(1).permutation(12), "when"),
    ],
)
def test_codes_are_not_times(fit, labels, name):
    res = fit(labels, name)
    assert allowed(res) == []
    assert res.statistic == pytest.approx(fit(2000 + K, trend=False).statistic)


def test_many_consecutive_numbers_are_codes():
    study = simulate.over_time(period="wave", n_envs=61, n_rows=20)
    formulas = study.formula_a, study.formula_y
    assert allowed(mechtest.fit(*formulas, study.data, study.data.wave.to_numpy())) == []
    assert allowed(study.fit()) == ["a trend in wave (a polynomial of degree 20)"]


def test_times_that_cannot_be_ordered_are_named(fit):
    assert "could not be put in time order" in fit(list("abcdefghijkl"), "period").notes[0]


@pytest.mark.parametrize("env", [["year", "month"], ["name", "year"]])
def test_a_year_and_its_month_are_one_time(env):
    study = simulate.over_time(period="month", n_envs=48, n_rows=30)
    when = study.data.month.dt
    data = study.data.assign(
        time=study.data.month, year=when.year, month=when.month, name=when.strftime("%B")
    )
    formulas = study.formula_a, study.formula_y
    expected = mechtest.fit(*formulas, data, "time", env_covariates="name")
    pd.testing.assert_frame_equal(
        mechtest.fit(*formulas, data, env).tests, expected.tests, rtol=1e-6
    )


def test_the_order_of_a_labels_parts_does_not_matter():
    study = simulate.state_years(state_drift=1, n_states=6, n_rows=30)
    data = study.data.assign(wave=study.data.year - study.data.year.min())
    first, second, years = (
        mechtest.fit(study.formula_a, study.formula_y, data, env).tests
        for env in (["state", "wave"], ["wave", "state"], ["state", "year"])
    )
    pd.testing.assert_frame_equal(first, second, rtol=1e-6)
    pd.testing.assert_frame_equal(first, years, rtol=1e-6)


def test_a_plan_for_fewer_years_keeps_the_same_share_for_the_trend():
    res = simulate.over_time(n_envs=24).fit(n_resamples=9)
    rates = [res.power(0.2, n_envs=count) for count in (12, 24, 48)]
    assert rates == sorted(rates) and rates[0] > 0.15
    assert rates[1] == pytest.approx(res.power(0.2), abs=0.1)


def test_any_labels_can_be_declared_times(fit):
    for labels in (
        list("abcdefghijkl"),
        [f"H{k}" for k in K],
        pd.Categorical(list("lkjihgabcdef"), list("lkjihgabcdef")),
    ):
        assert fit(labels, "site", trend=True).statistic == pytest.approx(fit(2000 + K).statistic)


def test_the_trend_is_a_polynomial_trait(study, fit):
    powers = " + ".join(f"I((year - 2010)**{power})" for power in (1, 2, 3, 4))
    res = fit(2000 + K, trend=False, env_covariates=powers)
    pd.testing.assert_frame_equal(res.tests, fit(2000 + K).tests, rtol=1e-6)


def test_each_part_of_a_crossed_label_is_a_trait():
    study = simulate.state_years(n_states=6, n_years=5, n_rows=40)
    res = study.fit()
    assert allowed(res)[:2] == ["each state's own effect", "each year's own effect"]
    explicit = study.fit(trend=False, env_covariates="state + C(year)")
    np.testing.assert_allclose(
        *(each._evidence.scores[-1].values ** 2 for each in (res, explicit)), atol=1e-8
    )
    assert allowed(study.fit(trend=False)) == []


def test_a_part_that_leaves_too_few_gets_a_trend():
    res = simulate.state_years(n_states=3, n_years=3, n_rows=40).fit()
    assert allowed(res)[:2] == [
        "each state's own effect",
        "a trend in year (a polynomial of degree 1)",
    ]


def test_fits_made_elsewhere(study):
    years = study.data.groupby("year")
    fits = [
        {y: smf.ols(f, rows).fit() for y, rows in years} for f in (study.formula_a, study.formula_y)
    ]
    assert mechtest.from_estimates(*fits).statistic == pytest.approx(
        study.fit(flexible=False).statistic, rel=0.05
    )
    assert allowed(mechtest.from_estimates(*fits, trend=False)) == []


def test_bad_trends_are_refused(fit):
    with pytest.raises(OptionError, match="trend"):
        fit(K, trend="linear")
    with pytest.raises(OptionError, match="cannot honour trend="):
        fit(K, trend=True, method="mint")
