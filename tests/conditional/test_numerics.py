"""The fast forms against slow, literal ones."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

from mechtest.conditional.kci import partial_covariance
from mechtest.conditional.pairs import Rounds, combine_rounds, pair_rows, pearson_rounds
from mechtest.conditional.products import MAX_GROUPS, indicators, product_sum
from mechtest.kernels import Smoother, kernel_features


def kci_by_features(x, y, z, landmarks, ridge):
    left, right, given = (kernel_features(v, landmarks, 1.5) for v in (np.hstack([x, z / 2]), y, z))
    smoother = Smoother.unpenalised(np.ones((len(x), 1))).with_shrunk(given)
    return partial_covariance(left, right, smoother, ridge)


def dependent_on_z(n):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(n, 2))
    return rng.normal(np.sin(z[:, :1])), rng.normal(z[:, :1] * z[:, 1:]), z


@pytest.mark.parametrize("ridge", [1e-3, 1.0])
def test_exact_kci_is_the_trace_of_zhang_et_al(ridge):
    n = 120
    x, y, z = dependent_on_z(n)
    centre = np.eye(n) - 1 / n
    kx, ky, kz = (
        centre @ np.exp(-cdist(v, v, "sqeuclidean") / 4.5) @ centre
        for v in (np.hstack([x, z / 2]), y, z)
    )
    residual = ridge * np.linalg.inv(kz + ridge * np.eye(n))
    expected = np.trace(residual @ kx @ residual @ residual @ ky @ residual)
    assert kci_by_features(x, y, z, n, ridge).statistic == pytest.approx(expected, rel=2e-4)


def test_low_rank_kci_is_close_to_exact():
    x, y, z = dependent_on_z(600)
    exact, low = (kci_by_features(x, y, z, landmarks, 0.1) for landmarks in (600, 60))
    assert low.statistic == pytest.approx(exact.statistic, rel=0.03)
    assert low.tail(low.statistic) == pytest.approx(exact.tail(exact.statistic), abs=0.03)


@pytest.mark.parametrize("n", [50, 1003])
@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_flips_are_those_of_the_rows_products(n, width, is_sparse):
    rng = np.random.default_rng(1)
    left, basis, fit = (rng.normal(size=shape) for shape in [(n, 3), (n, 4), (4, width)])
    right = indicators(np.arange(n) % width) if is_sparse else rng.normal(size=(n, width))
    products = np.einsum("ia,ib->iab", left, right - basis @ fit).reshape(n, -1)
    groups = np.array([products[g::MAX_GROUPS].sum(axis=0) for g in range(min(n, MAX_GROUPS))])
    flips = rng.choice([-1.0, 1.0], (5, len(groups)))
    expected = ((flips @ groups) ** 2).sum(axis=1) - (groups**2).sum() + (products**2).sum()
    np.testing.assert_allclose(product_sum(0.0, left, right, basis, fit).draws(flips), expected)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 14), min_size=3, max_size=9), st.none() | st.integers(1, 4))
def test_pairs_are_disjoint_and_share_an_environment(sizes, max_pairs):
    rng = np.random.default_rng(0)
    env = np.repeat(np.arange(len(sizes)), sizes)
    batches = pair_rows(rng.permutation(len(env)), env, rng.permutation(len(sizes)), 3, max_pairs)
    rounds = [pairs for batch in batches for pairs in batch.swapaxes(0, 1)]
    assert len(rounds) == min(sorted(sizes)[-3] // 2, max_pairs or 99)
    used = [row for pairs in rounds for row in pairs.ravel()]
    assert len(used) == len(set(used))
    for taken, (first, second) in enumerate(rounds, 1):
        assert env[first].tolist() == env[second].tolist()
        assert sorted(env[first]) == [s for s, size in enumerate(sizes) if size >= 2 * taken]
        # A flip belongs to a position, so each environment has to keep its own.
        assert env[first].tolist() == env[rounds[0][0]][: len(first)].tolist()


def test_pearson_rounds_are_fishers_z_and_a_wild_bootstrap():
    rng = np.random.default_rng(2)
    y, a, x, w = rng.normal(size=(4, 120))
    batch, flips = rng.permutation(120).reshape(2, 3, 20), rng.choice([-1.0, 1.0], (1, 20))
    redundant = np.column_stack([x, a, x - a])
    (rounds,) = pearson_rounds([batch], y, a, (redundant, w[:, None]), flips)
    for pvalues, first, second in zip(rounds.pvalues, *batch, strict=True):
        design = np.column_stack([np.ones(20), x[first], a[first], w[second]])
        fit = sm.OLS(y[first], design).fit()
        flipped = flips[0] * fit.resid / np.sqrt(1 - fit.get_influence().hat_matrix_diag)
        for pvalue, outcome in zip(pvalues, (y[first], flipped), strict=True):
            residuals = (sm.OLS(values, design).fit().resid for values in (outcome, a[second]))
            z = np.arctanh(stats.pearsonr(*residuals).statistic) * np.sqrt(20 - 3 - 3)
            assert pvalue == pytest.approx(2 * stats.norm.sf(abs(z)))


@pytest.mark.parametrize("method", ["fisher", "tippett", "stouffer"])
def test_batches_combine_as_scipy_combines_the_whole(method):
    pvalues = np.random.default_rng(3).random((5, 4))
    combined = combine_rounds([Rounds(30, pvalues[:2]), Rounds(12, pvalues[2:])], method)
    weights = np.sqrt([30, 30, 12, 12, 12])
    expected = [stats.combine_pvalues(column, method, weights) for column in pvalues.T]
    np.testing.assert_allclose(combined.statistics, [each.statistic for each in expected])
    assert combined.pvalue_if_independent == pytest.approx(expected[0].pvalue)
