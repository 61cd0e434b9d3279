"""The test without each environment in turn."""

from __future__ import annotations

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.errors import DataError
from mechtest.glm.linalg import row_blocks, symmetric_power
from mechtest.mechanism.dependence import Verdict
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.sides import Mechanism
from mechtest.resampling import shared_pvalues

ALWAYS_REFITTED = 5
# All refits together may cost this much, in environments times cubed columns: about a second.
_BUDGET = 1.5e9
_LEAST_COLUMNS = 40  # below this a refit's time is overhead
_TRAITS_COST = 3


def screen(evidence: Evidence, verdict: Verdict) -> tuple[Floats, Ints]:
    """Approximate p-values, and the environments in order of how much evidence they carry.

    The scores are held fixed, so dropping an environment takes its own term from each sum.
    """
    test = evidence.dependence
    x, r = test.treatment, test.outcome - test.outcome.mean(axis=0)
    count = len(x)
    recentred = count / (count - 1)
    parts = [
        test.omnibus(test.observed[..., None] - recentred * r[rows].T[:, None] * x[rows].T)
        for rows in row_blocks(count, test.observed.size)
    ]
    shrinkage = np.full(count, (count - 1) / (count - 2))
    for table in (x, r * test.outcome_weights):
        squares = (table**2).sum(axis=1)
        shrinkage *= np.maximum(1 - recentred * squares / max(squares.sum(), 1e-300), 1e-6)
    statistics = (np.hstack(parts) / test.omnibus_mean() / shrinkage)[None]
    if (directed := test.directed) is not None:
        terms, variances = recentred * directed.terms, recentred * directed.variances
        sums = (directed.terms.sum(axis=1) - directed.sampling)[:, None] - terms
        total = directed.variances.sum(axis=1, keepdims=True)
        left = directed.statistic(sums, np.maximum(total - variances, 1e-6 * total))
        statistics = np.vstack([statistics, left / test.directed_scale])
    critical = np.maximum(np.quantile(verdict.draws, 0.95, axis=1, keepdims=True), 1e-300)
    order = np.argsort((statistics / critical).max(axis=0))
    return shared_pvalues(statistics, verdict.draws, test.handicaps), order


def affordable(evidence: Evidence) -> int:
    """How many environments are refitted. It depends on sizes alone, so that calls agree."""
    widths = [
        side.products.grams.shape[1] if isinstance(side, Mechanism) else len(side.term_names)
        for side in (*evidence.treatments, evidence.outcome)
    ]
    cost = len(evidence.outcome.estimates) * sum(max(w, _LEAST_COLUMNS) ** 3 for w in widths)
    cost *= 1 if evidence.traits is None else _TRAITS_COST
    return max(int(_BUDGET / cost), ALWAYS_REFITTED)


def refit(evidence: Evidence, env: int, n_resamples: int) -> float:
    """The p-value without one environment, or NaN if the models cannot be fitted without it."""
    others = np.arange(len(evidence.outcome.estimates)) != env
    for side in (*evidence.treatments, evidence.outcome):
        if symmetric_power(side.precision[others].sum(axis=0), 1)[1] < len(side.term_names):
            return np.nan
    try:
        fewer = evidence.select(others)
        if fewer.traits is not None and fewer.traits.df < 1:
            return np.nan
        test = fewer.dependence
    except DataError:
        return np.nan
    return test.test(np.random.default_rng(0), n_resamples).pvalue
