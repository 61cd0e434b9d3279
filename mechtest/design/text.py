"""Text that is probably not the set of labels that it would be taken for."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mechtest.design.columns import Column
from mechtest.errors import DataError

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
