"""Where a term's values lie within its range: enough to find a code such as 999999."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.extent import Extent
from mechtest.design.factors import repeats
from mechtest.design.outliers import MAX_GAP, check_no_wild_values, plain_columns
from mechtest.design.study import Study
from mechtest.errors import DataError

# Values that fill a bin are then still far enough from the other end of the range to be swamped.
_BINS = MAX_GAP + 2


@dataclass(frozen=True, eq=False)
class Spread:
    """For each bin of a column's range: its least and greatest values, and the rows at each."""

    ends: Floats
    at_ends: Floats
    rows: Floats

    @classmethod
    def of(cls, values: Floats, extent: Extent) -> Spread:
        share = (values / 2 - extent.low / 2) / (extent.high / 2 - extent.low / 2)
        bins = np.clip((share * _BINS).astype(np.intp), 0, _BINS - 1)
        ends = np.full((2, _BINS), [[np.inf], [-np.inf]])
        np.minimum.at(ends[0], bins, values)
        np.maximum.at(ends[1], bins, values)
        at_ends = [np.bincount(bins[values == end[bins]], minlength=_BINS) for end in ends]
        return cls(ends, np.array(at_ends), np.bincount(bins, minlength=_BINS).astype(float))

    def __add__(self, other: Spread) -> Spread:
        both = np.array([self.ends, other.ends])
        ends = np.array([both[:, 0].min(axis=0), both[:, 1].max(axis=0)])
        at_ends = ((both == ends) * np.array([self.at_ends, other.at_ends])).sum(axis=0)
        return Spread(ends, at_ends, self.rows + other.rows)

    def likeness(self) -> Floats:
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


def spreads_of(study: Study, extents: Mapping[str, Extent]) -> dict[str, Spread]:
    """The spread, in one partition, of each term that is one of these columns."""
    columns = plain_columns(study.treatment, study.outcome)
    return {name: Spread.of(columns[name], extents[name]) for name in columns if name in extents}


def check_spreads(spreads: Mapping[str, Spread]) -> None:
    """Refuse the wild values that the pooled rows would be refused for."""
    for name, spread in spreads.items():
        values = spread.likeness()
        try:
            check_no_wild_values({name: values})
        except DataError as error:
            scaled = " The count is per million rows." * bool(len(values) != spread.rows.sum())
            raise DataError(f"{error}{scaled}") from None
