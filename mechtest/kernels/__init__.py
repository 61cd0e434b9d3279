"""Gaussian kernels, and finite feature maps that stand for them."""

from mechtest.kernels.gaussian import NystromMap, gaussian_gram, median_bandwidth, spread_rows

__all__ = ["NystromMap", "gaussian_gram", "median_bandwidth", "spread_rows"]
