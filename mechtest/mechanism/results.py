"""The result of `mechtest.fit`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from mechtest.arrays import Floats
from mechtest.glm.environments import Coefficients
from mechtest.mechanism.dependence import Verdict
from mechtest.mechanism.evidence import Evidence, Side
from mechtest.mechanism.setting import OK, SEPARATED, Setting
from mechtest.mechanism.summary import report
from mechtest.report.document import Report
from mechtest.report.result import TestResult
from mechtest.resampling import check_alpha

MODELS = ("treatment", "outcome")


class PlainFits:
    """One model's fit in each environment, made on first use, after which the rows are let go."""

    def __init__(self, make: Callable[[], Coefficients] | Coefficients, can_separate: bool = False):
        self._source = make
        self.can_separate = can_separate

    def get(self) -> Coefficients:
        if callable(self._source):
            self._source = self._source()
        return self._source


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MechanismResult(TestResult):
    """The test of independent mechanisms on one study.

    Attributes
    ----------
    pvalue : float
        The p-value to report. For the default method it covers both rows of ``tests``.
    statistic : float
        The first statistic in ``tests``. For the default method that is the omnibus statistic,
        as a multiple of its mean over permutations. It does not depend on ``rng``.
    null_distribution : ndarray
        The null draws of ``statistic``.
    falsified : bool
        Whether ``pvalue`` is at most ``alpha``.
    nobs, n_envs : int
        The rows and environments that were used.
    """

    n_envs: int
    _setting: Setting
    _verdict: Verdict
    _fits: tuple[PlainFits, PlainFits]
    _evidence: Evidence | None = None

    @classmethod
    def of(
        cls, verdict: Verdict, setting: Setting, *, n_envs: int, **fields: Any
    ) -> MechanismResult:
        return cls(
            statistic=float(verdict.observed[0]),
            pvalue=max(verdict.pvalue, least_pvalue(n_envs)),
            null_distribution=verdict.draws[0],
            n_envs=n_envs,
            _setting=setting,
            _verdict=verdict,
            **fields,
        )

    @property
    def tests(self) -> pd.DataFrame:
        """Each component statistic with its own p-value, which does not allow for the others."""
        verdict = self._verdict
        pvalues = np.maximum(verdict.pvalues, least_pvalue(self.n_envs))
        index = pd.Index(verdict.names, name="test")
        return pd.DataFrame({"statistic": verdict.observed, "pvalue": pvalues}, index=index)

    @property
    def threshold(self) -> float:
        """The upper ``alpha`` quantile of ``null_distribution``."""
        return float(np.quantile(self._verdict.draws[0], 1 - self.alpha))

    @property
    def environments(self) -> pd.DataFrame:
        """Each environment's rows, treated, events and status.

        ``treated`` and ``events`` are NaN where the response is neither binary nor a count.
        """
        table = self._setting.environments.copy()
        for fits in self._fits:
            if fits.can_separate:
                status = table["status"]
                flagged = fits.get().separated & ~status.str.contains(SEPARATED, regex=False)
                table.loc[flagged, "status"] = [
                    SEPARATED if old == OK else f"{old}; {SEPARATED}" for old in status[flagged]
                ]
        return table

    @property
    def params_a(self) -> pd.DataFrame:
        """The treatment model's plain fit in each environment; NaN where it is not estimable."""
        return self._by_environment(0, self._fits[0].get().params)

    @property
    def params_y(self) -> pd.DataFrame:
        """The outcome model's plain fit in each environment; NaN where it is not estimable."""
        return self._by_environment(1, self._fits[1].get().params)

    @property
    def bse_a(self) -> pd.DataFrame:
        """The standard errors of `params_a`."""
        return self._by_environment(0, self._fits[0].get().bse)

    @property
    def bse_y(self) -> pd.DataFrame:
        """The standard errors of `params_y`."""
        return self._by_environment(1, self._fits[1].get().bse)

    def _columns(self, side: int) -> pd.Index:
        return pd.Index((self._setting.treatment, self._setting.outcome)[side].columns, name="term")

    def _by_environment(self, side: int, values: Floats) -> pd.DataFrame:
        index = self._setting.environments.index.copy()
        return pd.DataFrame(values, index=index, columns=self._columns(side), copy=True)

    def conf_int(self, alpha: float | None = None) -> pd.DataFrame:
        """Confidence limits for every environment's coefficients.

        Parameters
        ----------
        alpha : float, optional
            One less the coverage. By default, the level of the test.

        Returns
        -------
        DataFrame
            ``low`` and ``high``, indexed by model, environment and term.
        """
        return self.tidy(alpha).set_index(["model", "environment", "term"])[["low", "high"]]

    def tidy(self, alpha: float | None = None) -> pd.DataFrame:
        """Every environment's coefficients, one in each row.

        Parameters
        ----------
        alpha : float, optional
            One less the coverage of the limits. By default, the level of the test.

        Returns
        -------
        DataFrame
            With ``model``, ``environment``, ``term``, ``estimate``, ``std_error``, ``low``,
            ``high``, and ``firth``, which marks fits that were penalised because of separation.
        """
        upper = 1 - (self.alpha if alpha is None else check_alpha(alpha)) / 2
        labels, parts = self._setting.environments.index.to_flat_index(), []
        for side, model in enumerate(MODELS):
            fits, terms = self._fits[side].get(), self._columns(side)
            quantile = np.where(np.isfinite(fits.df), stdtrit(fits.df, upper), ndtri(upper))
            margin = quantile[:, None] * fits.bse
            columns = {
                "model": model,
                "environment": labels.repeat(len(terms)),
                "term": np.tile(terms, len(labels)),
                "estimate": fits.params.ravel(),
                "std_error": fits.bse.ravel(),
                "low": (fits.params - margin).ravel(),
                "high": (fits.params + margin).ravel(),
                "firth": fits.separated.repeat(len(terms)),
            }
            parts.append(pd.DataFrame(columns))
        return pd.concat(parts, ignore_index=True)

    @property
    def variation(self) -> pd.DataFrame:
        """How much each coefficient varies between environments, indexed by model and term.

        ``mean`` is the coefficient in an average environment, ``sd`` its standard deviation
        between them with sampling noise taken out, ``se`` the sampling error in a typical one,
        and ``real_share`` the share of the observed variance that is not noise.
        """
        return self._variation.copy()

    @cached_property
    def _variation(self) -> pd.DataFrame:
        if self._evidence is None:
            spreads = [_plain_spread(fits.get()) for fits in self._fits]
        else:
            sides = self._evidence.treatments, [self._evidence.outcome]
            spreads = [_pooled_spread(each) for each in sides]
        mean, between, noise = np.maximum(np.hstack(spreads), [[-np.inf], [0], [0]])
        index = pd.MultiIndex.from_tuples(
            [(model, term) for side, model in enumerate(MODELS) for term in self._columns(side)],
            names=["model", "term"],
        )
        share = between / np.maximum(between + noise, 1e-300)
        columns = {"mean": mean, "sd": between**0.5, "se": noise**0.5, "real_share": share}
        return pd.DataFrame(columns, index=index)

    @property
    def _can_reject(self) -> bool:
        return least_pvalue(self.n_envs) <= self.alpha

    def _report(self) -> Report:
        return report(self)


def least_pvalue(n_envs: int) -> float:
    """K environments can be matched in only K! ways, so no p-value is below 1/K!."""
    return 1 / math.factorial(min(n_envs, 20))


def _pooled_spread(sides: Sequence[Side]) -> Floats:
    """Each term's mean, true variance and sampling variance, from the random-effects fit."""
    parts = []
    for side in sides:
        fit, to_terms = side.between, side.to_terms
        covariances = fit.moment_covariance, fit.total_covariance - fit.covariance
        variances = [np.einsum("ij,ij->i", to_terms @ each, to_terms) for each in covariances]
        parts.append([to_terms @ (fit.mean + side.origin), *variances])
    return np.hstack(parts)


def _plain_spread(fits: Coefficients) -> Floats:
    """The same without weighting, over the environments that estimate every term."""
    complete = np.isfinite(fits.bse).all(axis=1)
    params, noise = fits.params[complete], (fits.bse[complete] ** 2).mean(axis=0)
    return np.array([params.mean(axis=0), params.var(axis=0, ddof=1) - noise, noise])
