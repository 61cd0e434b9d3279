"""`mechtest.fit`: from two formulas and a data frame to a result."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from narwhals.dependencies import is_dask_dataframe

from mechtest.arrays import Seed
from mechtest.design import EngineName, Study, build_study, caller_context
from mechtest.errors import DataError, OptionError, check_choice, check_flag
from mechtest.glm.families import Family, FamilyLike, choose_family
from mechtest.mechanism.kernel import kernel
from mechtest.mechanism.methods import Options, adaptive, published
from mechtest.mechanism.results import MechanismResult
from mechtest.resampling import check_alpha, check_resamples, generator

Method = Literal["adaptive", "kernel", "mint", "permutation"]

# Each method's function, and its default number of null draws.
METHODS = {
    "adaptive": (adaptive, 9999),
    "kernel": (kernel, 9999),
    "mint": (published, 1000),
    "permutation": (published, 1000),
}


def fit(
    formula_a: str,
    formula_y: str,
    data: Any,
    env: Any,
    *,
    method: Method = "adaptive",
    family_a: FamilyLike = None,
    family_y: FamilyLike = None,
    flexible: bool = True,
    weights: Any = None,
    freq_weights: Any = None,
    cluster: Any = None,
    offset: Any = None,
    exposure: Any = None,
    engine: EngineName = "formulaic",
    n_resamples: int | None = None,
    alpha: float = 0.05,
    rng: Seed = 0,
    progress: bool | None = None,
) -> MechanismResult:
    """Test a study in several environments for hidden confounding.

    Each formula is fitted as one GLM per environment. The null hypothesis is that the treatment
    model's coefficients are independent of the outcome model's across environments, as they are
    if there is no hidden confounder and the two mechanisms vary independently.

    Parameters
    ----------
    formula_a : str
        The treatment given the covariates, such as ``"A ~ age + sex"``.
    formula_y : str
        The outcome given the treatment and covariates, such as ``"Y ~ A + age + sex"``.
    data : DataFrame
        A pandas, polars, Arrow or Dask table. It is not changed. A Dask DataFrame stays on its
        workers, and takes the default method, no ``cluster``, and columns by name only.
    env : str, list of str or array
        The column or columns that name each row's environment, or the labels themselves.
    method : {"adaptive", "kernel", "mint", "permutation"}
        The default weighs each environment and term by what it can tell, and does not depend on
        units. ``"kernel"`` is that test on kernel features, so the formulas need only name the
        variables. ``"mint"`` is the published test, and ``"permutation"`` that test without
        its bootstrap.
    family_a, family_y : str or statsmodels family, optional
        By default a response with two values is ``"logit"``, an outcome with an exposure is
        ``"poisson"``, a treatment with three or more categories is one logit for each, and any
        other is ``"gaussian"``. Other names are ``"probit"``, ``"cloglog"``, ``"log"``,
        ``"gamma"`` (with a log link) and ``"negative-binomial"``. The dispersion is estimated
        unless the family is binomial and the response binary.
    flexible : bool
        Add splines and products of the variables, shared by all environments, so that a curve
        that a formula misses does not pass for confounding. The published tests never add them.
    weights : str or array, optional
        Sampling weights. Their scale does not matter.
    freq_weights : str or array, optional
        The number of identical rows that each row stands for.
    cluster : str, list of str or array, optional
        Groups of rows, within an environment, that are not independent.
    offset, exposure : str or array, optional
        Added to the outcome's linear predictor; an exposure, such as person-time, is logged first.
    engine : {"formulaic", "patsy"}
        The library that reads the formulas and names their columns.
    n_resamples : int, optional
        The number of null draws: by default 9,999, or 1,000 for the published tests.
    alpha : float
        The level at which ``falsified`` is decided.
    rng : int, Generator or None
        The seed. The default gives the same answer on every call.
    progress : bool, optional
        Show or hide the progress bar. By default it appears after two seconds, in a terminal or
        a notebook.

    Returns
    -------
    MechanismResult

    Raises
    ------
    MechtestError
        If the data, a formula or an option cannot be used. The message names the cause.

    Examples
    --------
    >>> import mechtest
    >>> data = mechtest.simulate.cohort(confounded=True).data
    >>> covariates = "age + sex + bmi"
    >>> res = mechtest.fit(f"dose ~ {covariates}", f"sbp ~ dose + {covariates}", data, env="state")
    >>> res.falsified
    True

    References
    ----------
    Karlsson and Krijthe (2025). Falsification of unconfoundedness by testing independence of
    causal mechanisms. International Conference on Machine Learning.
    """
    context = caller_context()
    columns = {
        "weights": weights,
        "freq_weights": freq_weights,
        "offset": offset,
        "exposure": exposure,
    }
    given: dict[str, Any] = {
        "method": method,
        "family_a": family_a,
        "family_y": family_y,
        "flexible": flexible,
        "n_resamples": n_resamples,
        "alpha": alpha,
        "rng": rng,
        "progress": progress,
    }
    if is_dask_dataframe(data):
        from mechtest.design.partitions import open_partitions
        from mechtest.mechanism.partitioned import check_partitioned, fit_partitions

        check_choice("method", method, METHODS)
        check_partitioned(method, cluster)
        partitions = open_partitions(formula_a, formula_y, data, env, columns, engine, context)
        return fit_partitions(partitions, check_options(partitions.outline, **given))
    study = build_study(
        formula_a, formula_y, data, env, cluster=cluster, engine=engine, context=context, **columns
    )
    return fit_study(study, **given)


def fit_study(study: Study, **given: Any) -> MechanismResult:
    """The part of `fit` that comes after the rows and formulas have become arrays."""
    options = check_options(study, **given)
    try:
        return METHODS[options.method][0](study, options)
    except np.linalg.LinAlgError as error:
        raise DataError(
            "The environments hold too little information to fit these models. Use fewer terms, "
            "larger environments, or the default families."
        ) from error


def check_options(
    study: Study,
    *,
    method: str = "adaptive",
    family_a: FamilyLike = None,
    family_y: FamilyLike = None,
    flexible: bool = True,
    n_resamples: int | None = None,
    alpha: float = 0.05,
    rng: Seed = 0,
    progress: bool | None = None,
) -> Options:
    check_choice("method", method, METHODS)
    return Options(
        method,
        (_family(study, family_a, "family_a", "_a"), _family(study, family_y, "family_y", "")),
        check_flag("flexible", flexible),
        check_resamples(n_resamples, METHODS[method][1]),
        check_alpha(alpha),
        generator(rng),
        progress,
    )


def _family(study: Study, family: FamilyLike, option: str, suffix: str) -> Family:
    chosen = choose_family(
        family,
        (study.treatment if suffix else study.outcome).response,
        option=option,
        exposure=f"exposure{suffix}" in study.options,
        offset=f"offset{suffix}" in study.options,
    )
    if chosen.is_binomial and chosen.free_dispersion and "freq_weights" in study.options:
        raise OptionError(
            f"{option} is binomial and the response is a share, so freq_weights could be its "
            "denominators or counts of repeated rows. Give events and non-events a row each, "
            "with a response of 1 or 0 and their number as freq_weights."
        )
    return chosen
