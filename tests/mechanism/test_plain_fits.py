"""Each environment's coefficients and standard errors, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.optimize import minimize
from scipy.special import expit

import mechtest

families, links = sm.families, sm.families.links


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    n = 1200
    year, a = rng.integers(1990, 2011, n), rng.normal(size=n)
    line = 0.02 * (year - 2000) + 0.2 * a
    years = rng.lognormal(size=n)
    return pd.DataFrame(
        {
            "env": np.arange(n) % 4,
            "clinic": np.arange(n) % 60,
            "year": year,
            "group": rng.choice(list("abc"), n),
            "A": a,
            "level": line + rng.normal(size=n),
            "event": rng.binomial(1, expit(line - 1.5)),
            "visits": rng.poisson(years * np.exp(line) * rng.gamma(2, 0.5, n)),
            "cost": rng.gamma(3, 100 * np.exp(line)),
            "years": years,
            "w": rng.lognormal(size=n),
            "copies": rng.integers(1, 4, n),
        }
    )


def check(params, bse, data, fit_one):
    for env, rows in data.groupby("env"):
        expected = fit_one(rows)
        terms = expected.params.index
        np.testing.assert_allclose(params.loc[env, terms], expected.params, rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose(bse.loc[env, terms], expected.bse, rtol=1e-6)


def test_least_squares_with_a_calendar_year_and_its_square(data):
    formulas = "A ~ year + I(year**2) + group", "level ~ A*group + year"
    res = mechtest.fit(*formulas, data, "env")
    check(res.params_a, res.bse_a, data, lambda rows: smf.ols(formulas[0], rows).fit())
    check(res.params_y, res.bse_y, data, lambda rows: smf.ols(formulas[1], rows).fit())
    expected = smf.ols(formulas[1], data[data.env == 2]).fit().conf_int(0.1)
    limits = res.conf_int(0.1).sort_index().loc["outcome", 2]
    np.testing.assert_allclose(limits.loc[expected.index], expected, rtol=1e-6)


CASES = {
    "gaussian": ("level", None, families.Gaussian()),
    "logit": ("event", None, families.Binomial()),
    "probit": ("event", "probit", families.Binomial(links.Probit())),
    "cloglog": ("event", "cloglog", families.Binomial(links.CLogLog())),
    "log-binomial": ("event", "log", families.Binomial(links.Log())),
    "poisson": ("visits", "poisson", families.Poisson()),
    "negative-binomial": ("visits", "negative binomial", families.NegativeBinomial(alpha=1.0)),
    "gamma": ("cost", "gamma", families.Gamma(links.Log())),
    "gamma-inverse": ("cost", families.Gamma(), families.Gamma()),
    "log-gaussian": ("cost", "log", families.Gaussian(links.Log())),
}


@pytest.mark.filterwarnings("ignore:.*(link function does not|cov_type not fully)")
@pytest.mark.parametrize("option", [None, "weights", "freq_weights", "cluster"])
@pytest.mark.parametrize("case", CASES)
def test_each_family_and_option(data, case, option):
    response, asked, family = CASES[case]
    formula = f"{response} ~ A + I(year - 2000) + group"
    column = {"weights": "w", "freq_weights": "copies", "cluster": "clinic"}.get(option)
    options = {option: column} if option else {}
    options |= {"exposure": "years"} if response == "visits" else {}
    res = mechtest.fit("A ~ year", formula, data, "env", family_y=asked, n_resamples=99, **options)

    def fit_one(rows):
        if option == "freq_weights":
            rows = rows.loc[rows.index.repeat(rows.copies)].reset_index()
        model = smf.glm(
            formula,
            rows,
            family=family,
            var_weights=rows.w if option == "weights" else None,
            exposure=rows.years if response == "visits" else None,
        )
        covariance = {
            "weights": {"cov_type": "HC0"},
            "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": rows.clinic}},
        }.get(option, {"scale": None if response == "event" else "X2"})
        return model.fit(tol_criterion="params", atol=1e-12, **covariance)

    check(res.params_y, res.bse_y, data, fit_one)


def test_a_gaussian_offset(data):
    res = mechtest.fit("A ~ year", "level ~ A", data, "env", offset="years")
    check(res.params_y, res.bse_y, data, lambda r: smf.glm("level ~ A", r, offset=r.years).fit())
    moved = mechtest.fit("A ~ year", "I(level - years) ~ A", data, "env")
    assert res.statistic == pytest.approx(moved.statistic)


def test_each_of_three_arms_against_the_rest(data):
    res = mechtest.fit("group ~ year", "level ~ group + year", data, "env")
    rows = data[data.env == 1].assign(b=lambda rows: 1 * (rows.group == "b"))
    expected = smf.logit("b ~ year", rows).fit(disp=0).params
    np.testing.assert_allclose(res.params_a.loc[1, ["b: Intercept", "b: year"]], expected, 1e-6)


def test_standard_errors_beside_a_wild_value(data):
    wild = data.assign(A=data.A.mask(data.index == 3, 9_999_999))
    res = mechtest.fit("group ~ year", "event ~ group + A", wild, "env", method="permutation")
    rows = wild[wild.env == 3]
    expected = smf.glm("event ~ group + A", rows, family=families.Binomial()).fit(tol=1e-13)
    np.testing.assert_allclose(res.bse_y.loc[3, expected.bse.index], expected.bse, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*link function does not")
@pytest.mark.parametrize(
    "make",
    [
        lambda: families.Binomial(links.Log()),
        lambda: families.Binomial(links.Identity()),
        families.Gamma,
        families.InverseGaussian,
    ],
)
def test_a_link_that_can_leave_the_range_gives_the_best_fit_inside_it(make):
    family, rng, n = make(), np.random.default_rng(1), 480
    binary, a = isinstance(family, families.Binomial), rng.normal(size=n)
    y = rng.binomial(1, expit(a - 0.5)) if binary else rng.lognormal(0.5 * a, 1.5)
    data = pd.DataFrame({"env": np.arange(n) % 8, "A": a, "Y": y})
    res = mechtest.fit("A ~ 1", "Y ~ A", data, "env", family_y=family, n_resamples=99)
    assert (res.environments.status == "ok").all()
    assert (res.bse_y > 1e-6).all(axis=None)
    for env, rows in data.groupby("env"):

        def deviance(params, rows=rows):
            with np.errstate(all="ignore"):
                mean = family.link.inverse(params[0] + params[1] * rows.A.to_numpy())
            inside = mean.min() >= -1e-9 and mean.max() <= (1 + 1e-9 if binary else np.inf)
            return family.deviance(rows.Y.to_numpy(), mean) if inside else np.inf

        params = res.params_y.loc[env].to_numpy()
        assert np.isfinite(deviance(params))
        assert deviance(params) < minimize(deviance, params, method="Nelder-Mead").fun + 1e-3


def test_the_summary_gives_the_negative_binomial_shape(data):
    res = mechtest.fit("A ~ year", "visits ~ A", data, "env", family_y="negative-binomial")
    assert "NegativeBinomial (alpha = 1), log link" in str(res.summary())
