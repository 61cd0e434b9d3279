"""What the test allows for between environments: traits, time, and crossed or nested labels.

Each makes environments resemble one another in both mechanisms, which would pass for confounding.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander

from mechtest.arrays import Floats, Ints
from mechtest.design.study import Study
from mechtest.errors import DataError
from mechtest.mechanism import times
from mechtest.mechanism.clusters import Clusters
from mechtest.mechanism.correlated import Panel
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.traits import Traits
from mechtest.report.document import listing

FEWEST_DF = 4  # that the user's traits must leave
FEWEST_CROSSED_DF = 5  # that the effects of a label's parts must leave
_SERIAL = 3.0  # waves are times if both sides' `serial_z` are positive, and add up to this
_MOST_DEGREE = 20
_LONG_DEGREE = 10
# Limits on the regression of every coefficient on every trait: its unknowns, and its arrays.
_MOST_UNKNOWNS = 4000
_MOST_NUMBERS = 2e8


@dataclass(frozen=True, eq=False)
class Sites:
    """What is known of the environments themselves.

    ``traits`` are the columns that the user ``named``, and ``nests`` groups the environments
    that lie mostly within one cluster.
    """

    labels: pd.Index
    traits: Floats | None = None
    named: str = ""
    nests: Ints | None = None

    @classmethod
    def of(cls, study: Study) -> Sites:
        clusters, named = Clusters.of(study), study.options.get("env_covariates", "")
        return cls(study.labels, study.traits, named, None if clusters is None else clusters.nests)


@dataclass(frozen=True, eq=False)
class Allowed:
    """What has been allowed for so far: groupings and columns, and each of them in words."""

    n_envs: int
    n_terms: int
    groupings: tuple[Ints, ...] = ()
    columns: tuple[Floats, ...] = ()
    words: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def plus(
        self, words: str, grouping: Ints | None = None, columns: Floats | None = None
    ) -> Allowed:
        return replace(
            self,
            groupings=self.groupings if grouping is None else (*self.groupings, grouping),
            columns=self.columns if columns is None else (*self.columns, columns),
            words=(*self.words, words),
        )

    def noting(self, note: str) -> Allowed:
        return replace(self, notes=(*self.notes, note))

    @property
    def traits(self) -> Traits:
        """The grouping with most groups is taken out group by group, and the others as columns."""
        none = np.zeros(self.n_envs, dtype=np.intp)
        *others, largest = sorted(self.groupings or [none], key=np.max)
        width = sum(each.max() for each in others) + sum(each.shape[1] for each in self.columns)
        numbers = self.n_envs * width * max(width, self.n_terms**2)
        if width * self.n_terms > _MOST_UNKNOWNS or numbers > _MOST_NUMBERS:
            raise DataError(
                f"Allowing for {listing(self.words)} takes {width:,} columns, too many for "
                f"{self.n_terms} terms in {self.n_envs:,} environments. Use coarser environments "
                "or traits, or name the terms that need not vary in shared=."
            )
        dummies = [each[:, None] == np.arange(1, each.max() + 1) for each in others]
        return Traits.of(largest, np.hstack([np.zeros((self.n_envs, 0)), *dummies, *self.columns]))


def allow_for_environments(
    evidence: Evidence, sites: Sites, trend: bool | None
) -> tuple[Evidence, Allowed]:
    """The evidence given all that ``trend`` and the labels call for, and what that was."""
    labels = sites.labels
    allowed = Allowed(len(labels), max(len(side.term_names) for side in evidence.sides))
    if sites.nests is not None:
        allowed = allowed.plus("each cluster's own effect", grouping=sites.nests)
        _check_df(allowed, "cluster=")
    if sites.traits is not None:
        allowed = allowed.plus(sites.named, columns=sites.traits)
        _check_df(allowed, f"env_covariates={sites.named!r}")
    if trend is not False and labels.nlevels > 1:
        allowed, panels = _crossed(allowed, labels, trend)
        evidence = replace(evidence, panels=panels)
    elif trend is not False:
        allowed = _in_time(allowed, labels, trend, evidence)
    if not allowed.words or (traits := allowed.traits).rank == 1:
        if sites.named:
            allowed = allowed.noting(f"{sites.named} is the same in every environment.")
        return evidence, replace(allowed, words=allowed.words if evidence.panels else ())
    scores = np.hstack([side.scores.predictions for side in evidence.treatments])
    left, whole = traits.residuals(scores), scores - scores.mean(axis=0)
    taken = 1 - np.vdot(left, left) / max(np.vdot(whole, whole), 1e-300)
    note = (
        f"What was allowed for takes {taken:.0%} of how treatment differs between environments, "
        f"and {traits.rank - 1:,} of {len(labels) - 1:,} degrees of freedom. The test can see a "
        "confounder only in the rest."
    )
    return evidence.given(traits), allowed.noting(note)


def _check_df(allowed: Allowed, cause: str) -> None:
    traits = allowed.traits
    if traits.rank > 1 and traits.df < FEWEST_DF:
        raise DataError(
            f"{cause} leaves too few environments to test: it takes {traits.rank - 1:,} degrees of "
            f"freedom from {allowed.n_envs:,} environments, which leaves {traits.df}, and the test "
            f"needs {FEWEST_DF}. Use fewer or coarser groups and traits, and numbers as numbers."
        )


def _in_time(allowed: Allowed, labels: pd.Index, trend: bool | None, evidence: Evidence) -> Allowed:
    if trend:
        own = times.own_order(labels)
        if (timed := _with_trend(allowed, own, labels.name)) is allowed:
            return allowed.noting("There are too few environments for a trend.")
        order = labels[np.argsort(own)]
        return timed.noting(f"The trend takes {labels.name} in the order {listing(order, 6)}.")
    ranks, why = times.calendar_order(labels), "their labels are dates, periods or years"
    if ranks is None and (waves := times.wave_order(labels)) is not None:
        *treatments, outcome = (
            evidence.given(allowed.traits) if allowed.words else evidence
        ).scores
        sides = np.hstack([each.signal for each in treatments]), outcome.signal
        serial = [times.serial_z(side[np.argsort(waves)]) for side in sides]
        if min(serial) > 0 and sum(serial) > _SERIAL:
            ranks, why = waves, "they are numbered in turn and neighbours are alike in both models"
    elif ranks is None and times.names_time(labels.name):
        return allowed.noting(
            f"No trend was allowed for, because the labels of {labels.name} could not be put in "
            "time order. If they are times, convert them with pd.to_datetime."
        )
    if ranks is None or (timed := _with_trend(allowed, ranks, labels.name)) is allowed:
        return allowed
    return timed.noting(
        f"The environments were taken to be in time order, because {why}. If they are not times, "
        "pass trend=False."
    )


def _with_trend(allowed: Allowed, ranks: Ints, name: object, least_df: int = 2) -> Allowed:
    """A polynomial with a degree for every three times, which follows a random walk too.

    In a long series that would be too many, so each time is compared with its neighbour.
    """
    count, words = int(ranks.max()) + 1, f"a trend in {name} (a polynomial of degree {{}})"
    degree = count // 3
    if degree > _MOST_DEGREE:
        degree = _LONG_DEGREE
        paired = allowed.plus(f"each pair of neighbours in {name}", grouping=ranks // 2)
        allowed = paired if paired.traits.df >= least_df else allowed
    degree = min(degree, allowed.traits.df - least_df)
    if degree < 1:
        return allowed
    columns = legvander(2 * ranks / (count - 1) - 1, degree)[:, 1:]
    return allowed.plus(words.format(degree), columns=columns)


@dataclass(frozen=True, eq=False)
class _Part:
    """One column of a label: its name, each environment's level, and their ranks if a time."""

    name: str
    codes: Ints
    order: Ints | None = None


