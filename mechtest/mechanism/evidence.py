"""From both sides' coefficients to the test. Pooled, Dask and federated runs meet here."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.glm.linalg import apply, transpose
from mechtest.mechanism.balance import size_trend
from mechtest.mechanism.between import Between, Scores, fit_between, score
from mechtest.mechanism.correlated import Crossing, Panel
from mechtest.mechanism.dependence import Dependence, match
from mechtest.mechanism.directed import Directed, empirical_share, lean_map
from mechtest.mechanism.sides import Mechanism, SiteEstimates
from mechtest.mechanism.traits import Traits


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the default test knows about a study.

    Attributes
    ----------
    treatments
        One side, or one for each level of a treatment with three or more.
    overlap
        E, the treatment design's coefficients on the outcome design: F_yᵀF_a/n.
    grams, shifts
        Each environment's cross-products of the working columns, without IRLS weights; and c_s,
        (levels, environments, terms), by which one unit of confounding moves its outcome
        coefficients. Both are None if the fits were made elsewhere.
    sampling
        Under sampling weights, for each treatment side and environment, the covariance of the
        outcome's estimates with the treatment's that the sampling brought about.
    traits, crossing, panels
        What is allowed for between environments: their traits, clusters that they have in common,
        and each place's drift.
    unweighted, bias_share
        If the outcome's rows are weighted by their precision: the same study without that, whose
        coefficients are those that the user's own model estimates; and how much of a bias in
        them is left in the weighted ones.
    """

    treatments: tuple[SiteEstimates, ...]
    outcome: SiteEstimates
    overlap: Floats
    grams: Floats | None = None
    shifts: Floats | None = None
    sampling: tuple[Floats, ...] = ()
    traits: Traits | None = None
    crossing: Crossing | None = None
    panels: tuple[Panel, ...] = ()
    unweighted: Evidence | None = None
    bias_share: float = 1.0

    @property
    def sides(self) -> tuple[SiteEstimates, ...]:
        return *self.treatments, self.outcome

    @cached_property
    def fits(self) -> list[Between]:
        """Each side's fit between environments, given the traits."""
        if self.traits is None:
            return [side.between for side in self.sides]
        return [fit_between(side.estimates, side.precision, self.traits) for side in self.sides]

    @cached_property
    def scores(self) -> list[Scores]:
        if self.traits is None:
            return [side.scores for side in self.sides]
        return list(map(score, self.fits))

    @cached_property
    def curve_leakage(self) -> Floats:
        """How each independent error in the outcome's shared curve moves each deviation."""
        return self.outcome.curve_leakage(self.fits[-1])

    @cached_property
    def dependence(self) -> Dependence:
        *treatments, outcome = self.scores
        sampling = [
            (outcome.loadings @ covariance @ transpose(side.shrinkage)).sum(axis=0)
            for side, covariance in zip(treatments, self.sampling, strict=False)
        ]
        curve_error = outcome.loadings @ self.curve_leakage
        test = match(
            treatments, outcome, curve_error, np.hstack(sampling) if sampling else 0.0, self.traits
        )
        if self.shifts is None:
            test = test.along(outcome.rotation @ self.overlap @ treatments[0].unrotation)
        else:
            test = replace(test, directed=self._directed(self.shifts, curve_error))
        for panel in self.panels:
            test = panel.widened(test)
        if self.crossing is None:
            return test
        traits = self.traits or Traits.constant(len(outcome.values))
        return self.crossing.widened(test, outcome, traits)

    def shift_slopes(self, treatment: SiteEstimates) -> Floats:
        """How each c_s moves with the treatment's coefficients: against its predictions."""
        assert isinstance(treatment, Mechanism)
        return -treatment.slopes[:, None, None] * self.overlap

    def _directed(self, shifts: Floats, curve_error: Floats) -> Directed:
        outcome = self.scores[-1]
        centred = self.fits[-1].centre(shifts.transpose(1, 2, 0)).transpose(2, 0, 1)
        df = len(outcome.values) - 1 if self.traits is None else self.traits.df
        to_leans = lean_map(outcome, df)
        leans = apply(to_leans, centred)
        sampling = np.zeros(len(leans))
        for level, covariance in enumerate(self.sampling):
            side = self.treatments[level]
            moves = self.shift_slopes(side) @ side.between.covariance @ side.between.weights
            sampling[level] = np.vdot(to_leans @ moves, outcome.loadings @ covariance)
        share, errors = empirical_share(df), np.tensordot(leans, curve_error, 2)
        trend = size_trend(self.scores[:-1], outcome)[:, None]
        directed = Directed(
            leans * trend, outcome.values / trend, outcome.projectors, share, errors, sampling
        )
        return directed.decorrelated()

    def given(self, traits: Traits | None) -> Evidence:
        """The same study, with some traits allowed for."""
        return replace(
            self, traits=traits, unweighted=self.unweighted and self.unweighted.given(traits)
        )

    def select(self, environments: Ints | Bools) -> Evidence:
        """The same test with only some environments, to be refitted from its cross-products."""
        treatments, shifts = tuple(side.select(environments) for side in self.treatments), None
        if self.shifts is not None:
            shifts = self.shifts[:, environments]
            for own, old, new in zip(shifts, self.treatments, treatments, strict=True):
                change = new.between.shrunken - old.between.shrunken[environments]
                own += apply(self.shift_slopes(new), change)
        return Evidence(
            treatments,
            self.outcome.select(environments),
            self.overlap,
            None if self.grams is None else self.grams[environments],
            shifts,
            tuple(covariance[environments] for covariance in self.sampling),
            self.traits and self.traits.select(environments),
            self.crossing and self.crossing.select(environments),
            tuple(panel.select(environments) for panel in self.panels),
        )
