"""One round's summaries, as a source of cross-products for the default test."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mechtest.arrays import Bools, Floats
from mechtest.errors import DataError
from mechtest.glm.environments import Coefficients
from mechtest.glm.linalg import apply
from mechtest.glm.passes import CrossProducts, Predictor
from mechtest.glm.working import WorkingColumns
from mechtest.mechanism.adaptive import FirstPass, Passes, Source
from mechtest.mechanism.results import PlainFits
from mechtest.mechanism.setting import dropped_notes, response_totals
from mechtest.mechanism.sides import Mechanism, SampleDesign
from mechtest.report.result import warn
from mechtest.sites.files import digest
from mechtest.sites.notes import exchange_notes, plan_notes, scale_notes
from mechtest.sites.pooling import Pool
from mechtest.sites.recipe import Recipe
from mechtest.sites.requests import Request
from mechtest.sites.summaries import MAX_ROUNDS, Question, Summary

# Another round is always asked for if the outcome's log odds, or log mean, would move further
# than this (root mean square over rows).
LARGEST_MOVE = 0.5


class SummarySource(Source):
    """A pass is a round. Each summary repeats the first, and holds the latest."""

    def __init__(self, recipe: Recipe, sent: Sequence[Summary]) -> None:
        self.recipe, self.sent, self.families = recipe, sent, recipe.families
        self._pool = Pool(recipe, sent)
        self._check_responses_vary()
        self._means = [self._pool.means[:, recipe.responses(side)] for side in (0, 1)]
        self._answers = [summary.answer for summary in sent if summary.answer]
        self._steps = np.zeros((len(sent), 0, len(recipe.names)))
        if self._answers and self._answers[0].question.steps:
            self._steps = np.array([answer.question.steps for answer in self._answers])
        lost = {
            "missing values": sum(summary.incomplete or 0 for summary in sent),
            "withheld by disclosure rules": sum(summary.withheld for summary in sent),
        }
        self.study = replace(
            recipe.made_up.study,
            labels=pd.Index([summary.site for summary in sent], name="site"),
            unit_change=self._pool.unit_change(),
            lost={cause: count for cause, count in lost.items() if count},
        )

    def first_pass(self) -> FirstPass:
        plan, sent = self.recipe.plan, self.sent
        sizes = np.array([summary.rows for summary in sent], dtype=float)
        short = np.array([summary.sums.short for summary in sent])
        return FirstPass(
            self._pool.working,
            CrossProducts(self._pool.grams, lacks_curve=short),
            SampleDesign(sizes, np.ones(len(sent))),
            mean_offsets=(0, 0 if plan.exposure is None else np.log(plan.scales[plan.exposure][0])),
            totals=list(self._totals(sizes)),
        )

    def takes_steps(self, predictor: Predictor) -> bool:
        # The treatment's sums are never reweighted. However rough its coefficients are, they depend
        # on the treatment mechanism alone, which is all that the test needs of them.
        return predictor.side == 1 and super().takes_steps(predictor)

    def resume(self, predictor: Predictor) -> tuple[Predictor, CrossProducts | None]:
        if not self._answers or not self.takes_steps(predictor):
            return predictor, None
        targets = tuple(map(self._pool.from_sites, self._steps.swapaxes(0, 1)))
        sums = [answer.sums for answer in self._answers]
        short = np.array([each.short for each in sums])
        return (
            replace(predictor, start=self._answers[0].question.start, targets=targets),
            CrossProducts(self._pool.weighted_grams(sums), lacks_curve=short),
        )

    def is_settled(self, move: float, mechanism: Mechanism) -> bool:
        # A step leaves an error of about its square, which follows each site's treatment mechanism
        # and so passes for confounding. It must be below a typical site's standard error.
        information = np.trace(mechanism.precision.mean(axis=0)) / mechanism.products.n_terms
        return bool(move <= min(LARGEST_MOVE, information**-0.25))

    def weighted_pass(self, working: WorkingColumns, predictors: Sequence[Predictor]) -> None:
        return None

    def requests(self, predictor: Predictor) -> Iterator[Request]:
        """What each site is asked in the next round, for the cross-products at a predictor."""
        new = [
            self._pool.to_sites(each)[:, None] for each in predictor.targets[self._steps.shape[1] :]
        ]
        start, steps = float(predictor.start), np.concatenate([self._steps, *new], axis=1).tolist()
        batch = digest([start, steps])
        for summary, own in zip(self.sent, steps, strict=True):
            yield Request(
                site=summary.site,
                plan=summary.plan,
                round=summary.round + 1,
                rows=summary.rows,
                means=summary.sums.means,
                question=Question(batch=batch, sites_asked=len(steps), start=start, steps=own),
            )

    def plain_fits(self, passes: Passes) -> tuple[PlainFits, ...]:
        models = passes.mechanisms[:-1], passes.mechanisms[-1:]
        return tuple(map(PlainFits, map(_own_coefficients, models, self._means)))

    def notes(self, passes: Passes) -> list[str]:
        notes = [
            *exchange_notes(self.recipe, self.sent),
            *dropped_notes([side.coordinates for side in passes.sides]),
            *plan_notes(self.recipe),
            *scale_notes(self.recipe, self._pool.total),
        ]
        if passes.pending:
            late = (
                f"The outcome's model had not settled after {MAX_ROUNDS} rounds, the last allowed."
            )
            notes.append(warn(late))
        return notes

    def _check_responses_vary(self) -> None:
        for side, model in enumerate(self.recipe.made_up.study.models):
            positions = self.recipe.responses(side)
            for level, place in enumerate(positions):
                if not any(summary.sums.products[place][place] for summary in self.sent):
                    name = model.response.name
                    name += f" = {model.response.levels[level]}" if len(positions) > 1 else ""
                    raise DataError(
                        f"{name!r} varies within no site, so there is nothing to model. Check the "
                        "plan's levels, and whether the sites withheld its rarer value."
                    )

    def _totals(self, sizes: Floats) -> Iterator[Floats]:
        study = self.recipe.made_up.study
        made_up = response_totals(study, self.families)
        for side, (model, family) in enumerate(zip(study.models, self.families, strict=True)):
            numbers = model.response.numbers
            low, high = numbers if family.is_linear and numbers else (0, 1)
            total = ((self._means[side][:, 0] - low) / (high - low) * sizes).round(4)
            yield total if np.isfinite(made_up[side][0]) else total * np.nan


def _own_coefficients(mechanisms: Sequence[Mechanism], means: Floats) -> Coefficients:
    """One model's fits without flexible terms, from each response's mechanism and site means.

    For a Gaussian model they are least squares. For another they are one scoring step from the
    predictor at which the sums were weighted.
    """
    family = mechanisms[0].family
    # With no events, or only events, the true fit is infinite, and a step would hide that.
    fitted = (means > 1e-12) & (means < (1 - 1e-12 if family.is_binomial else np.inf))
    params, bse = np.concatenate(
        [
            _one_response(mechanism, usable | family.is_linear)
            for mechanism, usable in zip(mechanisms, fitted.T, strict=True)
        ],
        axis=-1,
    )
    df = mechanisms[0].within.df if family.free_dispersion else np.full(len(means), np.inf)
    return Coefficients(params, bse, df, np.zeros(len(means), dtype=bool))


def _one_response(mechanism: Mechanism, usable: Bools) -> Floats:
    size, grams = mechanism.products.n_terms, mechanism.products.grams
    inverse, df, to_terms = mechanism.within.inverse, mechanism.within.df, mechanism.to_terms
    moments = grams[:, :size, -1]
    estimates = apply(inverse, moments)
    variances = np.einsum("ij,sjk,ik->si", to_terms, inverse, to_terms)
    if mechanism.family.free_dispersion:
        squares = grams[:, -1, -1] - np.einsum("si,si->s", estimates, moments)
        variances *= (squares / np.where(df > 0, df, np.nan))[:, None]
    unseen = to_terms - to_terms @ inverse @ grams[:, :size, :size]
    estimable = np.linalg.norm(unseen, axis=-1) < 1e-6 * np.linalg.norm(to_terms, axis=-1)
    values = [(estimates + mechanism.origin) @ to_terms.T, np.sqrt(np.maximum(variances, 0))]
    return np.where(estimable & usable[:, None], values, np.nan)
