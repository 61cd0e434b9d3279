"""The result of `mechtest.extrapolate`, and what its reports say."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.errors import OptionError
from mechtest.report.document import (
    Fields,
    Notes,
    Paragraph,
    Report,
    Table,
    listing,
    number,
    pvalue,
)
from mechtest.report.result import Reportable, row_fields
from mechtest.trial import plots
from mechtest.trial.estimates import Estimates
from mechtest.trial.group_estimates import GroupEstimates
from mechtest.trial.setting import Setting
from mechtest.trial.summary import interval, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For each method: its name, what its interval is, and what that relies on.
_METHODS = {
    "expcs": (
        "ExPCS",
        "spans the intervals of the studies that pass",
        "It holds if at least one study is valid in every group, which no data can confirm.",
    ),
    "exocs": (
        "ExOCS",
        "is a random-effects meta-analysis of the studies that pass",
        "It is too narrow if a biased study passes.",
    ),
    "simple": (
        "Simple",
        "spans the intervals of all studies, whether they pass or not",
        "It holds if at least one study is valid in that group, which no data can confirm.",
    ),
    "meta": (
        "Meta-analysis",
        "is a random-effects meta-analysis of all studies, whether they pass or not",
        "It holds only if their biases cancel.",
    ),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExtrapolationResult(Reportable):
    """Intervals for the groups that a trial left out.

    Attributes
    ----------
    method : str
        How the studies were combined.
    alpha : float
        One less the coverage of each interval.
    lost : mapping of str to int
        The number of rows left out, by cause.
    notes : tuple of str
        What the reader should know about this analysis.
    """

    method: str
    alpha: float
    lost: Mapping[str, int]
    notes: tuple[str, ...]
    _setting: Setting | None
    _found: GroupEstimates
    _limits: Floats

    @property
    def intervals(self) -> pd.DataFrame:
        """``low`` and ``high`` for each group left out, with ``estimate`` for a meta-analysis.

        They are NaN if every study was rejected.
        """
        index = self._found.groups[~self._found.covered]
        return pd.DataFrame(self._limits, index, ["estimate", "low", "high"], copy=True)

    @property
    def studies(self) -> pd.DataFrame:
        """Each study's ``pvalue`` against the trial, and whether it ``passed`` at ``alpha / 2``."""
        found = self._found
        columns = {"pvalue": found.pvalues, "passed": found.passed(self.alpha)}
        return pd.DataFrame(columns, index=found.studies)

    @property
    def kept(self) -> list[Any]:
        """The studies that pass."""
        return self._found.studies[self._found.passed(self.alpha)].tolist()

    @property
    def rejected(self) -> list[Any]:
        """The studies that disagree with the trial."""
        return self._found.studies[~self._found.passed(self.alpha)].tolist()

    @property
    def status(self) -> Literal["ok", "all rejected"]:
        """Whether any study passes."""
        return "ok" if self.kept else "all rejected"

    @property
    def tests(self) -> pd.DataFrame:
        """By study and covered group: ``gap`` from the trial, ``std_error``, ``z``, ``pvalue``."""
        found, gaps = self._found, self._found.gaps
        columns = {"gap": gaps.value, "std_error": gaps.se, "z": gaps.z, "pvalue": gaps.pvalue}
        return _by_study(found.studies, found.groups[found.covered], columns)

    @property
    def estimates(self) -> pd.DataFrame:
        """Each study's own estimate and interval in each group, the trial's first.

        It can be passed back to `extrapolate`, as ``estimates``, to try another method.
        """

        def table(studies: pd.Index, groups: pd.Index, each: Estimates) -> pd.DataFrame:
            low, high = each.limits(self.alpha)
            columns = {"estimate": each.value, "std_error": each.se, "low": low, "high": high}
            return _by_study(studies, groups, columns).reset_index()

        found = self._found
        trial = table(pd.Index(["trial"]), found.groups[found.covered], found.trial)
        others = table(found.studies, found.groups, found.observational)
        return pd.concat([trial, others], ignore_index=True)

    def tidy(self) -> pd.DataFrame:
        """The intervals, with ``group`` as a column."""
        return self.intervals.rename_axis("group").reset_index()

    def plot(self, group: Any = None, *, ax: Axes | None = None) -> Axes:
        """Draw a forest plot of the studies, with the trial or the combined interval below them.

        Parameters
        ----------
        group : optional
            The one group to show. By default, all that the trial left out.
        ax : matplotlib Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib Axes
        """
        every, intervals = self._found.groups.tolist(), self.intervals
        shown = [label for label in every if str(label) == str(group)]
        if group is not None and not shown:
            raise OptionError(f"{group!r} is not among the groups: {listing(every, 10)}.")
        estimates, n_trial = self.estimates, self._found.covered.sum()
        studies = estimates[n_trial:].assign(role="passed")
        studies.loc[studies["study"].isin(self.rejected), "role"] = "rejected"
        combined = self.tidy().assign(study=_METHODS[self.method][0])
        below = pd.concat([estimates[:n_trial], *([combined] if len(combined) else [])])
        rows = pd.concat([studies, below.assign(role="summary")])
        label = self._setting.quantity if self._setting else "estimate"
        return plots.studies(rows, shown or intervals.index.tolist() or every, label, ax)

    def describe(self) -> str:
        """A paragraph for a paper's methods and results."""
        found = self._found
        groups = _count(int(found.covered.sum()), "group", "groups")
        studies = _count(len(found.studies), "observational study", "observational studies")
        screened = (
            f"We tested {studies} against a randomised trial in the {groups} that it covered, "
            f"with Bonferroni-corrected z-tests at the {percent(self.alpha / 2)} "
            "level (Hussain et al., 2022)."
        )
        limits = [
            f"{number(low)} to {number(high)} for {group}"
            for group, _, low, high in self.intervals.dropna(how="all").itertuples()
        ]
        what = f" ({self._setting.quantity})" if self._setting else ""
        stated = (
            f"The effect{what} was, with {percent(1 - self.alpha)} confidence, "
            + "; ".join(limits)
            + "."
        )
        return " ".join([screened, self._conclusion(), *([stated] if limits else [])])

    def remove_data(self) -> Self:
        """Return the result as it is, since it never holds a row."""
        return self

    def __repr__(self) -> str:
        passed = f"{len(self.kept)} of {len(self._found.studies)} studies pass"
        return f"<ExtrapolationResult {self.method}: {passed}>"

    def _conclusion(self) -> str:
        _, what, relies = _METHODS[self.method]
        verdict = f"{len(self.kept)} of {len(self._found.studies)} passed."
        if not self.kept:
            verdict = "Every study was rejected."
        if self.rejected:
            verdict += " A rejection cannot tell confounding from a failure to transport."
        if self._found.covered.all():
            return f"{verdict} The trial has rows in every group, so none was extrapolated to."
        if not self.kept:
            return f"{verdict} No interval is given for the groups that the trial left out."
        return f"{verdict} Each group's interval {what}. {relies}"

    def _report(self) -> Report:
        setting, found = self._setting, self._found
        header = [("Method", self.method), ("Studies", number(len(found.studies)))]
        if setting:
            header = [*setting.fields(), *row_fields(sum(setting.sizes), self.lost), *header]
        header.append(("Trial covers", listing(map(repr, found.groups[found.covered]), 10)))
        return Report(
            "Extrapolation from a trial through observational studies",
            [
                Fields(header),
                self._screen_table(),
                self._interval_table(),
                Paragraph(self._conclusion(), "Conclusion"),
                Notes(self.notes),
            ],
        )

    def _screen_table(self) -> Table:
        found, gaps = self._found, self._found.gaps
        covered, rows = found.groups[found.covered], []
        for k, (name, p, passed) in enumerate(self.studies.itertuples()):
            j = np.argmin(gaps.pvalue[k])
            worst = [covered[j], number(gaps.value[k, j]), number(gaps.z[k, j])]
            rows.append([name, *worst, pvalue(p), "passed" if passed else "rejected"])
        title = f"Each study against the trial, at the {percent(self.alpha / 2)} level"
        return Table(title, ["study", "worst group", "gap", "z", "p-value", "verdict"], rows)

    def _interval_table(self) -> Table:
        rows = [
            [group, number(estimate), interval(low, high)]
            for group, estimate, low, high in self.intervals.dropna(how="all").itertuples()
        ]
        header = ["group", "estimate", f"{percent(1 - self.alpha)} interval"]
        if self.method in ("expcs", "simple"):
            header, rows = header[::2], [row[::2] for row in rows]
        return Table("Effects in the groups that the trial left out", header, rows)

    def _record(self) -> dict[str, Any]:
        names = [
            "method",
            "alpha",
            "status",
            "lost",
            "notes",
            "intervals",
            "studies",
            "tests",
            "estimates",
        ]
        return {**{name: getattr(self, name) for name in names}, "setting": self._setting}


def _by_study(studies: pd.Index, groups: pd.Index, columns: Mapping[str, Floats]) -> pd.DataFrame:
    index = pd.MultiIndex.from_product([studies, groups], names=["study", "group"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index=index)


def _count(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"
