"""formulaic and patsy, which parse formulas, run transforms and build model matrices.

Everything that leans on either library's internals is in this file.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any, Literal

import formulaic
import numpy as np
import pandas as pd
from formulaic.materializers import FactorValues
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from mechtest.arrays import Floats
from mechtest.design.columns import Column
from mechtest.errors import FormulaError, check_choice

EngineName = Literal["formulaic", "patsy"]
Labels = tuple[tuple[str, ...], ...]
"""Terms, each as the labels of its factors. The intercept has none."""
Matrix = list[tuple[tuple[str, ...], str, Floats]]
"""Each column of a model matrix: the labels of its term, its name and its values."""

QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_RUN_OF_TERMS = re.compile(r"(?:\+\s*[^\W\d][^-+()]*){20}(?=\+)")


@dataclass(frozen=True)
class Category:
    """A factor that is coded by contrasts. ``coded`` keeps its columns for the next model."""

    column: Column
    contrast: Any = None
    spans_intercept: bool = True
    coded: dict[bool, Any] = field(default_factory=dict, init=False)


@dataclass(frozen=True)
class MatrixFactor:
    """A factor of several columns, such as a spline. ``reference`` goes beside an intercept."""

    columns: Mapping[Any, Any]
    spans_intercept: bool = False
    reference: Any = None


Value = Column | Category | MatrixFactor


class Formulaic:
    """The default engine. A specification is its ``ModelSpec``."""

    booleans_are_categories = False

    def transforms(self) -> dict[str, Any]:
        return TRANSFORMS

    def parse(self, side: str, *, intercept: bool) -> Labels:
        # Formulaic's own aliases for backticks draw from numpy's global generator.
        quoted: dict[str, str] = {}

        def hide(match: re.Match[str]) -> str:
            if match[1] or _is_plain(match[2]):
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

    def model_matrix(
        self, terms: Labels, values: Mapping[str, Value], n_rows: int, spec: Any = None
    ) -> tuple[Matrix, Any]:
        """The columns and their specification. Given one, ``terms`` may be only some of its own."""
        formula = _formulaic_formula(terms)
        built: Any = formulaic.model_matrix(
            formula if spec is None else spec.subset(formula),
            pd.DataFrame(index=pd.RangeIndex(n_rows)),
            context={label: self._factor(label, value) for label, value in values.items()},
            na_action="ignore",
        )
        arrays = {name: column.to_numpy(dtype=float) for name, column in built.items()}
        return [
            (tuple(f.expr for f in part.term.factors if f.expr in values), name, arrays[name])
            for part in built.model_spec.structure
            for name in part.columns
        ], built.model_spec

    def _factor(self, label: str, value: Value) -> Any:
        if isinstance(value, Column):
            return value.values
        if isinstance(value, MatrixFactor):
            return FactorValues(
                dict(value.columns),
                kind="numerical",
                spans_intercept=value.spans_intercept,
                drop_field=value.reference,
            )

        # Formulaic's own encoder silently leaves out a level such as "__missing__".
        def encode(_: Any, reduced_rank: bool, **unused: Any) -> Any:
            if reduced_rank not in value.coded:
                suffixes, coding = _coding(self, label, value, reduced_rank)
                columns = (column.take(value.column.values) for column in coding.T)
                value.coded[reduced_rank] = dict(zip(suffixes, columns, strict=True))
            return FactorValues(value.coded[reduced_rank], format="{name}{field}")

        return FactorValues(
            value.column.values,
            kind="categorical",
            spans_intercept=value.spans_intercept,
            encoder=encode,
        )

    def contrast(self, contrast: Any, levels: list[Any], reduced: bool) -> tuple[list[str], Floats]:
        if hasattr(contrast, "code_with_intercept"):  # The caller imported it from patsy.
            return Patsy().contrast(contrast, levels, reduced)
        contrast = TreatmentContrasts if contrast is None else contrast
        contrast = contrast() if isinstance(contrast, type) else contrast
        if not isinstance(contrast, Contrasts):
            contrast = CustomContrasts(contrast)
        coding = contrast.get_coding_matrix(levels, reduced_rank=reduced)
        pattern = contrast.get_factor_format(levels, reduced_rank=reduced)
        fields = contrast.get_coding_column_names(levels, reduced_rank=reduced)
        return [pattern.format(name="", field=each) for each in fields], np.asarray(coding, float)


@lru_cache(maxsize=256)
def _formulaic_formula(terms: Labels) -> Any:
    one = [Factor("1", eval_method="literal")]
    return formulaic.Formula(
        [Term([Factor(label, eval_method="lookup") for label in term] or one) for term in terms]
    )


class Patsy:
    """The engine of statsmodels' formulas. A specification is its ``DesignInfo``.

    The library is imported on first use.
    """

    booleans_are_categories = True

    def transforms(self) -> dict[str, Any]:
        import patsy.builtins

        return TRANSFORMS | {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}

    def parse(self, side: str, *, intercept: bool) -> Labels:
        import patsy

        def quote(match: re.Match[str]) -> str:
            return match[1] or (match[2] if _is_plain(match[2]) else f"Q({match[2]!r})")

        side = QUOTED.sub(quote, _group_long_sums(side))
        model = patsy.ModelDesc.from_formula(side if intercept else f"{side} ~ 0")
        terms = model.rhs_termlist if intercept else model.lhs_termlist
        return tuple(tuple(factor.name() for factor in term.factors) for term in terms)

    def model_matrix(
        self, terms: Labels, values: Mapping[str, Value], n_rows: int, spec: Any = None
    ) -> tuple[Matrix, Any]:
        """As `Formulaic.model_matrix`."""
        import patsy

        data = {label: self._factor(label, value) for label, value in values.items()}
        described = [patsy.Term([patsy.LookupFactor(label) for label in term]) for term in terms]
        keep_all = patsy.NAAction(NA_types=[])
        if spec is None:
            (spec,) = patsy.design_matrix_builders([described], lambda: iter([data]), 0, keep_all)
        else:
            spec = spec.subset(described)
        (built,) = patsy.build_design_matrices([spec], data, keep_all)
        arrays = np.ascontiguousarray(np.asarray(built).T)
        return [
            (tuple(factor.name() for factor in term.factors), spec.column_names[i], arrays[i])
            for term, span in spec.term_slices.items()
            for i in range(span.start, span.stop)
        ], spec

    def _factor(self, label: str, value: Value) -> Any:
        import patsy

        if isinstance(value, Column):
            return value.values
        if isinstance(value, MatrixFactor):
            return np.column_stack(list(value.columns.values()))

        def code(_: Any, reduced: bool) -> Any:
            suffixes, coding = _coding(self, label, value, reduced)
            return patsy.ContrastMatrix(coding, suffixes)

        contrast = SimpleNamespace(
            code_with_intercept=partial(code, reduced=False),
            code_without_intercept=partial(code, reduced=True),
        )
        codes = pd.Categorical.from_codes(value.column.values, range(len(value.column.levels)))
        return patsy.builtins.C(codes, contrast)

    def contrast(self, contrast: Any, levels: list[Any], reduced: bool) -> tuple[list[str], Floats]:
        from patsy.contrasts import Treatment, code_contrast_matrix

        coding = code_contrast_matrix(not reduced, levels, contrast, default=Treatment)
        return coding.column_suffixes, coding.matrix


Engine = Formulaic | Patsy
_ENGINES: dict[str, Engine] = {"formulaic": Formulaic(), "patsy": Patsy()}


def get_engine(name: str) -> Engine:
    check_choice("engine", name, _ENGINES)
    return _ENGINES[name]


def _coding(
    engine: Engine, label: str, category: Category, reduced: bool
) -> tuple[Sequence[str], Floats]:
    """The suffix of each column's name, and the engine's level-by-column contrasts."""
    levels = list(category.column.levels)
    if reduced and len(levels) == 1:
        # A column of zeros, so that the fitting code drops the covariate by name.
        return [""], np.zeros((1, 1))
    try:
        suffixes, coding = engine.contrast(category.contrast, levels, reduced)
        if len(coding) != len(levels) or not np.isfinite(coding).all():
            raise ValueError(f"it needs a finite row for each of the {len(levels)} levels")
    except Exception as error:  # A contrast may be any object of the caller's.
        raise FormulaError(f"Cannot apply the contrast of {label!r}: {error}") from error
    return suffixes, coding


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


def _is_plain(name: str) -> bool:
    """Whether Python can read a column's name without quotes."""
    return name.isidentifier() and not keyword.iskeyword(name)


