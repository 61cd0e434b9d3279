"""Checks of a formula's operators, made before an engine expands them."""

from __future__ import annotations

import math
import re

from mechtest.design.expressions import QUOTED
from mechtest.design.limits import MAX_TERMS, check_terms
from mechtest.errors import FormulaError

_TOKEN = re.compile(r"\*\*|[-+*/:^|()]|[^-+*/:^|()\s]+")
_RUN_OF_TERMS = re.compile(r"(?:\+\s*[^\W\d][^-+()]*){20}(?=\+)")
# Expansion lists every ordered product before it merges those that are equal.
_MAX_PRODUCTS = 100 * MAX_TERMS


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


def group_long_sums(side: str) -> str:
    """Put runs of added terms in parentheses. Patsy recurses at each +, and fails past 300."""
    for run in reversed(list(_RUN_OF_TERMS.finditer(mask(side)))):
        side = f"{side[: run.start()]}+ ({side[run.start() + 1 : run.end()]}){side[run.end() :]}"
    return side


def check_operators(formula: str, side: str) -> None:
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
        size = _Counter(formula, tokens).sum()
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


class _Counter:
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
