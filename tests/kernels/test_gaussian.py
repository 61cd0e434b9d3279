import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mechtest.kernels import NystromMap, gaussian_gram, median_bandwidth


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 99), st.integers(1, 4), st.floats(0.3, 5), st.sampled_from([0, 1e6]))
def test_gram_is_the_formula_wherever_the_origin_is(seed, columns, bandwidth, origin):
    rng = np.random.default_rng(seed)
    points, others = rng.normal(origin, 1, (20, columns)), rng.normal(origin, 1, (7, columns))
    expected = np.exp(-cdist(points, others, "sqeuclidean") / (2 * bandwidth**2))
    np.testing.assert_allclose(gaussian_gram(points, others, bandwidth), expected, atol=1e-8)


def test_median_bandwidth_leaves_out_equal_rows():
    assert median_bandwidth(np.array([[0.0]] * 9 + [[3.0]])) == 3
    assert median_bandwidth(np.ones((5, 2))) == 1
    points = np.random.default_rng(0).normal(size=(5000, 1))
    assert median_bandwidth(points) == pytest.approx(0.6745 * np.sqrt(2), rel=0.1)


def test_features_give_the_kernel_at_repeated_landmarks():
    points = np.random.default_rng(0).normal(size=(60, 2)).repeat(2, axis=0)
    features = NystromMap.from_landmarks(points, 1.0)(points)
    assert features.shape[1] <= 60
    np.testing.assert_allclose(features @ features.T, gaussian_gram(points, points, 1), atol=1e-7)


def test_features_approximate_the_kernel_away_from_the_landmarks():
    points = np.random.default_rng(0).normal(size=(2500, 2))
    features = NystromMap.from_landmarks(points[:100], 1.5)(points)[-200:]
    error = features @ features.T - gaussian_gram(points[-200:], points[-200:], 1.5)
    assert np.abs(error).mean() < 1e-4
