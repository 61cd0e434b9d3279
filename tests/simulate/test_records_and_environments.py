import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod import families

from mechtest import OptionError, simulate

OUTCOMES = ["cost", "drug_cost", "days", "score"]
ONE_SITE = {"n_envs": 1, "n_rows": 10_000}
BINARY = {"treatment": "binary", "outcome": "binary"}
GENERATORS = [
    *(partial(simulate.skewed_outcome, outcome=outcome) for outcome in OUTCOMES),
    simulate.biomarker,
    simulate.claims,
    simulate.tiny_sites,
    partial(simulate.over_time, period="month", drift="walk"),
    partial(simulate.state_years, state_drift=1),
    partial(simulate.hospitals, **BINARY),
    simulate.panel,
    partial(simulate.panel, across="hospital", n_visits=3),
]


def error_in_effect(study, extra=""):
    """The estimate within environments less the truth, in standard errors."""
    data = study.data.assign(frailty=study.hidden)
    family = families.Binomial() if "died" in data else None
    formula = study.formula_y.replace("viral_load", "np.log(viral_load)") + extra
    errors = {"cov_type": "HC0"}
    if "patient" in data:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": data["patient"]}}
    one_mechanism = "patient" in data or "site" in data
    groups = [data] if one_mechanism else [rows for _, rows in data.groupby(study.env)]
    fits = [smf.glm(formula, rows, family=family).fit(**errors) for rows in groups]
    term = study.formula_a.split()[0]
    shares = np.array([len(rows) for rows in groups]) / len(data)
    estimate = shares @ [fit.params[term] for fit in fits]
    return (estimate - study.effect) / np.linalg.norm(shares * [fit.bse[term] for fit in fits])


def by_environment(study, column):
    """Each environment's intercept for a typical person, in the model of this column."""
    data = study.data
    terms = [np.ones(len(data)), data["age"] - 58, (data["sex"] == "male") - 0.5, data["bmi"] - 28]
    design = np.column_stack(terms + ([data["dose"] - 100] if column == "sbp" else []))
    response = data[column].to_numpy()
    return pd.Series(
        {
            label: np.linalg.lstsq(design[rows], response[rows], rcond=None)[0][0]
            for label, rows in data.groupby(study.env).indices.items()
        }
    )


@pytest.mark.parametrize(
    ("generator", "options"),
    [
        *((simulate.skewed_outcome, {**ONE_SITE, "outcome": outcome}) for outcome in OUTCOMES),
        (simulate.biomarker, ONE_SITE),
        (simulate.biomarker, {**ONE_SITE, "treatment": "binary"}),
        (simulate.claims, {**ONE_SITE, "n_diagnoses": 10}),
        (simulate.tiny_sites, {}),
        (simulate.over_time, {"n_envs": 3}),
        (simulate.state_years, {"n_states": 2, "n_years": 2, "n_rows": 500, "state_drift": 1}),
        (simulate.hospitals, {"n_envs": 4, "n_rows": 2000, **BINARY}),
        (simulate.panel, {}),
    ],
)
def test_frailty_and_nothing_else_biases_the_estimate(generator, options):
    assert abs(error_in_effect(generator(**options))) < 3
    confounded = generator(confounded=True, strength=1, **options)
    assert abs(error_in_effect(confounded)) > 5
    assert abs(error_in_effect(confounded, " + frailty")) < 3


@pytest.mark.parametrize("generator", GENERATORS)
def test_confounding_changes_only_the_outcome(generator):
    sound, confounded = (generator(confounded=c, rng=4) for c in (False, True))
    assert (sound.confounded, confounded.confounded) == (False, True)
    outcome = sound.formula_y.split()[0]
    pd.testing.assert_frame_equal(
        sound.data.drop(columns=outcome), confounded.data.drop(columns=outcome)
    )
    change = (confounded.data[outcome] - sound.data[outcome]) * (-1 if outcome == "score" else 1)
    assert change.any()
    assert (change * sound.hidden >= 0).all()
    assert sound.data.notna().all(axis=None)
    assert pickle.loads(pickle.dumps(sound)).data.equals(sound.data)
    assert not generator(rng=5).data.equals(sound.data)


