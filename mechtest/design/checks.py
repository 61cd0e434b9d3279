"""What the data must be like for a test to mean anything: size, labels, values and responses."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mechtest.arrays import Bools, Floats
from mechtest.design.columns import Column
from mechtest.design.study import Model, Study, Variable
from mechtest.errors import DataError, FormulaError

# Each limit of size is checked before the arrays that it bounds are allocated.
MAX_TERMS = 500
MAX_ARMS = 50
MAX_ENVIRONMENTS = 100_000
MAX_CROSS_PRODUCTS = 50_000_000


def check_terms(formula: str, n_terms: int, detail: str = "") -> None:
    """Refuse a model with too many columns."""
    if n_terms > MAX_TERMS:
        shown = formula if len(formula) <= 80 else formula[:77] + "..."
        raise FormulaError(
            f"{shown!r} expands to {n_terms:,} terms, and the limit is {MAX_TERMS}. {detail}"
            "Merge rare levels, or leave out covariates or interactions."
        )


def check_size(n_envs: int, n_terms: int = 1) -> None:
    """Refuse a study whose cross-products, a matrix for each environment, are too large."""
    if n_envs > MAX_ENVIRONMENTS:
        raise DataError(
            f"There are {n_envs:,} environments, and the limit is {MAX_ENVIRONMENTS:,}. "
            "Group them into larger ones."
        )
    if n_envs * n_terms**2 > MAX_CROSS_PRODUCTS:
        raise DataError(
            f"{n_envs:,} environments with {n_terms} terms are past the limit: environments x "
            f"terms^2 may be at most {MAX_CROSS_PRODUCTS:,}. Use fewer terms, or group the "
            "environments into larger ones."
        )


_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WRITTEN_NUMBER = re.compile(r"[<>≤≥=~$€£\s]*[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£\s]*")
_DATE = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/]\d\d?[-/]\d{4}|\d\d?\w{3}\d{4})([ T].*)?")
_MISSING_MARKS = frozenset({".", "nan", "NaN", "<NA>", "NaT", "#N/A"})
# These may be real levels of a covariate, or North America, but hardly an arm or an outcome.
_DOUBTFUL_MARKS = frozenset({"NA", "N/A", "n/a", "NULL", "?"})


def show(values: Sequence[Any], limit: int = 5) -> str:
    """The first few values, for a message."""
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(repr(value) for value in values[:limit]) + more


def check_spelling(column: Column) -> None:
    """Refuse labels that differ only in case, outer spaces or the encoding of an accent."""
    spellings = defaultdict(list)
    for level in column.levels:
        if isinstance(level, str):
            spellings[unicodedata.normalize("NFC", level).strip().casefold()].append(level)
    clashes = [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    if clashes:
        raise DataError(
            f"{column.name!r} has labels that differ only in case or outer spaces: "
            f"{'; '.join(clashes[:5])}. If they mean the same, merge them, as with "
            ".str.strip().str.lower(). If not, rename them."
        )


def check_missing_marks(column: Column, marks: Collection[str] = _MISSING_MARKS) -> None:
    """Refuse text that stands for a missing value, since it would become a level."""
    found = [level for level in column.levels if isinstance(level, str) and level.strip() in marks]
    if found:
        raise DataError(
            f"{column.name!r} has the label {show(found)}, which looks like a missing value. "
            "Replace it with NaN (na_values= in read_csv), or give it a name of its own."
        )


def check_text(column: Column, *, is_response: bool = False) -> None:
    """Refuse numbers, dates and missing values that were read as text."""
    if column.kind != "text":
        return
    name, levels = column.name, [level.strip() for level in column.levels]
    marks = _MISSING_MARKS | _DOUBTFUL_MARKS
    counts = np.bincount(column.values[column.values >= 0], minlength=len(levels))
    counts[[level in marks for level in levels]] = 0

    def mostly(pattern: re.Pattern[str]) -> bool:
        matches = np.array([bool(pattern.fullmatch(level)) for level in levels], dtype=bool)
        return 2 * counts[matches].sum() > counts.sum() or (
            matches.sum() > 10 and matches.mean() > 0.5
        )

    # Two labels make the same model whether or not they are numbers.
    if len(levels) > 2 and mostly(_WRITTEN_NUMBER):
        odd = [level for level in column.levels if not _PLAIN_NUMBER.fullmatch(level.strip())]
        cause = f"because of {show(odd)}" if odd else f"such as {show(column.levels, 3)}"
        raise DataError(
            f"{name!r} holds numbers as text, {cause}. Convert it with pd.to_numeric, or read "
            f"the file with na_values= or decimal=. If it is a category, write C({name})."
        )
    if len(levels) > 2 and mostly(_DATE):
        raise DataError(
            f"{name!r} holds dates as text, such as {show(column.levels, 3)}. Convert it with "
            f"pd.to_datetime. If each date is a category, write C({name})."
        )
    check_missing_marks(column, marks if is_response else _MISSING_MARKS)


# In ranges of the other values. Past this gap, one row can make the default test reject.
MAX_GAP = 200
_LEAST_VARYING = 0.05  # below this share, the rest are a spike, as at a dose of zero
_WIDE_SPAN = 10_000
_GLANCE = 256


def plain_columns(*models: Model) -> dict[str, Floats]:
    """The numeric responses, and the terms that are a column as it stands.

    Transformed terms are left alone: a power widens any gap, and a logarithm is the remedy.
    """
    terms = {t.name: t.values for model in models for t in model.terms if t.variables == {t.name}}
    return terms | {m.response.name: m.response.values for m in models if not m.response.levels}


def check_no_wild_values(columns: Mapping[str, Floats]) -> None:
    """Refuse a column with values, such as 999999, that lie far beyond all the others."""
    for name, values in columns.items():
        if (wild := _wild(values)).any():
            far, rest = values[wild], values[~wild]
            raise DataError(
                f"{name!r} runs from {rest.min():g} to {rest.max():g}, but for {len(far):,} of its "
                f"values, such as {far[0]:g}, which would swamp the rest. If they stand for "
                "missing values, set them to NaN. If they are real, transform or cap the column."
            )


def _wild(values: Floats) -> Bools:
    """The values beyond a gap of `MAX_GAP` times the range of the rest, if there is one."""
    none = np.zeros(len(values), dtype=bool)
    # This spares most columns a sort. The densest half of a few rows is within the rest's range.
    few = np.sort(values[:: -(-len(values) // _GLANCE)])
    half = len(few) // 2
    if (few[half:] - few[: len(few) - half]).min() * MAX_GAP > np.ptp(values):
        return none
    distance = np.abs(values - np.median(values))
    ordered = np.sort(distance)[len(values) // 2 :]
    for last in ordered[:-1][ordered[1:] > MAX_GAP * ordered[:-1]]:
        rest = values[distance <= last]
        varying = np.mean(rest != np.median(rest))
        # A viral load spans orders of magnitude, and so may the gap before its largest value.
        span = rest.max() / np.median(rest[rest > 0]) if rest.min() >= 0 < rest.max() else 0
        widest = (span if span > _WIDE_SPAN else MAX_GAP) * np.ptp(rest)
        if varying >= _LEAST_VARYING and distance[distance > last].min() > widest:
            return distance > last
    return none


def check_treatment(response: Variable) -> None:
    """Refuse a treatment that is constant, or has more categories than can each be modelled."""
    _check_varies("treatment", response)
    if len(response.levels) > MAX_ARMS:
        raise DataError(
            f"The treatment {response.name!r} has {len(response.levels):,} categories, and the "
            f"limit is {MAX_ARMS}: {show(response.levels)}. Make it a number, or merge some."
        )


def check_outcome(response: Variable) -> None:
    """Refuse an outcome that is constant, or has more than two categories."""
    _check_varies("outcome", response)
    if len(response.levels) > 2:
        raise DataError(
            f"The outcome {response.name!r} has {len(response.levels):,} categories: "
            f"{show(response.levels)}. Make it a number, or choose an event, as in "
            f"I({response.name} == {response.levels[-1]!r})."
        )


def check_varies_within(study: Study) -> None:
    """Refuse a treatment or an outcome that belongs to environments instead of to rows."""
    starts = study.bounds[:-1]
    for role, model in (("outcome", study.outcome), ("treatment", study.treatment)):
        values = model.response.values
        if (np.minimum.reduceat(values, starts) == np.maximum.reduceat(values, starts)).all():
            raise DataError(
                f"The {role} {model.response.name!r} is constant within every environment of "
                f"{study.env_name!r}, so none can show the treatment's effect. Choose larger "
                "environments, in which it varies."
            )


def _check_varies(role: str, response: Variable) -> None:
    values = response.values
    if values.min() == values.max():
        value = repr(response.levels[int(values[0])]) if response.levels else f"{values[0]:g}"
        raise DataError(
            f"The {role} {response.name!r} is {value} in every row that can be used, so there "
            "is nothing to model. Check the column, and which rows have missing values."
        )
