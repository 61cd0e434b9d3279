"""`mechtest.from_models`. Everything that leans on statsmodels' internals is in this file."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from mechtest.arrays import Ints
from mechtest.design.build import build_study
from mechtest.design.engines import EngineName
from mechtest.design.expressions import caller_context
from mechtest.design.formulas import Formula, parse_formula
from mechtest.design.rows import RowOptions
from mechtest.errors import DataError, OptionError
from mechtest.mechanism.fit import fit_study
from mechtest.mechanism.results import MechanismResult
from mechtest.options import Options

# The family of each class that can be honoured. None means the model's own.
_FAMILIES = {
    "OLS": "gaussian",
    "WLS": "gaussian",
    "GLM": None,
    "GEE": None,
    "Logit": "logit",
    "Probit": "probit",
    "MNLogit": "logit",
    "Poisson": "poisson",
    "NegativeBinomial": "negative-binomial",
}
_WEIGHTS = ("weights", "freq_weights")
_OF_ROWS = (*_WEIGHTS, "cluster", "offset", "exposure", "engine", "env_covariates", "shared")
_OF_TEST = tuple(field.name for field in fields(Options) if field.name != "rows")


def from_models(
    treatment_model: Any, outcome_model: Any, env: Any, **options: Any
) -> MechanismResult:
    """Run `fit` on the formulas, rows and options of two pooled statsmodels models.

    The models' coefficients are not used: each formula is fitted again in every environment, on
    the rows that both models use.

    Parameters
    ----------
    treatment_model, outcome_model : statsmodels model or results
        Made from a formula, fitted or not: ``OLS``, ``WLS``, ``GLM``, ``GEE``, ``Logit``,
        ``Probit``, ``Poisson``, ``NegativeBinomial`` or, for the treatment, ``MNLogit``. Their
        families, offsets, exposures and weights are read, and so are the groups of a GEE or of
        ``cov_type="cluster"``. Weights must be the same in both.
    env : str, list of str or array
        As in `fit`. It may name any column of the models' data. An array has a label for each
        row of the outcome model's data, including rows with missing values.
    **options
        Any option of `fit`. One that is given replaces what the models say; either of
        ``weights`` and ``freq_weights`` replaces both.

    Returns
    -------
    MechanismResult

    Raises
    ------
    MechtestError
        If a model cannot be honoured, such as a mixed, penalised or survival model.

    Examples
    --------
    >>> import mechtest
    >>> import statsmodels.formula.api as smf
    >>> data = mechtest.simulate.cohort(confounded=True).data
    >>> treatment = smf.ols("dose ~ age + sex + bmi", data).fit()
    >>> outcome = smf.ols("sbp ~ dose + age + sex + bmi", data).fit()
    >>> mechtest.from_models(treatment, outcome, env="state").falsified
    True
    """
    if unknown := sorted(set(options) - {*_OF_ROWS, *_OF_TEST}):
        raise OptionError(f"{unknown[0]}= is not an option of from_models. It takes those of fit.")
    treatment, outcome = _read("treatment", treatment_model), _read("outcome", outcome_model)
    data, places = _join(treatment, outcome)
    own = [
        {role: _spread(values, place, len(data)) for role, values in side.arrays.items()}
        for side, place in zip((treatment, outcome), places, strict=True)
    ]
    used = np.logical_and(*(np.isin(np.arange(len(data)), place) for place in places))

    has_weights = not options.keys().isdisjoint(_WEIGHTS)
    rows = RowOptions(
        env,
        weights=None if has_weights else _common_weights("weights", own, used),
        freq_weights=None if has_weights else _common_weights("freq_weights", own, used),
        cluster=None if "cluster" in options else _common_clusters(own, used),
        offset=own[1].get("offset"),
        exposure=own[1].get("exposure"),
        engine=outcome.engine,
        context=ChainMap(_common_names(treatment, outcome), dict(caller_context())),
        offset_a=own[0].get("offset"),
        exposure_a=own[0].get("exposure"),
        left_out={"not used by both models": ~used},
    )
    rows = replace(rows, **{name: options.pop(name) for name in _OF_ROWS if name in options})
    asked = replace(Options(rows, family_a=treatment.family, family_y=outcome.family), **options)
    return fit_study(build_study(treatment.text, outcome.text, data, rows), asked)


@dataclass(frozen=True)
class _Pooled:
    """What one model says. ``arrays`` have a value for each of the ``rows`` of ``frame``."""

    text: str
    engine: EngineName
    columns: tuple[str, ...]
    family: Any
    frame: pd.DataFrame
    rows: Ints
    arrays: dict[str, np.ndarray]
    names: dict[str, Any]


def _refusal(role: str, fault: str, remedy: str = "Call mechtest.fit instead.") -> OptionError:
    return OptionError(f"The {role} model {fault}. {remedy}")


def _read(role: str, given: Any) -> _Pooled:
    model = getattr(given, "model", given)
    kind = type(model).__name__
    _check_kind(role, given, model)
    frame, text = model.data.frame, model.formula
    if not isinstance(frame, pd.DataFrame):
        frame = frame.to_pandas() if hasattr(frame, "to_pandas") else pd.DataFrame(frame)
    spec = getattr(model.data, "model_spec", None) or model.data.design_info  # 0.15, then 0.14.
    engine: EngineName = "patsy" if hasattr(spec, "factor_infos") else "formulaic"
    names = tuple(map(str, frame.columns))
    formula = parse_formula(text, names, engine=engine, dot=names)
    n_columns = model.data.orig_exog.shape[1]
    if len(spec.terms) != len(formula.terms) or len(spec.column_names) != n_columns:
        raise _refusal(role, "was made with drop_cols", "Take the terms out of its formula.")
    rows = _rows(role, model, frame, formula)
    if kind == "MNLogit":
        response, _, terms = text.partition("~")
        text = f"C({response.strip()}) ~{terms}"
    arrays = _arrays(role, given, model)
    if any(values.shape != rows.shape for values in arrays.values()):
        raise _refusal(role, "has weights, groups or an offset that do not match its rows")
    family = _family(role, model)
    return _Pooled(text, engine, formula.columns, family, frame, rows, arrays, _names(spec))


def _check_kind(role: str, given: Any, model: Any) -> None:
    kind = type(model).__name__
    known = kind in _FAMILIES and type(model).__module__.startswith("statsmodels.")
    if not known or (kind, role) == ("MNLogit", "outcome"):
        raise _refusal(
            role,
            f"is of class {kind}, which from_models cannot honour",
            f"It takes statsmodels' {', '.join(_FAMILIES)} (MNLogit for the treatment only). For "
            "any other model, fit each environment and use mechtest.from_estimates.",
        )
    if not isinstance(getattr(model, "formula", None), str):
        raise _refusal(role, f"({kind}) has no formula", "Make it with statsmodels.formula.api.")
    is_penalised = type(given).__name__.startswith(("L1", "Regularized"))
    if is_penalised or getattr(given, "regularized", False):
        raise _refusal(role, "is penalised (fit_regularized)", "Pass an unpenalised one.")
    if hasattr(given, "constraints") or getattr(model, "constraint", None) is not None:
        raise _refusal(role, "has constraints", "Pass one without them.")


def _family(role: str, model: Any) -> Any:
    if getattr(model, "loglike_method", None) == "nb1":
        return "poisson"  # Its variance is a multiple of the mean, as ours is.
    family: Any = _FAMILIES[type(model).__name__] or model.family
    # Given a category, statsmodels models its first level, and we model the second.
    has_two_columns = model.data.orig_endog.shape[1:] == (2,) and not isinstance(family, str)
    if has_two_columns and type(family.link).__name__.lower() not in ("logit", "probit"):
        raise _refusal(
            role,
            f"has a {type(family.link).__name__} link for the first level of a category",
            "Code the response as 0 and 1.",
        )
    return family


def _rows(role: str, model: Any, frame: pd.DataFrame, formula: Formula) -> Ints:
    """The position in its frame of each row that the model uses."""
    labels = model.data.orig_exog.index
    # GEE does not record the rows that it dropped, and the frame may have been sorted since.
    rows = np.setdiff1d(np.arange(len(frame)), getattr(model.data, "missing_row_idx", []))
    if frame.index.is_unique:
        rows = frame.index.get_indexer(labels)
    unchanged = rows.min() >= 0 and frame.index[rows].equals(labels)
    for stored in (model.data.orig_endog, model.data.orig_exog):
        for name in stored.columns.intersection(formula.columns):
            unchanged = unchanged and _agree(frame[name].iloc[rows], stored[name])
    if not unchanged:
        raise DataError(
            f"The rows of the {role} model cannot be found in its data, which has changed since "
            "or has a duplicate index. Make the model again, after reset_index()."
        )
    return rows


def _agree(first: pd.Series, second: pd.Series) -> bool:
    """Whether two columns have the same values, whatever their dtypes."""
    if first.equals(second):
        return True
    return np.array_equal(*(s.to_numpy(dtype=object, na_value=None) for s in (first, second)))


def _arrays(role: str, given: Any, model: Any) -> dict[str, np.ndarray]:
    kind = type(model).__name__
    arrays: dict[str, Any] = {"offset": getattr(model, "offset", None)}
    if getattr(model, "exposure", None) is not None:
        arrays["exposure"] = np.exp(model.exposure)  # It is stored already logged.
    had_weights = kind in ("WLS", "GEE")
    if kind == "GLM":
        arrays |= {"weights": model.var_weights, "freq_weights": model.freq_weights}
        had_weights = model._has_var_weights or model._has_freq_weights
    elif had_weights:
        arrays["weights"] = model.weights
    if had_weights and model.exog is None:
        raise _refusal(role, "lost its weights in remove_data()", "Make the model again.")
    for name in _WEIGHTS:
        if np.all(arrays.get(name) == 1):
            del arrays[name]

    cov_type = str(getattr(given, "cov_type", "")).lower()
    if cov_type.startswith(("hac", "nw")):
        raise _refusal(role, f"has cov_type={given.cov_type!r}", "Use cov_type='cluster'.")
    groups = given.cov_kwds["groups"] if cov_type == "cluster" else getattr(model, "groups", None)
    if groups is not None:
        groups = np.asarray(groups).squeeze()
        if groups.ndim != 1:
            raise _refusal(role, "is clustered in two ways", "Keep one of them.")
        arrays["cluster"] = groups
    return {name: np.asarray(values) for name, values in arrays.items() if values is not None}


def _names(spec: Any) -> dict[str, Any]:
    """The caller's functions and constants, which patsy keeps from where the model was made."""
    from patsy.eval import ast_names

    names: dict[str, Any] = {}
    for factor, info in getattr(spec, "factor_infos", {}).items():
        namespace = info.state["eval_env"].namespace
        names |= {name: namespace[name] for name in ast_names(factor.code) if name in namespace}
    return names


