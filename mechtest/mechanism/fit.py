"""`mechtest.fit`: from two formulas and a data frame to a result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from narwhals.dependencies import is_dask_dataframe

from mechtest.arrays import Seed
from mechtest.design.build import build_study
from mechtest.design.engines import EngineName
from mechtest.design.expressions import caller_context
from mechtest.design.rows import RowOptions
from mechtest.design.study import Study
from mechtest.errors import DataError, OptionError, check_choice
from mechtest.glm.families import FamilyLike
from mechtest.mechanism.adaptive import default_test
from mechtest.mechanism.kernel import in_feature_space
from mechtest.mechanism.mint import published
from mechtest.mechanism.results import MechanismResult
from mechtest.mechanism.sources import MemorySource, PartitionSource
from mechtest.options import Options

Method = Literal["adaptive", "kernel", "mint", "permutation"]


def adaptive(study: Study, options: Options) -> MechanismResult:
    return default_test(MemorySource(study, options), options)


def kernel(study: Study, options: Options) -> MechanismResult:
    return adaptive(in_feature_space(study), options)


METHODS: dict[str, Callable[[Study, Options], MechanismResult]] = {
    "adaptive": adaptive,
    "kernel": kernel,
    "mint": published,
    "permutation": published,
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
    env_covariates: Any = None,
    trend: bool | None = None,
    shared: str | Sequence[str] | None = None,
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
        that a formula misses does not pass for confounding, and weight a Gaussian outcome whose
        noise changes with its mean. The published tests never do.
    env_covariates : str, list of str or DataFrame, optional
        Traits of the environments that may shape both mechanisms, such as
        ``"region + np.log(beds)"``. The test asks whether the mechanisms move together beyond
        what those explain. Give terms over columns that are constant within each environment, or
        a table with a row for each environment.
    trend : bool, optional
        By default, environments that are dates, periods, years or serially correlated waves are
        allowed a smooth trend, and each column of an ``env`` with several its own effect. False
        allows for neither. True takes any labels for times, in their order.
    shared : str or list of str, optional
        Terms of the formulas whose coefficient is common to all environments. They are still
        adjusted for, and the test compares the others.
    weights : str or array, optional
        Sampling weights. Their scale does not matter.
    freq_weights : str or array, optional
        The number of identical rows that each row stands for.
    cluster : str, list of str or array, optional
        Groups of rows that are not independent. One may have rows in several environments.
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
    rows = RowOptions(
        env,
        weights,
        freq_weights,
        cluster,
        offset,
        exposure,
        engine,
        caller_context(),
        env_covariates,
        shared,
    )
    options = Options(
        rows, method, family_a, family_y, flexible, n_resamples, alpha, rng, progress, trend
    )
    if is_dask_dataframe(data):
        return _fit_partitions(formula_a, formula_y, data, options)
    return fit_study(build_study(formula_a, formula_y, data, options.rows), options)


def fit_study(study: Study, options: Options) -> MechanismResult:
    """The part of `fit` that comes after the rows and formulas have become arrays."""
    check_choice("method", options.method, METHODS)
    try:
        return METHODS[options.method](study, options)
    except np.linalg.LinAlgError as error:
        raise DataError(
            "The environments hold too little information to fit these models. Use fewer terms, "
            "larger environments, or the default families."
        ) from error


def _fit_partitions(formula_a: str, formula_y: str, data: Any, options: Options) -> MechanismResult:
    from mechtest.design.partitions import open_partitions

    check_choice("method", options.method, METHODS)
    if options.method != "adaptive" or options.rows.cluster is not None:
        option = "cluster=" if options.method == "adaptive" else f"method={options.method!r}"
        raise OptionError(
            f"{option} needs all the rows at once, so it cannot be used with a Dask DataFrame. "
            "Leave it out or, if the columns fit in memory, pass data.compute()."
        )
    partitions = open_partitions(formula_a, formula_y, data, options.rows)
    return default_test(PartitionSource(partitions, options), options)
