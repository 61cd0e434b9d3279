"""The chance that a study's design detects a bias of a given size.

The environments keep the treatment scores that they have, and their outcome coefficients are
simulated with this study's precisions. The same draws serve every bias, so the curve is smooth.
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
from mechtest.mechanism.balance import expected_sizes
from mechtest.mechanism.between import PRIOR_ENVIRONMENTS, Between, Scores, fit_between, pool, score
from mechtest.mechanism.dependence import HANDICAPS, Dependence, match
from mechtest.mechanism.directed import empirical_share, lean_map
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.interpret.effect import Effect
from mechtest.mechanism.traits import Traits
from mechtest.report.progress import track
from mechtest.resampling import least_pvalue, permutations, shared_pvalues

N_STUDIES = 1000
LEAST_ALPHA = 0.001
_NULL_TAIL = 200  # null draws that are to lie beyond the critical value
_COST_PER_TERM = 3  # matched to simulated studies of 8 to 80 environments and 5 to 11 terms
_BATCH = 2**21  # numbers in one batch of studies
_MOST_KEPT = 4  # batches that a search keeps, rather than draw them for each bias
_LARGEST = 2.0**16  # in units of bias. Power has long stopped rising, and rounding would set in

_Batch = tuple[Floats, Floats, Ints]


def _true_spread(fit: Between) -> Floats:
    """A square root of the covariance of the true coefficients.

    The prior overstates a small Ω. A moment step does not, but can be negative in some
    directions; only cutting those off would overstate it again, so the trace is kept.
    """
    scores = score(fit)
    values, vectors = np.linalg.eigh(scores.rotation @ fit.moment_covariance @ scores.rotation.T)
    kept = np.maximum(values, 0)
    kept *= max(values.sum(), 0) / max(kept.sum(), 1e-300)
    return np.asarray(scores.unrotation @ vectors * np.sqrt(kept))


@dataclass(frozen=True, eq=False)
class Design:
    """A study without its own confounding.

    Attributes
    ----------
    treatment
        The treatment's scores.
    shifts, expected, doubt
        c_s as the test has it; the mean of the true shift for one unit of bias; and a square root
        of that shift's covariance, since an environment's true treatment mechanism is not known.
    precision, covariance, spread
        The outcome's H_s, the Ω that the test would use, and a square root of the true one.
    efficiency
        The share of a bias that is left after correlated environments have widened the null draws.
    """

    treatment: Scores
    shifts: Floats
    expected: Floats
    doubt: Floats
    precision: Floats
    covariance: Floats
    spread: Floats
    traits: Traits | None
    efficiency: float

    @classmethod
    def of(cls, evidence: Evidence, effect: Effect) -> Design:
        assert evidence.shifts is not None
        treatment, outcome, traits = effect.treatment, effect.outcome, evidence.traits
        shifts, fit_a, fit_y = evidence.shifts[0], evidence.fits[0], evidence.fits[-1]
        # Left in, the study's own confounding would make this "observed power".
        centred = fit_y.centre(shifts[..., None])[..., 0]
        size = float(np.vdot(centred, apply(fit_y.weights, centred)))
        slope = np.vdot(centred, fit_y.pulls) / max(size, 1e-300)
        cleared = fit_between(outcome.estimates - slope * shifts, outcome.precision, traits)

        root = _true_spread(fit_a)
        true = pool(treatment.estimates, treatment.precision, root @ root.T, traits)
        change = treatment.estimates - true.deviations + true.pulls @ true.covariance
        change -= treatment.between.shrunken
        unknown = np.eye(len(root)) - root.T @ true.weights @ root
        moves = evidence.shift_slopes(treatment)
        unit = evidence.bias_share / effect.step
        alone = 1.0 if traits is None else (len(shifts) - 1) / traits.df
        return cls(
            evidence.scores[0],
            shifts,
            (shifts + apply(moves, change)) * unit,
            moves @ root @ symmetric_power(unknown, 0.5)[0] * unit,
            outcome.precision,
            cleared.covariance,
            _true_spread(cleared),
            traits,
            alone**0.5 / evidence.dependence.widening[1],
        )

    @property
    def n_envs(self) -> int:
        return len(self.precision)

    @property
    def _acted_on(self) -> float:
        """The share of a bias that the test acts on.

        Simulated studies are scored with a known Ω, and a real one with an estimate. Its error
        grows with the terms, and shrinks with many environments or, through the prior, few.
        """
        error = self.n_envs / (self.n_envs + PRIOR_ENVIRONMENTS) ** 2
        return float(self.efficiency * (1 + _COST_PER_TERM * len(self.covariance) * error) ** -0.5)

    def _scoring(self, extra: Floats | float = 0.0) -> tuple[Between, Scores]:
        fit = pool(
            np.zeros(self.shifts.shape), self.precision, self.covariance + extra, self.traits
        )
        return fit, score(fit)

    @cached_property
    def _shift_covariance(self) -> Floats:
        """How much one unit of bias adds to Ω."""
        centred = self._scoring()[0].centre(self.expected[..., None])
        both = np.concatenate([centred, self.doubt], axis=2)
        return np.asarray((both @ transpose(both)).mean(axis=0))

    @cached_property
    def _unit(self) -> float:
        """The bias whose shift, summed over environments, is as large as one's outcome spread."""
        rotation = self._scoring()[1].rotation
        size = float(np.vdot(rotation @ self._shift_covariance, rotation)) * self.n_envs
        return size**-0.5 if size > 0 else math.inf

    def resized(self, n_envs: int) -> Design:
        """The design with so many environments, evenly taken from these in order of their lean.

        Traits take the same share of the degrees of freedom as they do here. The environments
        that stand for the rest have none.
        """
        (fit, scores), count, kept = self._scoring(), n_envs, 1.0
        if self.traits is not None:
            kept = self.traits.df / (self.n_envs - 1)
            count = max(round((n_envs - 1) * kept), 1) + 1
        shifts, expected = (
            fit.centre(c[..., None]) / kept**0.5 for c in (self.shifts, self.expected)
        )
        order = np.argsort(((scores.loadings @ shifts) ** 2).sum(axis=(1, 2)))
        chosen = order[((np.arange(count) + 0.5) * (self.n_envs / count)).astype(int)]
        if symmetric_power(self.precision[chosen].sum(axis=0), 1)[1] < len(self.covariance):
            raise OptionError(
                f"n_envs={n_envs} environments like these could not estimate every term between "
                "them. Plan for more."
            )
        own = self.treatment
        return replace(
            self,
            treatment=replace(
                own, predictions=own.predictions[chosen], information=own.information[chosen]
            ),
            shifts=shifts[chosen, :, 0],
            expected=expected[chosen, :, 0],
            doubt=self.doubt[chosen],
            precision=self.precision[chosen],
            traits=None,
        )

    def power(self, biases: Floats, alpha: float, progress: bool | None = False) -> Floats:
        """The share of simulated studies that the test rejects, at each bias."""
        return self._rates(biases, alpha, self._studies(alpha, progress))

    def _rates(self, biases: Floats, alpha: float, studies: Iterable[_Batch]) -> Floats:
        if least_pvalue(self.n_envs) > alpha:
            return np.zeros(len(biases))
        largest = _LARGEST * self._unit if math.isfinite(self._unit) else 0.0
        biases = np.minimum(np.abs(biases) * self._acted_on, largest)
        scorings = [self._scoring(bias**2 * self._shift_covariance) for bias in biases]
        df = self.n_envs - 1 if self.traits is None else self.traits.df
        found: list[list[Floats]] = [[] for _ in biases]
        for shifts, drawn, orders in studies:
            for batches, bias, (fit, scores) in zip(found, biases, scorings, strict=True):
                leans = (lean_map(scores, df) @ fit.centre(self.shifts[..., None]))[..., 0]
                values = scores.loadings @ fit.centre(drawn + bias * shifts)
                test = match([self.treatment], scores, values[..., :0], 0.0, self.traits)
                sizes = expected_sizes([self.treatment], scores)
                test = replace(test, outcome=values.transpose(2, 0, 1) / sizes[:, None])
                batches.append(
                    _statistics(test, leans, values, scores.projectors, orders, empirical_share(df))
                )
        rates = []
        for batches in found:
            statistics = np.concatenate(batches, axis=2)
            null = statistics[:, 1:].reshape(len(statistics), -1)
            rates.append(np.mean(shared_pvalues(statistics[:, 0], null, HANDICAPS) <= alpha))
        return np.array(rates)

    def _batching(self, alpha: float) -> tuple[int, int]:
        """The random matchings of each study, and the studies in a batch."""
        shuffles = math.ceil(_NULL_TAIL / (alpha * N_STUDIES))
        _, terms_y, terms_a = self.doubt.shape
        size = self.n_envs * (terms_y + terms_a + shuffles) + terms_y * terms_a
        return shuffles, max(_BATCH // size, 1)

    def _studies(self, alpha: float, progress: bool | None = False) -> Iterator[_Batch]:
        """Batches of true shifts, of unconfounded γ̂, and of random matchings."""
        rng, noise = np.random.default_rng(0), symmetric_power(self.precision, -0.5)[0]
        shuffles, step = self._batching(alpha)
        for first in track(range(0, N_STUDIES, step), label="Power", progress=progress):
            count = min(step, N_STUDIES - first)
            orders = permutations(rng, shuffles * count, self.n_envs).reshape(shuffles, count, -1)
            true, error = rng.standard_normal((2, *self.shifts.shape, count))
            unknown = self.doubt @ rng.standard_normal((self.n_envs, self.doubt.shape[2], count))
            yield self.expected[..., None] + unknown, self.spread @ true + noise @ error, orders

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


def _statistics(
    test: Dependence, leans: Floats, values: Floats, projectors: Floats, orders: Ints, share: float
) -> Floats:
    """(statistics, matchings, studies), with the true matching first.

    Each is scaled as in the test, so that all studies share one null distribution. ``test`` has a
    stack of balanced outcome scores, and ``values`` are the same before they were balanced.
    """
    r, plain = map(np.ascontiguousarray, (test.outcome, values.transpose(2, 0, 1)))
    mean = test.omnibus_mean()
    # Other matchings differ little in this part of the variance, which is taken at its mean.
    own = np.einsum("si,sij,sj->", leans, projectors, leans)
    other = np.vdot(leans.T @ leans, projectors.mean(axis=0))
    found = []
    for order, widening, expected in chain(
        [(slice(None), 1.0, own)], ((order, test.widening[0], other) for order in orders)
    ):
        products = (transpose(r) @ test.treatment[order]).transpose(1, 2, 0)
        terms = np.einsum("...i,...i->...", plain, leans[order])
        variance = np.maximum((1 - share) * expected + share * (terms**2).sum(axis=1), 1e-300)
        pair = test.omnibus(products) / mean, terms.sum(axis=1) ** 2 / variance
        found.append(np.array(pair) * widening**2)
    return np.stack(found, axis=1)