def mask(formula: str) -> str:
    """The formula with quoted names and Python code overwritten, character for character."""
    text = QUOTED.sub(lambda match: "_" * len(match[0]), formula)
    masked: list[str] = []
    depth, previous = 0, ""
    for char in text:
        is_call = char == "(" and (previous.isalnum() or previous == "_")
        if char in "[{" or is_call or (depth and char == "("):
            depth += 1
        masked.append("_" if depth else char)
        if depth and char in ")]}":
            depth -= 1
        previous = previous if char.isspace() else masked[-1]
    return "".join(masked)


def _group_long_sums(side: str) -> str:
    """Put runs of added terms in parentheses. Patsy recurses at each +, and fails past 300."""
    for run in reversed(list(_RUN_OF_TERMS.finditer(mask(side)))):
        side = f"{side[: run.start()]}+ ({side[run.start() + 1 : run.end()]}){side[run.end() :]}"
    return side


@cache
def transforms_of(engine: Engine) -> dict[str, Any]:
    """The functions that a formula may call without the caller's importing them."""
    return {"pd": pd} | engine.transforms()


def evaluate(code: str, names: Mapping[str, Any], state: dict[str, Any]) -> Any:
    """Run an expression. Its transforms learn into ``state``, or use what is already there."""
    with np.errstate(all="ignore"):
        return stateful_eval(code, names, None, state, None)


