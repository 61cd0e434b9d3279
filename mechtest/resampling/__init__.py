"""Random draws and the p-values that come from them. Nothing here knows what is being tested."""

from mechtest.resampling.draws import bootstrap_counts, permutations, signs
from mechtest.resampling.options import check_alpha, check_resamples, generator
from mechtest.resampling.permuted import PermutedProducts
from mechtest.resampling.pvalues import min_p, tail_share

__all__ = [
    "PermutedProducts",
    "bootstrap_counts",
    "check_alpha",
    "check_resamples",
    "generator",
    "min_p",
    "permutations",
    "signs",
    "tail_share",
]
