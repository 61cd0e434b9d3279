"""A paragraph for a paper, and the sentences that it shares with the summary."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from mechtest.errors import OptionError
from mechtest.mechanism.interpret.shape import LEVEL
from mechtest.mechanism.setting import ModelNames
from mechtest.report.document import label, listing, number, stated
from mechtest.resampling import least_pvalue
from mechtest.version import __version__

if TYPE_CHECKING:
    from mechtest.mechanism.results import MechanismResult

_OPTIONS = {
    "weights": "sampling weights",
    "freq_weights": "frequency weights",
    "cluster": "clustering",
    "offset": "an offset",
    "exposure": "exposure",
    "shared": "terms with one coefficient for all environments",
    "offset_a": "an offset in the treatment model",
    "exposure_a": "exposure in the treatment model",
}
_COMPARED = {
    "mint": "the norm of their cross-covariance, against {} bootstrap and permutation draws",
    "permutation": "the norm of their cross-covariance, against {} permutations",
}
_MOST_CURVES = 3


def term_name(term: str, *, centred: bool = False) -> str:
    """A term, with where it is read if it is an intercept."""
    if term.rpartition(": ")[2] != "Intercept":
        return term
    return f"{term} ({'average row' if centred else 'at zero'})"


def is_centred(result: MechanismResult) -> bool:
    """Whether the pairs read an intercept at the average row, which takes the rows to know."""
    return result.method in ("adaptive", "kernel")


def too_few(result: MechanismResult) -> str:
    """What the test has too few of ever to reject, such as "3 environments"; or nothing."""
    if least_pvalue(result.n_envs) > result.alpha:
        return f"{result.n_envs} environments"
    return result._too_few_draws


def fragility(result: MechanismResult) -> str:
    """A sentence on the environments without which the test would not reject, if there are any."""
    # Among very few environments, none can be spared whatever the data.
    if not result.falsified or least_pvalue(result.n_envs - 1) > result.alpha:
        return ""
    try:
        table = result._findings.leave_one_out(quick=True)
    except OptionError:
        return ""
    needed = table["pvalue"][table["refitted"] & ~table["falsified"]].sort_values(ascending=False)
    if needed.empty:
        return ""
    named = f"{result._setting.env_name} {label(needed.index[0])}"
    without = f"without {named}, {stated(needed.iloc[0])}"
    if len(needed) == 1:
        return f"One environment carries the rejection: {without}."
    return f"Leaving out any one of several environments undoes the rejection: {without}."


def missed_curves(result: MechanismResult) -> list[str]:
    """For each formula that misses something, a phrase such as "the outcome formula misses ..."."""
    try:
        table = result._findings.curves()
    except OptionError:
        return []
    table, phrases = table[table["pvalue"] <= LEVEL], []
    for model in ("treatment", "outcome"):
        own = table[table["model"].str.startswith(model)].drop_duplicates("variables")
        found = [
            f"{'a curve in' if len(names) == 1 else 'an interaction of'} {listing(names)} "
            f"({stated(p)})"
            for names, p in zip(own["variables"], own["pvalue"], strict=True)
        ]
        if found:
            phrases.append(f"the {model} formula misses {listing(found[:_MOST_CURVES])}")
    return phrases


def paragraph(result: MechanismResult) -> str:
    return " ".join(filter(None, [*_methods(result), *_results(result)]))


def _model(model: ModelNames) -> str:
    return f"({model.formula}; {model.modelled})"


def _methods(result: MechanismResult) -> list[str]:
    setting = result._setting
    name = "" if setting.env_name == "environment" else f" ({setting.env_name})"
    rows = f", with {result.nobs:,} rows in all" if result.nobs else ""
    lost = sum(result.lost.values())
    rows += f" after leaving out {number(int(lost))}" if lost else ""
    sentences = [
        "We looked for unmeasured confounding by testing whether the treatment and outcome "
        "mechanisms vary independently across environments (Karlsson and Krijthe, 2025), using "
        f"mechtest {__version__}.",
        f"There were {result.n_envs:,} environments{name}{rows}.",
    ]
    if setting.treatment.formula:
        fitted = (
            f"In each we fitted a treatment model {_model(setting.treatment)} and an outcome "
            f"model {_model(setting.outcome)}"
        )
        if result.method == "kernel":
            fitted += ", using the formulas' variables and their Gaussian kernel features as terms"
        with suppress(OptionError):
            result._findings.curves()
            fitted += ", with curves and pairwise products common to all environments added"
        sentences.append(f"{fitted}.")
    else:
        sentences.append("Each supplied the estimates of its own treatment and outcome models.")
    if setting.guards:
        sentences.append(f"The fits also had {listing(setting.guards, len(setting.guards))}.")
    used = [
        _OPTIONS[option] + ("" if column == "array" else f" ({column})")
        for option, column in setting.options.items()
        if option in _OPTIONS
    ]
    if used:
        sentences.append(f"The analysis allowed for {listing(used, len(used))}.")
    if allowed := setting.allowed:
        sentences.append(f"Between environments it allowed for {listing(allowed, len(allowed))}.")
    statistics = "an omnibus statistic"
    if len(result._verdict.names) > 1:
        statistics = "an omnibus and a directed statistic, with one p-value for both"
    how = _COMPARED.get(
        result.method,
        f"{statistics}, weighted by precision and calibrated by {{}} permutations of the "
        "environments",
    ).format(f"{result._verdict.draws.shape[1]:,}")
    return [*sentences, f"We compared the two models' coefficients by {how}."]


def _results(result: MechanismResult) -> list[str]:
    if lacking := too_few(result):
        return [
            f"With only {lacking} the test could not have rejected at {result._level}, so its "
            f"result ({stated(result.pvalue)}) says nothing about confounding."
        ]
    verdict = f"rejected at {result._level} ({result._stated})"
    if result.falsified:
        finding = (
            f"Independence was {verdict}, which means either that there is unmeasured confounding "
            "or that the two mechanisms are linked in some other way."
        )
    else:
        finding = f"Independence was not {verdict}, which does not rule out confounding."
    return [finding, fragility(result), _bias(result)]


def _bias(result: MechanismResult) -> str:
    try:
        bias = result.bias()
    except OptionError:
        return ""
    usual = f"The usual within-environment estimate was {number(bias.usual)} ({bias.units})"
    if not bias.bounded:
        return f"{usual}; its bias could not be bounded, because {bias.why_unbounded}."
    return (
        f"{usual}. Assuming that {bias.assumption}, its bias was estimated at "
        f"{number(bias.estimate)} ({bias.coverage} confidence interval {bias.interval})."
    )
