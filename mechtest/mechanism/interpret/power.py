"""The chance that a study's design detects a bias of a given size.

Coefficients are simulated, not rows, with this study's precisions. The same draws serve every
bias, so the curve is smooth.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.errors import OptionError
from mechtest.glm.linalg import apply, symmetric_power, transpose
from mechtest.mechanism.balance import balanced, expected_sizes
from mechtest.mechanism.between import PRIOR_ENVIRONMENTS, Between, Scores, fit_between, pool, score
from mechtest.mechanism.dependence import Dependence, match
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.interpret.effect import Effect
from mechtest.report.progress import track
from mechtest.resampling import least_pvalue, permutations, shared_pvalues

N_STUDIES = 1000
LEAST_ALPHA = 0.001
_NULL_TAIL = 200  # null draws that are to lie beyond the critical value
_COST_PER_TERM = 3  # matched to simulated studies of 8 to 80 environments and 5 to 11 terms
_BATCH = 2**21  # numbers in one batch of studies
_MOST_KEPT = 4  # batches that a search keeps, rather than draw them for each bias
_LARGEST = 2.0**16  # in units of bias. Power has long stopped rising, and rounding would set in

_Batch = tuple[Floats, Floats, Floats, Ints]


@dataclass(frozen=True, eq=False)
class _SimulatedModel:
    """One side of a design: the precisions, the Ω that the test would use, and the true one."""

    precision: Floats
    covariance: Floats
    spread: Floats

    @classmethod
    def of(cls, precision: Floats, fit: Between) -> _SimulatedModel:
        # The prior overstates a small Ω. A moment step does not, but can be negative in some
        # directions; only cutting those off would overstate it again, so the trace is kept.
        scores = score(fit)
        values, vectors = np.linalg.eigh(
            scores.rotation @ fit.moment_covariance @ scores.rotation.T
        )
        kept = np.maximum(values, 0)
        kept *= max(values.sum(), 0) / max(kept.sum(), 1e-300)
        return cls(precision, fit.covariance, scores.unrotation @ vectors * np.sqrt(kept))

    def draw(self, rng: np.random.Generator, noise: Floats, count: int) -> tuple[Floats, Floats]:
        """True coefficients and their estimates, each (environments, terms, studies)."""
        normal = rng.standard_normal((2, *noise.shape[:2], count))
        true = self.spread @ normal[0]
        return true, true + noise @ normal[1]

    def scoring(self, extra: Floats | float = 0.0) -> tuple[Between, Scores]:
        fit = pool(np.zeros(self.precision.shape[:2]), self.precision, self.covariance + extra)
        return fit, score(fit)


@dataclass(frozen=True, eq=False)
class Design:
    """A study without its own confounding. ``shift`` is how one unit of bias moves γ with α."""

    treatment: _SimulatedModel
    outcome: _SimulatedModel
    overlap: Floats
    shift: Floats

    @classmethod
    def of(cls, evidence: Evidence, effect: Effect) -> Design:
        treatment, outcome = effect.treatment, effect.outcome
        shift = evidence.overlap * (effect.mean_slope / effect.step)
        # Left in, the study's own confounding would make this "observed power".
        moved = (treatment.between.shrunken - treatment.between.mean) @ shift.T
        centred = outcome.between.centre(moved[..., None])[..., 0]
        size = float(np.vdot(centred, apply(outcome.between.weights, centred)))
        slope = np.vdot(centred, outcome.between.pulls) / max(size, 1e-300)
        cleared = fit_between(outcome.estimates - slope * moved, outcome.precision)
        return cls(
            _SimulatedModel.of(treatment.precision, treatment.between),
            _SimulatedModel.of(outcome.precision, cleared),
            evidence.overlap,
            shift,
        )

    @property
    def n_envs(self) -> int:
        return len(self.outcome.precision)

    @property
    def _efficiency(self) -> float:
        """The share of a bias that the test acts on.

        Simulated studies are scored with a known Ω, and a real one with an estimate. Its error
        grows with the terms, and shrinks with many environments or, through the prior, few.
        """
        error = self.n_envs / (self.n_envs + PRIOR_ENVIRONMENTS) ** 2
        return (1 + _COST_PER_TERM * len(self.overlap) * error) ** -0.5

    @cached_property
    def _unit(self) -> float:
        """The bias whose shift, summed over environments, is as large as one's outcome spread."""
        true_shift = self.outcome.scoring()[1].rotation @ self.shift @ self.treatment.spread
        size = float(np.linalg.norm(true_shift)) * self.n_envs**0.5
        return 1 / size if size else math.inf

    def resized(self, n_envs: int) -> Design:
        """The design with so many environments, evenly taken from these in order of precision."""
        order = np.argsort(np.einsum("sii->s", self.outcome.precision))
        chosen = order[((np.arange(n_envs) + 0.5) * (self.n_envs / n_envs)).astype(int)]
        sides = [replace(s, precision=s.precision[chosen]) for s in (self.treatment, self.outcome)]
        if any(symmetric_power(s.precision.sum(axis=0), 1)[1] < len(s.covariance) for s in sides):
            raise OptionError(
                f"n_envs={n_envs} environments like these could not estimate every term between "
                "them. Plan for more."
            )
        return replace(self, treatment=sides[0], outcome=sides[1])

    def power(self, biases: Floats, alpha: float, progress: bool | None = False) -> Floats:
        """The share of simulated studies that the test rejects, at each bias."""
        return self._rates(biases, alpha, self._studies(alpha, progress))

    def _rates(self, biases: Floats, alpha: float, studies: Iterable[_Batch]) -> Floats:
        if least_pvalue(self.n_envs) > alpha:
            return np.zeros(len(biases))
        largest = _LARGEST * self._unit if math.isfinite(self._unit) else 0.0
        biases = np.minimum(np.abs(biases) * self._efficiency, largest)
        fit_a, scores_a = self.treatment.scoring()
        true_shift = self.shift @ self.treatment.spread
        scorings = [self.outcome.scoring(b**2 * true_shift @ true_shift.T) for b in biases]
        found: list[list[Floats]] = [[] for _ in biases]
        for true_a, drawn_a, drawn_y, orders in studies:
            values_a = scores_a.shrinkage @ fit_a.centre(drawn_a)
            moved = self.shift @ true_a
            for batches, bias, (fit, scores) in zip(found, biases, scorings, strict=True):
                values = scores.loadings @ fit.centre(drawn_y - bias * moved)
                test = match([scores_a], scores, self.overlap, values[..., :0], 0.0)
                x, r = balanced(values_a, values, expected_sizes([scores_a], scores))
                batches.append(_statistics(test, x, r, orders))
        rates = []
        for batches in found:
            statistics = np.concatenate(batches, axis=2)
            null = statistics[:, 1:].reshape(len(statistics), -1)
            rates.append(np.mean(shared_pvalues(statistics[:, 0], null) <= alpha))
        return np.array(rates)

    def _batching(self, alpha: float) -> tuple[int, int]:
        """The random matchings of each study, and the studies in a batch."""
        shuffles = math.ceil(_NULL_TAIL / (alpha * N_STUDIES))
        size = self.n_envs * (sum(self.overlap.shape) + shuffles) + self.overlap.size
        return shuffles, max(_BATCH // size, 1)

    def _studies(self, alpha: float, progress: bool | None = False) -> Iterator[_Batch]:
        """Batches of true and estimated α, unconfounded γ̂, and random matchings of the two."""
        rng = np.random.default_rng(0)
        noise_a, noise_y = (
            symmetric_power(s.precision, -0.5)[0] for s in (self.treatment, self.outcome)
        )
        shuffles, step = self._batching(alpha)
        for first in track(range(0, N_STUDIES, step), label="Power", progress=progress):
            count = min(step, N_STUDIES - first)
            orders = permutations(rng, shuffles * count, self.n_envs).reshape(shuffles, count, -1)
            true_a, drawn_a = self.treatment.draw(rng, noise_a, count)
            yield true_a, drawn_a, self.outcome.draw(rng, noise_y, count)[1], orders

    def detectable(self, target: float, alpha: float, progress: bool | None = False) -> float:
        """The bias at which power reaches the target; infinite if none does."""
        unit = self._unit
        if math.isinf(unit):
            return math.inf
        is_small = _MOST_KEPT * self._batching(alpha)[1] >= N_STUDIES
        kept = list(self._studies(alpha)) if is_small else None

        @cache
        def rate(exponent: float) -> float:
            studies = kept or self._studies(alpha)
            return float(self._rates(np.array([unit * 2**exponent]), alpha, studies)[0])

        low, high = -4.0, 12.0
        for _ in track(range(8), label="Detectable bias", progress=progress):
            middle = (low + high) / 2
            low, high = (middle, high) if rate(middle) < target else (low, middle)
        if rate(high) < target:
            return math.inf
        share = (target - rate(low)) / max(rate(high) - rate(low), 1e-9)
        return float(unit * 2 ** (low + max(share, 0) * (high - low)))


def _statistics(test: Dependence, treatment: Floats, outcome: Floats, orders: Ints) -> Floats:
    """(statistics, matchings, studies), with the true matching first.

    Each is divided by its permutation mean, so that all studies share one null distribution.
    """
    x, r = (np.ascontiguousarray(each.transpose(2, 0, 1)) for each in (treatment, outcome))
    means = replace(test, treatment=x, outcome=r).permutation_means()
    own = np.arange(len(x))[:, None]
    matched = chain([x], (x[own, order] for order in orders))
    products = ((transpose(r) @ each).transpose(1, 2, 0) for each in matched)
    return np.stack([test.statistics(each) / means for each in products], axis=1)
