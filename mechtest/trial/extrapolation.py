"""`extrapolate`: intervals for the groups that a trial left out, from the studies that match it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np

from mechtest.design.engines import EngineName
from mechtest.design.expressions import caller_context
from mechtest.design.rows import RowOptions
from mechtest.errors import OptionError, check_choice, check_flag
from mechtest.report.result import warn
from mechtest.resampling import check_alpha
from mechtest.trial.extrapolation_results import ExtrapolationResult
from mechtest.trial.group_estimates import combine, from_rows, from_table
from mechtest.trial.inputs import TRIAL, read_studies
from mechtest.trial.setting import Setting

Method = Literal["expcs", "exocs", "simple", "meta"]


def extrapolate(
    formula_a: str | None = None,
    formula_y: str | None = None,
    *,
    trial: Any = None,
    studies: Sequence[Any] | Mapping[Any, Any] | None = None,
    groups: str | list[str] | None = None,
    method: Method = "expcs",
    estimates: Any = None,
    allocation: Any = None,
    selection: str | None = None,
    flexible: bool = True,
    engine: EngineName = "formulaic",
    alpha: float = 0.05,
    progress: bool | None = None,
) -> ExtrapolationResult:
    """Estimate effects in groups that a trial left out, from observational studies that match it.

    Each study is tested against the trial in the groups that the trial covers. The default
    interval for each other group spans the intervals of all the studies that pass, so it holds
    if any one study is valid in every group [1]_.

    Parameters
    ----------
    formula_a, formula_y : str
        The models of a binary treatment and of the outcome, as for `against_trial`.
    trial : DataFrame
        The trial's rows. With ``estimates``, its label there, by default ``"trial"``.
    studies : list or dict of DataFrame
        The observational studies. A dict names them; those of a list are numbered from 1.
    groups : str or list of str
        A column, several columns, or a formula such as ``"~ pregnant + I(age > 65)"``, whose
        terms are crossed. Groups without a row in the trial are the ones extrapolated to.
    method : {"expcs", "exocs", "simple", "meta"}
        The span of the passing studies' intervals; their random-effects meta-analysis; or, for
        comparison, either of those over all studies, whether they pass or not. If none passes,
        no method gives an interval.
    estimates : DataFrame, optional
        In place of formulas and rows, a table with the columns ``study``, ``group``,
        ``estimate`` and ``std_error`` (or ``se``). Give ratios as logarithms.
    allocation, selection, flexible, engine, progress
        As for `against_trial`.
    alpha : float
        One less the coverage of each group's interval. The screen spends half of it.

    Returns
    -------
    ExtrapolationResult

    References
    ----------
    .. [1] Hussain, Oberst, Shih and Sontag (2022). Falsification before extrapolation in causal
       effect estimation.

    Examples
    --------
    >>> import mechtest
    >>> made = mechtest.simulate.trial(bias=[0, 0, 2], restricted=True, rng=1)
    >>> mechtest.extrapolate(
    ...     made.formula_a, made.formula_y, trial=made.trial, studies=made.studies, groups="group"
    ... ).rejected
    [3]
    """
    check_choice("method", method, get_args(Method))
    flexible = check_flag("flexible", flexible)
    alpha = check_alpha(alpha)
    notes: list[str] = []
    if estimates is not None:
        unused = formula_a, formula_y, studies, groups, allocation, selection
        if any(option is not None for option in unused) or np.ndim(trial):
            raise OptionError(
                "Give either estimates, or formulas with the studies' rows. With estimates, "
                "trial= is the trial's label in the column 'study'."
            )
        if not flexible or engine != "formulaic":
            raise OptionError("With estimates no model is fitted. Leave flexible and engine out.")
        found = from_table(estimates, "trial" if trial is None else trial)
        setting, lost = None, {}
    elif formula_a is None or formula_y is None or trial is None or groups is None:
        raise OptionError(
            "extrapolate needs two formulas with trial=, studies= and groups=, or else a table "
            "of estimates and standard errors as estimates=."
        )
    else:
        named = _named(studies)
        rows = read_studies(
            formula_a,
            formula_y,
            {TRIAL: trial, **{f"study {name!r}": frame for name, frame in named.items()}},
            RowOptions(allocation=allocation, engine=engine, context=caller_context()),
            selection=selection,
            groups=groups,
        )
        found, notes = from_rows(rows, list(named), flexible, progress)
        setting = Setting.of(rows, formula_a, formula_y, selection, flexible, grouped=True)
        lost, notes = dict(rows.lost), [*rows.notes, *notes]

    if "trial" in found.studies:
        raise OptionError("The results call the trial 'trial', so give that study another name.")
    if not found.passed(alpha).any():
        notes.append(warn("Every study disagrees with the trial, so there is no interval."))
    return ExtrapolationResult(
        method=method,
        alpha=alpha,
        lost=lost,
        notes=tuple(notes),
        _setting=setting,
        _found=found,
        _limits=combine(found, method, alpha),
    )


def _named(studies: Any) -> dict[Any, Any]:
    if not isinstance(studies, Mapping | list | tuple) or not studies:
        raise OptionError("studies must be a list of data frames, or a dict of them by name.")
    return dict(studies if isinstance(studies, Mapping) else enumerate(studies, 1))
