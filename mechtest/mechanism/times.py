"""Whether the environments' labels are times, and in what order."""

from __future__ import annotations

import datetime
import re
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints

MOST_WAVES = 60  # more consecutive numbers than this are codes
_REACH = 5

_YEAR = r"(?:1[89]|20)\d\d"
_YEAR_FIRST = re.compile(
    rf"(?:[FC]?Y ?)?{_YEAR}(?:[-–/ _.]?[QHMW]\d\d?|[-–/_]{_YEAR}|[-–/_.]\d\d?)?", re.I
)
_YEAR_LAST = re.compile(rf"[QHMW]?\d\d?[-/ ]{_YEAR}", re.I)
_PACKED = re.compile(rf"{_YEAR}(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])?")
_DATE = re.compile(rf"(?=.*\b{_YEAR}\b)(?:.*[a-z]{{3}}.*|\d+[-/.]\d+[-/.]\d+(?:[ T].*)?)", re.I)
_PLACES = re.compile(
    r"hospital|site|clinic|cent(er|re)|practice|ward|school|state|county|region|district|zip"
    r"|provider|facility|code|(^|[^a-z])id$",
    re.I,
)
_TIMES = re.compile(r"year|date|month|quarter|wave|period|time", re.I)


def _ranks(keys: Sequence[Any]) -> Ints:
    position = {key: i for i, key in enumerate(sorted(set(keys)))}
    return np.array([position[key] for key in keys])


def _names_places(labels: pd.Index) -> bool:
    return bool(_PLACES.search(str(labels.name))) and not _TIMES.search(str(labels.name))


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
    if all(map(_DATE.fullmatch, texts)):
        for day_first in (False, True):
            with warnings.catch_warnings(action="ignore"):  # of a format that it had to guess
                dates = pd.to_datetime(texts, errors="coerce", dayfirst=day_first, utc=True)
            if not dates.hasnans:
                return _ranks(dates.tolist())
    return None


def _numbers(labels: pd.Index) -> Ints | None:
    """Each label's number, if they differ only in a whole number, as "wave 2" and "wave 10" do."""
    found = [re.fullmatch(r"(\D*?)(-?\d+)(?:\.0)?", str(each)) for each in labels.tolist()]
    matches = [match for match in found if match]
    if len(matches) < len(found) or len({match[1] for match in matches}) > 1:
        return None
    return np.array([int(m[2].lstrip("-") if m[1] else m[2]) for m in matches], dtype=object)


def wave_order(labels: pd.Index) -> Ints | None:
    """Each label's rank, if they are a few consecutive whole numbers, which may be waves."""
    stem = re.sub(r"[-\d.]", "", str(labels[0]))
    if labels.nunique() > MOST_WAVES or _names_places(labels) or (stem and not _TIMES.search(stem)):
        return None
    if (numbers := _numbers(labels)) is None:
        return None
    ranks = _ranks(numbers.tolist())
    return ranks if numbers.max() - numbers.min() == ranks.max() else None


def own_order(labels: pd.Index) -> Ints:
    """The order of any labels: in time, or by their number, or else as they stand."""
    if (ranks := calendar_order(labels)) is not None:
        return ranks
    numbers = _numbers(labels)
    return np.asarray(pd.factorize(labels)[0]) if numbers is None else _ranks(numbers.tolist())


def serial_z(scores: Floats) -> float:
    """How alike nearby rows are, in standard deviations of that over all orders: Moran's I.

    Rows count as near over a fifth of the series, which shows a slow drift better than
    neighbours alone do.
    """
    centred, count = scores - scores.mean(axis=0), len(scores)
    near = np.exp(-np.abs(np.subtract.outer(*2 * [np.arange(count)])) * _REACH / count)
    centring = np.eye(count) - 1 / count
    near = centring @ near @ centring
    near -= centring * np.trace(near) / (count - 1)
    spread = centred.T @ centred / count
    variance = 2 * np.vdot(near, near) * np.vdot(spread, spread)
    return float(np.vdot(centred, near @ centred) / max(variance**0.5, 1e-300))
