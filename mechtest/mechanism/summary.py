"""What the summary of `mechtest.fit` says."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from mechtest.errors import OptionError
from mechtest.mechanism.interpret.bias import RATES_ASSUMPTION
from mechtest.mechanism.interpret.describe import (
    fragility,
    is_centred,
    missed_curves,
    term_name,
)
from mechtest.mechanism.interpret.power import LEAST_ALPHA
from mechtest.mechanism.setting import LEFT_OUT, OK
from mechtest.report.document import (
    Block,
    Fields,
    Notes,
    Paragraph,
    Report,
    Table,
    label,
    number,
    pvalue,
)
from mechtest.report.result import at_floor, row_fields
from mechtest.resampling import least_pvalue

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
    "shared": "Shared terms",
    "offset_a": "Treatment offset",
    "exposure_a": "Treatment exposure",
}
_MOST_TERMS = 15  # rows for each model in the table of coefficients
_MOST_PAIRS = 3
_MOST_LABELS = 3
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
    pairs += [
        (_OPTIONS[name], column) for name, column in setting.options.items() if name in _OPTIONS
    ]
    lists = {"Allowed for": setting.allowed, "Added to the fits": setting.guards}
    return Fields(pairs + [(name, "; ".join(each)) for name, each in lists.items() if each])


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
    if not result.falsified and not bias.low <= 0 <= bias.high:
        words += (
            " Its interval leaves out zero although the test did not reject: it looks for this "
            "one pattern, where the test allows for having looked at any."
        )
    if not bias.bounded:
        words = f"The study says nothing about the bias: {bias.why_unbounded}."
        if result.bias(use_rates=True).bounded:
            words += f" .bias(use_rates=True) gives limits, assuming that {RATES_ASSUMPTION}."
    return [Table(title, ["", "estimate", f"{bias.coverage} interval"], rows), Paragraph(words)]


def _pairs(result: MechanismResult) -> list[Block]:
    pairs = result._findings.pairs()
    strongest = pairs.dropna().head(_MOST_PAIRS)
    centred = is_centred(result)
    rows = [
        [*(term_name(term, centred=centred) for term in terms), f"{correlation:z.2f}", pvalue(p)]
        for *terms, correlation, _, p in strongest.itertuples(index=False)
    ]
    title = f"Which terms move together most? ({len(rows)} of {len(pairs):,} pairs; see .pairs)"
    least, words = pairs["pvalue"].min(), []
    if floor := at_floor(least, result._findings.pair_draws):
        words.append(f"An adjusted p of {pvalue(least)} is {floor}.")
    if least <= result.alpha and not result.falsified:
        words.append(
            "A pair is significant although the test did not reject. The pairs are a second "
            "look, which adds its own false findings: follow it up, but report the test's p-value."
        )
    header = ["treatment term", "outcome term", "correlation", "adjusted p"]
    return [Table(title, header, rows), Paragraph(" ".join(words))]


def _variation(result: MechanismResult, model: str) -> Table:
    table = result._variation.loc[model]
    title = f"{model.capitalize()} coefficients across environments"
    if len(table) > _MOST_TERMS:
        title += f" (first {_MOST_TERMS} of {len(table)}; see .variation)"
    rows = [
        [term_name(term), number(mean), number(sd), number(se), f"{share:.0%}"]
        for term, mean, sd, se, share in table.head(_MOST_TERMS).itertuples()
    ]
    return Table(title, ["term", "mean", "SD between", "typical SE", "not noise"], rows)


def conclusion(result: MechanismResult) -> str:
    if least_pvalue(result.n_envs) > result.alpha:
        return (
            f"With only {result.n_envs} environments, no data could make this test reject at "
            f"{result._level}, so its p-value says nothing about confounding. "
            "mechtest.transportability can reject with as few as two, on a stronger assumption."
        )
    if result._too_few_draws:
        return result._outcome
    if result.falsified:
        return (
            f"{result._outcome} The treatment and outcome mechanisms move together across "
            "environments. Either unconfoundedness fails, so that a hidden confounder biases the "
            "study, or the independence of mechanisms fails, as when something about an "
            "environment shapes both who is treated and how people fare. The test cannot tell "
            f"which. {fragility(result)}"
        )
    return (
        f"{result._outcome} This is not evidence that the study is unconfounded. The test "
        "misses a confounder when environments are few or small, or when they assign treatment "
        f"in much the same way. {_power_pointer(result)}"
    )


def _power_pointer(result: MechanismResult) -> str:
    try:
        result.bias()  # Power is refused for the same models.
    except OptionError:
        return ""
    if result.alpha < LEAST_ALPHA:
        return ""
    return "See .power(bias) and .detectable_bias() for what this study could have detected."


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
    causes = [
        f"{cause} in {len(own):,} ({result._setting.env_name} = {_first_labels(own.index)})"
        for cause, own in each.groupby(each.to_numpy())
    ]
    return [
        f"{len(status):,} of the environments cannot support a full fit of their own: "
        f"{'; '.join(causes)}. The test uses what each can tell. See .environments."
    ]


def _first_labels(labels: pd.Index) -> str:
    shown = ", ".join(map(label, labels[:_MOST_LABELS]))
    return f"{shown}, ..." if len(labels) > _MOST_LABELS else shown
