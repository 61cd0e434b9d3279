"""The result of `mechtest.fit`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from mechtest.arrays import Bools, Floats
from mechtest.glm.environments import Coefficients
from mechtest.mechanism.dependence import Verdict
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.interpret.describe import paragraph
from mechtest.mechanism.interpret.findings import Findings
from mechtest.mechanism.interpret.plots import Kind, draw
from mechtest.mechanism.interpret.terms import Points, plain_spread, pooled_spread, variation_table
from mechtest.mechanism.interpret.verbs import Interpretable
from mechtest.mechanism.setting import OK, SEPARATED, Setting
from mechtest.mechanism.summary import report
from mechtest.report.document import Report
from mechtest.report.result import TestResult
from mechtest.resampling import check_alpha, least_pvalue

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MODELS = ("treatment", "outcome")
FEWEST_ROWS = 5  # for an environment's own counts and coefficients to be saved
_TELLING = "none treated|all treated|no events|only events"


class PlainFits:
    """One model's fit in each environment, made on first use, after which the rows are let go."""

    def __init__(self, make: Callable[[], Coefficients] | Coefficients, can_separate: bool = False):
        self._source = make
        self.can_separate = can_separate

    def get(self) -> Coefficients:
        if callable(self._source):
            self._source = self._source()
        return self._source

    def without(self, environments: Bools) -> PlainFits:
        fits = self.get()
        blanked = Points(fits.params, fits.bse).without(environments)
        return PlainFits(
            replace(fits, params=blanked.estimates, bse=blanked.errors), self.can_separate
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MechanismResult(TestResult, Interpretable):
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
    _quiet: bool = False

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
    def _floor(self) -> str:
        floor = super()._floor
        if not floor and self.pvalue <= least_pvalue(self.n_envs):
            return f"the smallest that {self.n_envs} environments can give"
        return floor

    @cached_property
    def _findings(self) -> Findings:
        return Findings(
            self._evidence, self._setting, self._verdict, self.method, self.alpha, self._quiet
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
        return pd.Index(
            (self._setting.treatment, self._setting.outcome)[side].own_columns, name="term"
        )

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
        and ``real_share`` the share of the observed variance that is not noise. An intercept is
        read at covariates of zero, as in `params_a` and `params_y`.
        """
        return self._variation.copy()

    @cached_property
    def _variation(self) -> pd.DataFrame:
        if self._evidence is None:
            spreads = [plain_spread(fits.get(), self._withheld) for fits in self._fits]
        else:
            plain = self._evidence.unweighted or self._evidence
            sides = plain.treatments, [plain.outcome]
            spreads = [pooled_spread(each) for each in sides]
        return variation_table(spreads, self._setting)

    def describe(self) -> str:
        """A paragraph for a paper, on what was done and what was found."""
        return paragraph(self)

    def plot(
        self,
        kind: Kind = "coefficients",
        *,
        ax: Axes | None = None,
        pair: tuple[str, str] | None = None,
        term: str | None = None,
        model: Literal["treatment", "outcome"] | None = None,
        test: str | None = None,
        n_envs: int | None = None,
    ) -> Axes:
        """Draw the result. It needs matplotlib.

        Parameters
        ----------
        kind : {"coefficients", "null", "forest", "pairs", "leave_one_out", "power"}
            A treatment coefficient against an outcome coefficient, by environment; the null
            draws, with the observed statistic; one term in every environment; a heat map of
            `pairs`; the p-values of `leave_one_out`; or the curve of `power`.
        ax : Axes, optional
            Where to draw. By default, a new figure.
        pair : (str, str), optional
            For "coefficients", the treatment term and the outcome term. By default, the
            strongest pair.
        term, model : str, optional
            For "forest". By default, the treatment's term in the outcome model.
        test : str, optional
            For "null", a row of `tests`. By default, the first.
        n_envs : int, optional
            For "power", the size of a planned study.

        Returns
        -------
        Axes
        """
        return draw(self, kind, ax, pair=pair, term=term, model=model, test=test, n_envs=n_envs)

    def remove_data(self) -> Self:
        """Drop the rows, and whatever would give one away, so that the result can be shared.

        The summary, `bias`, `pairs`, `leave_one_out` and `check_shape` are worked out first, and
        stay. `power` and `detectable_bias` do not. An environment with under five rows, or whose
        fit passes through one of its rows, loses its coefficients and its counts of treated and
        events.

        Returns
        -------
        MechanismResult
            This result, which has been changed in place.
        """
        setting, fits, withheld = self._shareable()
        self.__dict__.update(
            _findings=self._findings.settled(setting, withheld),
            _variation=self._variation,
            _setting=setting,
            _fits=fits,
            _evidence=None,
        )
        return self

    @property
    def _withheld(self) -> Bools:
        """The environments whose own fits would expose a row."""
        withheld = (self._setting.environments["rows"] < FEWEST_ROWS).to_numpy()
        for fits in self._fits:
            withheld = withheld | fits.get().interpolates
        return withheld

    def _shareable(self) -> tuple[Setting, tuple[PlainFits, PlainFits], Bools]:
        """The setting and the fits without what would expose a row, and where that was."""
        table, withheld = self._setting.environments, self._withheld
        counts = {name: table[name].mask(withheld) for name in ("treated", "events")}
        # A status such as "only events" would tell each of those few rows' outcomes.
        vague = table["status"].str.replace(_TELLING, "too few rows", regex=True)
        status = table["status"].mask(table["rows"] < FEWEST_ROWS, vague)
        treatment, outcome = (fits.without(withheld) for fits in self._fits)
        setting = replace(self._setting, environments=table.assign(**counts, status=status))
        return setting, (treatment, outcome), withheld

    def _record(self) -> dict[str, Any]:
        setting, fits, withheld = self._shareable()
        shareable = replace(self, _setting=setting, _fits=fits)
        return {
            **TestResult._record(shareable),
            "n_envs": self.n_envs,
            "n_resamples": self._verdict.draws.shape[1],
            "env": setting.env_name,
            "treatment": setting.treatment,
            "outcome": setting.outcome,
            "options": setting.options,
            "allowed_for": setting.allowed,
            "guards": setting.guards,
            "tests": self.tests,
            "environments": shareable.environments.assign(withheld=withheld),
            "variation": self._variation,
            **self._findings_record(),
        }

    def _report(self) -> Report:
        return report(self)
