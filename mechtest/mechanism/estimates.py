"""`mechtest.from_estimates`: the between-environment test, on fits that were made elsewhere."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mechtest.arrays import Bools, Floats, Ints, Seed
from mechtest.errors import DataError
from mechtest.glm.environments import Coefficients
from mechtest.glm.linalg import power
from mechtest.mechanism.evidence import Evidence, Side
from mechtest.mechanism.reported import Reported, read_fit
from mechtest.mechanism.results import MechanismResult, PlainFits
from mechtest.mechanism.setting import OK, ModelNames, Setting
from mechtest.report.document import listing
from mechtest.report.result import warn
from mechtest.resampling import check_alpha, check_resamples, generator

EVENTS_PER_TERM = 10  # the usual rule of thumb for a GLM's or Cox model's small-sample bias
WILD = 30  # a standard error this many times the median is a sign of separation


@dataclass(frozen=True, eq=False)
class ReportedSide(Side):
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
    alpha, n_resamples = check_alpha(alpha), check_resamples(n_resamples, 9999)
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
        evidence.dependence.test(generator(rng), n_resamples),
        Setting(*names, "environment", table),
        method="estimates",
        alpha=alpha,
        nobs=int(table["rows"].sum()) if table["rows"].notna().all() else 0,
        n_envs=len(labels),
        notes=tuple(notes),
        _fits=(PlainFits(plain_a), PlainFits(plain_y)),
        _evidence=evidence,
    )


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


def _stack(fits: list[Reported], role: str) -> tuple[ReportedSide, Coefficients]:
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
    if power(precision.mean(axis=0), 1)[1] < len(names):
        raise DataError(
            f"The {role} terms {listing(names, 10)} are redundant in every environment, or nearly "
            "so. Refit without the redundant term, or with centred covariates."
        )
    side = ReportedSide(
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


def _sparse(fits: list[Reported], side: ReportedSide, plain: Coefficients) -> Bools:
    few = [fit.information < EVENTS_PER_TERM * fit.length for fit in fits]
    return np.array(few) | (plain.bse > WILD * side.scale).any(axis=1)
