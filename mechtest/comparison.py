"""`mechtest.compare`: every test of a multi-environment study, side by side."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, get_args

import numpy as np
import pandas as pd

from mechtest.arrays import Seed
from mechtest.conditional.hierarchical import HgicTest, run_hgic
from mechtest.conditional.results import HgicResult, TransportabilityResult
from mechtest.conditional.transport import TransportTest, run_transportability
from mechtest.design.build import build_study
from mechtest.design.engines import EngineName
from mechtest.design.expressions import caller_context
from mechtest.design.rows import RowOptions
from mechtest.design.study import Study
from mechtest.errors import MechtestError, MechtestWarning
from mechtest.glm.families import FamilyLike
from mechtest.mechanism.fit import fit_study
from mechtest.mechanism.interpret.describe import too_few
from mechtest.mechanism.results import MechanismResult
from mechtest.options import Options
from mechtest.report.document import Fields, Notes, Paragraph, Report, Table, listing, pvalue
from mechtest.report.progress import track
from mechtest.report.result import Reportable, TestResult, row_fields, warn

_NULLS = {
    "mechanisms": "The treatment and outcome mechanisms vary independently between environments.",
    "HGIC": HgicResult.null_hypothesis,
    "transportability": TransportabilityResult.null_hypothesis,
}
_IN_BRIEF = {
    "mechanisms": "mechanisms are independent",
    "HGIC": "others' treatment tells nothing",
    "transportability": "outcomes ignore environment",
}


class _Test(NamedTuple):
    kind: str
    form: str
    run: Callable[[Study, Options], TestResult]

    @property
    def name(self) -> str:
        return f"{self.kind} ({self.form})"


def _fit(study: Study, options: Options, method: str) -> TestResult:
    return fit_study(study, replace(options, method=method))


_TESTS = [
    *(_Test("mechanisms", m, partial(_fit, method=m)) for m in ("adaptive", "kernel", "mint")),
    *(_Test("HGIC", test, partial(run_hgic, test=test)) for test in get_args(HgicTest)),
    *(
        _Test("transportability", test, partial(run_transportability, test=test))
        for test in get_args(TransportTest)
    ),
]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Reportable):
    """The result of `mechtest.compare`. It has no p-value of its own.

    Attributes
    ----------
    results : mapping of str to result
        The full result of each test that applies, by its name in ``tidy()``.
    nobs, n_envs : int
        The study's complete rows and its environments. A test may use fewer.
    """

    results: Mapping[str, TestResult]
    formula_a: str
    formula_y: str
    env: str
    nobs: int
    n_envs: int
    alpha: float
    lost: Mapping[str, int]
    notes: tuple[str, ...]
    _kinds: Mapping[str, str]
    _reasons: Mapping[str, str]

    def tidy(self) -> pd.DataFrame:
        """A row for each test: its null hypothesis, and its p-value or why it does not apply."""
        rows = []
        for name, kind in self._kinds.items():
            result = self.results.get(name)
            rows.append(
                {
                    "test": name,
                    "null_hypothesis": _NULLS[kind],
                    "statistic": result.statistic if result else np.nan,
                    "pvalue": result.pvalue if result else np.nan,
                    "falsified": result.falsified if result else None,
                    "why_not": self._reasons.get(name, ""),
                }
            )
        return pd.DataFrame(rows).astype({"falsified": "boolean"})

    def remove_data(self) -> Self:
        """Drop the rows from each of ``results``, in place, so that the comparison can be shared.

        Returns
        -------
        Comparison
        """
        for result in self.results.values():
            if isinstance(result, MechanismResult):
                result.remove_data()
        return self

    def _record(self) -> dict[str, Any]:
        names = ("formula_a", "formula_y", "env", "nobs", "n_envs", "alpha", "lost", "notes")
        return {**{name: getattr(self, name) for name in names}, **super()._record()}

    def __repr__(self) -> str:
        rejecting = sum(result.falsified for result in self.results.values())
        return f"<Comparison: {rejecting} of {len(self.results)} applicable tests reject>"

    def _report(self) -> Report:
        reasons = list(dict.fromkeys(self._reasons.values()))
        rows = []
        for name, kind in self._kinds.items():
            if result := self.results.get(name):
                outcome = [pvalue(result.pvalue), "yes" if result.falsified else "no"]
            else:
                outcome = ["-", f"note {reasons.index(self._reasons[name]) + 1}"]
            rows.append([name, _IN_BRIEF[kind], *outcome])
        floors = [
            f"The p-value of {name} is {result._floor}."
            for name, result in self.results.items()
            if result._floor
        ]
        fields = [
            ("Treatment model", self.formula_a),
            ("Outcome model", self.formula_y),
            ("Environments", f"{self.n_envs:,} ({self.env})"),
            ("Level", f"{self.alpha:g}"),
            *row_fields(self.nobs, self.lost),
        ]
        return Report(
            "Falsification tests compared",
            [
                Fields(fields),
                Table("", ["test", "null hypothesis", "p-value", "rejects"], rows),
                Paragraph(
                    " ".join(
                        f"{kind[0].upper()}{kind[1:]}: {null}" for kind, null in _NULLS.items()
                    ),
                    "The null hypotheses in full",
                ),
                Paragraph(
                    "Do not pick the smallest p-value: none is adjusted for the others, so the "
                    "smallest of several is often small by chance. Report the test that you chose "
                    "beforehand, and the rest as a check. They need not agree. The "
                    "transportability tests also reject when outcomes merely differ between "
                    "environments, and mint and the Pearson forms when a formula misses a curve. "
                    "No test that fails to reject shows that there is no confounding.",
                    "How to read this",
                ),
                Notes([*(f"Does not apply. {reason}" for reason in reasons), *floors, *self.notes]),
            ],
        )


def compare(
    formula_a: str,
    formula_y: str,
    data: Any,
    env: Any,
    *,
    family_a: FamilyLike = None,
    family_y: FamilyLike = None,
    env_covariates: Any = None,
    trend: bool | None = None,
    shared: str | Sequence[str] | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    cluster: Any = None,
    offset: Any = None,
    exposure: Any = None,
    engine: EngineName = "formulaic",
    n_resamples: int | None = None,
    alpha: float = 0.05,
    rng: Seed = 0,
    progress: bool | None = None,
) -> Comparison:
    """Run every test that applies to a study, on the same rows, and tabulate them.

    The tests are `mechtest.fit` (adaptive, kernel and mint), `mechtest.hgic` (Pearson and kernel)
    and `mechtest.transportability` (GLM, Pearson and kernel). Their null hypotheses differ and
    their p-values are not adjusted for one another, so do not report the smallest.

    Parameters
    ----------
    formula_a, formula_y, data, env, engine, alpha, progress
        As in `mechtest.fit`.
    family_a, family_y
        For the tests that fit a GLM; the Pearson and kernel tests of independence have none.
    env_covariates, trend, shared, weights, freq_weights, cluster, offset, exposure
        As in `mechtest.fit`. A test that cannot honour one is listed as not applying.
    n_resamples : int, optional
        For every test that resamples. By default each takes its own number.
    rng : int, Generator, SeedSequence or None
        Every test starts from the same state, so it gives what it would if called alone.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import mechtest
    >>> study = mechtest.simulate.polynomial(confounded=True, n_envs=30, n_rows=40)
    >>> table = mechtest.compare("A ~ X1", "Y ~ A + X1", study.data, "env").tidy()
    """
    rows = RowOptions(
        env,
        weights,
        freq_weights,
        cluster,
        offset,
        exposure,
        engine,
        caller_context(),
        env_covariates,
        shared,
    )
    options = Options(
        rows,
        family_a=family_a,
        family_y=family_y,
        n_resamples=n_resamples,
        alpha=alpha,
        rng=rng,
        progress=progress,
        trend=trend,
    )
    study = build_study(formula_a, formula_y, data, options.rows)
    options.families(study)  # A bad family is the caller's error, not why one test does not apply.
    if options.trend:
        study = replace(study, options={**study.options, "trend": "True"})

    results: dict[str, TestResult] = {}
    reasons: dict[str, str] = {}
    warned: dict[str, list[str]] = {}
    for test in track(_TESTS, total=len(_TESTS), label="Tests", progress=progress):
        with warnings.catch_warnings(
            record=True, action="always", category=MechtestWarning
        ) as caught:
            try:
                result = test.run(study, replace(options, rng=copy.deepcopy(options.rng)))
            except MechtestError as error:
                reasons[test.name] = str(error)
                continue
        lacking = too_few(result) if isinstance(result, MechanismResult) else result._too_few_draws
        if lacking:
            reasons[test.name] = f"With {lacking} it could never reject."
            continue
        results[test.name] = result
        for warning in caught:
            warned.setdefault(str(warning.message), []).append(test.name)
    return Comparison(
        results=results,
        formula_a=study.treatment.formula,
        formula_y=study.outcome.formula,
        env=study.env_name,
        nobs=round(study.sizes.sum()),
        n_envs=study.n_envs,
        alpha=options.alpha,
        lost=dict(study.lost),
        notes=(*study.notes, *(warn(f"In {listing(by)}: {text}") for text, by in warned.items())),
        _kinds={test.name: test.kind for test in _TESTS},
        _reasons=reasons,
    )
