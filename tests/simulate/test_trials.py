import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from mechtest import DataError, OptionError
from mechtest.simulate import ihdp, trial


def differences(rows):
    means = rows.groupby(["A", "group"])["Y"].mean()
    return means[1] - means[0]


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"wrong_outcome": True, "study_shift": True, "skewed": True, "allocation": 2 / 3}, 0.06),
        ({"pure_noise": True, "heteroskedastic": True, "outcome_shift": 10}, 0.06),
        ({"outcome": "binary"}, 0.012),
        ({"outcome": "rare"}, 0.008),
    ],
)
def test_a_large_trial_finds_the_stated_effects(options, tolerance):
    simulated = trial(n_trial=200_000, **options)
    assert (differences(simulated.trial) - simulated.effects).abs().max() < tolerance
    assert not simulated.confounded


def test_effects_outside_the_trial_are_the_observational_populations():
    simulated = trial(restricted=True, wrong_selection=True, n_observational=100_000)
    rows = simulated.observational
    outside = (0.5 * (1 + rows["X1"]))[rows["X5"] == 0].groupby(rows["group"]).mean()
    assert set(outside.index).isdisjoint(simulated.trial["group"])
    np.testing.assert_allclose(simulated.effects[outside.index], outside, atol=0.005)


@pytest.mark.parametrize(
    ("shape", "expression"),
    [
        ("constant", "1 + 0 * X1"),
        ("subgroup", "(X1 > 0) * X5"),
        ("tail", "X2 > 1"),
        ("linear", "X3"),
        ("quadratic", "X3**2 - 1"),
    ],
)
def test_bias_reaches_only_the_treated_of_its_own_study(shape, expression):
    valid, biased = trial(bias=[0, 0]), trial(bias=[0, 0.4], shape=shape)
    assert valid.trial.equals(biased.trial) and valid.observational.equals(biased.observational)
    rows = biased.studies[1]
    added = rows["Y"] - valid.studies[1]["Y"]
    np.testing.assert_allclose(added, 0.4 * rows["A"] * rows.eval(expression), atol=1e-12)
    np.testing.assert_allclose(biased.gaps[1], 0.4 * biased.trial.eval(expression), atol=1e-12)


def test_treatment_follows_the_stated_model():
    rows = trial(poor_overlap=True, wrong_selection=True, n_observational=40_000).observational
    fit = smf.logit("A ~ X1 + X3 + I(X2**2 - 1)", rows).fit(disp=0)
    np.testing.assert_allclose(fit.params, [0, 1.5, -1.5, 0.7], atol=0.1)
    np.testing.assert_allclose(
        [rows.X1.mean(), rows.X1.std(), rows.X2.mean()], [1.5, 0.6, 1.5], atol=0.02
    )


@pytest.mark.parametrize(
    "options",
    [{"bias": []}, {"allocation": 1}, {"shape": "flat"}, {"skewed": True, "outcome": "rare"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        trial(**options)


@pytest.fixture
def infants():
    rng = np.random.default_rng(2)
    continuous = "bw b.head preterm birth.o nnhealth momage"
    binary = (
        "sex twin b.marr mom.lths mom.hs mom.scoll cig first booze drugs work.dur prenatal "
        "ark ein har mia pen tex was momwhite momblack"
    )
    columns = {name: rng.normal(1900, 400, 300) for name in continuous.split()}
    return pd.DataFrame(columns | {name: rng.integers(0, 2, 300) for name in binary.split()})


def test_ihdp_trial_finds_the_stated_effects(infants):
    simulated = ihdp(infants, n_trial=200_000, n_hidden=0)
    found = differences(simulated.trial)
    assert list(found.index) == ["heavy, married", "light, married"]
    np.testing.assert_allclose(found, simulated.effects[found.index], atol=0.15)


def test_ihdp_studies_have_the_stated_bias(infants):
    # The same draws without the confounders' part isolate that part of the outcome.
    simulated, without = (ihdp(infants, n_observational=20_000, strength=s) for s in (1, 0))
    assert list(simulated.gaps.iloc[0] > 0) == [False, False, True, True, True]
    for position, rows in enumerate(simulated.studies):
        rows = rows.assign(part=rows["Y"] - without.studies[position]["Y"])
        fit = smf.ols("part ~ A + C1 + C2 + C3 + C4 + C5 + C6 + C7", rows).fit()
        assert fit.params["A"] == pytest.approx(simulated.gaps[position][0], abs=0.08)


def test_ihdp_names_what_it_lacks(infants):
    with pytest.raises(DataError, match="cig"):
        ihdp(infants.drop(columns="cig"))
    with pytest.raises(DataError, match="grams"):
        ihdp(infants.assign(bw=infants["bw"] / 1000))
