"""The result of `mechtest.against_trial`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np
import pandas as pd

from mechtest.errors import MechtestError, OptionError, check_choice
from mechtest.report.document import Report
from mechtest.report.result import TestResult
from mechtest.resampling import check_alpha
from mechtest.trial import plots, summary
from mechtest.trial.estimates import Effects
from mechtest.trial.setting import Setting
from mechtest.trial.witness import Witness

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PlotKind = Literal["witness", "subgroups", "mmr"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TrialResult(TestResult):
    """An observational study, tested against a trial.

    Every gap is the observational study's finding less the trial's, in the outcome's units.

    Attributes
    ----------
    pvalue : float
        The p-value to report. It covers every row of ``tests``.
    statistic : float
        For the default method, the largest statistic in ``tests``, each of which is in standard
        deviations above its mean under the null. For ``"gate"``, the most extreme group's z.
    null_distribution : ndarray or None
        The null draws of ``statistic``; None for the z-tests.
    falsified : bool
        Whether ``pvalue`` is at most ``alpha``.
    nobs : int
        The rows used, in both studies together.
    """

    _setting: Setting
    _tests: pd.DataFrame
    _effects: Effects
    _subgroups: pd.DataFrame
    _overlap: pd.DataFrame
    _witness: Witness | None

    @property
    def tests(self) -> pd.DataFrame:
        """Each component statistic with its own p-value, which does not allow for the others."""
        return self._tests.copy()

    @property
    def effects(self) -> pd.DataFrame:
        """The ``trial``'s effect, the ``observational`` one and their ``gap``, with intervals.

        They are averages over the people whom both studies represent; for the z-tests, over the
        trial's. With controls only, they are mean outcomes, and only the gap has a p-value.
        """
        rows = {
            name: np.hstack([each.value, each.se, *each.limits(self.alpha), each.pvalue])
            for name, each in vars(self._effects).items()
        }
        columns = ["estimate", "std_error", "low", "high", "pvalue"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
        if self._setting.one_arm:
            table.loc[["trial", "observational"], "pvalue"] = np.nan
        return table

    @property
    def subgroups(self) -> pd.DataFrame:
        """Both effects and their gap by subgroup. Limits and p-values allow for all the rows."""
        return self._subgroups.copy()

    @property
    def overlap(self) -> pd.DataFrame:
        """By study and arm: ``rows``, ``effective`` rows after weighting, and ``isolated``.

        The last is the share of people whose covariates are under a tenth as common in the other
        study as in their own. If that study is much larger, they may still have counterparts.
        """
        return self._overlap.copy()

    def tidy(self) -> pd.DataFrame:
        """The effects and every gap, one in each row.

        Returns
        -------
        DataFrame
            With ``term``, ``subgroup`` ("all" for the whole), ``estimate``, ``std_error``,
            ``low``, ``high`` and ``pvalue``.
        """
        whole = self.effects.rename_axis("term").reset_index()
        whole.insert(1, "subgroup", "all")
        parts = self._subgroups.rename(columns={"gap": "estimate"}).rename_axis("subgroup")
        parts = parts.reset_index().assign(term="gap")[whole.columns]
        return pd.concat([whole, parts], ignore_index=True) if len(parts) else whole

    def witness(self, covariate: str, *, alpha: float | None = None) -> pd.DataFrame:
        """For whom the studies disagree: the gap among comparable people along one covariate.

        Parameters
        ----------
        covariate : str
            A column that the formulas use. Choose it before seeing the data, or the band is too
            narrow.
        alpha : float, optional
            One less the band's coverage. By default, the level of the test.

        Returns
        -------
        DataFrame
            ``gap``, ``std_error`` and a simultaneous band from ``low`` to ``high``, at each level
            or at 25 points between the trial's 5th and 95th percentiles. Points with too few
            rows are left out. The MMR methods add the published witness function: ``witness``,
            or for ``"mmr-absolute"`` one such column for each arm.
        """
        return self._rows().table(covariate, self.alpha if alpha is None else check_alpha(alpha))

    def plot(
        self, covariate: str | None = None, *, kind: PlotKind = "witness", ax: Axes | None = None
    ) -> Axes:
        """Draw where the studies disagree.

        Parameters
        ----------
        covariate : str, optional
            What to look along. By default, the covariate with the clearest gap, and the band is
            widened to allow for that choice.
        kind : {"witness", "subgroups", "mmr"}
            The gap along the covariate; the gap in each subgroup; or, for the MMR methods, the
            published witness function.
        ax : matplotlib Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib Axes
        """
        check_choice("kind", kind, get_args(PlotKind))
        if kind == "mmr" and not self.method.startswith("mmr"):
            raise OptionError("kind='mmr' needs a result of method='mmr' or 'mmr-absolute'.")
        searched = covariate is None and kind != "subgroups"
        names = self._rows().candidates() if searched else [str(covariate)]
        if kind == "subgroups" or not names:
            return plots.gaps(self.tidy(), self._setting, ax)
        tables = [self.witness(name, alpha=self.alpha / len(names)) for name in names]
        table = max(tables, key=lambda each: (each["gap"] / each["std_error"]).abs().max())
        if kind == "mmr":
            return plots.published_witness(table, ax)
        return plots.witness(table, self._setting, self.alpha, len(names), ax)

    def describe(self) -> str:
        """A paragraph for a paper's methods and results."""
        return summary.describe(self)

    def remove_data(self) -> Self:
        """Forget the rows, in place, so that a pickle holds none. `witness` then cannot work."""
        object.__setattr__(self, "_witness", None)
        return self

    def _rows(self) -> Witness:
        if self._witness is None:
            raise MechtestError(
                "The witness needs the rows, which remove_data() has dropped. Run the test again."
            )
        return self._witness

    def _report(self) -> Report:
        return summary.report(self)

    def _record(self) -> dict[str, Any]:
        tables = {
            name: getattr(self, name) for name in ("tests", "effects", "subgroups", "overlap")
        }
        return {**super()._record(), "setting": self._setting, **tables}
