"""What differs between formulaic and patsy: grammar, transforms, contrasts, names and order.

Neither library sees the rows. Each lays out a formula on a two-row stand-in for the data, once,
and the columns are then multiplied out by `Evaluator`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, Literal

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor as FormulaicFactor
from formulaic.parser.types import Term as FormulaicTerm
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from mechtest.arrays import Floats
from mechtest.design.expressions import QUOTED, is_plain
from mechtest.design.grammar import group_long_sums
from mechtest.errors import FormulaError, check_choice

EngineName = Literal["formulaic", "patsy"]
Labels = tuple[tuple[str, ...], ...]
"""Terms, each as the labels of its factors. The intercept has none."""
Layout = tuple[tuple[tuple[str, bool], ...], ...]
"""Blocks of columns, each a product of factors, with whether each omits its reference level."""


class Formulaic:
    """The default engine."""

    booleans_are_categories = False

    def transforms(self) -> dict[str, Any]:
        return TRANSFORMS

    def parse(self, side: str, *, intercept: bool) -> Labels:
        # Formulaic's own aliases for backticks draw from numpy's global generator.
        quoted: dict[str, str] = {}

        def hide(match: re.Match[str]) -> str:
            if match[1] or is_plain(match[2]):
                return match[1] or match[2]
            return quoted.setdefault(match[2], f"_quoted_{len(quoted)}_")

        hidden = QUOTED.sub(hide, side)
        names = {alias: name for name, alias in quoted.items()}

        def restore(label: str) -> str:
            return names.get(label) or re.sub(r"_quoted_\d+_", lambda m: f"`{names[m[0]]}`", label)

        parser = formulaic.parser.DefaultFormulaParser(include_intercept=intercept)
        terms: Any = formulaic.Formula(hidden, _parser=parser)
        return tuple(
            tuple(restore(factor.expr) for factor in term.factors if factor.expr != "1")
            for term in terms
        )

    def layout(self, terms: Sequence[Sequence[str]], stand_in: pd.DataFrame) -> Layout:
        one = [FormulaicFactor("1", eval_method="literal")]
        formula = formulaic.Formula(
            [
                FormulaicTerm([FormulaicFactor(name, eval_method="lookup") for name in term] or one)
                for term in terms
            ]
        )
        spec: Any = formula.get_model_matrix(stand_in, output="numpy").model_spec
        return tuple(
            tuple((part.factor.expr, part.reduced) for part in block.factors)
            for term in spec.structure
            for block in term.scoped_terms
        )

    def contrast(
        self, contrast: Any, levels: Sequence[Any], reduced: bool
    ) -> tuple[list[str], Floats]:
        """The suffix of each column's name, and the level-by-column coding."""
        if hasattr(contrast, "code_with_intercept"):  # The caller imported it from patsy.
            return Patsy().contrast(contrast, levels, reduced)
        contrast = TreatmentContrasts if contrast is None else contrast
        contrast = contrast() if isinstance(contrast, type) else contrast
        if not isinstance(contrast, Contrasts):
            contrast = CustomContrasts(contrast)
        coding = contrast.get_coding_matrix(list(levels), reduced_rank=reduced)
        pattern = contrast.get_factor_format(levels, reduced_rank=reduced)
        fields = contrast.get_coding_column_names(list(levels), reduced_rank=reduced)
        return [pattern.format(name="", field=field) for field in fields], np.asarray(coding, float)

    def suffixes(self, fields: Sequence[Any]) -> list[str]:
        """The suffix of each column's name, for a transform that returns a matrix."""
        return [f"[{field}]" for field in fields]


class Patsy:
    """The engine of statsmodels' formulas. It is imported on first use."""

    booleans_are_categories = True

    def transforms(self) -> dict[str, Any]:
        import patsy.builtins

        return TRANSFORMS | {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}

    def parse(self, side: str, *, intercept: bool) -> Labels:
        import patsy

        def quote(match: re.Match[str]) -> str:
            return match[1] or (match[2] if is_plain(match[2]) else f"Q({match[2]!r})")

        side = QUOTED.sub(quote, group_long_sums(side))
        model = patsy.ModelDesc.from_formula(side if intercept else f"{side} ~ 0")
        terms = model.rhs_termlist if intercept else model.lhs_termlist
        return tuple(tuple(factor.name() for factor in term.factors) for term in terms)

    def layout(self, terms: Sequence[Sequence[str]], stand_in: pd.DataFrame) -> Layout:
        import patsy

        described = [patsy.Term([patsy.LookupFactor(name) for name in term]) for term in terms]
        info = patsy.dmatrix(patsy.ModelDesc([], described), stand_in).design_info

        def is_reduced(block: Any, factor: Any) -> bool:
            coding = block.contrast_matrices.get(factor)
            return coding is not None and coding.matrix.shape[1] == 1

        return tuple(
            tuple((factor.name(), is_reduced(block, factor)) for factor in block.factors)
            for blocks in info.term_codings.values()
            for block in blocks
        )

    def contrast(
        self, contrast: Any, levels: Sequence[Any], reduced: bool
    ) -> tuple[list[str], Floats]:
        from patsy.contrasts import Treatment, code_contrast_matrix

        coding = code_contrast_matrix(not reduced, list(levels), contrast, default=Treatment)
        return coding.column_suffixes, coding.matrix

    def suffixes(self, fields: Sequence[Any]) -> list[str]:
        return [f"[{i}]" for i in range(len(fields))] if len(fields) > 1 else [""]


Engine = Formulaic | Patsy
_ENGINES: dict[str, Engine] = {"formulaic": Formulaic(), "patsy": Patsy()}


def get_engine(name: str) -> Engine:
    check_choice("engine", name, _ENGINES)
    return _ENGINES[name]


@cache
def transforms_of(engine: Engine) -> dict[str, Any]:
    """The functions that a formula may call without the caller's importing them."""
    return {"pd": pd} | engine.transforms()


def parse_side(engine: Engine, formula: str, side: str, *, intercept: bool) -> Labels:
    """The terms of one side of a formula."""
    try:
        return engine.parse(side, intercept=intercept)
    except Exception as error:  # Both parsers let Python's own errors through.
        reason = str(error).strip().partition("\n")[0]
        raise FormulaError(
            f"Cannot parse {formula!r}: {reason} (A name with spaces or signs goes in backticks, "
            "and arithmetic in I().)"
        ) from error


@lru_cache(maxsize=256)
def lay_out(engine: Engine, terms: Labels, categories: frozenset[str]) -> Layout:
    """The engine's order of columns, and its choice of where to omit a reference level."""
    labels = list(dict.fromkeys(label for term in terms for label in term))
    if not labels:
        return ((),)
    alias = {label: f"f{i}" for i, label in enumerate(labels)}
    stand_in = pd.DataFrame(
        {
            name: pd.Categorical(["a", "b"]) if label in categories else [0.0, 1.0]
            for label, name in alias.items()
        }
    )
    layout = engine.layout([[alias[label] for label in term] for term in terms], stand_in)
    return tuple(
        tuple((labels[int(name[1:])], reduced) for name, reduced in block) for block in layout
    )
