"""Whether the environments' labels are times, and in what order."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints

# More consecutive numbers than this are codes, unless their column is named like a time.
MOST_WAVES = 60
_MOST_NAMED_WAVES = 3000
_REACH = 5

_YEAR = r"(?:1[89]|20)\d\d"
_YEAR_FIRST = re.compile(
    rf"(?:[FC]?Y ?)?{_YEAR}(?:[-–/ _.]?[QHMW]\d\d?|[-–/_]{_YEAR}|[-–/_.]\d\d?)?", re.I
)
_YEAR_LAST = re.compile(rf"[QHMW]?\d\d?[-/ ]{_YEAR}", re.I)
_PACKED = re.compile(rf"{_YEAR}(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])?")
# Of the first three words or numbers in a label.
_DATE_FORMATS = (
    *("%Y %m %d", "%Y %b", "%Y %b %d"),
    *(
        f"{start} {year}"
        for year in ("%Y", "%y")
        for start in ("%b", "%d %b", "%b %d", "%m %d", "%d %m")
    ),
)
_MONTHS = {
    name: i for i, name in enumerate(re.findall("...", "janfebmaraprmayjunjulaugsepoctnovdec"), 1)
}
_PLACES = re.compile(
    r"(hosp|site|clinic|cent(er|re)|practice|ward|school|state|county|region|district|zip|trust"
    r"|provider|facility|code|id$)"
)
_WITHIN_YEAR = re.compile(r"(month|mo$|quarter|qtr|week|wk$|season|half)")
_TIMES = re.compile(r"(year|yr$|fy$|date|day|wave|round|period|time|cohort|cycle|[wqt]$)")


def _has_word(pattern: re.Pattern[str], text: object) -> bool:
    """Whether a word of the text starts so. A capital starts a word, as in "admitYear"."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(text))
    return any(pattern.match(word.lower()) for word in words)


def names_time(text: object) -> bool:
    return _has_word(_TIMES, text) or _has_word(_WITHIN_YEAR, text)


def _names_places(labels: pd.Index) -> bool:
    return _has_word(_PLACES, labels.name) and not names_time(labels.name)


def _ranks(keys: Sequence[Any]) -> Ints:
    position = {key: i for i, key in enumerate(sorted(set(keys)))}
    return np.array([position[key] for key in keys])


def calendar_order(labels: pd.Index) -> Ints | None:
    """Each label's rank in time, if they are dates, periods, durations or years."""
    values = [each.left if isinstance(each, pd.Interval) else each for each in labels.tolist()]
    if all(isinstance(each, datetime.date | datetime.timedelta | pd.Period) for each in values):
        return _ranks(values)
    if _names_places(labels):
        return None
    if all(isinstance(each, Real) and 1800 <= float(each) < 2100 for each in values):
        return _ranks(values)
    texts = [str(each).strip() for each in values]
    for pattern, step in ((_YEAR_FIRST, 1), (_PACKED, 1), (_YEAR_LAST, -1)):
        if all(map(pattern.fullmatch, texts)):
            return _ranks([tuple(map(int, re.findall(r"\d+", text)))[::step] for text in texts])
    return _date_order(texts) if all(isinstance(each, str) for each in values) else None


def _date_order(texts: Sequence[str]) -> Ints | None:
    """Where the day could be the month, the reading that leaves the smallest gap is taken."""

    def words(text: str) -> str:
        found = re.findall(r"\d+|[a-z]+", text, re.I)[:3]
        return " ".join(word[:3] if word.isalpha() else word for word in found)

    def parse(text: str, form: str) -> datetime.datetime:
        return datetime.datetime.strptime(words(text), form)

    readings = []
    for form in _DATE_FORMATS:
        with suppress(ValueError):
            readings.append([parse(text, form).toordinal() for text in texts])
    if not readings:
        return None
    days = min(readings, key=lambda each: np.diff(sorted(each)).max(initial=0))
    return _ranks(list(zip(days, texts, strict=True)))


def _numbers(labels: pd.Index) -> list[int] | None:
    """Each label's number, if they differ only in a whole number, as "wave 2" and "wave 10" do."""
    found = [re.fullmatch(r"(\D*?)(-?\d+)(?:\.0)?", str(each)) for each in labels.tolist()]
    matches = [match for match in found if match]
    if len(matches) < len(found) or len({match[1] for match in matches}) > 1:
        return None
    return [int(match[2].lstrip("-") if match[1] else match[2]) for match in matches]


def wave_order(labels: pd.Index) -> Ints | None:
    """Each label's rank, if they are numbers that may be waves.

    Unless a name says that they are times, they must be few and consecutive.
    """
    stem, count = re.sub(r"[-\d.]", "", str(labels[0])), labels.nunique()
    is_named = names_time(labels.name) or names_time(stem)
    if _names_places(labels) or count > (_MOST_NAMED_WAVES if is_named else MOST_WAVES):
        return None
    if (numbers := _numbers(labels)) is None:
        return None
    is_run = not stem and max(numbers) - min(numbers) == count - 1
    return _ranks(numbers) if is_named or is_run else None


def within_years(years: Ints, labels: pd.Index) -> Ints | None:
    """The rank in time of each year and month, quarter or week, if the labels are those."""
    months = [_MONTHS.get(str(each)[:3].lower()) for each in labels.tolist()]
    parts = months if all(months) else _has_word(_WITHIN_YEAR, labels.name) and _numbers(labels)
    return _ranks(list(zip(years.tolist(), parts, strict=True))) if parts else None


def own_order(labels: pd.Index) -> Ints:
    """The order of any labels: in time, or by their number, or else as they stand."""
    if (ranks := calendar_order(labels.rename(None))) is not None:
        return ranks
    numbers = _numbers(labels)
    return np.asarray(pd.factorize(labels)[0]) if numbers is None else _ranks(numbers)


def serial_z(scores: Floats) -> float:
    """How alike nearby rows are, in standard deviations of that over all orders: Moran's I.

    Rows count as near over a fifth of the series, which shows a slow drift better than
    neighbours alone do.
    """
    centred, count = scores - scores.mean(axis=0), len(scores)
    near = np.exp(-np.abs(np.subtract.outer(*2 * [np.arange(count)])) * _REACH / count)
    near -= near.mean(axis=0)
    near -= near.mean(axis=1, keepdims=True)
    near -= (np.eye(count) - 1 / count) * np.trace(near) / (count - 1)
    spread = centred.T @ centred / count
    variance = 2 * np.vdot(near, near) * np.vdot(spread, spread)
    return float(np.vdot(centred, near @ centred) / max(variance**0.5, 1e-300))
