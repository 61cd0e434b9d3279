"""formulaic and patsy, which parse formulas, run transforms and build model matrices.

Everything that leans on either library's internals is in this file.
"""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal

import formulaic
import numpy as np
import pandas as pd
from formulaic.materializers import FactorValues, PandasMaterializer
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.stateful_transforms import stateful_eval

from mechtest.arrays import Floats, Ints
from mechtest.design.columns import Column
from mechtest.errors import FormulaError, check_choice

EngineName = Literal["formulaic", "patsy"]
Labels = tuple[tuple[str, ...], ...]
"""Terms, each as the labels of its factors. The intercept has none."""
Block = tuple[tuple[str, bool], ...]
"""Columns that are products of the same factors: each one's label, and whether it omits its
reference. A term may give several, as ``a:b`` does ``b`` and ``a:b`` where ``b`` is no term."""

QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
STATE_NAMES = tuple(f"__FORMULAIC_{each}__" for each in ("CONTEXT", "METADATA", "SPEC", "STATE"))
"""The names that `evaluate` writes into each call of a stateful transform."""
_RUN_OF_TERMS = re.compile(r"(?:\+\s*[^\W\d][^-+()]*){20}(?=\+)")
# An engine holds about three copies of what it builds, so it gets a large matrix in pieces.
_MOST_PIECES = 32
_FEWEST_CELLS = 2**17
_PLAIN: dict[str, Any] = {"na_action": "ignore", "output": "numpy"}


@dataclass(frozen=True)
class Category:
    """A factor that is coded by contrasts."""

    column: Column
    contrast: Any = None
    spans_intercept: bool = True


@dataclass(frozen=True)
class MatrixFactor:
    """A factor of several columns, such as a spline. ``reference`` goes beside an intercept."""

    columns: Mapping[Any, Any]
    spans_intercept: bool = False
    reference: Any = None


Value = Column | Category | MatrixFactor


@dataclass(frozen=True)
class Part:
    """A factor as a block has it: named columns of numbers, or a category's codes and contrasts."""

    names: Sequence[str]
    numbers: Sequence[Floats] = ()
    codes: Ints | None = None
    contrasts: Any = None


class Formulaic:
    """The default engine."""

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

    def layout(self, terms: Labels, spans: Mapping[str, bool]) -> list[Block]:
        """The blocks of a model matrix, given whether each factor spans the intercept."""
        stand_in = {
            alias: FactorValues(np.ones(1), kind="numerical", spans_intercept=spans_intercept)
            for alias, spans_intercept in spans.items()
        }
        built = _materialize(formulaic.ModelSpec(_formulaic_formula(terms), **_PLAIN), stand_in, 1)
        return [
            tuple((each.factor.expr, each.reduced) for each in block.factors)
            for term in built.model_spec.structure
            for block in term.scoped_terms
        ]

    def model_matrices(
        self, terms: Labels, parts: Mapping[str, Part], pieces: Sequence[slice]
    ) -> Iterator[Floats]:
        """For each piece of the rows, the columns of terms whose coding is already chosen."""
        spec = formulaic.ModelSpec(_formulaic_formula(terms), ensure_full_rank=False, **_PLAIN)
        for rows in pieces:
            factors = {alias: self._factor(part, rows) for alias, part in parts.items()}
            yield np.asarray(_materialize(spec, factors, rows.stop - rows.start))

    def _factor(self, part: Part, rows: slice) -> Any:
        # Formulaic's own encoder silently leaves out a level such as "__missing__".
        def encode(_: Any, **unused: Any) -> dict[int, Floats]:
            if part.codes is None:
                return {i: column[rows] for i, column in enumerate(part.numbers)}
            return {i: column.take(part.codes[rows]) for i, column in enumerate(part.contrasts.T)}

        return FactorValues(part.names, kind="numerical", encoder=encode)

    def suffixes(self, fields: Sequence[Any]) -> list[str]:
        """What follows the label in the names of a `MatrixFactor`'s columns."""
        return [f"[{field}]" for field in fields]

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


def _materialize(spec: formulaic.ModelSpec, factors: Mapping[str, Any], n_rows: int) -> Any:
    materializer = PandasMaterializer(pd.DataFrame(index=pd.RangeIndex(n_rows)), context=factors)
    built = materializer.get_model_matrix(spec)
    # It is in a cycle of references, which would hold its columns until the collector runs.
    materializer.encoded_cache.clear()
    return built


@lru_cache(maxsize=256)
def _formulaic_formula(terms: Labels) -> Any:
    one = [Factor("1", eval_method="literal")]
    return formulaic.Formula(
        [Term([Factor(label, eval_method="lookup") for label in term] or one) for term in terms],
        _ordering="none",
    )


