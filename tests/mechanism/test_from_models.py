"""`from_models` gives the result of the matching `fit` call, or refuses by name."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import mechtest
from mechtest import DataError, OptionError

A, Y = "A ~ X + race", "Y ~ A + X + race"
GAMMA = sm.families.Gamma(sm.families.links.Log())


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    site = np.repeat(np.arange(10), 60)
    x = rng.normal(size=600)
    return pd.DataFrame(
        {
            "site": site,
            "X": x,
            "race": rng.choice(["a", "b"], 600),
            "A": 1 * (x + rng.normal(size=10)[site] + rng.logistic(size=600) > 0),
            "Y": 1 + rng.poisson(np.exp(1 + 0.3 * x + 0.3 * rng.normal(size=10)[site])),
            "arm": rng.integers(0, 3, 600),
            "w": rng.uniform(0.5, 2, 600),
            "n": rng.integers(1, 4, 600),
            "person": np.arange(600) // 3,
        }
    ).sample(frac=1, random_state=0)


@pytest.fixture
def gaps(data):
    """Each model loses different rows."""
    return data.assign(X=data["X"].drop([3, 70]), Y=data["Y"].drop([5, 200, 201]))


def assert_matches(models, data, a=A, y=Y, **options):
    ours = mechtest.from_models(*models, "site", n_resamples=199)
    theirs = mechtest.fit(a, y, data, "site", n_resamples=199, engine="patsy", **options)
    assert (ours.pvalue, ours.nobs) == (theirs.pvalue, theirs.nobs)
    assert ours.statistic == pytest.approx(theirs.statistic, rel=1e-8)
    pd.testing.assert_frame_equal(ours.bse_y, theirs.bse_y)
    return ours


CASES = {
    "ols": (lambda d: (smf.ols(A, d), smf.ols(Y, d)), {"family_a": "gaussian"}),
    "fitted": (lambda d: (smf.logit(A, d).fit(disp=0), smf.ols(Y, d).fit(cov_type="HC3")), {}),
    "probit": (
        lambda d: (smf.probit(A, d), smf.glm(Y, d, family=GAMMA)),
        {"family_a": "probit", "family_y": "gamma"},
    ),
    "exposure": (
        lambda d: (smf.logit(A, d), smf.poisson(Y, d, exposure=d["w"])),
        {"exposure": "w"},
    ),
    "offset": (
        lambda d: (smf.logit(A, d), smf.glm(Y, d, family=sm.families.Poisson(), offset=d["w"])),
        {"offset": "w", "family_y": "poisson"},
    ),
    "negative binomial": (
        lambda d: (smf.logit(A, d), smf.negativebinomial(Y, d)),
        {"family_y": "negative-binomial"},
    ),
    "nb1": (
        lambda d: (smf.logit(A, d), smf.negativebinomial(Y, d, loglike_method="nb1")),
        {"family_y": "poisson"},
    ),
    "weights": (
        lambda d: (
            smf.glm(A, d, family=sm.families.Binomial(), var_weights=d["w"]),
            smf.wls(Y, d, weights=100 * d["w"]).fit(),
        ),
        {"weights": "w"},
    ),
    "counts": (
        lambda d: (smf.glm(A, d, freq_weights=d["n"]), smf.glm(Y, d, freq_weights=d["n"]).fit()),
        {"freq_weights": "n", "family_a": "gaussian"},
    ),
    "gee": (lambda d: (smf.logit(A, d), smf.gee(Y, "person", d)), {"cluster": "person"}),
    "cluster": (
        lambda d: (
            smf.logit(A, d),
            smf.ols(Y, d).fit(cov_type="cluster", cov_kwds={"groups": d.dropna()["person"]}),
        ),
        {"cluster": "person"},
    ),
    "clustered by site": (lambda d: (smf.logit(A, d), smf.gee(Y, "site", d)), {}),
    "two frames": (
        lambda d: (smf.logit(A, d[::-1].dropna()), smf.ols(Y, d.drop(columns="site"))),
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_result_is_that_of_the_matching_call(case, gaps):
    models, options = CASES[case]
    assert_matches(models(gaps), gaps, **options)


def test_a_duplicate_index(gaps):
    gaps = gaps.set_axis(np.arange(600) % 7)
    models, options = CASES["exposure"]
    assert assert_matches(models(gaps), gaps, **options).lost == {"missing X": 2, "missing Y": 3}


def test_only_rows_of_both_models_are_used(data):
    models = smf.logit(A, data, subset=data["w"] < 1.8), smf.ols(Y, data)
    result = assert_matches(models, data[data["w"] < 1.8])
    assert result.lost == {"not used by both models": (data["w"] >= 1.8).sum()}


def test_three_arms(data):
    models = smf.mnlogit("arm ~ X", data), smf.ols("Y ~ C(arm) + X", data)
    assert_matches(models, data, "C(arm) ~ X", "Y ~ C(arm) + X")


def test_the_treatment_has_its_own_exposure(data):
    models = smf.poisson("n ~ X", data, exposure=data["w"]), smf.ols("Y ~ n + X", data)
    rows = data[data["site"] == 0]
    expected = smf.poisson("n ~ X", rows, exposure=rows["w"]).fit(disp=0).params
    np.testing.assert_allclose(
        mechtest.from_models(*models, "site").params_a.loc[0], expected, 1e-6
    )


def test_functions_come_from_where_the_model_was_made(data):
    def make():
        def bend(x):
            return x**2

        return smf.logit(A, data), smf.ols("Y ~ A + bend(X)", data)

    expected = mechtest.fit(A, "Y ~ A + I(X**2)", data, "site")
    assert mechtest.from_models(*make(), "site").pvalue == expected.pvalue


@pytest.mark.skipif(sm.__version__.startswith("0.14"), reason="statsmodels 0.14 has only patsy")
def test_models_made_with_formulaic(gaps, monkeypatch):
    from statsmodels.formula import options

    monkeypatch.setattr(options, "formula_engine", "formulaic")
    result = mechtest.from_models(smf.logit(A, gaps), smf.ols(Y, gaps), "site")
    pd.testing.assert_frame_equal(result.params_y, mechtest.fit(A, Y, gaps, "site").params_y)


def test_models_that_were_slimmed_and_saved(gaps):
    models = smf.logit(A, gaps).fit(disp=0), smf.glm(Y, gaps, offset=gaps["w"]).fit()
    weighted = smf.wls(Y, gaps, weights=gaps["w"]).fit()
    for result in (*models, weighted):
        result.remove_data()
    assert_matches(pickle.loads(pickle.dumps(models)), gaps, offset="w", family_y="gaussian")
    with pytest.raises(OptionError, match="remove_data"):
        mechtest.from_models(models[0], weighted, "site")


def test_options_replace_what_the_models_say(data):
    models = smf.ols(A, data), smf.wls(Y, data, weights=data["w"])
    ours = mechtest.from_models(*models, data["site"], weights="n", family_a="logit")
    assert ours.pvalue == mechtest.fit(A, Y, data, "site", weights="n").pvalue
    with pytest.raises(OptionError, match="n_draws= is not an option"):
        mechtest.from_models(*models, "site", n_draws=10)


def two_ways(d):
    return smf.ols(Y, d).fit(cov_type="cluster", cov_kwds={"groups": d[["n", "arm"]].to_numpy()})


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (lambda d: smf.mixedlm(Y, d, groups="site"), "MixedLM"),
        (lambda d: smf.phreg(Y, d), "PHReg"),
        (lambda d: smf.rlm(Y, d), "RLM"),
        (lambda d: smf.quantreg(Y, d), "QuantReg"),
        (lambda d: smf.gls(Y, d), "GLS"),
        (lambda d: smf.mnlogit("arm ~ A", d), "MNLogit"),
        (lambda d: sm.ZeroInflatedPoisson.from_formula(Y, d), "ZeroInflatedPoisson"),
        (lambda d: Y, "class str"),
        (lambda d: sm.OLS(d["Y"], d["A"]), "no formula"),
        (lambda d: smf.ols(Y, d).fit_regularized(alpha=0.1), "penalised"),
        (lambda d: smf.poisson(Y, d).fit_regularized(disp=0), "penalised"),
        (lambda d: smf.glm(Y, d).fit_constrained("X = 0"), "constraints"),
        (lambda d: smf.ols(Y, d, drop_cols=["X"]), "drop_cols"),
        (lambda d: smf.ols(Y, d, drop_cols=["race[T.b]"]), "drop_cols"),
        (lambda d: smf.ols(Y, d).fit(cov_type="HAC", cov_kwds={"maxlags": 1}), "HAC"),
        (two_ways, "two ways"),
        (lambda d: smf.wls(Y, d, weights=d["w"]), "different weights"),
        (lambda d: smf.gee(Y, "site", d), "different clusters"),
        (
            lambda d: smf.glm(
                "race ~ A", d, family=sm.families.Binomial(sm.families.links.CLogLog())
            ),
            "first level",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(outcome, message, data):
    with pytest.raises(OptionError, match=message):
        mechtest.from_models(smf.gee(A, "person", data), outcome(data), "site")


def test_models_of_different_data_are_refused(data):
    treatment = smf.logit(A, data)
    with pytest.raises(DataError, match="differs between"):
        mechtest.from_models(treatment, smf.ols(Y, data.reset_index()), "site")
    outcome = smf.ols(Y, data)
    data["Y"] = np.log(data["Y"])
    with pytest.raises(DataError, match="changed since"):
        mechtest.from_models(treatment, outcome, "site")
