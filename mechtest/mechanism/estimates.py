"""`mechtest.from_estimates`: the between-environment test, on fits that were made elsewhere."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mechtest.arrays import Bools, Floats, Ints, Seed
from mechtest.design.traits import OPTION, read_table
from mechtest.errors import DataError
from mechtest.glm.environments import Coefficients
from mechtest.glm.linalg import symmetric_power
from mechtest.mechanism.allowances import Sites, allow_for_environments
from mechtest.mechanism.copies import copied, equal_sets
from mechtest.mechanism.evidence import Evidence
from mechtest.mechanism.results import MechanismResult, PlainFits
from mechtest.mechanism.setting import OK, ModelNames, Setting
from mechtest.mechanism.sides import SiteEstimates
from mechtest.options import Options
from mechtest.report.document import listing
from mechtest.report.result import warn

_INTERCEPTS = {"const": "Intercept", "(Intercept)": "Intercept", "_cons": "Intercept"}


@dataclass(frozen=True, eq=False)
class Reported:
    """The terms that a fit could estimate, out of ``length``. Unknown counts are NaN.

    ``information`` is what limits the fit: the events, or the rarer class, or else the rows.
    ``references`` are the levels of each category that have no term of their own.
    """

    names: list[str]
    params: Floats
    covariance: Floats
    length: int
    named: bool
    references: dict[str, frozenset[str]]
    rows: float
    events: float
    information: float

    @property
    def _error_products(self) -> Floats:
        return np.outer(*2 * [np.sqrt(self.covariance.diagonal())])

    @property
    def determined(self) -> Bools:
        """Which terms have one value. For redundant ones statsmodels reports one of many."""
        return symmetric_power(self.covariance / self._error_products, 0)[0].diagonal() > 1 - 1e-6

    @property
    def precision(self) -> Floats:
        errors = self._error_products
        inverse, rank = symmetric_power(self.covariance / errors, -1)
        # A singular covariance is statsmodels' pseudo-inverse, which only the same undoes.
        return (
            inverse / errors if rank == len(self.names) else symmetric_power(self.covariance, -1)[0]
        )


def read_fit(fit: Any, role: str, label: Any) -> Reported:
    where = f"The {role} fit of environment {label!r}"
    model = getattr(fit, "model", None)
    if hasattr(fit, "params") and hasattr(fit, "cov_params"):
        params, covariance = fit.params, fit.cov_params()
    elif isinstance(fit, tuple | list) and len(fit) == 2:
        params, covariance = fit
    else:
        raise DataError(
            f"{where} must have params and cov_params(), or be a pair of estimates and "
            f"covariance; got {type(fit).__name__}."
        )
    params = pd.Series(params) if isinstance(params, Mapping) else params
    names = params.index if isinstance(params, pd.Series) else _model_names(model)
    if isinstance(covariance, pd.DataFrame):
        names = covariance.columns if names is None else names
        if set(names) == set(covariance.columns) == set(covariance.index):
            covariance = covariance.loc[list(names), list(names)]
        elif set(names) == set(covariance.columns):
            raise DataError(f"{where} has a covariance whose rows are not named as its columns.")
        elif not isinstance(covariance.columns, pd.RangeIndex):
            raise DataError(f"{where} has a covariance whose names are not those of its estimates.")
    try:
        values = np.atleast_1d(np.asarray(params, dtype=float))
        covariance = np.atleast_2d(np.asarray(covariance, dtype=float))
    except (TypeError, ValueError) as error:
        raise DataError(f"{where} holds something other than numbers: {error}") from error
    if values.ndim != 1 or covariance.shape != 2 * values.shape:
        raise DataError(
            f"{where} needs a list of estimates and their square covariance matrix; got shapes "
            f"{values.shape} and {covariance.shape}. From standard errors, use np.diag(se**2)."
        )
    named = names is not None and len(names) == len(values) and not isinstance(names, pd.RangeIndex)
    terms = [str(name) for name in names] if named else [f"{role}[{i}]" for i in range(len(values))]  # type: ignore[union-attr]
    if len(set(terms)) < len(terms):
        raise DataError(f"{where} has two terms with the same name.")
    kept = _estimable(values, covariance, where)
    return Reported(
        [_INTERCEPTS.get(terms[i], terms[i]) for i in kept],
        values[kept],
        covariance[np.ix_(kept, kept)],
        len(values),
        named,
        _references(model, terms),
        *_counts(model),
    )


def _model_names(model: Any) -> Any:
    """A model's names, unless they are the x1, x2, ... that statsmodels makes up for an array."""
    names = getattr(model, "exog_names", None)
    is_array = isinstance(getattr(getattr(model, "data", None), "orig_exog", None), np.ndarray)
    if is_array and names and all(re.fullmatch(r"const|x\d+", str(name)) for name in names):
        return None
    return names


