"""What `against_trial` finds, and what must not change it."""

from functools import partial

import causaldata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mechtest
from mechtest import MechtestWarning, simulate


def on(made, **options):
    options = {"trial": made.trial, "observational": made.observational, **options}
    return mechtest.against_trial(made.formula_a, made.formula_y, **options)


def both(study, change):
    return {"trial": change(study.trial), "observational": change(study.observational)}


def assert_same(result, other):
    np.testing.assert_allclose(result.tests["statistic"], other.tests["statistic"], atol=1e-5)
    np.testing.assert_allclose(result.null_distribution, other.null_distribution, atol=1e-3)
    assert result.pvalue == other.pvalue


def test_curves_that_the_formulas_miss_do_not_pass_for_bias():
    make = partial(simulate.trial, wrong_outcome=True, wrong_selection=True)
    flexible, rigid = (
        simulate.rejection_rate(make, partial(on, flexible=f, n_resamples=199), n_studies=50).rate
        for f in (True, False)
    )
    assert flexible <= 0.12
    assert rigid >= 0.2


@pytest.mark.parametrize(
    ("shape", "test"), [("constant", "average"), ("linear", "linear"), ("quadratic", "nonlinear")]
)
def test_each_shape_of_bias_is_found_by_its_own_statistic(shape, test):
    result = on(simulate.trial(bias=0.8, shape=shape, n_trial=600, rng=3))
    assert result.falsified
    assert result.tests["statistic"].idxmax() == test


@pytest.mark.parametrize("method", ["adaptive", "ate"])
@pytest.mark.parametrize("outcome", ["continuous", "binary"])
def test_the_gap_estimates_the_bias(method, outcome):
    made = simulate.trial(bias=1, outcome=outcome, n_trial=4000, n_observational=8000, rng=2)
    effects = on(made, method=method).effects
    gap = effects.loc["gap"]
    assert abs(gap["estimate"] - made.gaps[0].mean()) < 3 * gap["std_error"] < gap["estimate"] / 2
    assert gap["estimate"] == pytest.approx(effects["estimate"].diff()["observational"])


def test_the_witness_follows_the_bias():
    result = on(simulate.trial(bias=1, shape="linear", n_trial=3000, n_observational=6000, rng=4))
    band = result.witness("X3")
    assert len(band) == 25
    np.testing.assert_allclose(band["gap"], 0.92 * band.index, atol=0.3)
    assert ((band["high"] - band["gap"]) / band["std_error"]).between(2.3, 3.2).all()
    flat = result.witness("X4")
    assert ((flat["low"] < 0) & (flat["high"] > 0)).all()


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    shift=st.floats(-1e4, 1e4),
    scale=st.floats(1e-2, 1e6),
    column=st.sampled_from(["X1", "X5", "Y"]),
)
def test_units_and_origins_do_not_matter(run, study, result, shift, scale, column):
    changed = both(study, lambda frame: frame.assign(**{column: frame[column] * scale + shift}))
    assert_same(run(**changed), result)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.set_axis([7] * len(frame)),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.assign(A=frame["A"].map({0: "no", 1: "yes"})),
        lambda frame: frame.assign(A=frame["A"] + 1, X5=frame["X5"] == 1),
        lambda frame: frame.assign(X5=frame["X5"].map({0: "f", 1: "m"})),
        pl.from_pandas,
    ],
)
def test_the_form_of_the_frames_does_not_matter(run, study, result, change):
    assert_same(run(**both(study, change)), result)


def test_equivalent_formulas_agree(run, study, result):
    covariates = "X5 + X4 + X3 + center(X2) + X1"
    assert_same(run(formula_y=f"Y ~ {covariates}"), result)
    assert_same(run(formula_y=f"Y ~ C(A) * ({covariates})", selection=covariates), result)
    assert_same(run(engine="patsy"), result)
    assert_same(run("A ~ .", "Y ~ .", **both(study, lambda f: f.drop(columns="group"))), result)
    assert_same(run(groups="group"), result)
    assert run(selection="~ X1").statistic != result.statistic


def test_the_callers_functions_are_found(study):
    def squash(x):
        return np.tanh(x)

    frames = {"trial": study.trial, "observational": study.observational}
    named = mechtest.against_trial("A ~ squash(X1)", "Y ~ A + X1", **frames)
    assert_same(named, mechtest.against_trial("A ~ np.tanh(X1)", "Y ~ A + X1", **frames))


def test_levels_are_matched_by_label_not_by_position(run, study):
    def coded(frame, levels):
        return frame.assign(group=pd.Categorical(frame["group"], levels))

    levels, trial = sorted(set(study.trial["group"])), study.trial.query("X5 == 1 or X1 > 0")
    formulas = "A ~ X3 + group", "Y ~ X2 + X3 + group"
    recoded = coded(study.observational, levels[::-1])
    assert_same(
        run(*formulas, trial=coded(trial, levels), observational=recoded),
        run(*formulas, trial=trial),
    )


def test_missing_values_are_counted_and_nothing_is_changed(run, study):
    holes = study.observational.assign(X2=lambda frame: frame["X2"].mask(frame.index < 7))
    before = holes.copy()
    result = run(observational=holes)
    assert result.lost == {"missing X2 in the observational study": 7}
    assert_same(result, run(observational=study.observational[7:]))
    pd.testing.assert_frame_equal(holes, before)


