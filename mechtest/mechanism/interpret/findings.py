"""What follows from one study's evidence: worked out on first use, and then kept."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from mechtest.arrays import Bools
from mechtest.errors import MechtestError, OptionError, check_flag
from mechtest.mechanism.dependence import Verdict
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.interpret import influence, shape
from mechtest.mechanism.interpret.bias import Bias, Slope, fit_slope
from mechtest.mechanism.interpret.effect import Effect, effect_of, linear_propensity
from mechtest.mechanism.interpret.pairs import compare_pairs
from mechtest.mechanism.interpret.power import LEAST_ALPHA, Design
from mechtest.mechanism.interpret.terms import Points, points_of
from mechtest.mechanism.setting import Setting
from mechtest.mechanism.sides import Mechanism
from mechtest.report.progress import track
from mechtest.resampling import least_pvalue

Found = TypeVar("Found")

_PAIR_DRAWS = 1999


class Findings:
    """Each method gives its finding, or raises an OptionError that says why there is none."""

    def __init__(
        self,
        evidence: Evidence | None,
        setting: Setting,
        verdict: Verdict,
        method: str,
        alpha: float,
        quiet: bool = False,
    ) -> None:
        self._evidence, self._setting, self._verdict = evidence, setting, verdict
        self._method, self._alpha, self._quiet = method, alpha, quiet
        self._absent = f"it needs the default method, and this is method={method!r}."
        self._kept: dict[Hashable, Any] = {}

    def progress(self, asked: bool | None = None) -> bool | None:
        """Whether to show a bar. Unless a call says otherwise, a quiet fit's result is quiet."""
        if asked is None:
            return False if self._quiet else None
        return check_flag("progress", asked)

    @property
    def pair_draws(self) -> int:
        draws = self._verdict.draws.shape[1]
        return max(min(draws, _PAIR_DRAWS), draws // 5)

    def _keep(self, key: Hashable, what: str, make: Callable[[Evidence], Found]) -> Found:
        if key not in self._kept:
            try:
                if self._evidence is None:
                    raise OptionError(self._absent)
                self._kept[key] = make(self._evidence)
            except MechtestError as error:
                self._kept[key] = OptionError(f"{what}: {error}")
            except np.linalg.LinAlgError:
                self._kept[key] = OptionError(f"{what}: too few environments can fit the models.")
        if isinstance(self._kept[key], OptionError):
            raise OptionError(*self._kept[key].args)
        return self._kept[key]

    def _effect(self, evidence: Evidence) -> Effect:
        if self._method == "kernel":
            raise OptionError("method='kernel' has no treatment coefficient. The default has.")
        return effect_of(evidence, self._setting)

    def bias(self, use_rates: bool, alpha: float) -> Bias:
        def make(evidence: Evidence) -> Slope:
            plain = evidence.unweighted or evidence
            effect = self._effect(plain)
            propensity = linear_propensity(plain, effect, self._setting)
            return fit_slope(effect, propensity, use_rates, plain.traits)

        slope = self._keep(("bias", use_rates), "The bias cannot be estimated", make)
        return slope.at(alpha, use_rates)

    def design(self) -> Design:
        def make(evidence: Evidence) -> Design:
            if self._alpha < LEAST_ALPHA:
                raise OptionError(f"it needs a fit with alpha of at least {LEAST_ALPHA}.")
            return Design.of(evidence, self._effect(evidence))

        return self._keep("design", "Power cannot be simulated", make)

    def points(self) -> tuple[Points, Points]:
        def make(evidence: Evidence) -> tuple[Points, Points]:
            return points_of(*evidence.treatments), points_of(evidence.outcome)

        return self._keep("points", "The coefficients cannot be shown", make)

    def pairs(self) -> pd.DataFrame:
        def make(evidence: Evidence) -> pd.DataFrame:
            found = compare_pairs(evidence, self.points(), self.pair_draws, self.progress())
            correlation, z, pvalues = (each.ravel() for each in found)
            terms_a, terms_y = self._setting.treatment.columns, self._setting.outcome.columns
            columns = {
                "treatment_term": np.repeat(terms_a, len(terms_y)),
                "outcome_term": np.tile(terms_y, len(terms_a)),
                "correlation": correlation,
                "z": z,
                "pvalue": np.maximum(pvalues, least_pvalue(len(self._setting.environments))),
            }
            strongest_first = np.argsort(-np.abs(z), kind="stable")
            return pd.DataFrame({name: each[strongest_first] for name, each in columns.items()})

        return self._keep("pairs", "Pairs of terms cannot be compared", make)

    def curves(self) -> pd.DataFrame:
        def make(evidence: Evidence) -> pd.DataFrame:
            sides = [
                s for s in (*evidence.treatments, evidence.outcome) if isinstance(s, Mechanism)
            ]
            if not sides:
                raise OptionError("from_estimates has no rows to look for a curve in.")
            blocks = list(map(shape.blocks_of, sides))
            if not any(blocks):
                raise OptionError(
                    "the fit has no flexible terms, because flexible=False or the formulas leave "
                    "no curve out."
                )
            levels = self._setting.treatment.levels
            names = [f"treatment: {level}" for level in levels] if len(sides) > 2 else ["treatment"]
            rows = [
                (model, curve.variables, curve.statistic, curve.df, curve.pvalue)
                for model, side, own in zip([*names, "outcome"], sides, blocks, strict=True)
                for curve in shape.check_curves(side, own, sum(map(len, blocks)))
            ]
            table = pd.DataFrame(rows, columns=["model", "variables", "statistic", "df", "pvalue"])
            return table.sort_values("pvalue", kind="stable", ignore_index=True)

        return self._keep("curves", "The formulas' shape cannot be checked", make)

    def leave_one_out(self, progress: bool | None = None, *, quick: bool = False) -> pd.DataFrame:
        """With ``quick``, only the few environments that carry most evidence are refitted."""
        progress = self.progress(progress)

        def make(evidence: Evidence) -> pd.DataFrame:
            environments = self._setting.environments
            if len(environments) < 3:
                raise OptionError("it takes at least three environments.")
            pvalues, order = influence.screen(evidence, self._verdict)
            count = influence.ALWAYS_REFITTED if quick else influence.affordable(evidence)
            # Enough draws for the least p-value to lie well below the level.
            draws = min(self._verdict.draws.shape[1], round(100 / min(self._alpha, 0.05)) - 1)
            refits = np.full(len(order), np.nan)
            for env in track(order[:count].tolist(), label="Leaving out", progress=progress):
                refit = partial(influence.refit, env=env, n_resamples=draws)
                refits[env] = self._keep(("without", env), what, refit)
            pvalues = np.where(np.isnan(refits), pvalues, refits)
            least = max(least_pvalue(len(order) - 1), 1 / (1 + draws))
            pvalues = np.maximum(pvalues, least)
            return environments[["rows"]].assign(
                pvalue=pvalues, falsified=pvalues <= self._alpha, refitted=~np.isnan(refits)
            )

        what = "Environments cannot be left out in turn"
        return self._keep(("leave_one_out", quick), what, make)

    def settled(self, setting: Setting, withheld: Bools) -> Findings:
        """All that can be kept without a row, and without the cross-products."""
        left = Findings(None, setting, self._verdict, self._method, self._alpha)
        left._kept, left._absent = self._kept, self._absent
        if self._evidence is not None:
            steps: list[Callable[[], object]] = [self.pairs, self.curves]
            steps += [partial(self.bias, rates, self._alpha) for rates in (False, True)]
            steps += [partial(self.leave_one_out, quick=quick) for quick in (True, False)]
            for step in steps:
                with suppress(OptionError):
                    step()
            left._kept = self._kept | {"points": [each.without(withheld) for each in self.points()]}
            # A small environment's precision is its rows' covariates, in other coordinates.
            left._kept.pop("design", None)
            left._absent = "it needs what remove_data() has removed. Ask for it before that."
        return left
