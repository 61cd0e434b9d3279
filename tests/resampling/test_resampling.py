import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mechtest import OptionError
from mechtest.resampling import (
    PermutedProducts,
    bootstrap_counts,
    check_alpha,
    check_resamples,
    generator,
    min_p,
    signs,
    tail_share,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 40), st.integers(1, 30))
def test_min_p_is_the_literal_rule_with_ties(seed, n_statistics, n_draws, n_values):
    values = np.random.default_rng(seed).integers(n_values, size=(n_statistics, n_draws + 1)) * 0.1
    shares = (values[:, None, :] >= values[:, :, None]).mean(axis=2).min(axis=0)
    assert min_p(values[:, 0], values[:, 1:]) == pytest.approx(np.mean(shares <= shares[0]))


def test_rounding_does_not_break_a_tie():
    assert tail_share(0.1 + 0.2, np.array([0.3, 0.0, 0.0])) == 0.5


def draws_of(grid, left, right):
    return np.concatenate(list(grid.batches(left, right)), axis=-1)


@pytest.mark.parametrize("n_resamples", [1, 7, 399, 1000])
def test_every_draw_is_a_permutation(n_resamples):
    grid = PermutedProducts(np.random.default_rng(0), 9, n_resamples)
    draws = draws_of(grid, np.eye(9), np.eye(9))
    assert draws.shape == (9, 9, n_resamples)
    assert (draws.sum(axis=0) == 1).all()
    assert (draws.sum(axis=1) == 1).all()
    assert not (draws[..., 0] == np.eye(9)).all()


def test_few_rows_use_every_order_equally_often():
    left, right = np.random.default_rng(0).normal(size=(2, 4, 1))
    draws = draws_of(PermutedProducts(np.random.default_rng(0), 4, 80), left, right)
    every = [(right[list(order)] * left).sum() for order in itertools.permutations(range(4))]
    np.testing.assert_allclose(np.sort(draws.ravel()), np.sort(every * 3))


def test_crossed_shuffles_are_as_precise_as_separate_ones():
    rng = np.random.default_rng(1)
    left, right = rng.normal(size=(2, 12, 1))
    shares = [
        np.mean(draws_of(PermutedProducts(rng, 12, 399), left, right) > 4) for _ in range(1000)
    ]
    share = np.mean(shares)
    assert np.var(shares) == pytest.approx(share * (1 - share) / 399, rel=0.15)


def test_crossed_shuffles_give_uniform_pvalues():
    rng = np.random.default_rng(2)
    pvalues = []
    for _ in range(2000):
        left, right = rng.lognormal(size=(2, 10, 1))
        draws = draws_of(PermutedProducts(rng, 10, 24), left, right).ravel()
        pvalues.append(round(25 * tail_share((left * right).sum(), draws).item()))
    assert stats.chisquare(np.bincount(pvalues)[1:]).pvalue > 0.01


@pytest.mark.parametrize("freq_weights", [None, np.array([1.0, 2, 3, 4, 10])])
def test_bootstrap_counts_are_multinomial(freq_weights):
    counts = bootstrap_counts(np.random.default_rng(0), 20_000, 5, freq_weights)
    expected = np.ones(5) if freq_weights is None else freq_weights
    assert (counts.sum(axis=1) == expected.sum()).all()
    np.testing.assert_allclose(counts.mean(axis=0), expected, rtol=0.03)
    np.testing.assert_allclose(counts.var(axis=0), expected * (1 - expected / expected.sum()), 0.06)


def test_signs_are_fair():
    drawn = signs(np.random.default_rng(0), 999, 101)
    assert set(np.unique(drawn)) == {-1, 1}
    assert abs(drawn.mean()) < 0.01


@pytest.mark.parametrize("bad", [0, -1, 2.5, "many", True, 10**9])
def test_bad_options_are_refused(bad):
    with pytest.raises(OptionError, match="n_resamples"):
        check_resamples(bad, 9)
    with pytest.raises(OptionError, match="alpha"):
        check_alpha(bad)
    with pytest.raises(OptionError, match="rng"):
        generator("seed")


@pytest.mark.parametrize(("n", "n_resamples"), [(4, 99), (30, 399), (3000, 9999)])
def test_totals_are_the_traces_of_the_same_draws(n, n_resamples):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, n, 3))
    grid = PermutedProducts(rng, n, n_resamples)
    traces = np.hstack([np.einsum("iib->b", batch) for batch in grid.batches(left, right)])
    np.testing.assert_allclose(grid.totals(left, right), traces, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_a_handicap_multiplies_a_statistics_share(seed):
    values = np.random.default_rng(seed).chisquare(1, (2, 60))
    shares = (values[:, None, :] >= values[:, :, None]).sum(axis=2)
    least = np.minimum(2 * shares[0], shares[1])
    found = min_p(values[:, 0], values[:, 1:], handicaps=np.array([2, 1]))
    assert found == pytest.approx(np.mean(least <= least[0]))
