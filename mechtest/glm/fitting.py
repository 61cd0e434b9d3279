"""Fit one GLM to arrays, once or under many sets of row weights."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mechtest.arrays import Bools, Floats, Ints
from mechtest.glm.families import Family
from mechtest.glm.linalg import RANK_TOLERANCE, solve_in_order, triangle

_MAX_STEPS = 100
_CRAWL = 1e-3  # a last step this short is not on its way to infinity
_MAX_OUTER = 2**23  # numbers in the table of each row's products of columns


class WeightedGrams:
    """The cross-products of one table, (rows, columns), under many sets of row weights."""

    def __init__(self, table: Floats) -> None:
        self.table = table

    @cached_property
    def _outer(self) -> tuple[Floats, Ints]:
        """Each row's products of pairs of columns, and where each pair is in a square matrix."""
        left, right = np.triu_indices(self.table.shape[1])
        place = np.empty((self.table.shape[1],) * 2, dtype=int)
        place[left, right] = place[right, left] = np.arange(len(left))
        return self.table.T[left] * self.table.T[right], place

    def __call__(self, weights: Floats) -> Floats:
        """Shape (columns, columns, weightings), from weights of shape (weightings, rows)."""
        if len(weights) > 1 and self.table.size * self.table.shape[1] <= _MAX_OUTER:
            outer, place = self._outer
            return (outer @ weights.T)[place]
        rooted = (self.table.T * np.sqrt(row) for row in weights)
        return np.stack([columns @ columns.T for columns in rooted], axis=-1)


@dataclass(frozen=True, eq=False)
class Scoring:
    """Fisher scoring on one design with orthonormal columns, for many weightings at once."""

    basis: Floats
    response: Floats
    family: Family
    offset: Floats | None

    @cached_property
    def _grams(self) -> WeightedGrams:
        return WeightedGrams(self.basis)

    def predictor(self, coefficients: Floats) -> Floats:
        linear = coefficients @ self.basis.T
        return linear if self.offset is None else linear + self.offset

    def fit(self, counts: Floats, start: Floats) -> tuple[Floats, Bools]:
        """Coefficients for each row of ``counts``, and which of those fits are Firth's.

        Firth's penalty is used only where the likelihood has no finite maximum. A direction that
        a weighting cannot estimate stays at ``start``.
        """
        coefficients, converged = self._climb(counts, start, firth=False)
        if not converged.all():
            flat = self.flat_start(counts.mean(axis=0))
            coefficients[~converged], _ = self._climb(counts[~converged], flat, firth=True)
        return coefficients, ~converged

    def flat_start(self, weights: Floats) -> Floats:
        """The coefficients that come closest to giving every row the mean response."""
        mean = float(np.average(self.response, weights=weights))
        flat = np.full(len(self.basis), self.family.predictor(mean))
        if self.offset is not None:
            flat -= np.average(self.offset, weights=weights)
        return flat @ self.basis

    def _climb(self, counts: Floats, start: Floats, firth: bool) -> tuple[Floats, Bools]:
        coefficients = np.tile(start, (len(counts), 1))
        converged = np.zeros(len(counts), dtype=bool)
        active = np.arange(len(counts))
        predictor = self.predictor(start[None])
        weights, scores = self.family.working(predictor, self.response)
        floor = RANK_TOLERANCE * weights.mean() * counts[0].mean()
        if self.family.is_linear:
            gradient = (self.basis.T * scores) @ counts.T
            step, _ = solve_in_order(self._grams(counts), gradient[:, None], floor)
            return coefficients + step[:, 0].T, ~converged
        # Steps are measured as the root mean square change in log odds, or log mean.
        unit = self.family.unit(float(predictor.mean())) * len(self.basis) ** 0.5
        # Newton's method squares its error, so a step this small leaves none that matters.
        tolerance = 1e-5 if self.family.is_logit and not firth else 1e-9
        full_rank, last = None, np.zeros_like(coefficients)
        for remaining in reversed(range(_MAX_STEPS)):
            weights, scores = weights * counts, scores * counts
            if firth:
                weights, scores = self._penalised(predictor, weights, scores, counts, floor)
            gradient = (self.basis.T @ scores.T)[:, None]
            solution, kept = solve_in_order(self._grams(weights), gradient, floor)
            step, rank = solution[:, 0].T, kept.sum(axis=0)
            full_rank = rank if full_rank is None else full_rank
            length = np.sqrt(np.einsum("ij,ij->i", step, step)) / unit
            # Far from the start, as on the way to infinity, steps may grow with the distance.
            reach = 1 + np.abs(coefficients[active] - start).max(axis=1) / unit
            step *= (reach / np.maximum(length, reach))[:, None]
            if not self.family.is_logit:
                last[active] = step = self._restrained(step, last[active], predictor, counts)
            coefficients[active] += step
            if not remaining:
                # A maximum on the edge of the range is approached slowly. That is no separation.
                tolerance = _CRAWL
            # Under separation, weights vanish until some direction has no information left.
            vanished = rank < full_rank
            converged[active] = (length < tolerance) & ~vanished
            going = (length >= tolerance) & ~vanished
            if not going.any():
                break
            if not going.all():
                active, counts, full_rank = active[going], counts[going], full_rank[going]
            predictor = self.predictor(coefficients[active])
            weights, scores = self.family.working(predictor, self.response)
        return coefficients, converged

    def _restrained(self, step: Floats, last: Floats, predictor: Floats, counts: Floats) -> Floats:
        """Halve a step that swings back, and then until no row's mean leaves the family's range."""
        swings = np.einsum("ij,ij->i", step, last) < -0.5 * np.einsum("ij,ij->i", last, last)
        share, change = np.where(swings, 0.5, 1.0)[:, None], step @ self.basis.T
        for _ in range(_MAX_STEPS):
            outside = ~self.family.allows(predictor + share * change) & (counts > 0)
            if outside.any():
                outside &= self.family.allows(predictor)
            if not outside.any():
                break
            share[outside.any(axis=1)] /= 2
        return share * step

    def _penalised(
        self, predictor: Floats, weights: Floats, scores: Floats, counts: Floats, floor: float
    ) -> tuple[Floats, Floats]:
        """Weights and scores with Jeffreys' prior added, which for a logit is Firth's method."""
        grams = self._grams(weights)
        identity = np.broadcast_to(np.eye(len(grams))[..., None], grams.shape)
        inverses = solve_in_order(grams, identity, floor)[0].transpose(2, 0, 1)
        spread = np.einsum("mij,ij->mi", self.basis @ inverses, self.basis)
        leverage = np.clip(weights * spread, 0, 1)
        up, down = (self.family.working(predictor + h, self.response)[0] for h in (1e-4, -1e-4))
        # Counting each leverage as that much of a row keeps the steps from overshooting.
        inflated = weights * (1 + leverage / np.where(counts > 0, counts, 1))
        return inflated, scores + leverage * np.log(up / down) / 4e-4


