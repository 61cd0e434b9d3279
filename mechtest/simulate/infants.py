"""The semi-synthetic trial of Hussain et al. (2022), on the covariates of the IHDP."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Seed
from mechtest.errors import DataError, OptionError
from mechtest.simulate.studies import SimulatedTrial, check_counts, numbered, standardised

_CONTINUOUS = ["bw", "b_head", "preterm", "birth_o", "nnhealth", "momage"]
_OTHERS = [
    *("sex", "twin", "b_marr", "mom_lths", "mom_hs", "mom_scoll", "cig", "first", "booze"),
    *("drugs", "work_dur", "prenatal", "ark", "ein", "har", "mia", "pen", "tex", "was", "momwhite"),
]
_CONFOUNDERS = numbered("C", 7)
_NOISY_CONFOUNDERS = 4
_ALLOCATION = 377 / 985


def ihdp(
    covariates: pd.DataFrame,
    *,
    n_hidden: int | Sequence[int] = (0, 0, 2, 4, 6),
    strength: float = 1.0,
    n_trial: int = 985,
    n_observational: int = 2955,
    restricted: bool = True,
    rng: Seed = 0,
) -> SimulatedTrial:
    """A trial and observational studies of infants, with simulated treatments and outcomes.

    Each study resamples the infants; observational ones take fewer boys and fewer mothers who
    smoked or worked. Seven simulated confounders C affect the outcome, and in the observational
    studies they go with treatment. With β and γ drawn anew at each call::

        Y(0) = exp((X + 0.5)'β) + C'γ + noise,    Y(1) = X'β + 23 + C'γ + noise

    A study that hides a confounder records an unrelated draw in its place, so that one pair of
    formulas serves every study.

    Parameters
    ----------
    covariates : DataFrame
        The infants of the Infant Health and Development Program, with the columns ``bw`` (in
        grams), ``b.head``, ``b.marr`` and so on, as published in the GitHub repository
        ``clinicalml/rct-obs-falsification``. Dots in names become underscores.
    n_hidden : int or sequence of int
        For each observational study, how many of the strongest confounders it hides.
    strength : float
        Multiplies γ. With the same ``rng``, only the outcomes change with it.
    n_trial, n_observational : int
        The infants drawn for the trial, before any restriction, and for each study.
    restricted : bool
        The trial keeps only married mothers, which leaves two subgroups to extrapolate to.
    rng : int, Generator, SeedSequence or None
        The source of randomness.

    Returns
    -------
    SimulatedTrial
        Each frame has the covariates, ``C1`` to ``C7``, ``A``, ``Y`` and ``group``: birth weight
        under 2,000 g or not, crossed with whether the mother is married.
    """
    check_counts(n_trial=n_trial, n_observational=n_observational)
    counts = np.atleast_1d(n_hidden)
    if not counts.size or not np.isin(counts, range(len(_CONFOUNDERS) + 1)).all():
        raise OptionError(f"n_hidden must be from 0 to 7 for each study, not {n_hidden!r}.")
    infants = _prepared(covariates)
    x = infants[_CONTINUOUS + _OTHERS].to_numpy(dtype=float)
    rng = np.random.default_rng(rng)
    beta = rng.choice([0, 0.1, 0.2, 0.3, 0.4], x.shape[1], p=[0.6, 0.1, 0.1, 0.1, 0.1])
    gamma = rng.choice([0.1, 0.2, 0.5, 0.75, 1], len(_CONFOUNDERS))
    hiding = [np.argsort(-gamma, kind="stable")[: int(count)] for count in counts]
    gamma = strength * gamma
    untreated, treated = np.exp((x + 0.5) @ beta), x @ beta + 23

    def confounders(chance: Floats) -> Floats:
        values = 1.0 * (rng.random((len(_CONFOUNDERS), len(chance))) < chance)
        values[:_NOISY_CONFOUNDERS] += rng.normal(size=(_NOISY_CONFOUNDERS, len(chance)))
        return values

    def rows(size: int, weight: Floats, link: float, hidden: Sequence[int]) -> pd.DataFrame:
        drawn = rng.choice(len(x), size, p=weight / weight.sum())
        a = 1 * (rng.random(size) < _ALLOCATION)
        c = confounders(0.5 + link * (a - 0.5))
        y = np.where(a, treated[drawn], untreated[drawn]) + gamma @ c + rng.normal(size=size)
        c[hidden] = confounders(np.full(size, 0.5))[hidden]
        simulated = pd.DataFrame({**dict(zip(_CONFOUNDERS, c, strict=True)), "A": a, "Y": y})
        return pd.concat([infants.iloc[drawn].reset_index(drop=True), simulated], axis=1)

    equal = np.ones(len(x))
    selected = 0.8 ** infants[["sex", "cig", "work_dur"]].sum(axis=1).to_numpy(dtype=float)
    randomised = rows(n_trial, equal, 0.0, [])
    if restricted:
        randomised = randomised[randomised["b_marr"] == 1].reset_index(drop=True)
    weight = pd.Series(np.where(restricted & (infants["b_marr"] == 0), selected, equal))
    totals = (weight * (treated - untreated)).groupby(infants["group"]).sum()
    terms = " + ".join(_CONTINUOUS + _OTHERS + _CONFOUNDERS)
    return SimulatedTrial(
        formula_a=f"A ~ {terms}",
        formula_y=f"Y ~ A * ({terms})",
        trial=randomised,
        studies=tuple(rows(n_observational, selected, 0.5, list(hidden)) for hidden in hiding),
        groups="group",
        allocation=_ALLOCATION,
        effects=(totals / weight.groupby(infants["group"]).sum()).rename("effect"),
        # Each hidden confounder is 0.5 higher among the treated, whatever else is known.
        gaps=pd.DataFrame(np.tile([0.5 * gamma[h].sum() for h in hiding], (len(randomised), 1))),
    )


def _prepared(covariates: pd.DataFrame) -> pd.DataFrame:
    """The 26 covariates, the continuous ones standardised, and each infant's subgroup."""
    named = covariates.rename(columns=lambda name: str(name).replace(".", "_"))
    infants = named.reindex(columns=_CONTINUOUS + _OTHERS).reset_index(drop=True)
    if lacking := list(infants.columns[infants.isna().any()]):
        raise DataError(f"These IHDP covariates are absent or incomplete: {', '.join(lacking)}.")
    scaled = standardised(infants[_CONTINUOUS])
    if infants["bw"].median() < 100:
        raise DataError("Birth weight, 'bw', must be in grams. Pass the covariates unscaled.")
    weight = pd.Series(np.where(infants["bw"] < 2000, "light", "heavy"))
    group = weight + np.where(infants["b_marr"] == 1, ", married", ", unmarried")
    return infants.assign(**scaled, group=group)