def test_outcomes_have_their_shapes():
    cost, drugs, days, score = (simulate.skewed_outcome(outcome=o).data[o] for o in OUTCOMES)
    assert cost.min() > 0
    assert cost.skew() > 3
    assert 0.5 < (drugs == 0).mean() < 0.7
    assert days.var() > 4 * days.mean()
    assert score.between(0, 100).all()
    assert 0.1 < (score == 100).mean() < 0.3


def test_the_biomarker_is_wide_and_confounds_if_it_is_entered_raw():
    study = simulate.biomarker(**ONE_SITE)
    assert np.ptp(np.log10(study.data["viral_load"].quantile([0.025, 0.975]))) > 4
    fit = smf.ols(study.formula_y, study.data).fit()
    assert fit.params["dose"] - study.effect > 10 * fit.bse["dose"]


def test_diagnoses_confound_and_act_alike_in_every_state():
    study = simulate.claims(n_diagnoses=8, n_envs=3, n_rows=3000)
    shared = " + ".join(study.options["shared"])
    own = "sbp ~ state * (dose + age + sex + bmi)"
    common, free = (
        smf.ols(f"{own} + {terms}", study.data).fit() for terms in (shared, f"state * ({shared})")
    )
    assert free.compare_f_test(common)[1] > 0.01
    assert common.params["dose"] < smf.ols(own, study.data).fit().params["dose"]


def test_tiny_sites_have_less_noise():
    study = simulate.tiny_sites(n_tiny=200, noise_ratio=3)
    residuals = smf.ols(study.formula_y, study.data).fit().resid
    tiny = study.data.groupby("site")["site"].transform("size") < 20
    assert residuals[~tiny].std() / residuals[tiny].std() == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(
    ("period", "first"), [("year", 2001), ("wave", 1), ("month", pd.Period("2001-01"))]
)
@pytest.mark.parametrize("drift", ["trend", "walk"])
def test_both_mechanisms_drift_over_successive_periods(period, first, drift):
    study = simulate.over_time(period=period, drift=drift, fluctuation=0, n_envs=30, n_rows=2000)
    for column in ("dose", "sbp"):
        levels = by_environment(study, column)
        assert list(levels.index) == [first + step for step in range(30)]
        assert levels.autocorr() > 0.4


def test_states_and_years_add_up_unless_states_drift():
    def left_over(**options):
        study = simulate.state_years(fluctuation=0, n_rows=500, **options)
        table = by_environment(study, "dose").unstack().to_numpy()
        return (table - table.mean(axis=0) - table.mean(axis=1)[:, None]).var() / table.var()

    assert left_over() < 0.03
    assert left_over(state_drift=1) > 0.15


def test_traits_are_all_that_ties_the_hospitals_mechanisms():
    study = simulate.hospitals(n_envs=600, n_rows=60)
    traits = study.data.groupby("hospital")[["beds", "region"]].first()
    levels = traits.assign(dose=by_environment(study, "dose"), sbp=by_environment(study, "sbp"))
    dose, sbp = (
        smf.ols(f"{column} ~ {study.options['env_covariates']}", levels).fit()
        for column in ("dose", "sbp")
    )
    assert max(dose.f_pvalue, sbp.f_pvalue) < 1e-6
    assert abs(dose.resid.corr(sbp.resid)) < 0.12


@pytest.mark.parametrize("across", ["year", "hospital"])
def test_patients_carry_their_effects_across_environments(across):
    study = simulate.panel(across=across, n_visits=2, fluctuation=0, n_rows=300)
    patients = study.data["patient"]
    assert study.data.groupby(patients)[across].nunique().max() == 2
    for formula in (study.formula_a, study.formula_y):
        residuals = smf.ols(formula, study.data).fit().resid
        assert residuals.corr(residuals.groupby(patients).shift()) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("generator", "options"),
    [
        (simulate.skewed_outcome, {"outcome": "binary"}),
        (simulate.biomarker, {"log_sd": 0}),
        (simulate.biomarker, {"treatment": "three-arm"}),
        (simulate.claims, {"n_diagnoses": 0}),
        (simulate.tiny_sites, {"noise_ratio": 0}),
        (simulate.over_time, {"period": "week"}),
        (simulate.over_time, {"drift": "cycle"}),
        (simulate.state_years, {"n_years": 1}),
        (simulate.hospitals, {"outcome": "count"}),
        (simulate.panel, {"n_visits": 21}),
    ],
)
def test_bad_options_are_named(generator, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        generator(**options)