def _common_names(treatment: _Pooled, outcome: _Pooled) -> dict[str, Any]:
    for name in treatment.names.keys() & outcome.names.keys() - set(outcome.columns):
        first, second = treatment.names[name], outcome.names[name]
        if first is not second and not np.array_equal(first, second):
            raise OptionError(f"{name!r} means different things in the two formulas. Rename one.")
    return treatment.names | outcome.names


def _join(treatment: _Pooled, outcome: _Pooled) -> tuple[pd.DataFrame, tuple[Ints, Ints]]:
    """One frame for both, and the place in it of each model's rows; -1 for one that has none."""
    ours, data = treatment.frame, outcome.frame
    if ours is data:
        return data, (treatment.rows, outcome.rows)
    remedy = "Make both from the same data frame."
    if ours.index.equals(data.index):
        place = np.arange(len(data))
    elif ours.index.is_unique and data.index.is_unique:
        place = data.index.get_indexer(ours.index)
    else:
        raise DataError(f"The two models have different rows and a duplicate index. {remedy}")
    rows = treatment.rows[np.isin(place[treatment.rows], outcome.rows)]
    if not len(rows):
        raise DataError(f"The two models have no rows in common. {remedy}")
    for name in data.columns.intersection(ours.columns):
        is_used = name in treatment.columns or name in outcome.columns
        if is_used and not _agree(ours[name].iloc[rows], data[name].iloc[place[rows]]):
            raise DataError(f"{name!r} differs between the data of the two models. {remedy}")
    extra = ours.loc[place >= 0, ~ours.columns.isin(data.columns)].set_axis(place[place >= 0])
    extra = extra.reindex(range(len(data))).set_axis(data.index)
    return pd.concat([data, extra], axis=1), (place[treatment.rows], outcome.rows)