def _references(model: Any, terms: list[str]) -> dict[str, frozenset[str]]:
    """The reference levels of a statsmodels formula model's categories."""
    data = getattr(model, "data", None)
    spec = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
    levels = {f.name(): info.categories for f, info in getattr(spec, "factor_infos", {}).items()}
    for factor, (_, state) in getattr(spec, "encoder_state", {}).items():
        levels[factor] = state.get("categories")
    return {
        factor: frozenset(
            str(level) for level in own if not any(f"{factor}[T.{level}]" in term for term in terms)
        )
        for factor, own in levels.items()
        if own is not None
    }


def _estimable(values: Floats, covariance: Floats, where: str) -> list[int]:
    variances = covariance.diagonal()
    usable = np.isfinite(values) & np.isfinite(variances)
    largest = variances[usable].max(initial=0.0)
    if (variances[usable] < -1e-12 * largest).any():
        raise DataError(f"{where} has a negative variance.")
    # For a column of zeros statsmodels reports 0 with a variance of 0, both up to rounding.
    kept = np.flatnonzero(usable & (variances > 1e-26 * largest))
    errors = np.sqrt(variances[kept])
    correlation = covariance[np.ix_(kept, kept)] / np.outer(errors, errors)
    symmetric = np.isfinite(correlation).all() and np.allclose(
        correlation, correlation.T, atol=1e-3
    )
    if not symmetric or np.linalg.eigvalsh(correlation).min(initial=0.0) < -1e-6:
        raise DataError(
            f"{where} has a covariance matrix that is not symmetric and positive semi-definite. "
            "If it was copied from a table, it may need more digits."
        )
    return kept.tolist()


def _counts(model: Any) -> tuple[float, float, float]:
    """Rows, events and information, as far as a statsmodels model shows them."""
    response = getattr(model, "status", getattr(model, "endog", None))
    if response is None or np.ndim(response) != 1:
        return np.nan, np.nan, np.nan
    rows, events = len(response), float(np.sum(response))
    kind = type(getattr(model, "family", model)).__name__
    if hasattr(model, "status") or "Poisson" in kind or "NegativeBinomial" in kind:
        return rows, events, min(rows, events)
    if np.isin(response, (0, 1)).all():
        return rows, events, min(events, rows - events)
    return rows, np.nan, rows


EVENTS_PER_TERM = 10  # the usual rule of thumb for a GLM's or Cox model's small-sample bias
WILD = 30  # a standard error this many times the median is a sign of separation


@dataclass(frozen=True, eq=False)
class ReportedEstimates(SiteEstimates):
    """Estimates in units of each term's median standard error, ``scale``."""

    names: list[str]
    scale: Floats
    values: Floats
    inverse_covariance: Floats
    origin: Floats

    @property
    def term_names(self) -> list[str]:
        return self.names

    @property
    def to_terms(self) -> Floats:
        return np.diag(self.scale)

    @property
    def estimates(self) -> Floats:
        return self.values

    @property
    def precision(self) -> Floats:
        return self.inverse_covariance

    def select(self, environments: Ints | Bools) -> Self:
        kept = self.inverse_covariance[environments]
        return replace(self, values=self.values[environments], inverse_covariance=kept)


