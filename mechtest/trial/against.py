"""`against_trial`: falsify one observational study against a randomised trial."""

from __future__ import annotations

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Seed
from mechtest.design.engines import EngineName
from mechtest.design.expressions import caller_context
from mechtest.design.rows import RowOptions
from mechtest.errors import OptionError, check_choice, check_flag
from mechtest.report.result import warn
from mechtest.resampling import check_alpha, check_resamples, generator, min_p, tail_share
from mechtest.trial import mmr, overlap
from mechtest.trial.adaptive import adaptive_components
from mechtest.trial.arms import check_groups
from mechtest.trial.estimates import (
    Effects,
    cell_counts,
    covariate_splits,
    everyone,
    members_of,
    subgroup_table,
    weighted_effects,
)
from mechtest.trial.inputs import TRIAL, Studies, read_studies
from mechtest.trial.results import TrialResult
from mechtest.trial.sample import Sample, pair
from mechtest.trial.setting import Setting
from mechtest.trial.signal import Comparison, Features, compare
from mechtest.trial.transport import transported_effects
from mechtest.trial.witness import Witness

Method = Literal["adaptive", "mmr", "mmr-absolute", "ate", "gate"]

MAX_RESAMPLES = 100_000
_OBSERVATIONAL = "the observational study"


def against_trial(
    formula_a: str,
    formula_y: str,
    *,
    trial: Any,
    observational: Any,
    method: Method = "adaptive",
    groups: str | list[str] | None = None,
    allocation: Any = None,
    selection: str | None = None,
    flexible: bool = True,
    engine: EngineName = "formulaic",
    n_resamples: int | None = None,
    alpha: float = 0.05,
    rng: Seed = 0,
    progress: bool | None = None,
) -> TrialResult:
    """Test whether an observational study finds the effect that a randomised trial finds.

    The null hypothesis is that people with the same covariates have the same effect in both
    studies. If the observational study has controls only, it is that they have the same mean
    outcome as the trial's controls. A rejection cannot tell confounding from a failure to
    transport.

    Parameters
    ----------
    formula_a : str
        The model of a binary treatment in the observational study, such as ``"A ~ age + sex"``.
    formula_y : str
        The model of a continuous or binary outcome, such as ``"Y ~ A + age + sex"``. It is fitted
        in each arm apart, so the effect may vary with every term.
    trial, observational : DataFrame
        The two studies, as pandas, polars or Arrow tables with the same column names.
    method : {"adaptive", "mmr", "mmr-absolute", "ate", "gate"}
        The default looks for a gap of any shape. The others are the published tests: kernel
        tests of the effect and of each arm's outcomes [2]_, and z-tests of the average effect
        and of the effect in each of ``groups`` [1]_.
    groups : str or list of str, optional
        Subgroups: a column, several columns, or a formula such as ``"~ sex + I(age > 65)"``,
        whose terms are crossed. By default the summary splits each covariate in turn.
    allocation : float, str or array, optional
        The chance of treatment in the trial, or a column of the trial that holds it. By default,
        the share that was treated. Give a column if it differed between strata.
    selection : str, optional
        The model of who is in the trial, such as ``"~ age + sex"``. By default, the covariates'
        terms in both formulas.
    flexible : bool
        Add splines and products of the covariates to every model, so that a curve that the
        formulas miss does not pass for bias.
    engine : {"formulaic", "patsy"}
        The library that reads the formulas.
    n_resamples : int, optional
        The number of null draws, 999 by default. The z-tests take none.
    alpha : float
        The level of the test, and one less the coverage of intervals.
    rng : int, Generator, SeedSequence or None
        The source of randomness. By default the same call gives the same answer.
    progress : bool, optional
        Whether to show a bar. By default one appears after two seconds, in a terminal or notebook.

    Returns
    -------
    TrialResult

    References
    ----------
    .. [1] Hussain, Oberst, Shih and Sontag (2022). Falsification before extrapolation in causal
       effect estimation.
    .. [2] Hussain, Shih, Oberst, Demirel and Sontag (2023). Falsification of internal and
       external validity in observational studies via conditional moment restrictions.

    Examples
    --------
    >>> import mechtest
    >>> study = mechtest.simulate.trial(bias=1.0)
    >>> mechtest.against_trial(
    ...     study.formula_a, study.formula_y, trial=study.trial, observational=study.observational
    ... ).falsified
    True
    """
    check_choice("method", method, get_args(Method))
    flexible = check_flag("flexible", flexible)
    alpha, rng = check_alpha(alpha), generator(rng)
    n_resamples = _check_draws(n_resamples, method, alpha)
    if method == "gate" and groups is None:
        raise OptionError("method='gate' needs groups, such as groups='~ sex + I(age > 65)'.")
    studies = read_studies(
        formula_a,
        formula_y,
        {TRIAL: trial, _OBSERVATIONAL: observational},
        RowOptions(allocation=allocation, engine=engine, context=caller_context()),
        selection=selection,
        groups=groups,
    )
    if method.startswith("mmr"):
        mmr.check_rows(len(studies.source))
    sample = pair(studies, 1, flexible=flexible)
    comparison = compare(sample)
    models = comparison.selection, comparison.propensity
    isolated = overlap.assess(sample, *models, np.ones(len(sample.arm), bool), _OBSERVATIONAL)
    setting = Setting.of(studies, formula_a, formula_y, selection, flexible, groups is not None)

    z_test = method in ("ate", "gate")
    effects = _effects(sample, comparison, everyone(sample), z_test)
    if groups is None:
        labels, members = covariate_splits(sample)
        by_group = _effects(sample, comparison, members, z_test)
    else:
        labels, by_group = studies.group_labels, _group_effects(studies, flexible, z_test)

    published: dict[str, Floats] = {}
    if method == "adaptive":
        verdict = _adaptive(sample, comparison, n_resamples, rng, progress)
    elif z_test:
        verdict = _z_test(method, effects if method == "ate" else by_group)
    else:
        published = mmr.published_signals(sample, studies.arms.levels, method == "mmr", rng)
        verdict = _mmr(method, sample, published, n_resamples, rng, progress)
    notes = list(studies.notes)
    overlap_table = overlap.overlap_table(sample, comparison, isolated, setting.arms)
    if overlap.is_poor(isolated):
        notes.append(
            overlap.weighting_note(overlap_table)
            if method == "adaptive"
            else warn(overlap.extrapolation_note(isolated))
        )
    return TrialResult(
        method=method,
        alpha=alpha,
        nobs=len(sample.arm),
        lost=studies.lost,
        notes=tuple(notes),
        **verdict,
        _setting=setting,
        _effects=effects,
        _subgroups=subgroup_table(labels, by_group, alpha),
        _overlap=overlap_table,
        _witness=Witness(sample, comparison.gap, published, int(rng.integers(2**63))),
    )


