import math

import numpy as np
import pytest

import mechtest
from mechtest.resampling import min_p, shared_pvalues
from mechtest.simulate import cohort


def test_power_rises_from_the_level_of_the_test(result):
    rates = result.power([0, 0.1, 0.2, 0.4, 1])
    assert rates[0] == pytest.approx(0.05, abs=0.02)
    assert (np.diff(rates) > 0).all() and rates[-1] > 0.98
    assert result.power(0.2) == result.power(-0.2) == rates[2]
    assert isinstance(result.power(0.2), float)


def test_detectable_bias_inverts_power(result):
    for target in (0.5, 0.8):
        assert result.power(result.detectable_bias(target)) == pytest.approx(target, abs=0.015)


def test_more_environments_detect_less_bias(result):
    assert result.power(0.1, n_envs=80) > result.power(0.1) + 0.2
    assert result.power(10, n_envs=3) == 0
    assert result.detectable_bias(n_envs=3) == math.inf


def test_it_matches_the_rejection_rate_and_is_not_observed_power():
    def fit(seed, strength):
        options = {"n_envs": 20, "n_rows": 80, "strength": strength, "rng": seed}
        return cohort(confounded=True, **options).fit(n_resamples=199)

    clean, weak, strong = ([fit(i, s) for i in range(n)] for s, n in ((0, 10), (0.4, 150), (1, 10)))
    bias = np.mean([w.bias().usual - c.bias().usual for c, w in zip(clean, weak, strict=False)])
    predicted = np.mean([each.power(bias) for each in clean])
    assert predicted == pytest.approx(np.mean([each.falsified for each in weak]), abs=0.12)
    assert np.mean([each.falsified for each in strong]) > 0.8
    assert np.mean([each.power(0) for each in strong]) == pytest.approx(0.05, abs=0.015)


def test_it_follows_the_units(study, result):
    data = study.data.assign(dose=study.data["dose"] / 10)
    changed = mechtest.fit(study.formula_a, study.formula_y, data, "state", n_resamples=9)
    assert changed.power(2.0) == pytest.approx(result.power(0.2), abs=0.05)


def test_shared_pvalues_are_those_of_the_test():
    rng = np.random.default_rng(0)
    observed, draws = rng.chisquare(1, (2, 30)) * 2, rng.chisquare(1, (2, 2000))
    expected = [min_p(each, draws) for each in observed.T]
    assert shared_pvalues(observed, draws) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("bias", [math.nan, "0.2", None, [[0.1]], [0.1, math.inf]])
def test_a_bad_bias_is_refused(result, bias):
    with pytest.raises(mechtest.OptionError, match="bias must be"):
        result.power(bias)


@pytest.mark.parametrize("options", [{"n_envs": 1}, {"n_envs": 2.5}, {"power": 80}, {"power": 0}])
def test_a_bad_plan_is_refused(result, options):
    with pytest.raises(mechtest.OptionError, match=next(iter(options))):
        result.detectable_bias(**options)


def test_an_enormous_plan_is_refused(result):
    with pytest.raises(mechtest.MechtestError, match="limit"):
        result.power(0.1, n_envs=10**9)