def _spread(values: np.ndarray, place: Ints, n_rows: int) -> np.ndarray:
    """A value for each row of the frame. Rows that the model lacks are left out, so any will do."""
    spread = values[np.zeros(n_rows, dtype=int)]
    if values.dtype.kind == "f":
        spread[:] = 1
    spread[place[place >= 0]] = values[place >= 0]
    return spread


def _common_weights(role: str, own: list[dict[str, np.ndarray]], used: np.ndarray) -> Any:
    first, second = (arrays.get(role, np.ones(len(used)))[used] for arrays in own)
    if role == "weights" and first.any() and second.any():
        first, second = first / first.max(), second / second.max()
    if not np.allclose(first, second, rtol=1e-9, atol=0):
        raise OptionError(
            f"The two models have different {role}, and the test takes one set for both. Pass "
            f"{role}= to say which, or {role}=None. Inverse-probability-of-treatment weights do "
            "not belong here: the outcome formula adjusts for the covariates."
        )
    return own[1].get(role)


def _common_clusters(own: list[dict[str, np.ndarray]], used: np.ndarray) -> Any:
    groups = [arrays["cluster"] for arrays in own if "cluster" in arrays]
    codes = [pd.factorize(each[used])[0] for each in groups]
    if len(codes) == 2 and not np.array_equal(*codes):
        raise OptionError("The two models have different clusters. Pass cluster= to say which.")
    return groups[-1] if groups else None
