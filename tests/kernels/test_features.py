import numpy as np
import pytest
from scipy import stats

from mechtest import DataError
from mechtest.design.study import Variable
from mechtest.kernels import Smoother, embed, leading_features


def test_ranked_coordinates_are_normal_scores_with_ties_shared():
    values = np.random.default_rng(0).poisson(3, 50).astype(float)
    expected = stats.zscore(stats.norm.ppf(stats.rankdata(values) / 51))
    np.testing.assert_allclose(embed([Variable("x", values)], ranked=True)[:, 0], expected)


@pytest.mark.parametrize("levels", ["ab", "abc"])
def test_levels_are_equally_far_apart(levels):
    codes = np.r_[np.arange(len(levels)), np.zeros(20)]
    points = embed([Variable("x", codes, tuple(levels))], ranked=False)[: len(levels)]
    np.testing.assert_allclose(np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1), 2)


def test_an_identifier_is_refused():
    with pytest.raises(DataError, match="id has 300 levels"):
        embed([Variable("id", np.arange(300.0), tuple(map(str, range(300))))], ranked=True)


def test_leading_features_are_new_orthonormal_and_follow_a_wave():
    x = np.random.default_rng(0).normal(size=500)
    features = leading_features([Variable("x", x)], x[:, None], 8)
    design = np.column_stack([np.ones(500), stats.zscore(x), features])
    np.testing.assert_allclose(design.T @ design / 500, np.eye(10), atol=1e-7)
    wave = np.cos(2 * x)
    assert (wave - design @ (design.T @ wave) / 500).std() < 0.15


def test_the_smoother_is_ridge_regression_with_a_ridge_near_the_true_one():
    rng = np.random.default_rng(0)
    free, shrunk = rng.normal(size=(300, 2)), rng.normal(size=(300, 60))
    target = rng.normal(3 * free[:, :1] + shrunk @ rng.normal(0, 0.2, (60, 1)))
    smoother = Smoother.unpenalised(free).with_shrunk(shrunk.copy())
    design, penalty = np.hstack([free, shrunk]), np.diag([0, 0] + [25] * 60)
    hat = design @ np.linalg.solve(design.T @ design + penalty, design.T)
    shares, _ = smoother.fit(target, 25)
    np.testing.assert_allclose(smoother.residuals(target, shares), target - hat @ target)
    spread = np.linalg.norm(np.eye(300) - hat, axis=1)
    np.testing.assert_allclose(smoother.residual_spread(shares)[:, 0], spread)
    assert smoother.fit(target)[0].sum() == pytest.approx(np.trace(hat), abs=4)
    assert smoother.fit(target, least_df=61)[0].sum() >= 61
