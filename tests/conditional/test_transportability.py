from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import mechtest
from mechtest import DataError, OptionError, simulate

TESTS = ["glm", "pearson", "kernel"]


def run(study, **options):
    return mechtest.transportability(study.formula_y, study.data, study.env, **options)


@pytest.mark.parametrize("formula", ["sbp ~ dose + age + sex", "sbp ~ dose + age + beds"])
def test_pearson_is_the_f_test_of_the_indicators(formula):
    data = simulate.cohort(n_envs=6, n_rows=40, outcome_spread=0.3).data
    data["beds"] = pd.factorize(data["state"])[0] ** 2.0
    table = sm.stats.anova_lm(
        smf.ols(formula, data).fit(), smf.ols(formula.replace("+ beds", "") + "+ state", data).fit()
    )
    result = mechtest.transportability(formula, data, "state", test="pearson")
    assert result.statistic == pytest.approx(table["F"][1], rel=1e-8)
    assert result.pvalue == pytest.approx(table["Pr(>F)"][1], rel=1e-7)


def test_glm_with_two_sites_is_close_to_the_robust_wald_test():
    rng = np.random.default_rng(4)
    site = np.repeat([0, 1], [300, 1500])
    x = rng.normal(site)
    data = pd.DataFrame({"site": site, "x": x, "y": rng.normal(x - 0.1 * site, 3 - 2 * site)})
    expected = smf.ols("y ~ x + site", data).fit(cov_type="HC2").pvalues["site"]
    result = mechtest.transportability("y ~ x", data, "site", flexible=False, n_resamples=9999)
    assert 0.02 < expected < 0.9
    assert result.pvalue == pytest.approx(expected, abs=0.02)


def test_glm_with_an_exposure_sums_each_sites_excess_events():
    study = simulate.cohort(outcome="count", n_envs=5, outcome_spread=0.3)
    data, formula = study.data, study.formula_y
    fit = smf.glm(formula, data, family=sm.families.Poisson(), exposure=data["years"]).fit()
    root = np.sqrt(np.asarray(fit.mu))
    basis = np.linalg.qr(fit.model.exog * root[:, None])[0]
    columns = pd.get_dummies(data["state"]).to_numpy() * root[:, None]
    columns /= np.linalg.norm(columns, axis=0)
    columns -= basis @ (basis.T @ columns)
    residuals = fit.resid_pearson.to_numpy()
    null_mean = (residuals**2 / (1 - (basis**2).sum(axis=1))) @ (columns**2).sum(axis=1)
    result = run(study, exposure="years", flexible=False)
    assert result.family_y == "Poisson, log link"
    assert result.statistic == pytest.approx(((residuals @ columns) ** 2).sum() / null_mean)


@pytest.mark.parametrize("test", TESTS)
def test_size_and_power(test):
    def rate(n_studies, **options):
        generator = partial(simulate.polynomial, n_envs=4, n_rows=30, **options)
        return simulate.rejection_rate(generator, partial(run, test=test), n_studies=n_studies).rate

    assert rate(60) <= 0.12
    assert rate(10, transportable=False) >= 0.7


def test_a_missed_curve_fools_only_the_tests_that_assume_the_formula():
    def rate(**options):
        generator = partial(simulate.polynomial, n_envs=8, n_rows=30, degree=3, fitted_degree=1)
        return simulate.rejection_rate(generator, partial(run, **options), n_studies=20).rate

    assert min(rate(test="pearson"), rate(flexible=False)) >= 0.5
    assert max(rate(), rate(test="kernel")) <= 0.15


def test_kernel_sees_slopes_that_differ_around_one_mean():
    rng = np.random.default_rng(0)
    site, x = np.repeat([-1, 1], 400), rng.normal(size=800)
    data = pd.DataFrame({"site": site, "x": x, "y": rng.normal(0.3 * site * x)})
    assert mechtest.transportability("y ~ x", data, "site", test="kernel").pvalue < 0.002
    assert not mechtest.transportability("y ~ x", data, "site").falsified


@pytest.mark.parametrize("test", TESTS)
def test_no_covariates_and_sites_of_one_row(test):
    site = np.r_[np.zeros(50), np.ones(50), 2, 3]
    data = pd.DataFrame({"site": site, "y": np.random.default_rng(0).normal(site)})
    result = mechtest.transportability("y ~ 1", data, "site", test=test)
    assert result.falsified
    assert (result.nobs, result.n_envs) == (102, 4)
    assert "outcomes simply differ" in " ".join(str(result.summary()).split())


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("formula", ["Y ~ A + copy", "Y ~ A + big"])
def test_nothing_left_to_test_is_an_error(test, formula):
    data = simulate.polynomial(n_envs=2).data
    data = data.assign(copy=2 * data["Y"], big=pd.factorize(data["env"])[0])
    with pytest.raises(DataError, match="nothing is left to test"):
        mechtest.transportability(formula, data, "env", test=test)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "kci"}, "'kernel'"),
        ({"test": "kernel", "family_y": "gaussian"}, "apply to test='glm'"),
        ({"test": "pearson", "flexible": True}, "apply to test='glm'"),
        ({"test": "pearson", "n_resamples": 99}, "takes no n_resamples"),
        ({"test": "kernel", "offset": "X1"}, "cannot honour offset="),
        ({"flexible": "no"}, "True or False"),
        ({"n_resamples": 10**6}, "at most 100,000"),
    ],
)
def test_options_are_refused_and_never_ignored(options, message):
    with pytest.raises(OptionError, match=message):
        mechtest.transportability("Y ~ A", simulate.polynomial(n_envs=3).data, "env", **options)


@pytest.mark.parametrize("test", TESTS)
def test_a_constant_covariate_changes_nothing(test):
    data = simulate.polynomial(n_envs=3).data.assign(wave=3.0)
    plain, padded = (
        mechtest.transportability(formula, data, "env", test=test)
        for formula in ("Y ~ A + X1", "Y ~ wave + A + X1")
    )
    assert padded.statistic == pytest.approx(plain.statistic)


def test_too_few_flips_to_reject_is_said():
    assert "With only 9 null draws" in str(
        run(simulate.polynomial(n_envs=3), n_resamples=9).summary()
    )
