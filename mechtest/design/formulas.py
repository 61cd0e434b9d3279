"""Formulas parsed into terms and factors, and checked against each other. No rows are read."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import pandas as pd

from mechtest.design.checks import MAX_TERMS, check_terms
from mechtest.design.engines import QUOTED, Engine, Labels, get_engine, mask, parse_side
from mechtest.design.expressions import Factor, parse_factor
from mechtest.design.frames import suggest
from mechtest.errors import FormulaError, OptionError, UnknownColumnError

_DOT = re.compile(r"(?<![\w.])\.(?![\w.])")


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. ``factors`` are those on the right-hand side, by label."""

    text: str
    engine: Engine
    response: Factor | None
    terms: Labels
    factors: Mapping[str, Factor]

    @cached_property
    def response_columns(self) -> tuple[str, ...]:
        return self.response.columns if self.response else ()

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        """The data columns on the right-hand side, in the order of the terms."""
        return tuple(dict.fromkeys(c for factor in self.factors.values() for c in factor.columns))

    @cached_property
    def own_columns(self) -> frozenset[str]:
        """The response's columns, less any that is a covariate too, as a baseline may be."""
        return frozenset(self.response_columns) - frozenset(self.covariates)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.response_columns + self.covariates))


def parse_formula(
    text: str,
    names: tuple[str, ...],
    *,
    engine: str = "formulaic",
    has_response: bool = True,
    dot: Collection[str] = (),
) -> Formula:
    """Parse a formula. Nothing in it is evaluated.

    Parameters
    ----------
    names
        The columns of the data.
    has_response
        False for a right-hand side alone, with or without a leading ``~``.
    dot
        The columns that ``.`` stands for, apart from the response.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"A formula must be a string such as 'Y ~ A + X', not {type(text).__name__}."
        )
    return _parse(text, names, get_engine(engine), has_response, tuple(dot) if "." in text else ())


def parse_terms(option: str, given: Any, names: tuple[str, ...], engine: str) -> Formula:
    """An option that names terms: as a right-hand side, or as a list of terms or columns."""
    parts = list(given) if isinstance(given, list | tuple | pd.Index) else [given]
    if not parts or not all(isinstance(part, str) and part.strip() for part in parts):
        raise OptionError(f"{option} must name terms, as in 'x + z' or ['x', 'z']; got {given!r}.")
    quoted = (f"`{part}`" if part in names and not part.isidentifier() else part for part in parts)
    formula = parse_formula(" + ".join(quoted), names, engine=engine, has_response=False)
    if not formula.factors:
        raise OptionError(f"{option} must name terms that are made of columns; got {given!r}.")
    return formula


def parse_pair(
    formula_a: str,
    formula_y: str,
    names: tuple[str, ...],
    *,
    engine: str = "formulaic",
    dot: Collection[str] = (),
) -> tuple[Formula, Formula]:
    """Parse and check both formulas. In the treatment's, ``.`` leaves out the outcome."""
    outcome = parse_formula(formula_y, names, engine=engine, dot=dot)
    dot = [name for name in dot if name not in outcome.own_columns]
    treatment = parse_formula(formula_a, names, engine=engine, dot=dot)
    check_roles(treatment, outcome)
    return treatment, outcome


def check_roles(treatment: Formula, outcome: Formula) -> None:
    """Refuse formulas that are not a treatment's model and the model of its outcome."""
    assert treatment.response and outcome.response
    a, y = treatment.response.label, outcome.response.label
    if set(treatment.response_columns) == set(outcome.response_columns):
        raise FormulaError(
            f"Both formulas model {a!r}. The first is for the treatment, as in 'A ~ X', and the "
            "second for the outcome, as in 'Y ~ A + X'."
        )
    has_treatment = not treatment.own_columns.isdisjoint(outcome.covariates)
    if outcome.own_columns <= set(treatment.columns):
        if not has_treatment:
            raise FormulaError(
                f"The formulas look swapped: {treatment.text!r} comes first, but models {a!r} "
                f"given {y!r}. Give the treatment's formula first, then the outcome's."
            )
        raise FormulaError(
            f"The outcome {y!r} is in the treatment formula {treatment.text!r}. Remove it: only "
            "what comes before treatment belongs there."
        )
    if not has_treatment:
        raise FormulaError(
            f"The treatment {a!r} is not in the outcome formula {outcome.text!r}. Add it as a term."
        )


@lru_cache(maxsize=256)
def _parse(
    text: str, names: tuple[str, ...], engine: Engine, has_response: bool, dot: tuple[str, ...]
) -> Formula:
    known = frozenset(names)
    left, right = (_quote_keywords(side, known) for side in _split(text, has_response))
    response = None
    if has_response:
        _check_operators(text, left)
        labels = parse_side(engine, text, left, intercept=False)
        if len(labels) != 1 or len(labels[0]) != 1 or _is_subtraction(left):
            raise FormulaError(
                f"{text!r} must have one response before the ~. Put arithmetic in I(), as in "
                "I(after - before), and a name with signs in backticks. For counts of events and "
                "non-events, give each its own row and pass freq_weights=."
            )
        response = _factor(labels[0][0], text, known)
    right = _expand_dot(text, right, [c for c in dot if not response or c not in response.columns])
    _check_operators(text, right)
    terms = parse_side(engine, text, right, intercept=True)
    if not terms:
        raise FormulaError(f"{text!r} has no terms. For an intercept alone, write '~ 1'.")
    check_terms(text, len(terms))
    _check_removed_names(text, right, known)
    used = dict.fromkeys(label for term in terms for label in term)
    factors = {label: _factor(label, text, known) for label in used}
    formula = Formula(text, engine, response, terms, factors)
    if response and not formula.own_columns:
        raise FormulaError(f"{response.label!r} is on both sides of {text!r}. Remove the term.")
    return formula