@pytest.mark.parametrize("method", ["adaptive", "ate"])
@pytest.mark.parametrize("controls_only", [False, True])
def test_an_allocation_column_undoes_stratified_randomisation(method, controls_only):
    rng, frames = np.random.default_rng(0), []
    for chances in ([0.2, 0.8], [0.0, 0.0] if controls_only else [0.5, 0.5]):
        stratum, x = rng.integers(2, size=3000), rng.normal(size=3000)
        chance = np.take(chances, stratum)
        a = 1 * (rng.random(3000) < chance)
        y = x + 2 * stratum + a + rng.normal(size=3000)
        frames.append(pd.DataFrame({"X": x, "A": a, "Y": y, "chance": chance}))
    test = partial(mechtest.against_trial, "A ~ X", "Y ~ A + X", method=method)
    test = partial(test, trial=frames[0], observational=frames[1].drop(columns="chance"))
    weighted = test(allocation="chance")
    ignored, gap = (each.effects.loc["gap", "estimate"] for each in (test(), weighted))
    assert abs(gap) < 3 * weighted.effects.loc["gap", "std_error"] < abs(ignored)
    # Unweighted, each arm's mean is off by 2 * 0.3 because of its mix of strata.
    assert ignored - gap == pytest.approx(0.6 if controls_only else -1.2, abs=0.1)
    assert weighted.effects.loc["trial", "estimate"] == pytest.approx(1, abs=0.15)


def test_groups_that_the_formulas_omit_are_adjusted_for():
    rng, frames = np.random.default_rng(1), []
    for share in (0.2, 0.8):
        g, a = 1 * (rng.random((2, 2000)) < [[share], [0.5]])
        frames.append(pd.DataFrame({"G": g, "A": a, "Y": 3 * a * g + rng.normal(size=2000)}))
    result = mechtest.against_trial(
        "A ~ 1", "Y ~ A", trial=frames[0], observational=frames[1], groups="G"
    )
    assert result.falsified
    np.testing.assert_allclose(result.subgroups[["trial", "gap"]], [[0, 0], [3, 0]], atol=0.3)


@pytest.mark.parametrize("method", ["adaptive", "mmr", "mmr-absolute", "ate", "gate"])
def test_external_controls_are_compared_on_outcomes(method):
    made = simulate.trial(pure_noise=True, n_observational=800, rng=6)
    controls = made.observational.query("A == 0")
    test = partial(on, made, method=method, groups="X5")
    assert abs(test(observational=controls).effects.loc["gap", "estimate"]) < 0.3
    shifted = test(observational=controls.assign(Y=controls["Y"] + 1))
    assert shifted.falsified
    assert shifted.effects.loc["gap", "estimate"] == pytest.approx(1, abs=0.3)
    assert shifted.effects["pvalue"].isna().tolist() == [True, True, False]
    assert shifted.lost == {"the trial's other arm": made.trial["A"].sum()}


def test_controls_may_have_either_label(run, study):
    named = both(study, lambda frame: frame.assign(A=frame["A"].map({0: "placebo", 1: "drug"})))
    result = run(trial=named["trial"], observational=named["observational"].query("A == 'placebo'"))
    assert_same(result, run(observational=study.observational.query("A == 0")))
    assert_same(result, run(**both(study, lambda frame: frame.query("A == 0"))))


@pytest.mark.parametrize("method", ["adaptive", "ate"])
def test_a_trial_without_events_is_no_evidence_where_few_were_expected(method):
    rng = np.random.default_rng(0)
    trial = pd.DataFrame({"X": rng.normal(size=100), "A": 0, "Y": 0})
    cohort = pd.DataFrame({"X": rng.normal(size=20_000), "A": 0, "Y": np.arange(20_000) < 200})
    test = mechtest.against_trial(
        "A ~ X", "Y ~ X", trial=trial, observational=cohort, method=method
    )
    assert not test.falsified


def test_published_methods_warn_of_poor_overlap():
    made = simulate.trial(poor_overlap=True)
    with pytest.warns(MechtestWarning, match="Overlap is poor"):
        on(made, method="ate")
    assert "less weight" in on(made).notes[0]
    assert not on(simulate.trial()).notes


def test_cps_controls_differ_from_those_of_nsw():
    covariates = "age + educ + black + hisp + marr + nodegree + re74 + re75"
    result = mechtest.against_trial(
        f"treat ~ {covariates}",
        f"re78 ~ {covariates}",
        trial=causaldata.nsw_mixtape.load_pandas().data,
        observational=causaldata.cps_mixtape.load_pandas().data,
        groups="~ I(re75 > 0)",
    )
    assert result.falsified
    assert result.subgroups.loc["True", "low"] > 0
    effective = result.overlap.loc["trial", "effective"].item()
    assert f"{effective:.0f} effective rows of the trial's 260" in result.notes[-1]


def test_a_list_of_groups_may_hold_a_formula(run):
    listed, crossed = run(groups=["X5", "~ I(X1 > 0)"]), run(groups="~ C(X5) + I(X1 > 0)")
    pd.testing.assert_frame_equal(listed.subgroups, crossed.subgroups)