class Patsy:
    """The engine of statsmodels' formulas. The library is imported on first use."""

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

    def layout(self, terms: Labels, spans: Mapping[str, bool]) -> list[Block]:
        stand_in = {alias: np.array([False, True] if spans[alias] else [0, 1]) for alias in spans}
        (design,) = self._designs([terms], stand_in)

        def is_reduced(block: Any, factor: Any) -> bool:
            coding = block.contrast_matrices.get(factor)
            return coding is not None and coding.matrix.shape[1] < len(coding.matrix)

        return [
            tuple((factor.name(), is_reduced(block, factor)) for factor in block.factors)
            for blocks in design.term_codings.values()
            for block in blocks
        ]

    def model_matrices(
        self, terms: Labels, parts: Mapping[str, Part], pieces: Sequence[slice]
    ) -> Iterator[Floats]:
        import patsy

        designs = None
        for rows in pieces:
            data = {alias: self._factor(part, rows) for alias, part in parts.items()}
            # Alone in its design, a term is one block, with the contrasts that it was given.
            designs = designs or self._designs([(term,) for term in terms], data)
            yield np.hstack(patsy.build_design_matrices(designs, data, patsy.NAAction(NA_types=[])))

    def _designs(self, models: Sequence[Labels], data: Any) -> Any:
        import patsy

        described = [[patsy.Term(map(patsy.LookupFactor, term)) for term in m] for m in models]
        return patsy.design_matrix_builders(
            described, lambda: iter([data]), patsy.EvalEnvironment([])
        )

    def _factor(self, part: Part, rows: slice) -> Any:
        import patsy

        if part.codes is None:
            return np.column_stack([column[rows] for column in part.numbers])
        codes = pd.Categorical.from_codes(part.codes[rows], range(len(part.contrasts)))
        return patsy.builtins.C(codes, part.contrasts)

    def suffixes(self, fields: Sequence[Any]) -> list[str]:
        return [f"[{i}]" for i in range(len(fields))] if len(fields) > 1 else [""] * len(fields)

    def contrast(self, contrast: Any, levels: list[Any], reduced: bool) -> tuple[list[str], Floats]:
        from patsy.contrasts import Treatment, code_contrast_matrix

        coding = code_contrast_matrix(not reduced, levels, contrast, default=Treatment)
        return coding.column_suffixes, coding.matrix


Engine = Formulaic | Patsy
_ENGINES: dict[str, Engine] = {"formulaic": Formulaic(), "patsy": Patsy()}


def get_engine(name: str) -> Engine:
    check_choice("engine", name, _ENGINES)
    return _ENGINES[name]


@lru_cache(maxsize=256)
def lay_out(engine: Engine, terms: Labels, spanning: frozenset[str]) -> tuple[Block, ...]:
    """The engine's blocks, given the factors that span the intercept.

    They depend on neither rows nor levels, so a stand-in of a row or two will do.
    """
    if not spanning and all(len(term) < 2 for term in terms):
        return tuple(tuple((label, False) for label in term) for term in terms)
    aliases = _aliases(terms)
    labels = {alias: label for label, alias in aliases.items()}
    spans = {alias: label in spanning for label, alias in aliases.items()}
    blocks = engine.layout(tuple(tuple(map(aliases.__getitem__, t)) for t in terms), spans)
    return tuple(tuple((labels[alias], reduced) for alias, reduced in block) for block in blocks)


def _aliases(products: Collection[tuple[Any, ...]]) -> dict[Any, str]:
    """A plain name for each factor. An engine would take ``1`` or ``Intercept`` for its own."""
    return {each: f"f{i}" for i, each in enumerate(dict.fromkeys(itertools.chain(*products)))}


def model_columns(
    engine: Engine, blocks: Sequence[Block], parts: Mapping[tuple[str, bool], Part], n_rows: int
) -> dict[Block, list[tuple[str, Floats]]]:
    """The name and values of each block's columns. They go by position, as names may repeat."""
    names: dict[Block, list[str]] = {}
    columns: dict[Block, Sequence[Floats]] = {}
    for block in blocks:
        # In both engines the first factor's columns vary fastest.
        backwards = itertools.product(*(parts[each].names for each in reversed(block)))
        names[block] = [":".join(reversed(product)) for product in backwards]
        # With nothing to code or multiply, an engine would only copy the columns.
        if not block:
            names[block], columns[block] = ["Intercept"], [np.ones(n_rows)]
        elif not names[block]:
            columns[block] = ()
        elif len(block) == 1 and parts[block[0]].codes is None:
            columns[block] = parts[block[0]].numbers
    if wanted := [block for block in blocks if block not in columns]:
        built = iter(_matrix(engine, wanted, parts, sum(len(names[b]) for b in wanted), n_rows))
        columns |= {block: [next(built) for _ in names[block]] for block in wanted}
    return {block: list(zip(names[block], columns[block], strict=True)) for block in blocks}


def _matrix(
    engine: Engine,
    blocks: Sequence[Block],
    parts: Mapping[tuple[str, bool], Part],
    n_columns: int,
    n_rows: int,
) -> Floats:
    """The engine's model matrix, transposed so that each column is contiguous."""
    aliases = _aliases(blocks)
    terms = tuple(tuple(map(aliases.__getitem__, block)) for block in blocks)
    step = max(n_rows // _MOST_PIECES, _FEWEST_CELLS // n_columns) + 1
    pieces = [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
    matrix = np.empty((n_columns, n_rows))
    built = engine.model_matrices(terms, {a: parts[each] for each, a in aliases.items()}, pieces)
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in pieces:
            matrix[:, rows] = next(built).T
    return matrix


def part_of(engine: Engine, label: str, value: Value, reduced: bool) -> Part:
    """A factor with or without its reference."""
    if isinstance(value, Column):
        return Part([label], [value.values])
    if isinstance(value, MatrixFactor):
        fields = [field for field in value.columns if not reduced or field != value.reference]
        names = [label + suffix for suffix in engine.suffixes(fields)]
        return Part(names, [value.columns[field] for field in fields])
    suffixes, contrasts = _coding(engine, label, value, reduced)
    return Part([label + s for s in suffixes], codes=value.column.values, contrasts=contrasts)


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
    def memorised(
        *args: Any, _state: dict[str, Any], _context: Any, _metadata: Any, _spec: Any, **kwargs: Any
    ) -> Any:
        if not _state:
            _state["patsy"] = transform()
            _state["patsy"].memorize_chunk(*args, **kwargs)
            _state["patsy"].memorize_finish()
        return _state["patsy"].transform(*args, **kwargs)

    # Formulaic's decorator would demand a first argument named data, which bs(x=age) lacks.
    memorised.__is_stateful_transform__ = True  # type: ignore[attr-defined]
    return memorised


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
