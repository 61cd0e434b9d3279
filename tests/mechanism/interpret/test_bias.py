import math

import numpy as np
import pytest
import statsmodels.formula.api as smf

import mechtest
from mechtest.simulate import cohort

COVARIATES = "age + sex + bmi"


def fields(bias):
    return np.array([bias.estimate, bias.low, bias.high, bias.usual])


def refit(data, formula_y=f"sbp ~ dose + {COVARIATES}", formula_a=f"dose ~ {COVARIATES}", **more):
    return mechtest.fit(formula_a, formula_y, data, "state", n_resamples=9, **more)


@pytest.mark.parametrize("terms", ["dose", "dose + I(dose**2) + dose:age"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_usual_estimate_is_the_average_effect_within_environments(terms, weighted):
    data = cohort(confounded=True, n_envs=8, n_rows=60, survey=True).data
    data["weight"] /= data.groupby("state")["weight"].transform("mean")
    weights = data["weight"] if weighted else np.ones(len(data))
    model = smf.wls(f"sbp ~ {terms} + state * ({COVARIATES})", data, weights=weights).fit()
    up, down = (model.predict(data.assign(dose=data["dose"] + step)) for step in (0.5, -0.5))
    options = {"weights": "weight"} if weighted else {}
    found = refit(data, f"sbp ~ {terms} + {COVARIATES}", flexible=False, **options).bias()
    assert found.usual == pytest.approx(np.average(up - down, weights=weights), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"treatment": "binary"},
        {"outcome": "binary"},
        {"outcome": "count"},
        {"survey": True},
        {"cluster_size": 5},
    ],
    ids=str,
)
def test_a_large_study_finds_the_true_bias(options):
    clean, confounded = (
        cohort(confounded=each, n_envs=200, n_rows=400, outcome_spread=0.3, **options)
        .fit(n_resamples=9)
        .bias(alpha=0.01)
        for each in (False, True)
    )
    assert clean.low < 0 < clean.high
    assert 0 < confounded.low < confounded.usual - clean.usual < confounded.high


def test_the_interval_allows_for_a_curve_that_a_confounder_made():
    clean, confounded = (
        cohort(confounded=each, n_envs=400, n_rows=300, skewed=True, outcome_spread=0.3)
        .fit(n_resamples=9)
        .bias()
        for each in (False, True)
    )
    truth = confounded.usual - clean.usual
    assert confounded.estimate - (confounded.high - confounded.estimate) > truth
    assert confounded.low < truth


def test_only_the_default_is_safe_against_hidden_case_mix():
    clean, confounded = (
        cohort(confounded=each, n_envs=150, case_mix=1).fit(n_resamples=9) for each in (False, True)
    )
    truth = confounded.bias().usual - clean.bias().usual
    assert confounded.bias().low < truth < confounded.bias().high
    assert confounded.bias(use_rates=True).high < truth


def test_rates_and_a_lower_coverage_narrow_the_interval(result):
    width = np.ptp(fields(result.bias())[1:3])
    assert np.ptp(fields(result.bias(use_rates=True))[1:3]) < width
    assert np.ptp(fields(result.bias(alpha=0.2))[1:3]) < width
    assert "case mix" in result.bias(use_rates=True).assumption


def test_it_follows_the_units(study, result):
    data = study.data
    changed = data.assign(dose=7 - data["dose"] / 10, sbp=data["sbp"] * 3, age=data["age"] + 1900)
    expected = -30 * fields(result.bias())[[0, 2, 1, 3]]
    assert fields(refit(changed.sample(frac=1, random_state=0)).bias()) == pytest.approx(expected)


@pytest.mark.parametrize("family", [None, "gaussian", "probit"])
def test_the_coding_of_a_binary_treatment_does_not_matter(family):
    data = cohort(confounded=True, treatment="binary", n_envs=40).data
    formulas = f"sbp ~ treated + {COVARIATES}", f"treated ~ {COVARIATES}"
    expected = fields(refit(data, *formulas).bias())
    recoded = data.assign(treated=5 * data["treated"] + 2)
    assert np.isfinite(expected).all()
    assert fields(refit(recoded, *formulas, family_a=family).bias()) == pytest.approx(expected)


def test_the_treatment_formula_does_not_matter(study, result):
    found = refit(study.data, formula_a="dose ~ age").bias()
    assert fields(found) == pytest.approx(fields(result.bias()))


def test_frequency_weights_stand_for_rows(study):
    data = study.data.assign(count=1 + study.data.index % 3)
    expanded = refit(data.loc[data.index.repeat(data["count"])]).bias()
    assert fields(refit(data, freq_weights="count").bias()) == pytest.approx(fields(expanded))


def test_environments_that_differ_only_in_rates_give_no_bound(study):
    found = refit(study.data, "sbp ~ dose", "dose ~ 1")
    bias = found.bias()
    assert (bias.low, bias.high, bias.bounded) == (-math.inf, math.inf, False)
    assert math.isnan(bias.estimate) and math.isfinite(bias.usual)
    assert found.bias(use_rates=True).bounded
    assert "unbounded" in str(found.summary()) and "use_rates=True" in str(found.summary())


@pytest.mark.filterwarnings("ignore::mechtest.MechtestWarning")
@pytest.mark.parametrize(
    ("formula_y", "options", "reason"),
    [
        ("sbp ~ I(dose > 100) + age", {}, "no slope in dose"),
        ("sbp ~ np.log(dose) + age", {}, "no slope in dose"),
        ("sbp ~ 0 + dose + age", {}, "no intercept"),
        ("sbp ~ dose + age", {"method": "kernel"}, "method='kernel'"),
        ("sbp ~ dose + age", {"method": "mint"}, "method='mint'"),
    ],
)
def test_what_has_no_bias_is_refused_by_name(study, formula_y, options, reason):
    found = refit(study.data, formula_y, "dose ~ age", **options)
    for verb in (found.bias, found.detectable_bias):
        with pytest.raises(mechtest.OptionError, match=reason):
            verb()
    assert reason in " ".join(str(found.summary()).split())


def test_three_arms_outside_fits_and_untried_families_are_refused(study, reported):
    from statsmodels.genmod import families

    for found, reason in [
        (cohort(treatment="three-arm", n_envs=8).fit(n_resamples=9), "arm has 3 categories"),
        (reported, "from_estimates"),
        (refit(study.data, family_y=families.Poisson(families.links.Sqrt())), "sqrt link"),
    ]:
        with pytest.raises(mechtest.OptionError, match=reason):
            found.bias()


@pytest.mark.parametrize("options", [{"use_rates": "no"}, {"alpha": 95}])
def test_bad_options_are_refused(result, options):
    with pytest.raises(mechtest.OptionError, match=next(iter(options))):
        result.bias(**options)
