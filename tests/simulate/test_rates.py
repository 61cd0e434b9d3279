import numpy as np
import pytest
from scipy import stats

from mechtest import MechtestError
from mechtest.simulate import rejection_rate


def normal_mean(rng, shift=0.0):
    return np.random.default_rng(rng).normal(shift)


def z_test(study, rng):
    return stats.norm.sf(study)


def test_it_finds_a_known_power_with_an_exact_interval():
    power = rejection_rate(lambda rng: normal_mean(rng, 1.5), z_test, n_studies=2000, alpha=0.1)
    assert power.low < stats.norm.sf(stats.norm.isf(0.1) - 1.5) < power.high
    exact = stats.binomtest(round(2000 * power.rate), 2000).proportion_ci()
    assert (power.low, power.high) == pytest.approx(tuple(exact))


@pytest.mark.parametrize(("pvalue", "limits"), [(1.0, (0, 0.3085)), (0.05, (0.6915, 1))])
def test_the_interval_when_none_or_all_reject(pvalue, limits):
    found = rejection_rate(normal_mean, lambda study, rng: pvalue, n_studies=10)
    assert (found.low, found.high) == pytest.approx(limits, abs=1e-4)


def test_processes_and_length_do_not_change_the_studies():
    def run(**options):
        return rejection_rate(
            lambda rng: rng % 997, lambda s, rng: (s + rng % 997) / 2000, **options
        )

    serial = run(n_studies=30).pvalues
    np.testing.assert_array_equal(run(n_studies=20, n_jobs=2).pvalues, serial[:20])
    assert not np.array_equal(run(n_studies=30, rng=1).pvalues, serial)


def test_a_missing_pvalue_is_not_counted_as_a_pass():
    with pytest.raises(MechtestError, match="not a p-value") as caught:
        rejection_rate(normal_mean, lambda study, rng: np.nan)
    assert "rng=" in caught.value.__notes__[0]