def from_estimates(
    treatment: Mapping[Any, Any],
    outcome: Mapping[Any, Any],
    *,
    env_covariates: Any = None,
    trend: bool | None = None,
    n_resamples: int | None = None,
    alpha: float = 0.05,
    rng: Seed = 0,
) -> MechanismResult:
    """Test for hidden confounding from each environment's own fitted models.

    This serves Cox models, GEE and published tables. With the rows and a GLM, `fit` is safer:
    here nothing guards against a missed curve, or the bias of fits with few events.

    Parameters
    ----------
    treatment, outcome : mapping
        From each environment to a fitted result with ``params`` and ``cov_params()``, or to a
        pair of estimates and their covariance matrix. Terms are matched by name, and must mean
        the same in every environment, reference levels included. A term that an environment
        lacks, or has as NaN, is one that it could not estimate.
    env_covariates : DataFrame, optional
        Traits that may shape both mechanisms: a row for each environment, labelled as above, and
        a column for each trait.
    trend : bool, optional
        As in `fit`, for labels that are times or tuples.
    n_resamples : int, optional
        The number of null draws, by default 9,999.
    alpha : float
        The level at which ``falsified`` is decided.
    rng : int, Generator or None
        The seed.

    Returns
    -------
    MechanismResult
    """
    options = Options(n_resamples=n_resamples, alpha=alpha, rng=rng, trend=trend)
    labels = _shared_labels(treatment, outcome)
    reported = [
        [read_fit(fits[label], role, label) for label in labels]
        for role, fits in (("treatment", treatment), ("outcome", outcome))
    ]
    (side_a, plain_a), (side_y, plain_y) = map(_stack, reported, ("treatment", "outcome"))
    same_term = np.equal.outer(side_y.names, side_a.names)
    evidence = Evidence((side_a,), side_y, same_term * np.outer(1 / side_y.scale, side_a.scale))

    lacking = np.isnan(np.hstack([plain_a.params, plain_y.params])).any(axis=1)
    columns = {
        "rows": [fit.rows for fit in reported[1]],
        "treated": [fit.events for fit in reported[0]],
        "events": [fit.events for fit in reported[1]],
        "status": np.where(lacking, "some terms not estimable", OK).astype(object),
    }
    table = pd.DataFrame(columns, index=pd.Index(labels, name="environment", tupleize_cols=False))
    notes = [
        "These fits were made elsewhere. A curve that they miss can pass for confounding, and so "
        "can the small-sample bias of fits with few events."
    ]
    sparse = _sparse(reported[0], side_a, plain_a) | _sparse(reported[1], side_y, plain_y)
    both = [
        each.reshape(len(labels), -1) for s in evidence.sides for each in (s.estimates, s.precision)
    ]
    if sets := [each for each in equal_sets(np.hstack(both)) if not sparse[each[0]]]:
        raise copied(table.index, sets, "the same estimates and covariances")
    sites = _sites(table.index, env_covariates)
    evidence, allowed = allow_for_environments(evidence, sites, options.trend)
    if sparse.any():
        notes.append(
            warn(
                f"{sparse.sum():,} of the environments are too sparse for their own fits to be "
                f"trusted, with under {EVENTS_PER_TERM} events or rows for each term, or a huge "
                f"standard error: {listing(table.index[sparse])}. The test may reject too often. "
                "Pool small environments, or give the rows to mechtest.fit."
            )
        )
    if not same_term.any():
        notes.append("The two models have no term name in common, so there is no directed test.")
    names = ModelNames("treatment", tuple(side_a.names)), ModelNames("outcome", tuple(side_y.names))
    return MechanismResult.of(
        evidence.dependence.test(options.generator, options.draws(9999)),
        Setting(
            *names,
            "environment",
            table,
            {OPTION: sites.named} if sites.named else {},
            allowed=allowed.words,
        ),
        method="estimates",
        alpha=options.alpha,
        nobs=int(table["rows"].sum()) if table["rows"].notna().all() else 0,
        n_envs=len(labels),
        notes=(*notes, *allowed.notes),
        _fits=(PlainFits(plain_a), PlainFits(plain_y)),
        _evidence=evidence,
    )


