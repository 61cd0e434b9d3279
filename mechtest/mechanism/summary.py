"""What the summary of `mechtest.fit` says."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mechtest.mechanism.setting import LEFT_OUT, OK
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
from mechtest.report.result import row_fields

if TYPE_CHECKING:
    from mechtest.mechanism.results import MechanismResult

_LOOKS_FOR = {
    "omnibus": "any dependence",
    "directed": "the pattern that a confounder leaves",
    "cross-covariance": "any covariance of raw coefficients",
}
_OPTIONS = {
    "weights": "Sampling weights",
    "freq_weights": "Frequency weights",
    "cluster": "Clusters",
    "offset": "Offset",
    "exposure": "Exposure",
    "offset_a": "Treatment offset",
    "exposure_a": "Treatment exposure",
}
_MOST_TERMS = 15  # rows for each model in the table of coefficients
_MOST_REFITS = 1000  # environments that a summary will refit only to report separation


def report(result: MechanismResult) -> Report:
    return Report(
        "Test of independent mechanisms",
        [
            _header(result),
            _tests(result),
            *(_variation(result, model) for model in ("treatment", "outcome")),
            Paragraph(conclusion(result), "Conclusion"),
            Notes([*_environment_notes(result), *result.notes]),
        ],
    )


def _header(result: MechanismResult) -> Fields:
    setting, pairs = result._setting, []
    for role, model in (("Treatment", setting.treatment), ("Outcome", setting.outcome)):
        if model.formula:
            pairs += [(f"{role} model", model.formula), (f"{role} family", model.modelled)]
    rows = setting.environments["rows"]
    rows = rows[~setting.environments["status"].str.startswith(LEFT_OUT)]
    environments = f"{result.n_envs:,} ({setting.env_name})"
    if result.nobs:
        sizes = dict.fromkeys(f"{size:,.0f}" for size in (rows.min(), rows.max()))
        environments += f", with {' to '.join(sizes)} rows each"
    pairs.append(("Environments", environments))
    pairs += row_fields(result.nobs, result.lost) if result.nobs else []
    pairs += [("Method", result.method), ("Null draws", f"{result._verdict.draws.shape[1]:,}")]
    return Fields(pairs + [(_OPTIONS[name], column) for name, column in setting.options.items()])


def _tests(result: MechanismResult) -> Table:
    rows = [
        [name, _LOOKS_FOR[name], number(statistic), pvalue(p)]
        for name, statistic, p in result.tests.itertuples()
    ]
    if len(rows) > 1:
        rows.append(["overall", "either; the p-value to report", "", pvalue(result.pvalue)])
    title = "Do the two models' coefficients move together across environments?"
    return Table(title, ["test", "looks for", "statistic", "p-value"], rows)


def _variation(result: MechanismResult, model: str) -> Table:
    table = result._variation.loc[model]
    title = f"{model.capitalize()} coefficients across environments"
    if len(table) > _MOST_TERMS:
        title += f" (first {_MOST_TERMS} of {len(table)}; see .variation)"
    rows = [
        [term, number(mean), number(sd), number(se), f"{share:.0%}"]
        for term, mean, sd, se, share in table.head(_MOST_TERMS).itertuples()
    ]
    return Table(title, ["term", "mean", "SD between", "typical SE", "not noise"], rows)


def conclusion(result: MechanismResult) -> str:
    level = f"the {100 * result.alpha:.4g}% level"
    shown = pvalue(result.pvalue)
    verdict = f"at {level} (p {shown.replace('<', '< ') if '<' in shown else '= ' + shown})."
    if not result._can_reject:
        return (
            f"With only {result.n_envs} environments, no data could make this test reject at "
            f"{level}, so its p-value says nothing about confounding. "
            "mechtest.transportability can reject with as few as two, on a stronger assumption."
        )
    draws = result._verdict.draws.shape[1]
    if (draws + 1) * result.alpha < 1:
        return (
            f"With only {draws} null draws, no data could make this test reject at {level}. "
            "Raise n_resamples."
        )
    if result.falsified:
        return (
            f"Falsified {verdict} The treatment and outcome mechanisms move together across "
            "environments. Either unconfoundedness fails, so that a hidden confounder biases the "
            "study, or the independence of mechanisms fails, as when something about an "
            "environment shapes both who is treated and how people fare. The test cannot tell "
            "which."
        )
    return (
        f"Not falsified {verdict} This is not evidence that the study is unconfounded. The test "
        "misses a confounder when environments are few or small, or when they assign treatment "
        "in much the same way."
    )


def _environment_notes(result: MechanismResult) -> list[str]:
    refit = result.n_envs <= _MOST_REFITS or result._evidence is None
    status = (result.environments if refit else result._setting.environments)["status"]
    status = status[(status != OK) & ~status.str.startswith(LEFT_OUT)]
    if status.empty:
        return []
    causes = [f"{cause} in {listing(labels.index, 3)}" for cause, labels in status.groupby(status)]
    return [
        f"{len(status):,} of the environments cannot support a full fit of their own: "
        f"{'; '.join(causes)}. The test uses what each can tell. See .environments."
    ]
