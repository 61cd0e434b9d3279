"""Kernel mechanisms: the default test, with features of the variables in place of the terms.

Appendix C of Karlsson and Krijthe (2025) compares the environments' kernel regressions through
their inner products. One feature map for all environments makes each of those functions a vector
of coefficients again, which the default test can weigh by its precision.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mechtest.design.study import Study, Term, Variable
from mechtest.errors import OptionError
from mechtest.kernels import leading_features

# Rougher features than these are mostly noise within one environment.
_ROWS_PER_FEATURE = 25
_FEWEST_FEATURES, _MOST_FEATURES = 2, 8

_NOTE = (
    "With method='kernel' the formulas only name the variables. Each mechanism is linear in them "
    "and in the leading components of a Gaussian kernel, which are listed as kernel terms."
)


def in_feature_space(study: Study) -> Study:
    """The study with each model's terms replaced by its variables and their kernel features."""
    if study.shared:
        raise OptionError("method='kernel' cannot honour shared=. The default method can.")
    treatment, outcome = study.treatment, study.outcome
    typical_rows = np.median(study.sizes)
    count = int(np.clip(typical_rows // _ROWS_PER_FEATURE, _FEWEST_FEATURES, _MOST_FEATURES))
    intercept = Term("Intercept", np.ones(study.bounds[-1]))
    lines = {v: _lines(v) for v in {*treatment.variables, *outcome.variables}}
    terms_a, terms_y = (
        [intercept, *(term for variable in model.variables for term in lines[variable])]
        for model in (treatment, outcome)
    )
    curves = _curves("kernel", treatment.variables, terms_a, count)
    # A confounder carries the treatment's curves into the outcome, so that model has them too.
    if set(treatment.variables) <= set(outcome.variables):
        terms_y += curves
    terms_y += _curves("outcome kernel", outcome.variables, terms_y, count // 2)
    return replace(
        study,
        treatment=replace(treatment, terms=(*terms_a, *curves)),
        outcome=replace(outcome, terms=tuple(terms_y)),
        unit_change=None,
        notes=(*study.notes, _NOTE),
    )


def _lines(variable: Variable) -> list[Term]:
    made_from = frozenset([variable.name])
    if not variable.levels:
        return [Term(variable.name, variable.values, made_from)]
    return [
        Term(f"{variable.name}[T.{level}]", (variable.values == code).astype(float), made_from)
        for code, level in enumerate(variable.levels[1:], 1)
    ]


def _curves(name: str, variables: Sequence[Variable], known: list[Term], count: int) -> list[Term]:
    if not variables:
        return []
    features = leading_features(variables, np.array([term.values for term in known]).T, count)
    made_from = frozenset(variable.name for variable in variables)
    columns = np.ascontiguousarray(features.T)
    return [Term(f"{name} {i}", column, made_from) for i, column in enumerate(columns, 1)]