def _split(text: str, has_response: bool) -> tuple[str, str]:
    text = text.replace("\n", " ").replace("\r", " ")
    masked = mask(text)
    position = masked.find("~")
    left, right = text[: max(position, 0)].strip(), text[position + 1 :].strip()
    if masked.count("~") > 1 or not right or bool(left) != has_response:
        form = "response ~ terms" if has_response else "~ terms"
        raise FormulaError(f"The formula {text!r} must have the form {form!r}.")
    return left, right


def _quote_keywords(formula: str, names: Collection[str]) -> str:
    """Put backticks around columns that are named like ``lambda`` or ``class``."""
    words = "|".join(word for word in keyword.kwlist if word in names)
    if not words:
        return formula
    pattern = rf"{QUOTED.pattern}|(?<![\w.])({words})(?![\w.])"
    return re.sub(pattern, lambda match: f"`{match[3]}`" if match[3] else match[0], formula)


def _is_subtraction(side: str) -> bool:
    return "-" in mask(side)


def _expand_dot(text: str, side: str, columns: list[str]) -> str:
    for match in reversed(list(_DOT.finditer(mask(side)))):
        if not columns:
            raise FormulaError(f"There are no columns for the . in {text!r} to stand for.")
        check_terms(text, len(columns))
        every = " + ".join(f"`{name}`" for name in columns)
        side = f"{side[: match.start()]}({every}){side[match.end() :]}"
    return side


def _check_removed_names(text: str, side: str, names: Collection[str]) -> None:
    """Taking away a term that is not there does nothing, which is never what was meant."""
    for match in re.finditer(r"-\s*([^\W\d][\w.]*)", mask(side)):
        name = side[match.start(1) : match.end(1)]
        if name == match[1] and name not in names:
            raise _unknown(name, text, names)
        mentions = re.findall(rf"(?<![\w.]){re.escape(name)}(?![\w.])", side)
        if name == match[1] and len(mentions) == 1 and not _DOT.search(mask(text)):
            raise FormulaError(
                f"In {text!r}, - takes away the term {name}, which is not there. For a "
                f"difference, write I(x - {name})."
            )


def _factor(label: str, text: str, names: Collection[str]) -> Factor:
    factor = parse_factor(label, names)
    for name in factor.columns:
        if name not in names:
            raise _unknown(name, text, names)
    if not factor.columns:
        words = re.findall(r"[^\W\d][\w.]*(?![\w.]*\()", label)
        raise _unknown(words[0] if words else label, text, names)
    return factor


def _unknown(name: str, text: str, names: Collection[str]) -> FormulaError:
    hint = suggest(name, sorted(names)) or " Formulas can use only the data's own columns."
    return UnknownColumnError(f"{name!r} in {text!r} is not a column of the data.{hint}")


_TOKEN = re.compile(r"\*\*|[-+*/:^|()]|[^-+*/:^|()\s]+")
# Expansion lists every ordered product before it merges those that are equal.
_MAX_PRODUCTS = 100 * MAX_TERMS


def _check_operators(formula: str, side: str) -> None:
    """Refuse operators that would silently do nothing, or expand past the limit on terms."""
    tokens = [side[match.start() : match.end()] for match in _TOKEN.finditer(mask(side))]
    if "|" in tokens:
        raise FormulaError(
            f"{formula!r} has a | part, which is not supported. Name the environments with env=, "
            "and rows that are not independent with cluster=."
        )
    padded = ["+", *tokens, "+"]
    for before, left, operator, right, after in zip(*(padded[i:] for i in range(5)), strict=False):
        if operator in ("*", ":") and left == right and ":" not in (before, after):
            raise _no_power(formula, left)
    try:
        size = _TermCounter(formula, tokens).sum()
    except RecursionError:
        raise FormulaError(f"{formula[:80]!r} has too many nested parentheses.") from None
    # The count is an upper bound, so that only the hopeless are refused on it.
    if size > 10 * MAX_TERMS:
        check_terms(formula, size)


def _no_power(formula: str, name: str) -> FormulaError:
    return FormulaError(
        f"In {formula!r}, a power of {name} outside I() is just {name}, because ** ^ and * mean "
        f"interactions there. For the square, write I({name}**2)."
    )


class _TermCounter:
    """Counts the terms that tokens expand to. Reporting bad syntax is left to the engine."""

    def __init__(self, formula: str, tokens: list[str]) -> None:
        self.formula = formula
        self.tokens = tokens[::-1]
        self.last_name = ""

    def accept(self, *operators: str) -> str:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in operators else ""

    def sum(self) -> int:
        total = 0
        while self.tokens and not self.accept(")"):
            sign = self.accept("+", "-")
            size = self.product()
            total += 0 if sign == "-" else size
        return total

    def product(self) -> int:
        size = self.interaction()
        while operator := self.accept("*", "/"):
            other = self.interaction()
            size += other + (size * other if operator == "*" else 0)
        return size

    def interaction(self) -> int:
        size = self.power()
        while self.accept(":"):
            size *= self.power()
        return size

    def power(self) -> int:
        if self.accept("("):
            size = self.sum()
        else:
            size, self.last_name = 1, self.tokens.pop() if self.tokens else ""
        while self.accept("**", "^"):
            if size == 1:
                raise _no_power(self.formula, self.last_name)
            exponent = self.tokens.pop() if self.tokens else ""
            order = min(int(exponent), 64) if exponent.isdecimal() else 1
            products = size**order
            size = sum(math.comb(size, k) for k in range(1, order + 1))
            if products > _MAX_PRODUCTS:
                check_terms(self.formula, size)
                raise FormulaError(f"The power {exponent} in {self.formula!r} is too high.")
        return size
