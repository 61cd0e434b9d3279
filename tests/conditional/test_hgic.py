from functools import partial

import numpy as np
import pytest
from scipy import stats

import mechtest
from mechtest import DataError, OptionError, simulate


def run(study, **options):
    return mechtest.hgic(study.formula_a, study.formula_y, study.data, study.env, **options)


@pytest.mark.parametrize(("test", "n_studies"), [("pearson", 100), ("kernel", 40)])
def test_size_and_power(test, n_studies):
    def rate(n_studies, **options):
        generator = partial(simulate.polynomial, **options)
        tested = partial(run, test=test, n_resamples=99)
        return simulate.rejection_rate(generator, tested, n_studies=n_studies).rate

    assert rate(n_studies, n_envs=30, n_rows=10, transportable=False) <= 0.12
    assert rate(5, n_envs=150, n_rows=20, confounded=True) >= 0.8


@pytest.mark.parametrize("combine", ["fisher", "tippett", "stouffer"])
def test_the_statistic_is_scipys(combine):
    result = run(simulate.cohort(n_rows=30), combine=combine)
    expected = stats.combine_pvalues(
        result.rounds["pvalue"], combine, np.sqrt(result.rounds["n_envs"])
    )
    assert result.statistic == pytest.approx(expected.statistic)
    assert result.pvalue_if_independent == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("combine", ["fisher", "tippett", "stouffer"])
def test_every_combination_rejects_strong_confounding(combine):
    assert run(simulate.polynomial(n_envs=200, confounded=True), combine=combine).pvalue == 0.001


@pytest.mark.parametrize("test", ["pearson", "kernel"])
def test_a_single_pair_from_many_environments(test):
    study = simulate.polynomial(n_envs=600, n_rows=5)
    result = run(study, test=test, max_pairs=1)
    assert len(result.rounds) == 1
    assert (result.nobs, result.lost) == (1200, {"not paired": 1800})
    assert result.pvalue == pytest.approx(result.rounds["pvalue"][0], abs=0.08)


@pytest.mark.parametrize("test", ["pearson", "kernel"])
def test_rounds_without_an_event_are_counted_as_lost(test):
    study = simulate.cohort(n_envs=20, n_rows=30, outcome="binary", baseline=0.02)
    result = run(study, test=test)
    assert result.lost["round without variation"] > 0
    assert result.nobs + sum(result.lost.values()) == len(study.data)


def test_a_treatment_with_three_arms_needs_the_kernel():
    study = simulate.cohort(treatment="three-arm", n_rows=10)
    with pytest.raises(DataError, match="test='kernel'"):
        run(study)
    assert run(study, test="kernel").n_envs == 30


@pytest.mark.parametrize("test", ["pearson", "kernel"])
def test_no_covariates(test):
    data = simulate.polynomial(n_envs=150, n_rows=40, confounded=True).data
    data = data.assign(A=data["A"] - np.polyval(np.polyfit(data["X1"], data["A"], 1), data["X1"]))
    assert mechtest.hgic("A ~ 1", "Y ~ A", data, "env", test=test).falsified


def test_too_few_environments_is_an_error_that_says_how_many_it_takes():
    with pytest.raises(DataError, match=r"needs 16 environments .* there are 12"):
        run(simulate.cohort(n_envs=12))


@pytest.mark.parametrize(
    "options", [{"max_pairs": 0}, {"max_pairs": 1.5}, {"combine": "min"}, {"test": "glm"}]
)
def test_bad_options(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        run(simulate.polynomial(n_rows=4), **options)
