"""What is known of a column without its rows. Tallies add up over partitions."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mechtest.design.columns import Column, Kind
from mechtest.design.extent import Extent
from mechtest.design.factors import repeated_rows, with_levels
from mechtest.design.limits import MAX_ENVIRONMENTS
from mechtest.errors import DataError

MAX_LABELS = MAX_ENVIRONMENTS

# Where partitions disagree, the later kind of a group can hold the values of the earlier.
_ALIKE: dict[str, tuple[Kind, ...]] = {
    "numbers": ("boolean", "integer", "number"),
    "labels": ("category", "text"),
    "dates": ("date",),
    "durations": ("duration",),
}
_CONTENT = {kind: content for content, kinds in _ALIKE.items() for kind in kinds}


@dataclass(frozen=True, eq=False)
class Tally:
    """A column's kind, and the extent of its numbers or the count of each of its labels.

    Attributes
    ----------
    counts
        The rows with each label. For numbers, three of the distinct values at most, which is
        enough to tell whether there are two.
    order
        The longest list of categories that any partition declares.
    """

    name: str
    kind: Kind
    counts: Counter[Any]
    extent: Extent | None = None
    order: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        if len(self.counts) > MAX_LABELS:
            raise DataError(
                f"{self.name!r} has more than {MAX_LABELS:,} labels, which is the limit for a Dask "
                "DataFrame. If it holds numbers, convert it. If not, group the labels first."
            )

    @classmethod
    def of(cls, column: Column, declared: tuple[Any, ...] = ()) -> Tally:
        """The tally of some rows. ``declared`` are the levels before unused ones were dropped."""
        values = column.values
        if column.is_coded:
            counts = Counter(dict(zip(column.levels, np.bincount(values).tolist(), strict=False)))
            return cls(column.name, column.kind, +counts, order=declared)
        extent = Extent.of(values)
        between = values[(values > extent.low) & (values < extent.high)][:1]
        distinct = Counter([extent.low, extent.high, *between.tolist()])
        return cls(column.name, column.kind, distinct, extent)

    def __add__(self, other: Tally) -> Tally:
        content, theirs = _CONTENT[self.kind], _CONTENT[other.kind]
        if content != theirs:
            raise DataError(
                f"{self.name!r} holds {content} in one partition and {theirs} in another. Give it "
                "one type, with dtype= when the files are read, or with astype()."
            )
        kind = max(self.kind, other.kind, key=_ALIKE[content].index)
        counts = self.counts + other.counts
        if self.extent is None or other.extent is None:
            order = max(self.order, other.order, key=len)
            # One partition may hold as integers what another holds as floats.
            if {type(level) for level in (*self.counts, *other.counts)} == {int, float}:
                counts = Counter({float(level): count for level, count in counts.items()})
                order = tuple(map(float, order))
            return Tally(self.name, kind, counts, order=order)
        return Tally(self.name, kind, Counter(list(counts)[:3]), self.extent + other.extent)

    def levels(self) -> tuple[Any, ...]:
        """The labels that occur: in a declared order if one has them all, and otherwise sorted."""
        ordered = [level for level in self.order if level in self.counts]
        if self.kind == "text" or len(ordered) < len(self.counts):
            try:
                ordered = sorted(self.counts)
            except TypeError:
                ordered = sorted(self.counts, key=str)
        return tuple(ordered)

    def likeness(self) -> Column:
        """A column with each label in its true proportion, or with the distinct numbers kept."""
        if self.extent is not None:
            return Column(self.name, self.kind, np.array(list(self.counts)))
        levels = self.levels()
        counts = np.array([self.counts[level] for level in levels], dtype=float)
        return Column(self.name, self.kind, repeated_rows(counts), levels)

    def blank(self) -> Column:
        """The column with its pooled kind and levels, and no rows."""
        levels = () if self.extent else self.levels()
        return Column(self.name, self.kind, np.zeros(0), levels)


def conform(column: Column, blank: Column) -> Column:
    """A partition's column with the kind and levels of the whole."""
    column = with_levels(column, blank.levels) if blank.is_coded else column
    return replace(blank, values=column.values)
