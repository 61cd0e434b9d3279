"""Reading a Dask DataFrame: a step runs on each partition, and a tree of tasks adds the results."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import dask
import pandas as pd
from dask.dataframe.utils import meta_nonempty

Step: TypeAlias = Callable[[pd.DataFrame], Any]

_BRANCHES = 8


def add(first: Any, second: Any) -> Any:
    """Tuples add item by item, and dictionaries key by key. None is the result of no rows."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return tuple(add(*pair) for pair in zip(first, second, strict=True))
    if isinstance(first, dict):
        return first | {key: add(first.get(key), value) for key, value in second.items()}
    return first + second


class Parts:
    """The partitions of a Dask DataFrame. A step is never given an empty one."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def example(self) -> pd.DataFrame:
        """Made-up rows with the frame's columns and index. Nothing is read."""
        return meta_nonempty(self._frame._meta)

    def only(self, names: Collection[str]) -> Parts:
        """The given columns, so that a Parquet reader skips the others."""
        return Parts(self._frame[[key for key in self._frame.columns if str(key) in names]])

    def total(self, step: Step) -> Any:
        """The sum of a step's results. This is one read."""
        # As one expression, reading and the step fuse, so no partition is stored or sent.
        boxes = self._map(partial(_boxed, step=step), pd.Series(dtype=object)).to_delayed()
        while len(boxes) > 1:
            boxes = [
                dask.delayed(_add_boxes)(*boxes[start : start + _BRANCHES])
                for start in range(0, len(boxes), _BRANCHES)
            ]
        return boxes[0].compute().iloc[0]

    def distinct(self, step: Step) -> Parts:
        """The distinct values in the column "value" of a step's frames, kept on the workers."""
        values = self._map(step, pd.DataFrame({"value": []}, dtype=float))
        return Parts(values.drop_duplicates(split_out=True).persist())

    def regrouped(self, step: Step, columns: Sequence[str], divisions: Sequence[int]) -> Parts:
        """A step's frames of floats, shuffled so that ``divisions`` cut their first column."""
        rows = self._map(step, pd.DataFrame(columns=columns, dtype=float))
        return Parts(rows.set_index(columns[0], divisions=[float(at) for at in divisions]))

    def _map(self, step: Step, meta: Any) -> Any:
        return self._frame.map_partitions(
            _Task(step, meta), meta=meta, enforce_metadata=False, clear_divisions=True
        )


class _Task:
    """A step under a name of its own. Dask would otherwise hash it, caller's functions and all."""

    def __init__(self, step: Step, meta: Any) -> None:
        self.step, self.meta, self.token = step, meta, uuid.uuid4().hex
        self.__name__ = "mechtest"

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, partition: pd.DataFrame) -> Any:
        result = self.step(partition) if len(partition) else None
        if result is None:
            return _box(None) if isinstance(self.meta, pd.Series) else self.meta
        return result


def _box(value: Any) -> pd.Series:
    box = pd.Series([None], dtype=object)
    box.array[0] = value
    return box


def _boxed(partition: pd.DataFrame, step: Step) -> pd.Series:
    return _box(step(partition))


def _add_boxes(*boxes: pd.Series) -> pd.Series:
    return _box(reduce(add, (box.iloc[0] for box in boxes)))