@dataclass(frozen=True, eq=False)
class GlmFit:
    """One fitted GLM.

    ``params`` is one solution; only those that are ``estimable`` are the same in every solution.
    The model was fitted on ``scoring.basis``, the design times ``to_params``, whose columns are
    orthonormal. ``weights`` and ``scores`` are each row's, before the fit's own row weights.
    """

    scoring: Scoring
    coefficients: Floats
    to_params: Floats
    estimable: Bools
    separated: bool
    predictor: Floats
    weights: Floats
    scores: Floats

    @property
    def params(self) -> Floats:
        return self.to_params @ self.coefficients

    @property
    def rank(self) -> int:
        return len(self.coefficients)


def fit_glm(
    design: Floats,
    response: Floats,
    family: Family,
    *,
    weights: Floats | None = None,
    offset: Floats | None = None,
) -> GlmFit:
    """Maximum likelihood, or Firth's fit under separation. The design may be rank-deficient."""
    lengths = np.sqrt(np.einsum("ij,ij->j", design, design))
    lengths[lengths == 0] = 1
    # The singular values of the rows keep twice the digits that normal equations would.
    scaled = design / lengths
    _, singular, right = np.linalg.svd(triangle(scaled), full_matrices=False)
    rank = np.count_nonzero(singular > 1e-11 * singular[0])
    rotation = right[:rank].T / singular[:rank]
    estimable = np.einsum("ij,ij->j", right[:rank], right[:rank]) > 1 - 1e-12
    scoring = Scoring(scaled @ rotation, response, family, offset)
    counts = np.ones(len(design)) if weights is None else weights
    coefficients: Floats = np.zeros((1, 0))
    separated: Bools = np.zeros(1, dtype=bool)
    if rank:
        coefficients, separated = scoring.fit(counts[None], scoring.flat_start(counts))
    predictor = scoring.predictor(coefficients[0])
    return GlmFit(
        scoring,
        coefficients[0],
        rotation / lengths[:, None],
        estimable,
        bool(separated[0]),
        predictor,
        *family.working(predictor, response),
    )
