"""``shared``: which columns of the designs have one coefficient for all environments."""

from __future__ import annotations

from dataclasses import replace

from mechtest.design.formulas import parse_terms
from mechtest.design.rows import RowOptions
from mechtest.design.study import Study, Term
from mechtest.errors import FormulaError


def with_shared(study: Study, options: RowOptions, names: tuple[str, ...]) -> Study:
    """The study with the terms that ``shared`` names, in whichever formula has them.

    A bare column stands for every term made of it alone, such as its spline or its ``C()``.
    """
    if options.shared is None:
        return study
    formula = parse_terms("shared", options.shared, names, options.engine)
    terms = [term for model in study.models for term in model.terms]
    shared: set[str] = set()
    for labels in filter(None, formula.terms):
        factors = [formula.factors[label] for label in labels]
        variables = {name for factor in factors for name in factor.columns}
        found = {
            term.name
            for term in terms
            if term.variables == variables
            and all(f.column or f.label in term.name for f in factors)
        }
        if not found:
            raise FormulaError(
                f"shared names {':'.join(labels)!r}, which is a term of neither formula. It says "
                "which terms do not vary, and adjusts for nothing: add the term to the formulas."
            )
        shared |= found
    _check_interactions(terms, shared)
    named = {**study.options, "shared": formula.text.strip("~ ")}
    return replace(study, shared=frozenset(shared), options=named)


def _check_interactions(terms: list[Term], shared: set[str]) -> None:
    """A main effect is read where its partners are zero, so alone it cannot be common to all."""
    common = {term.variables: term.name for term in terms if term.name in shared}
    for term in terms:
        inside = [name for variables, name in common.items() if variables < term.variables]
        if inside and term.name not in shared:
            raise FormulaError(
                f"shared has {inside[0]!r} but not {term.name!r}, so the result would depend on "
                "origins and reference levels. Share both, or neither."
            )
