"""Results as strict JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

FORMAT_VERSION = 1


def dumps(kind: str, record: Mapping[str, object]) -> str:
    """The record as JSON, under a heading that says what it is and which format it has."""
    heading = {"format": f"mechtest.{kind}", "format_version": FORMAT_VERSION}
    return json.dumps(_plain({**heading, **record}), allow_nan=False)


def _plain(value: object) -> object:
    """JSON has no NaN or infinity: the first becomes null, the second "Infinity"."""
    match value:
        case np.datetime64() | np.timedelta64():
            return str(value)
        case np.ndarray() | np.generic() | pd.Index():
            return _plain(value.tolist())
        case float() if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        case float():
            return None if math.isnan(value) else value
        case None | int() | str():
            return value
        case pd.DataFrame():
            return _plain(value.to_dict(orient="split"))
        case pd.Series():
            return _plain({"index": value.index, "data": value.tolist()})
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    # What is left are labels, such as dates and intervals.
    return None if value is pd.NA or value is pd.NaT else str(value)