def _check_draws(n_resamples: int | None, method: str, alpha: float) -> int:
    if method in ("ate", "gate"):
        if n_resamples is not None:
            raise OptionError(f"method={method!r} takes no draws. Leave n_resamples out.")
        return 0
    # Each of the default's three statistics has its own most extreme draw.
    least = int(np.ceil((3 if method == "adaptive" else 1) / alpha)) - 1
    n_resamples = check_resamples(n_resamples, max(999, 3 * least))
    if not least <= n_resamples <= MAX_RESAMPLES:
        raise OptionError(
            f"To reject at alpha={alpha:g} this test needs at least {least:,} draws, and it takes "
            f"at most {MAX_RESAMPLES:,}; n_resamples is {n_resamples:,}."
        )
    return n_resamples


def _effects(sample: Sample, comparison: Comparison, members: Features, z_test: bool) -> Effects:
    if z_test:
        return transported_effects(sample, members)
    return weighted_effects(sample, comparison, members)


def _group_effects(studies: Studies, flexible: bool, z_test: bool) -> Effects:
    """Effects from models that hold the groups, which may differ in ways the covariates miss."""
    sample = pair(studies, 1, flexible=flexible, by_group=True)
    members = members_of(sample.group, np.arange(len(studies.group_labels)))
    remedies = "For groups that the trial left out, see mechtest.extrapolate.", ""
    counts = cell_counts(sample, members)
    for rows, title, remedy in zip(counts, studies.titles, remedies, strict=True):
        check_groups(rows, studies.group_labels.tolist(), studies.arms, title, remedy)
    if z_test:
        return transported_effects(sample, members)
    return weighted_effects(sample, compare(sample), members)


def _verdict(
    statistic: float, pvalue: float, draws: Floats | None, tests: dict[str, tuple[float, float]]
) -> dict[str, Any]:
    table = pd.DataFrame(tests.values(), pd.Index(tests, name="test"), ["statistic", "pvalue"])
    numbers = {"statistic": float(statistic), "pvalue": float(pvalue)}
    return {**numbers, "null_distribution": draws, "_tests": table}


def _adaptive(
    sample: Sample,
    comparison: Comparison,
    n_resamples: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> dict[str, Any]:
    parts = adaptive_components(sample, comparison.gap, n_resamples, rng, progress)
    rows = zip(parts.observed, tail_share(parts.observed, parts.draws), strict=True)
    tests = dict(zip(parts.names, rows, strict=True))
    pvalue = min_p(parts.observed, parts.draws)
    return _verdict(parts.observed.max(), pvalue, parts.draws.max(axis=0), tests)


def _z_test(method: str, effects: Effects) -> dict[str, Any]:
    gap = effects.gap
    worst = np.argmin(gap.pvalue)
    pvalue = min(len(gap.pvalue) * gap.pvalue[worst], 1.0)
    return _verdict(gap.z[worst], pvalue, None, {method: (gap.z[worst], pvalue)})


def _mmr(
    method: str,
    sample: Sample,
    signals: dict[str, Floats],
    n_resamples: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> dict[str, Any]:
    columns, points = np.column_stack(list(signals.values())), sample.covariate_matrix()
    statistic, draws = mmr.mmr_test(columns, points, sample.n_trial, n_resamples, rng, progress)
    pvalue = float(tail_share(statistic, draws))
    return _verdict(statistic, pvalue, draws, {method: (statistic, pvalue)})
