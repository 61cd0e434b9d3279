"""What the summary of `mechtest.fit` says."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from mechtest.errors import OptionError
from mechtest.mechanism.interpret.bias import RATES_ASSUMPTION
from mechtest.mechanism.interpret.describe import fragility, level, missed_curves, stated, too_few
from mechtest.mechanism.setting import LEFT_OUT, OK
from mechtest.report.document import (
    Block,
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
_MOST_PAIRS = 3
_MOST_REFITS = 1000  # environments that a summary will refit only to report separation


def report(result: MechanismResult) -> Report:
    refusals: list[str] = []
    return Report(
        "Test of independent mechanisms",
        [
            _header(result),
            _tests(result),
            Paragraph(conclusion(result), "Conclusion"),
            *_unless_refused(_bias, result, refusals),
            *_unless_refused(_pairs, result, refusals),
            *(_variation(result, model) for model in ("treatment", "outcome")),
            Notes([*_shape_notes(result), *_environment_notes(result), *result.notes, *refusals]),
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


def _unless_refused(
    section: Callable[[MechanismResult], list[Block]], result: MechanismResult, refusals: list[str]
) -> list[Block]:
    try:
        return section(result)
    except OptionError as error:
        refusals.append(str(error))
        return []


def _bias(result: MechanismResult) -> list[Block]:
    bias = result.bias()
    rows = [
        ["usual estimate, within environments", number(bias.usual), ""],
        ["its bias", number(bias.estimate), bias.interval],
    ]
    title = f"How large could the bias be? ({bias.units})"
    words = f"The bias assumes that {bias.assumption}."
    if not bias.bounded:
        words = (
            "The environments say nothing about the bias: they are too few, or too alike in whom "
            "they favour for treatment."
        )
        if result.bias(use_rates=True).bounded:
            words += f" .bias(use_rates=True) gives limits, assuming that {RATES_ASSUMPTION}."
    return [Table(title, ["", "estimate", f"{bias.coverage} interval"], rows), Paragraph(words)]


def _pairs(result: MechanismResult) -> list[Block]:
    pairs = result._findings.pairs()
    strongest = pairs.dropna().head(_MOST_PAIRS)
    rows = [
        [treatment, outcome, f"{correlation:z.2f}", pvalue(p)]
        for treatment, outcome, correlation, _, p in strongest.itertuples(index=False)
    ]
    title = f"Which terms move together most? ({len(rows)} of {len(pairs):,} pairs; see .pairs)"
    return [Table(title, ["treatment term", "outcome term", "correlation", "adjusted p"], rows)]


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
    verdict = f"at {level(result)} ({stated(result.pvalue)})."
    if lacking := too_few(result):
        remedy = (
            "mechtest.transportability can reject with as few as two, on a stronger assumption."
            if lacking.endswith("environments")
            else "Raise n_resamples."
        )
        return (
            f"With only {lacking}, no data could make this test reject at {level(result)}, so "
            f"its p-value says nothing about confounding. {remedy}"
        )
    if result.falsified:
        return (
            f"Falsified {verdict} The treatment and outcome mechanisms move together across "
            "environments. Either unconfoundedness fails, so that a hidden confounder biases the "
            "study, or the independence of mechanisms fails, as when something about an "
            "environment shapes both who is treated and how people fare. The test cannot tell "
            f"which. {fragility(result)}"
        )
    return (
        f"Not falsified {verdict} This is not evidence that the study is unconfounded. The test "
        "misses a confounder when environments are few or small, or when they assign treatment "
        "in much the same way."
    )


def _shape_notes(result: MechanismResult) -> list[str]:
    missed = missed_curves(result)
    if not missed:
        return []
    return [
        f"It looks as if {'; and '.join(missed)}. The test allows for that where it is the same "
        "in every environment, but your own analysis may not. See .check_shape()."
    ]


def _environment_notes(result: MechanismResult) -> list[str]:
    refit = result.n_envs <= _MOST_REFITS or result.method in ("mint", "permutation")
    status = (result.environments if refit else result._setting.environments)["status"]
    status = status[(status != OK) & ~status.str.startswith(LEFT_OUT)]
    if status.empty:
        return []
    each = status.str.split("; ").explode()
    causes = [f"{cause} in {listing(own.index, 3)}" for cause, own in each.groupby(each.to_numpy())]
    return [
        f"{len(status):,} of the environments cannot support a full fit of their own: "
        f"{'; '.join(causes)}. The test uses what each can tell. See .environments."
    ]
