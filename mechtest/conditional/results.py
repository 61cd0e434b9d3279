"""The results of the transportability test and of HGIC."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from mechtest.report.document import Fields, Notes, Paragraph, Report, Table, number, pvalue
from mechtest.report.result import TestResult, row_fields

_NO_REJECTION = "That is not evidence that there is no confounding: the test may lack the power."


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _ConditionalResult(TestResult):
    null_hypothesis: ClassVar[str]

    test: str
    formula_y: str
    env: str
    n_envs: int

    def tidy(self) -> pd.DataFrame:
        """One row: the test, its statistic, its p-value and whether it rejects."""
        names = ["method", "statistic", "pvalue", "falsified", "nobs", "n_envs"]
        return pd.DataFrame([{name: getattr(self, name) for name in names}])

    def _laid_out(
        self, title: str, fields: list[tuple[str, str]], meaning: str, *notes: str
    ) -> Report:
        fields = [
            *fields,
            ("Environments", f"{self.n_envs:,} ({self.env})"),
            *row_fields(self.nobs, self.lost),
        ]
        if self.null_distribution is not None:
            fields.append(("Sign flips", f"{len(self.null_distribution):,}"))
        row = [self.method, number(self.statistic), pvalue(self.pvalue)]
        blocks = [
            Fields(fields),
            Paragraph(self.null_hypothesis, "Null hypothesis"),
            Table("", ["test", "statistic", "p-value"], [row]),
            Paragraph(f"{self._outcome} {meaning}", "Conclusion"),
            Notes([*self.notes, *notes]),
        ]
        return Report(title, blocks)  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TransportabilityResult(_ConditionalResult):
    """The result of `mechtest.transportability`.

    Attributes
    ----------
    statistic, pvalue, falsified, null_distribution, nobs, lost, notes
        As for every test. The statistic is about 1 if the null hypothesis holds.
    test, formula_y, env
        As in the call.
    n_envs : int
        The number of environments.
    family_y : str or None
        The outcome's family, for ``test="glm"``.
    """

    null_hypothesis = (
        "Given the treatment and the covariates, the outcome does not depend on the environment."
    )

    family_y: str | None = None

    def _report(self) -> Report:
        fields = [("Outcome model", self.formula_y)]
        if self.family_y:
            fields.append(("Outcome family", self.family_y))
        meaning = (
            "Either there is hidden confounding, or outcomes simply differ between environments, "
            "as they do with other care, recording or unmeasured risk factors. This test cannot "
            "tell which; mechtest.fit allows for the second."
            if self.falsified
            else _NO_REJECTION
        )
        notes = {
            "glm": "The test looks for a shift in the outcome's level. test='kernel' also sees "
            "differences in slopes and in spread.",
            "pearson": "The test assumes that the outcome formula is right and that the noise is "
            "the same everywhere. test='glm' assumes neither.",
            "kernel": "The formula only names the variables: the test learns their shape.",
        }
        return self._laid_out("Transportability test", fields, meaning, notes[self.test])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HgicResult(_ConditionalResult):
    """The result of `mechtest.hgic`.

    Attributes
    ----------
    statistic, pvalue, falsified, null_distribution, lost, notes
        As for every test. The statistic is that of `scipy.stats.combine_pvalues`, so for
        Tippett's method it is the smallest p-value, and small values are extreme.
    nobs : int
        The rows in a tested pair. ``lost`` counts the others.
    test, combine, formula_a, formula_y, env
        As in the call.
    n_envs : int
        The number of environments that gave a pair.
    rounds : DataFrame
        For each round of pairs, its number of environments and its p-value.
    pvalue_if_independent : float
        The combined p-value as published, which takes the rounds to be independent. They are
        not, so it can reject too often: use it only to reproduce published figures.
    """

    null_hypothesis = (
        "Across environments, one person's treatment says nothing about another's outcome, given "
        "that other's treatment and the covariates of both."
    )

    formula_a: str
    combine: str
    rounds: pd.DataFrame
    pvalue_if_independent: float

    def _record(self) -> dict[str, Any]:
        return {**super()._record(), "rounds": self.rounds}

    def _report(self) -> Report:
        fields = [
            ("Treatment model", self.formula_a),
            ("Outcome model", self.formula_y),
            ("Rounds of pairs", f"{len(self.rounds):,}"),
            ("Combination", self.combine.capitalize()),
        ]
        meaning = (
            "Either there is hidden confounding, or the treatment and outcome mechanisms do not "
            "vary independently between environments."
            if self.falsified
            else _NO_REJECTION
        )
        notes = ["Rows are paired at random, so the p-value depends on rng. Fix it beforehand."]
        if self.test == "pearson":
            notes.append("A curve that the outcome formula misses can cause a rejection too.")
        return self._laid_out("Hierarchical graph test (HGIC)", fields, meaning, *notes)
