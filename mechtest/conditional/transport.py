"""The transportability test: does the outcome depend on the environment?"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np

from mechtest.arrays import Floats, Ints, Seed
from mechtest.conditional.kci import kci
from mechtest.conditional.options import check_kernel_rows, count_flips, refuse_unhonoured
from mechtest.conditional.ordering import at_rows, shuffled_rows
from mechtest.conditional.products import f_test, score_test
from mechtest.conditional.results import TransportabilityResult
from mechtest.design.build import build_outcome_study
from mechtest.design.engines import EngineName
from mechtest.design.expressions import caller_context
from mechtest.design.rows import RowOptions
from mechtest.design.study import Model, Study, Variable
from mechtest.errors import DataError, OptionError, check_choice
from mechtest.glm.families import Family, FamilyLike, choose_family
from mechtest.glm.fitting import GlmFit, fit_glm
from mechtest.glm.flexible import MAX_COLUMNS, can_flex, flexible_matrix
from mechtest.kernels import leading_features
from mechtest.options import Options
from mechtest.resampling import signs, tail_share

TransportTest: TypeAlias = Literal["glm", "pearson", "kernel"]
Found = TypeVar("Found")

_DEFAULT_RESAMPLES = 1999
_KERNEL_COLUMNS = 40
_ROWS_PER_FLEXIBLE_COLUMN = 10
_EVENTS_PER_FLEXIBLE_COLUMN = 5


def transportability(
    formula_y: str,
    data: Any,
    env: Any,
    *,
    test: TransportTest = "glm",
    family_y: FamilyLike = None,
    flexible: bool | None = None,
    n_resamples: int | None = None,
    alpha: float = 0.05,
    rng: Seed = 0,
    offset: Any = None,
    exposure: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    cluster: Any = None,
    engine: EngineName = "formulaic",
) -> TransportabilityResult:
    """Test whether the outcome is independent of the environment, given treatment and covariates.

    It is if there is no hidden confounding and outcomes carry over from one environment to the
    next. Two environments are enough to reject, but a rejection may only mean that outcomes
    differ between them.

    Parameters
    ----------
    formula_y : str
        The outcome on the treatment and the covariates, such as ``"Y ~ A + age"``.
    data, env, engine
        As in `mechtest.fit`.
    test : {"glm", "pearson", "kernel"}
        ``"glm"`` is a score test of the environments in the outcome model, which allows for
        unequal noise. ``"pearson"`` is their partial correlation with the outcome, which is the
        classical F test. ``"kernel"`` is KCI, for which the formula only names the variables.
    family_y, offset, exposure
        As in `mechtest.fit`; for ``"glm"`` only.
    flexible : bool, optional
        Whether ``"glm"`` adds splines, products and kernel features, so that a curve which the
        formula misses is not taken for a difference between environments. By default it does.
    n_resamples : int, optional
        The number of sign flips; 1,999 by default. ``"pearson"`` takes none.
    alpha : float
        The level of the test.
    rng : int, Generator, SeedSequence or None
        The source of the sign flips.
    weights, freq_weights, cluster
        Refused: the test is for independent rows of equal weight.

    Returns
    -------
    TransportabilityResult

    Examples
    --------
    >>> import mechtest
    >>> from mechtest import simulate
    >>> study = simulate.polynomial(n_envs=3, transportable=False)
    >>> mechtest.transportability("Y ~ A + X1", study.data, "env").falsified
    True

    References
    ----------
    Karlsson and Krijthe (2025), appendix A.
    """
    rows = RowOptions(
        env, weights, freq_weights, cluster, offset, exposure, engine, caller_context()
    )
    check_choice("test", test, get_args(TransportTest))
    if test != "glm" and (family_y is not None or flexible is not None):
        raise OptionError(f"family_y and flexible apply to test='glm', not to test={test!r}.")
    if test == "pearson" and n_resamples is not None:
        raise OptionError("test='pearson' draws nothing, so it takes no n_resamples.")
    options = Options(
        rows,
        family_y=family_y,
        flexible=True if flexible is None else flexible,
        n_resamples=n_resamples,
        alpha=alpha,
        rng=rng,
    )
    return run_transportability(build_outcome_study(formula_y, data, options.rows), options, test)


def run_transportability(
    study: Study, options: Options, test: TransportTest
) -> TransportabilityResult:
    """`transportability` on a study that is already built."""
    refuse_unhonoured(study, f"The {test} transportability test", offset=test == "glm")
    varying = tuple(variable for variable in study.outcome.variables if np.ptp(variable.values))
    model = replace(study.outcome, variables=varying)
    result = partial(
        TransportabilityResult,
        method=f"transportability ({test})",
        test=test,
        formula_y=model.formula,
        env=study.env_name,
        n_envs=study.n_envs,
        alpha=options.alpha,
        nobs=len(model.response.values),
        lost=dict(study.lost),
        notes=study.notes,
    )
    if test == "pearson":
        rows = np.arange(study.bounds[-1])
        fit = _pooled_fit(model, rows, choose_family("gaussian", model.response), flexible=False)
        statistic, pvalue = _testable(f_test(fit, study.env), study)
        return result(statistic=statistic, pvalue=pvalue)

    n_flips, rng = count_flips(options, _DEFAULT_RESAMPLES), options.generator
    rows, _ = shuffled_rows([model.response, *model.variables], study.env, rng)
    if test == "kernel":
        check_kernel_rows(len(rows))
        outcome, *given = at_rows([model.response, *model.variables], rows)
        site = Variable(
            study.env_name, study.env[rows].astype(float), tuple(map(str, study.labels))
        )
        products, family_name = kci(outcome, site, given), None
    else:
        family = options.family(study, 1)
        fit = _pooled_fit(model, rows, family, flexible=options.flexible)
        products, family_name = score_test(fit, study.env[rows]), str(family)
    found = _testable(products, study)
    statistic = found.statistic / found.mean
    draws = found.draws(signs(rng, n_flips, len(found.between)).astype(float)) / found.mean
    return result(
        statistic=statistic,
        pvalue=float(tail_share(statistic, draws)),
        null_distribution=draws,
        family_y=family_name,
    )


def _pooled_fit(model: Model, rows: Ints, family: Family, *, flexible: bool) -> GlmFit:
    """One model for all environments. It has an intercept even if the formula has none."""
    response = family.responses(model.response)[0][rows]
    offset = None if model.offset is None else model.offset[rows]
    design = np.column_stack([np.ones(len(rows)), model.matrix(rows)])
    fit = fit_glm(design, response, family, offset=offset)
    variables = [variable for variable in at_rows(model.variables, rows) if can_flex(variable)]
    if not flexible or not variables:
        return fit
    budget = _budget(response, family)
    design = np.hstack([fit.scoring.basis, flexible_matrix(variables, [fit.scores], budget)])
    room = min(_KERNEL_COLUMNS, budget + fit.rank - design.shape[1])
    if room:
        design = np.hstack([design, leading_features(variables, design, room)])
    return fit_glm(design, response, family, offset=offset)


def _budget(response: Floats, family: Family) -> int:
    """As many flexible columns as the rows, or the rarer outcomes, can support."""
    budget = min(MAX_COLUMNS, len(response) / _ROWS_PER_FLEXIBLE_COLUMN)
    if family.is_binomial:
        budget = min(
            budget, min(response.sum(), (1 - response).sum()) / _EVENTS_PER_FLEXIBLE_COLUMN
        )
    return int(budget)


def _testable(found: Found | None, study: Study) -> Found:
    if found is None:
        raise DataError(
            f"The right-hand side of {study.outcome.formula!r} determines either the outcome or "
            f"the environment ({study.env_name}), so nothing is left to test. Leave out any term "
            "that is made from the outcome, or that is constant within environments."
        )
    return found