def is_patsy_transform(function: Any) -> bool:
    return hasattr(function, "__patsy_stateful_transform__")


def as_stateful(function: Any) -> Callable[..., Any] | None:
    """Either library's stateful transform, in the form that `evaluate` keeps a state for."""
    if is_patsy_transform(function):
        return _from_patsy(function.__patsy_stateful_transform__)
    return function if getattr(function, "__is_stateful_transform__", False) else None


@lru_cache(maxsize=64)
def _from_patsy(transform: type) -> Callable[..., Any]:
    def memorised(*args: Any, _state: dict[str, Any], **kwargs: Any) -> Any:
        if not _state:
            _state["patsy"] = transform()
            _state["patsy"].memorize_chunk(*args, **kwargs)
            _state["patsy"].memorize_finish()
        return _state["patsy"].transform(*args, **kwargs)

    return stateful_transform(memorised)


def scaled(values: Any, center: Any, scale: Any) -> Any:
    """``scale()``, at a centre and a scale that were found or agreed elsewhere."""
    return TRANSFORMS["scale"](values, _state={"center": center, "scale": scale})  # type: ignore[operator]


def polynomials(values: Any, alpha: Floats, norms: Floats) -> Any:
    """``poly()``, with the given coefficients of its three-term recurrence."""
    state = {"alpha": dict(enumerate(alpha)), "norms2": dict(enumerate(norms))}
    return TRANSFORMS["poly"](values, len(alpha), _state=state)  # type: ignore[operator]


def unwrap(result: Any) -> tuple[Any, bool]:
    """An expression's one column or its `MatrixFactor`, and whether it is marked as a category."""
    metadata = getattr(result, "__formulaic_metadata__", None)
    if metadata is not None:
        result = result.__wrapped__
        if metadata.kind.value == "categorical":
            return result, True
    if not isinstance(result, dict | pd.DataFrame):
        if np.ndim(result) != 2:
            return result, False
        fields = getattr(metadata, "column_names", None) or range(np.shape(result)[1])
        result = dict(zip(fields, np.asarray(result).T, strict=True))
    columns = {name: values for name, values in result.items() if not str(name).startswith("__")}
    if metadata is None:
        return MatrixFactor(columns), False
    return MatrixFactor(columns, metadata.spans_intercept, metadata.drop_field), False
