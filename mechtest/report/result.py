"""The core that every result in the package is built on."""

from __future__ import annotations

import inspect
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.errors import MechtestWarning
from mechtest.report import html, record
from mechtest.report.document import LOST_BECAUSE, Report, listing, number, pvalue, stated

if TYPE_CHECKING:
    from mechtest.report.summary import Summary


class Reportable(ABC):
    """Something that can be summarised, tabulated and saved."""

    @abstractmethod
    def _report(self) -> Report:
        """What the summary shows."""

    @abstractmethod
    def tidy(self) -> pd.DataFrame:
        """The main findings as a data frame."""

    def _record(self) -> dict[str, Any]:
        """What ``to_json`` writes. Values may be frames, arrays, dataclasses or NaN."""
        return {"tidy": self.tidy()}

    def summary(self) -> Summary:
        """The result, laid out for reading.

        Returns
        -------
        Summary
            A statsmodels summary. Print it, or call its ``as_text``, ``as_html``, ``as_latex``,
            ``as_markdown`` or ``as_csv``.
        """
        from mechtest.report.summary import Summary

        return Summary(self._report())

    def _repr_html_(self) -> str:
        return html.render(self._report())

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """The result as strict JSON, which holds no row of the data.

        A table is an object with ``index``, ``columns`` and ``data``. A missing number is
        ``null``, and an unbounded one is the string ``"Infinity"`` or ``"-Infinity"``.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well.

        Returns
        -------
        str
        """
        written = record.dumps(type(self).__name__, self._record())
        if path is not None:
            Path(path).expanduser().write_text(written + "\n", encoding="utf-8")
        return written


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TestResult(Reportable):
    """What every test returns.

    Attributes
    ----------
    method : str
        The name of the test.
    statistic, pvalue : float
        The test statistic and its p-value.
    alpha : float
        The level of the test.
    nobs : int
        The number of rows used.
    null_distribution : ndarray or None
        The resampled statistics, read-only. None where the p-value comes from a formula.
    lost : mapping of str to int
        The number of rows left out, by cause.
    notes : tuple of str
        What the reader should know about this analysis.
    """

    __test__ = False  # Its name would have pytest collect it.

    method: str
    statistic: float
    pvalue: float
    alpha: float
    nobs: int
    null_distribution: Floats | None = None
    lost: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.null_distribution is not None:
            draws = np.asarray(self.null_distribution).view()
            draws.flags.writeable = False
            object.__setattr__(self, "null_distribution", draws)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An array comes out of a pickle writeable.
        self.__dict__.update(state)
        TestResult.__post_init__(self)

    @property
    def falsified(self) -> bool:
        """Whether the test rejects at level ``alpha``. False is no proof that all is well."""
        return bool(self.pvalue <= self.alpha)

    @property
    def _floor(self) -> str:
        """Words to follow a p-value that only more draws could lower; otherwise nothing."""
        draws = self.null_distribution
        return "" if draws is None else at_floor(self.pvalue, len(draws))

    @property
    def _stated(self) -> str:
        """The p-value for use in a sentence, with a word if it could not have been smaller."""
        return ", ".join(filter(None, [stated(self.pvalue), self._floor]))

    @property
    def _level(self) -> str:
        return f"the {100 * self.alpha:.4g}% level"

    @property
    def _outcome(self) -> str:
        """The sentence that opens every test's conclusion."""
        if lacking := self._too_few_draws:
            return (
                f"With only {lacking}, no data could make this test reject at {self._level}. "
                "Raise n_resamples."
            )
        verdict = "Falsified" if self.falsified else "Not falsified"
        return f"{verdict} at {self._level} ({self._stated})."

    @property
    def _too_few_draws(self) -> str:
        """Such as "9 null draws", if so few could never reject; otherwise nothing."""
        draws = self.null_distribution
        if draws is None or (len(draws) + 1) * self.alpha >= 1:
            return ""
        return f"{len(draws)} null draws"

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.method}: statistic {number(self.statistic)}, "
            f"p-value {pvalue(self.pvalue)}, {'' if self.falsified else 'not '}falsified>"
        )

    def _record(self) -> dict[str, Any]:
        names = ("method", "statistic", "pvalue", "alpha", "falsified", "nobs", "lost", "notes")
        return {**{name: getattr(self, name) for name in names}, **super()._record()}


def at_floor(p: float, draws: int) -> str:
    """Such as "the smallest that 999 draws can give", if that is true of the p-value."""
    return f"the smallest that {draws:,} draws can give" if p * (draws + 1) < 1 + 1e-9 else ""


def row_fields(nobs: int, lost: Mapping[str, int]) -> list[tuple[str, str]]:
    """The header fields that count the rows used, and those lost by cause."""
    causes = {cause: int(rows) for cause, rows in lost.items() if rows}
    fields = [("Rows used", number(int(nobs))), ("Rows lost", number(sum(causes.values())))]
    if causes:
        largest_first = sorted(causes.items(), key=lambda item: -item[1])
        counted = [f"{cause} ({rows:,})" for cause, rows in largest_first]
        fields.append((LOST_BECAUSE, listing(counted, most=len(counted))))
    return fields


def warn(message: str) -> str:
    """Issue a MechtestWarning from the caller's own line, and return it for use as a note."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_CALLER:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, MechtestWarning, stacklevel=level)
    return message


# Cached properties and context managers put frames of their own between ours and the caller's.
_NOT_THE_CALLER = {"mechtest", "functools", "contextlib"}
