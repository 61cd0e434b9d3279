"""What the summary and the description of `mechtest.against_trial` say."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mechtest.report.document import Fields, Notes, Paragraph, Report, Table, number, pvalue
from mechtest.report.result import row_fields

if TYPE_CHECKING:
    from mechtest.trial.results import TrialResult

_LOOKS_FOR = {
    "average": "a gap on average",
    "linear": "a gap that follows a line in the covariates",
    "nonlinear": "a gap that follows a curve",
    "mmr": "a gap of any shape",
    "mmr-absolute": "a gap of any shape in either arm's outcomes",
    "ate": "a gap on average",
    "gate": "a gap in any of the groups",
}
_METHODS = {
    "adaptive": "an overlap-weighted, doubly robust test of constant, linear and nonlinear gaps",
    "mmr": "the maximum moment restriction test of Hussain et al. (2023)",
    "mmr-absolute": "the maximum moment restriction test of each arm (Hussain et al., 2023)",
    "ate": "a z-test of the average, transported to the trial's population (Hussain et al., 2022)",
    "gate": "Bonferroni-corrected z-tests within subgroups (Hussain et al., 2022)",
}
_MOST_SPLITS = 10


def report(result: TrialResult) -> Report:
    return Report(
        "Test of an observational study against a trial",
        [
            _header(result),
            _tests(result),
            _effects(result),
            _subgroups(result),
            _overlap(result),
            Paragraph(_conclusion(result), "Conclusion"),
            Notes([_TABLE_NOTE, *result.notes]),
        ],
    )


_TABLE_NOTE = (
    "A gap is the observational figure less the trial's. Effective rows are what is left after "
    "weighting towards the people whom both studies represent. Isolated people are of a kind "
    "that is under a tenth as common in the other study as in their own."
)


def interval(low: float, high: float) -> str:
    return f"[{number(low)}, {number(high)}]"


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _header(result: TrialResult) -> Fields:
    pairs = [*result._setting.fields(), *row_fields(result.nobs, result.lost)]
    pairs.append(("Method", result.method))
    if result.null_distribution is not None:
        pairs.append(("Null draws", number(len(result.null_distribution))))
    return Fields(pairs)


def _tests(result: TrialResult) -> Table:
    rows = [
        [name, _LOOKS_FOR[name], number(statistic), pvalue(p)]
        for name, statistic, p in result.tests.itertuples()
    ]
    if len(rows) > 1:
        rows.append(["overall", "any of these; the p-value to report", "", pvalue(result.pvalue)])
    return Table("Do the studies disagree?", ["test", "looks for", "statistic", "p-value"], rows)


def _population(result: TrialResult) -> str:
    if result.method in ("ate", "gate"):
        return "in the trial's population"
    return "among the people whom both studies represent"


def _effects(result: TrialResult) -> Table:
    rows = [
        [name, number(estimate), number(se), interval(low, high)]
        for name, estimate, se, low, high, _ in result.effects.itertuples()
    ]
    title = f"{'Outcomes' if result._setting.one_arm else 'Effects'} {_population(result)}"
    return Table(title, ["", "estimate", "SE", f"{percent(1 - result.alpha)} interval"], rows)


def _subgroups(result: TrialResult) -> Table:
    table = result.subgroups
    title = f"By subgroup, allowing for all {len(table)}"
    if not result._setting.grouped and len(table) > _MOST_SPLITS:
        clearest = (table["gap"] / table["std_error"]).abs().rank(ascending=False, method="first")
        table = table[clearest <= _MOST_SPLITS]
        title += f" (the {_MOST_SPLITS} clearest; see .subgroups)"
    rows = [
        [label, number(trial), number(observational), number(gap), interval(low, high), pvalue(p)]
        for label, trial, observational, gap, _, low, high, p in table.itertuples()
    ]
    level = f"{percent(1 - result.alpha)} interval"
    return Table(title, ["subgroup", "trial", "observational", "gap", level, "p-value"], rows)


def _overlap(result: TrialResult) -> Table:
    rows = [
        [study, arm, number(count), number(round(effective)), f"{isolated:.0%}"]
        for (study, arm), count, effective, isolated in result.overlap.itertuples()
    ]
    return Table("Overlap", ["study", "arm", "rows", "effective rows", "isolated"], rows)


def _compares_outcomes(result: TrialResult) -> bool:
    return result._setting.one_arm or result.method == "mmr-absolute"


def _meaning(result: TrialResult) -> str:
    what = "outcomes" if _compares_outcomes(result) else "treatment effects"
    if result.falsified:
        return (
            f"People with the same covariates have different {what} in the two studies. A "
            "rejection cannot tell confounding in the observational study from a failure to "
            "transport, as when the studies differ in unrecorded traits, in care, or in how the "
            "outcome is measured."
        )
    return (
        "This is not evidence that the observational study is unbiased: gaps within the "
        "intervals remain plausible, and people unlike the trial's were not tested. Nor could a "
        "rejection have told confounding from a failure to transport."
    )


def _conclusion(result: TrialResult) -> str:
    return f"{result._outcome} {_meaning(result)}"


def describe(result: TrialResult) -> str:
    setting, effects = result._setting, result.effects
    trial, observational, gap = (
        f"{number(estimate)} ({percent(1 - result.alpha)} CI {number(low)} to {number(high)})"
        for _, estimate, _, low, high, _ in effects.itertuples()
    )
    draws = result.null_distribution
    models = "selection and outcome" if setting.one_arm else "selection, treatment and outcome"
    lost = sum(result.lost.values())
    return " ".join(
        [
            f"We compared an observational study (n = {setting.sizes[1]:,}) with a randomised "
            f"trial (n = {setting.sizes[0]:,}){f', after leaving out {lost:,} rows' * bool(lost)},",
            f"using {_METHODS[result.method]}"
            + ("." if draws is None else f", with {len(draws):,} null draws."),
            f"The {models} models were built from the formulas {setting.formula_a} and "
            f"{setting.formula_y}"
            + f", and {setting.selection} for selection" * bool(setting.selection)
            + ", with penalised splines and products of the covariates added" * setting.flexible
            + ".",
            f"The {setting.quantity}, {_population(result)}, was {trial} in the trial and "
            f"{observational} in the observational study, a gap of {gap}.",
            f"Agreement was {'' if result.falsified else 'not '}rejected at {result._level} "
            f"({result._stated}).",
            _meaning(result),
        ]
    )
