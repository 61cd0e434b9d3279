import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.genmod import families

from mechtest import OptionError
from mechtest.simulate import cohort

ONE_STATE = {"n_envs": 1, "n_rows": 30_000, "size_spread": 0}


def error_in_effect(study, extra="", **options):
    """The usual estimate less the truth, in standard errors."""
    data = study.data.assign(frailty=study.hidden)
    if "died" in data:
        options["family"] = families.Binomial()
    if "years" in data:
        options.update(family=families.Poisson(), exposure=data["years"])
    fit = smf.glm(study.formula_y + extra, data, **options).fit(cov_type="HC0")
    term = fit.params.filter(regex="dose|treated|drug").index[0]
    return (fit.params[term] - study.effect) / fit.bse[term]


@pytest.mark.parametrize(
    ("treatment", "outcome"),
    [("continuous", "continuous"), ("binary", "binary"), ("three-arm", "count")],
)
def test_frailty_and_nothing_else_biases_the_estimate(treatment, outcome):
    options = {**ONE_STATE, "treatment": treatment, "outcome": outcome}
    assert abs(error_in_effect(cohort(**options))) < 3
    confounded = cohort(confounded=True, **options)
    assert error_in_effect(confounded) > 8
    assert abs(error_in_effect(confounded, " + frailty")) < 3


def test_survey_weights_undo_the_sampling():
    study = cohort(survey=True, **ONE_STATE)
    assert error_in_effect(study) > 8
    assert abs(error_in_effect(study, var_weights=study.data[study.options["weights"]])) < 3


def test_clinics_are_correlated_and_lie_within_states():
    assert cohort(cluster_size=7).data.groupby("clinic")["state"].nunique().max() == 1
    study = cohort(cluster_size=2, **ONE_STATE)
    residuals = smf.ols(study.formula_y, study.data).fit().resid.to_numpy()
    assert np.corrcoef(residuals[::2], residuals[1::2])[0, 1] == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize("spread", [0, 0.5])
def test_clinics_have_slopes_of_their_own(spread):
    study = cohort(cluster_size=500, cluster_slopes=spread, **ONE_STATE)
    clinics = [rows for _, rows in study.data.groupby("clinic")]
    on_age = [smf.ols(study.formula_a, rows).fit().params["age"] for rows in clinics]
    on_dose = [smf.ols(study.formula_y, rows).fit().params["dose"] for rows in clinics]
    # The mechanisms' units are 11 years, 10 mg and 8 mmHg.
    assert np.std(on_age) * 11 / 10 == pytest.approx(spread, abs=0.12)
    assert np.std(on_dose) * 10 / 8 == pytest.approx(spread, abs=0.12)


def test_noise_grows_with_the_dose():
    study = cohort(noise_growth=0.4, outcome_spread=0, **ONE_STATE)
    data = study.data
    mean = smf.wls(study.formula_y, data, weights=np.exp(-0.08 * data["dose"])).fit()
    slope = np.polyfit(data["dose"] / 10, np.log(mean.resid.abs()), 1)[0]
    assert slope == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize(
    ("curve", "term"), [("age", "I(age**2)"), ("dose", "I(dose**2)"), ("interaction", "dose:age")]
)
def test_the_formula_misses_the_curve(curve, term):
    study = cohort(curve=curve, **ONE_STATE)
    assert smf.ols(f"{study.formula_y} + {term}", study.data).fit().tvalues.iloc[-1] > 10


def test_case_mix_moves_mean_frailty():
    study = cohort(case_mix=2, n_envs=300, n_rows=50)
    assert study.hidden.groupby(study.data["state"]).mean().std() == pytest.approx(2, rel=0.15)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.fixed_dictionaries(
        {
            "treatment": st.sampled_from(["continuous", "binary", "three-arm"]),
            "outcome": st.sampled_from(["continuous", "binary", "count"]),
            "curve": st.sampled_from([None, "age", "dose", "interaction"]),
            "skewed": st.booleans(),
            "survey": st.booleans(),
            "cluster_size": st.integers(1, 5),
            "n_markers": st.integers(0, 2),
            "rng": st.integers(0, 99),
        }
    )
)
def test_confounding_changes_only_the_outcome(options):
    clean, confounded = (cohort(confounded=c, n_envs=4, **options) for c in (False, True))
    outcome = clean.formula_y.split()[0]
    pd.testing.assert_frame_equal(
        clean.data.drop(columns=outcome), confounded.data.drop(columns=outcome)
    )
    change = confounded.data[outcome] - clean.data[outcome]
    assert change.any()
    assert (change * clean.hidden >= 0).all()
    assert pickle.loads(pickle.dumps(clean)).data.equals(clean.data)


@pytest.mark.parametrize(
    "options",
    [
        {"treatment": "dose"},
        {"n_envs": 0},
        {"n_rows": 2.5},
        {"baseline": 1, "outcome": "binary"},
        {"noise_growth": 1, "outcome": "count"},
        {"cluster_slopes": 0.3},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        cohort(**options)
