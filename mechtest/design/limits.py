"""Limits of size, each checked before the arrays that it bounds are allocated."""

from mechtest.errors import DataError, FormulaError

MAX_TERMS = 500
MAX_ARMS = 50
MAX_ENVIRONMENTS = 100_000
MAX_CROSS_PRODUCTS = 50_000_000


def check_terms(formula: str, n_terms: int, detail: str = "") -> None:
    """Refuse a model with too many columns."""
    if n_terms > MAX_TERMS:
        shown = formula if len(formula) <= 80 else formula[:77] + "..."
        raise FormulaError(
            f"{shown!r} expands to {n_terms:,} terms, and the limit is {MAX_TERMS}. {detail}"
            "Merge rare levels, or leave out covariates or interactions."
        )


def check_size(n_envs: int, n_terms: int = 1) -> None:
    """Refuse a study whose cross-products, a matrix for each environment, are too large."""
    if n_envs > MAX_ENVIRONMENTS:
        raise DataError(
            f"There are {n_envs:,} environments, and the limit is {MAX_ENVIRONMENTS:,}. "
            "Group them into larger ones."
        )
    if n_envs * n_terms**2 > MAX_CROSS_PRODUCTS:
        raise DataError(
            f"{n_envs:,} environments with {n_terms} terms are past the limit: environments x "
            f"terms^2 may be at most {MAX_CROSS_PRODUCTS:,}. Use fewer terms, or group the "
            "environments into larger ones."
        )
