"""One fit that was made elsewhere, read from a fitted result or from a pair of arrays."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Bools, Floats
from mechtest.errors import DataError
from mechtest.glm.linalg import power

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
        return power(self.covariance / self._error_products, 0)[0].diagonal() > 1 - 1e-6

    @property
    def precision(self) -> Floats:
        errors = self._error_products
        inverse, rank = power(self.covariance / errors, -1)
        # A singular covariance is statsmodels' pseudo-inverse, which only the same undoes.
        return inverse / errors if rank == len(self.names) else power(self.covariance, -1)[0]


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