def _parts(labels: pd.Index, trend: bool | None) -> tuple[list[_Part], _Part | None]:
    """The label's columns, with a year and its month as one; and that month, which is a season."""
    columns = [labels.get_level_values(i) for i in range(labels.nlevels)]
    parts = [_Part(str(c.name), pd.factorize(c)[0], times.calendar_order(c)) for c in columns]
    for (i, year), (j, column) in product(enumerate(parts), enumerate(columns)):
        if year.order is None or parts[j].order is not None:
            continue
        if (order := times.within_years(year.order, column)) is not None:
            parts[i] = _Part(f"{year.name} and {column.name}", order, order)
            return parts[:j] + parts[j + 1 :], parts[j]
    if all(part.order is None for part in parts):
        parts = [replace(p, order=times.wave_order(c)) for p, c in zip(parts, columns, strict=True)]
    if trend and all(part.order is None for part in parts):
        parts[-1] = replace(parts[-1], order=times.own_order(columns[-1]))
    return parts, None


def _crossed(
    allowed: Allowed, labels: pd.Index, trend: bool | None
) -> tuple[Allowed, tuple[Panel, ...]]:
    """Each part's own effect, as far as the environments can spare them, with times last."""
    parts, season = _parts(labels, trend)
    panels, drifts = [], []
    for part in parts:
        others = [other.codes for other in parts if other is not part]
        if others and part.order is not None and part.order.max() > 1:
            panels.append(
                Panel(np.unique(others, axis=1, return_inverse=True)[1].ravel(), part.order)
            )
            drifts.append(f"a drift of its own along {part.name} in each place")
    parts.sort(key=lambda part: (part.order is not None, -part.codes.max(), part.name))
    for part in [*parts, *filter(None, [season])]:
        name, codes, order = part.name, part.codes, part.order
        wider = allowed.plus(f"each {name}'s own effect", grouping=codes)
        if wider.traits.rank == allowed.traits.rank:
            continue
        if wider.traits.df >= FEWEST_CROSSED_DF:
            allowed = wider
        elif order is not None:
            allowed = _with_trend(allowed, order, name, FEWEST_CROSSED_DF if panels else 2)
        elif codes.max() + 1 < len(codes):
            allowed = allowed.noting(
                f"Too few environments would be left to allow for each {name}'s own effect. If "
                f"those of one {name} are alike in both models, the p-value is too small."
            )
    return reduce(Allowed.plus, drifts, allowed), tuple(panels)
