"""What is known of a column without its rows. Tallies add up over partitions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.checks import MAX_ENVIRONMENTS, MAX_GAP, check_no_wild_values, plain_columns
from mechtest.design.columns import Column, Kind
from mechtest.design.rows import repeated_rows, repeats
from mechtest.design.study import Descriptives, Study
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
    """A column's kind, and the descriptives of its numbers or the count of each of its labels.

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
    descriptives: Descriptives | None = None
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
        descriptives = Descriptives.of(values)
        between = values[(values > descriptives.low) & (values < descriptives.high)][:1]
        distinct = Counter([descriptives.low, descriptives.high, *between.tolist()])
        return cls(column.name, column.kind, distinct, descriptives)

    def __add__(self, other: Tally) -> Tally:
        content, theirs = _CONTENT[self.kind], _CONTENT[other.kind]
        if content != theirs:
            raise DataError(
                f"{self.name!r} holds {content} in one partition and {theirs} in another. Give it "
                "one type, with dtype= when the files are read, or with astype()."
            )
        kind = max(self.kind, other.kind, key=_ALIKE[content].index)
        counts = self.counts + other.counts
        if self.descriptives is None or other.descriptives is None:
            order = max(self.order, other.order, key=len)
            # One partition may hold as integers what another holds as floats.
            if {type(level) for level in (*self.counts, *other.counts)} == {int, float}:
                counts = Counter({float(level): count for level, count in counts.items()})
                order = tuple(map(float, order))
            return Tally(self.name, kind, counts, order=order)
        return Tally(
            self.name, kind, Counter(list(counts)[:3]), self.descriptives + other.descriptives
        )

    def levels(self) -> tuple[Any, ...]:
        """The labels that occur: in a declared order if one has them all, and otherwise sorted."""
        ordered = [level for level in self.order if level in self.counts]
        if self.kind == "text" or len(ordered) < len(self.counts):
            try:
                ordered = sorted(self.counts)
            except TypeError:
                ordered = sorted(self.counts, key=str)
        return tuple(ordered)

    def stand_in(self) -> Column:
        """A column with each label in its true proportion, or with the distinct numbers kept."""
        if self.descriptives is not None:
            return Column(self.name, self.kind, np.array(list(self.counts)))
        levels = self.levels()
        counts = np.array([self.counts[level] for level in levels], dtype=float)
        return Column(self.name, self.kind, repeated_rows(counts), levels)

    def blank(self) -> Column:
        """The column with its pooled kind and levels, and no rows."""
        levels = () if self.descriptives else self.levels()
        return Column(self.name, self.kind, np.zeros(0), levels)


# Values that fill a bin are then still far enough from the other end of the range to be swamped.
_BINS = MAX_GAP + 2


@dataclass(frozen=True, eq=False)
class Histogram:
    """For each bin of a column's range: its least and greatest values, and the rows at each.

    That is enough to find a code such as 999999. Where no value is negative, the bins are
    even in the logarithm, so that a long tail keeps its shape.
    """

    ends: Floats
    at_ends: Floats
    rows: Floats

    @classmethod
    def of(cls, values: Floats, descriptives: Descriptives) -> Histogram:
        low, high = descriptives.low, descriptives.high

        def place(x: Floats | float) -> Floats:
            return np.asarray(np.log(x / high + 1e-15) if low >= 0 else x / 2)

        share = (place(values) - place(low)) / (place(high) - place(low))
        bins = np.clip((share * _BINS).astype(np.intp), 0, _BINS - 1)
        ends = np.full((2, _BINS), [[np.inf], [-np.inf]])
        np.minimum.at(ends[0], bins, values)
        np.maximum.at(ends[1], bins, values)
        at_ends = [np.bincount(bins[values == end[bins]], minlength=_BINS) for end in ends]
        return cls(ends, np.array(at_ends), np.bincount(bins, minlength=_BINS).astype(float))

    def __add__(self, other: Histogram) -> Histogram:
        both = np.array([self.ends, other.ends])
        ends = np.array([both[:, 0].min(axis=0), both[:, 1].max(axis=0)])
        at_ends = ((both == ends) * np.array([self.at_ends, other.at_ends])).sum(axis=0)
        return Histogram(ends, at_ends, self.rows + other.rows)

    def stand_in(self) -> Floats:
        """Values with the same ends in each bin, and the others evenly spaced between them."""
        at_low, at_high = self.at_ends[0], self.at_ends[1] * (self.ends[0] < self.ends[1])
        counts = np.array([at_low, self.rows - at_low - at_high, at_high])
        counts = repeats(counts, self.rows.sum()).astype(np.intp)
        parts = []
        for k in np.flatnonzero(self.rows):
            (low, high), (first, between, last) = self.ends[:, k], counts[:, k]
            inner = np.linspace(low, high, between + 2)[1:-1]
            parts += [np.full(first, low), inner, np.full(last, high)]
        return np.concatenate(parts)


def histograms_of(study: Study, descriptives: Mapping[str, Descriptives]) -> dict[str, Histogram]:
    """The histogram, in one partition, of each term that is one of these columns."""
    columns = plain_columns(study.treatment, study.outcome)
    return {
        name: Histogram.of(columns[name], descriptives[name])
        for name in columns
        if name in descriptives
    }


def check_histograms(histograms: Mapping[str, Histogram]) -> None:
    """Refuse the wild values that the pooled rows would be refused for."""
    for name, histogram in histograms.items():
        values = histogram.stand_in()
        try:
            check_no_wild_values({name: values})
        except DataError as error:
            scaled = " The count is per million rows." * bool(len(values) != histogram.rows.sum())
            raise DataError(f"{error}{scaled}") from None
