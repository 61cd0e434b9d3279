"""The result, its summary, and studies that are awkward."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mechtest
from mechtest import simulate

FORMULAS = "treated ~ age + sex + bmi", "died ~ treated + age + sex + bmi"


@pytest.fixture(scope="module")
def data():
    rows = simulate.cohort(n_envs=12, treatment="binary", outcome="binary").data
    return rows.assign(state=pd.factorize(rows.state)[0])


def words(result):
    return " ".join(str(result.summary()).split())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"treatment": "binary", "outcome": "binary", "case_mix": 1.0},
        {"treatment": "three-arm"},
        {"outcome": "count"},
        {"survey": True},
        {"cluster_size": 5},
    ],
)
def test_a_strong_confounder_is_found(options):
    res = simulate.cohort(confounded=True, strength=1.5, n_envs=150, **options).fit()
    assert res.pvalue < 0.01
    assert "unconfoundedness fails" in words(res)
    assert "independence of mechanisms fails" in words(res)


def test_a_missed_curve_is_not_taken_for_confounding():
    studies = [simulate.polynomial(n_envs=50, degree=3, fitted_degree=1, rng=i) for i in range(30)]
    plain, flexible = (
        sum(study.fit(flexible=flexible, n_resamples=199).falsified for study in studies)
        for flexible in (False, True)
    )
    assert plain >= 12
    assert flexible <= 4


def test_the_result(data):
    before, state = data.copy(), np.random.get_state()[1].copy()  # noqa: NPY002

    def double(x):
        return 2 * x

    res = mechtest.fit(FORMULAS[0], FORMULAS[1] + " + double(age):bmi", data, "state")
    pd.testing.assert_frame_equal(data, before)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert (res.nobs, res.n_envs, len(res.null_distribution)) == (len(data), 12, 9999)
    assert res.tests.pvalue.min() <= res.pvalue <= 2 * res.tests.pvalue.min()
    assert res.tests.pvalue.iloc[0] == (1 + np.sum(res.null_distribution >= res.statistic)) / 10_000
    totals = data.groupby("state")[["treated", "died"]].sum()
    assert (res.environments[["treated", "events"]].to_numpy() == totals.to_numpy()).all()
    assert len(res.tidy()) == len(res.conf_int()) == 12 * (4 + 6)
    assert max(map(len, str(res.summary()).splitlines())) <= 80
    assert "not evidence that the study is unconfounded" in words(res)
    assert str(pickle.loads(pickle.dumps(res)).summary()) == str(res.summary())
    with pytest.raises(dataclasses.FrozenInstanceError):
        res.pvalue = 0


def test_the_seed_decides_the_draws(data):
    first, again, other = (mechtest.fit(*FORMULAS, data, "state", rng=seed) for seed in (0, 0, 1))
    assert (first.null_distribution == again.null_distribution).all()
    assert first.statistic == other.statistic
    assert 0 < abs(first.pvalue - other.pvalue) < 0.03


def test_variation_recovers_a_known_spread():
    rng = np.random.default_rng(0)
    env = np.repeat(np.arange(400), 40)
    x, noise_a, noise_y = rng.normal(size=(3, len(env)))
    a = rng.normal(2, 0.5, 400)[env] * x + noise_a
    rows = pd.DataFrame({"x": x, "a": a, "y": 3 * a + noise_y, "env": env})
    table = mechtest.fit("a ~ x", "y ~ a + x", rows, "env").variation
    np.testing.assert_allclose(table.loc["treatment", "x"][:3], [2, 0.5, 40**-0.5], rtol=0.1)
    assert table.loc["outcome", "a"]["mean"] == pytest.approx(3, abs=0.03)
    assert table.loc["outcome", "a"]["real_share"] < 0.15


def test_awkward_environments_are_kept_and_reported(data):
    rows = data.copy()
    rows.loc[rows.state == 0, "treated"] = 0
    rows.loc[rows.state == 1, "died"] = 0
    rows.loc[rows.state == 2, "sex"] = rows.sex.max()
    rows.loc[rows.state == 3, "died"] *= rows.treated
    rows = rows[(rows.state != 4) | (rows.groupby("state").cumcount() < 3)]
    res = mechtest.fit(*FORMULAS, rows, "state")
    assert res.n_envs == 12
    assert res.environments.status[:4].tolist() == [
        "none treated",
        "no events",
        "some terms not estimable",
        "separation (Firth fit)",
    ]
    assert res.environments.status[4].startswith("too few rows")
    assert res.params_y.loc[0].isna().tolist() == [False, True, False, False, False]
    assert res.params_y.loc[1].isna().all()
    assert res.params_y.loc[2].isna().tolist() == [True, False, False, True, False]
    assert 1 < res.params_y.loc[3, "treated"] < 7
    assert "separation" in words(res)


@pytest.mark.parametrize("method", ["adaptive", "mint"])
@pytest.mark.parametrize("term", ["I(2 * age + bmi)", "beds", "beds:age"])
def test_a_term_that_adds_nothing_is_dropped_by_name(data, term, method):
    rows = data.assign(beds=100 + 7.0 * data.state**2)
    options = {"method": method, "n_resamples": 19}
    with pytest.warns(mechtest.MechtestWarning, match="Dropped from the model of died"):
        res = mechtest.fit(FORMULAS[0], f"{FORMULAS[1]} + {term}", rows, "state", **options)
    assert term in words(res).split("Dropped")[1]
    plain = mechtest.fit(*FORMULAS, rows, "state", **options)
    assert res.statistic == pytest.approx(plain.statistic, rel=1e-6)


@pytest.mark.parametrize("method", ["adaptive", "mint", "permutation"])
@pytest.mark.parametrize("n_envs", [2, 3])
def test_too_few_environments_cannot_reject(n_envs, method):
    res = simulate.cohort(confounded=True, strength=3, n_envs=n_envs).fit(method=method)
    assert res.pvalue >= 1 / 6
    assert "no data could make this test reject" in words(res)
    assert "transportability" in words(res)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "method='best'"),
        ({"family_y": "weibull"}, "family_y='weibull'"),
        ({"family_y": 3}, "statsmodels family"),
        ({"family_y": "gamma"}, "positive values"),
        ({"family_y": "logit", "exposure": "age"}, "log link"),
        ({"flexible": "no"}, "flexible"),
    ],
)
def test_bad_options_are_named(data, options, message):
    with pytest.raises(mechtest.MechtestError, match=message):
        mechtest.fit(*FORMULAS, data, "state", **options)


def test_a_count_is_gaussian_unless_it_has_an_exposure():
    study = simulate.cohort(n_envs=6, outcome="count")
    arguments = study.formula_a, study.formula_y, study.data, "state"
    assert "Poisson" not in words(mechtest.fit(*arguments))
    rate = mechtest.fit(*arguments, exposure="years")
    assert "Poisson" in words(rate)
    logged = np.log(study.data.years)
    assert mechtest.fit(*arguments, offset=logged, family_y="poisson").pvalue == rate.pvalue
    with pytest.raises(mechtest.OptionError, match="Say which"):
        mechtest.fit(*arguments, offset=logged)


@pytest.mark.parametrize("outcome", ["2 * age + bmi", "state * age"])
def test_an_outcome_without_noise_is_refused(data, outcome):
    with pytest.raises(mechtest.DataError, match="exact function"):
        mechtest.fit(*FORMULAS, data.assign(died=data.eval(outcome)), "state")


def test_importing_is_light():
    heavy = ["statsmodels.api", "scipy.stats", "matplotlib", "dask", "pydantic"]
    code = f"import sys, mechtest; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("noise_power", [0, 0.3])
def test_small_environments_with_many_terms_do_not_reject_by_themselves(noise_power):
    rng = np.random.default_rng(0)
    sizes = np.geomspace(2, 120, 40).astype(int)
    env, names = np.repeat(np.arange(40), sizes), [f"x{i}" for i in range(15)]
    formulas = f"a ~ {' + '.join(names)}", f"y ~ a + {' + '.join(names)}"
    pvalues = []
    for _ in range(60):
        rows = pd.DataFrame(rng.normal(size=(len(env), 17)), columns=[*names, "a", "y"])
        rows["y"] *= sizes[env] ** noise_power
        pvalues.append(mechtest.fit(*formulas, rows, env, flexible=False, n_resamples=99).pvalue)
    assert np.mean(np.array(pvalues) <= 0.05) <= 0.12
    assert noise_power or 0.4 < np.mean(pvalues) < 0.7


def test_the_typical_error_is_right_where_cases_are_oversampled():
    rng = np.random.default_rng(0)
    x, a = rng.normal(size=(2, 400_000))
    y = rng.random(len(x)) < 0.02 * np.exp(0.3 * a)
    chance = np.where(y, 1, rng.choice([0.01, 0.2], len(x)))
    rows = pd.DataFrame({"x": x, "a": a, "y": y, "w": 1 / chance, "env": np.arange(len(x)) % 80})
    res = mechtest.fit("a ~ x", "y ~ a + x", rows[rng.random(len(x)) < chance], "env", weights="w")
    assert res.variation.se["outcome", "a"] == pytest.approx(res.params_y["a"].std(), rel=0.25)


def test_a_share_with_its_denominator_is_not_taken_for_repeated_rows(data):
    rows = data.assign(died=data.died * 0.5 + data.bmi / 1000)
    with pytest.raises(mechtest.OptionError, match="denominators"):
        mechtest.fit(*FORMULAS, rows, "state", family_y="logit", freq_weights=data.state + 1)


def test_one_environment_in_other_units_does_not_reject_by_itself():
    rng, env = np.random.default_rng(0), np.repeat(np.arange(30), 60)
    rejected = 0
    for _ in range(60):
        rows = pd.DataFrame(rng.normal(size=(len(env), 3)), columns=["x", "a", "y"])
        rows[["a", "y"]] += rng.normal(size=(30, 2))[env] * rows[["x"]].to_numpy()
        rows.loc[env == 0, "x"] *= 1000
        rejected += mechtest.fit("a ~ x", "y ~ a + x", rows, env, n_resamples=99).falsified
    assert rejected <= 6