def _sites(labels: pd.Index, table: Any) -> Sites:
    lengths = {len(label) if isinstance(label, tuple) else 0 for label in labels}
    if len(lengths) == 1 and (length := lengths.pop()) > 1:
        labels = pd.MultiIndex.from_tuples(labels, names=[f"key {i + 1}" for i in range(length)])
    if table is None:
        return Sites(labels)
    named, traits = read_table(table, labels)
    return Sites(labels, traits, named)


def _shared_labels(treatment: Mapping[Any, Any], outcome: Mapping[Any, Any]) -> list[Any]:
    for role, fits in (("treatment", treatment), ("outcome", outcome)):
        if not isinstance(fits, Mapping | pd.Series):
            raise DataError(
                f"{role} must map each environment to its fit, as a dict does; got "
                f"{type(fits).__name__}."
            )
    labels, others = list(dict(treatment)), dict(outcome)
    alone = [label for label in labels if label not in others]
    alone += [label for label in others if label not in treatment]
    if alone:
        raise DataError(
            f"Each environment needs both fits, and {listing(map(repr, alone))} have only one."
        )
    if len(labels) < 2:
        raise DataError(f"The test needs at least two environments; got {len(labels)}.")
    return labels


def _stack(fits: list[Reported], role: str) -> tuple[ReportedEstimates, Coefficients]:
    names = list(dict.fromkeys(name for fit in fits for name in fit.names))
    if not names:
        raise DataError(f"No environment has a finite {role} estimate with a positive variance.")
    _check_terms_match(fits, names, role)
    position = {name: i for i, name in enumerate(names)}
    params, bse = np.full((2, len(fits), len(names)), np.nan)
    precision = np.zeros((len(fits), len(names), len(names)))
    for env, fit in enumerate(fits):
        own = [position[name] for name in fit.names]
        params[env, own], bse[env, own] = fit.params, np.sqrt(fit.covariance.diagonal())
        precision[env][np.ix_(own, own)] = fit.precision
    scale = np.nanmedian(bse, axis=0)
    precision *= np.outer(scale, scale)
    if symmetric_power(precision.mean(axis=0), 1)[1] < len(names):
        raise DataError(
            f"The {role} terms {listing(names, 10)} are redundant in every environment, or nearly "
            "so. Refit without the redundant term, or with centred covariates."
        )
    side = ReportedEstimates(
        names, scale, np.nan_to_num(params / scale), precision, np.zeros(len(names))
    )
    for env, fit in enumerate(fits):
        arbitrary = [position[name] for name in np.compress(~fit.determined, fit.names)]
        params[env, arbitrary] = bse[env, arbitrary] = np.nan
    return side, Coefficients(params, bse, np.full(len(fits), np.inf), np.zeros(len(fits), bool))


def _check_terms_match(fits: list[Reported], names: list[str], role: str) -> None:
    """Refuse fits in which a place or a name may not mean the same term everywhere."""
    if len({fit.named for fit in fits if fit.names}) > 1:
        raise DataError(
            f"Some of the {role} estimates have no names, so their terms cannot be matched. "
            "Pass each as a pandas Series."
        )
    if len({fit.length for fit in fits}) > 1 and not all(fit.named for fit in fits if fit.names):
        raise DataError(
            f"The {role} estimates differ in length and have no names, so their terms cannot be "
            "matched. Pass each as a pandas Series, or put NaN for a missing term."
        )
    for factor in dict.fromkeys(factor for fit in fits for factor in fit.references):
        references = {fit.references[factor] for fit in fits if factor in fit.references}
        if len(references) > 1 and any(f"{factor}[T." in name for name in names):
            raise DataError(
                f"The {role} fits have different reference levels for {factor}: "
                f"{listing(map(repr, sorted(frozenset().union(*references))))}. Their coefficients "
                "do not mean the same. Make the column categorical before you split the data, so "
                "that every fit has the same levels."
            )


def _sparse(fits: list[Reported], side: ReportedEstimates, plain: Coefficients) -> Bools:
    few = [fit.information < EVENTS_PER_TERM * fit.length for fit in fits]
    return np.array(few) | (plain.bse > WILD * side.scale).any(axis=1)
