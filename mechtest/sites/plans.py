"""`mechtest.sites.plan`: the coordinator's first call, and the plan in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from mechtest.errors import OptionError
from mechtest.report import text
from mechtest.report.document import Fields, Report, Table, listing, number
from mechtest.sites.disclosure import first_forms, rows_needed
from mechtest.sites.fields import PlanFields
from mechtest.sites.files import faults
from mechtest.sites.recipe import Formulas, recipe_of


class Plan(PlanFields):
    """What the sites have agreed to summarise. Make one with `plan`, and print it to review it.

    Attributes
    ----------
    formula_a, formula_y, family_a, family_y : str
        The two models.
    exposure : str or None
        The column of time at risk.
    levels : dict
        Each category's levels, the reference first.
    scales : dict
        Each number's rough centre and scale.
    flexible : tuple
        The flexible terms: one name for a variable's curve, and two for their product.
    """

    def __str__(self) -> str:
        return _in_words(self)


def plan(
    formula_a: str,
    formula_y: str,
    *,
    levels: Mapping[str, Iterable[Any]] | None = None,
    scales: Mapping[str, Sequence[float]] | None = None,
    family_a: str | None = None,
    family_y: str | None = None,
    exposure: str | None = None,
    flexible: bool | Iterable[str] = True,
) -> Plan:
    """Fix the columns of a study whose sites keep their rows. No data is needed.

    Parameters
    ----------
    formula_a, formula_y : str
        As in `mechtest.fit`, with a short list of transforms: see ``docs/federated.md``.
    levels : mapping
        The levels of each category, the reference first. A treatment or outcome with two values
        belongs here, as in ``{"died": [0, 1]}``, and its second level is the one modelled.
    scales : mapping
        A rough centre and standard deviation for each number, as in ``{"age": (55, 10)}``. Take
        them from the literature. Beyond ``center()`` and ``scale()`` they affect only rounding.
    family_a, family_y : str, optional
        The name of a family, as in `mechtest.fit`. By default a response with levels is
        ``"logit"``, an outcome with an exposure ``"poisson"``, and any other ``"gaussian"``.
    exposure : str, optional
        The column of time at risk. It needs an entry in ``scales``.
    flexible : bool or list of str
        The terms that keep a missed curve from passing for confounding: by default the square
        and cube of each number, and the product of each pair of variables. A list such as
        ``["age", "dose", "age:dose"]`` keeps only those, so that smaller sites can take part.

    Returns
    -------
    Plan
        Print it to review it, and send the file that its ``save`` writes to every site.

    Examples
    --------
    >>> import mechtest
    >>> plan = mechtest.sites.plan(
    ...     "dose ~ age + sex",
    ...     "sbp ~ dose + age + sex",
    ...     levels={"sex": ["F", "M"]},
    ...     scales={"age": (55, 10), "dose": (50, 15), "sbp": (130, 15)},
    ... )
    """
    draft = _validated(
        formula_a=formula_a,
        formula_y=formula_y,
        family_a="gaussian",
        family_y="gaussian",
        exposure=exposure,
        levels=_lists("levels", levels),
        scales=_lists("scales", scales),
        flexible=(),
    )
    formulas = Formulas(draft)
    defaults = []
    for formula, otherwise in zip(
        formulas.pair, ("gaussian", "gaussian" if exposure is None else "poisson"), strict=True
    ):
        assert formula.response is not None
        is_comparison = formulas.transforms[formula.response.label].kind == "comparison"
        has_levels = is_comparison or formula.response.column in draft.levels
        defaults.append("logit" if has_levels and otherwise == "gaussian" else otherwise)
    made = _validated(
        **draft.model_dump(exclude={"family_a", "family_y", "levels", "scales", "flexible"}),
        family_a=defaults[0] if family_a is None else family_a,
        family_y=defaults[1] if family_y is None else family_y,
        # A site should not be asked about a column that nothing uses.
        levels={name: each for name, each in draft.levels.items() if name in formulas.columns},
        scales={name: each for name, each in draft.scales.items() if name in formulas.columns},
        flexible=_flexible_terms(flexible, formulas),
    )
    recipe_of(made)
    return made


def _validated(**fields: Any) -> Plan:
    try:
        return Plan(**fields)
    except ValidationError as error:
        raise OptionError(f"The plan is not valid: {faults(error)}") from None


def _lists(option: str, given: Any) -> dict[str, list[Any]]:
    """A mapping of columns to lists of Python's own values."""
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise OptionError(f"{option} must be a dict from columns, not {type(given).__name__}.")
    for name, values in given.items():
        # A set has no order, so it would pick the reference level by chance.
        if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
            raise OptionError(f"{option}[{name!r}] must be a list, not {values!r}.")
    return {name: pd.Series(list(values)).tolist() for name, values in given.items()}


def _flexible_terms(flexible: Any, formulas: Formulas) -> list[tuple[str, ...]]:
    if isinstance(flexible, str) or not isinstance(flexible, Iterable):
        if not isinstance(flexible, bool | np.bool_):
            raise OptionError(f"flexible must be True, False or a list of terms; got {flexible!r}.")
        return formulas.every_flexible_term() if flexible else []
    terms = set()
    for term in flexible:
        if isinstance(term, str):
            term = [term] if term in formulas.names else [part.strip() for part in term.split(":")]
        if not isinstance(term, list | tuple) or not all(isinstance(name, str) for name in term):
            raise OptionError(f"A flexible term is text, such as 'age:dose'; got {term!r}.")
        terms.add(tuple(sorted(term)))
    return sorted(terms, key=lambda term: (len(term), term))


def _in_words(plan: Plan) -> str:
    recipe = recipe_of(plan)
    fields = [
        ("Treatment model", plan.formula_a),
        ("Treatment family", str(recipe.families[0])),
        ("Outcome model", plan.formula_y),
        ("Outcome family", str(recipe.families[1])),
        *([("Exposure", plan.exposure)] if plan.exposure else []),
        ("Flexible terms", ", ".join(map(":".join, plan.flexible)) or "none"),
    ]
    columns = [[name, listing(each, len(each))] for name, each in plan.levels.items()]
    columns += [
        [name, f"a number, about {center:g} with an SD of {scale:g}"]
        for name, (center, scale) in plan.scales.items()
    ]
    forms = {"full": False, "short": True} if recipe.flexible.width else {"full": False}
    sizes = [
        [
            form,
            number(recipe.numbers_sent[short]),
            number(rows_needed(recipe, first_forms(recipe, short))),
        ]
        for form, short in forms.items()
    ]
    blocks = [
        Table("Columns that each site needs", ["column", "values"], columns),
        Table("What a site would send", ["summary", "numbers", "rows needed"], sizes),
    ]
    return text.render(Report(f"Plan {plan.fingerprint}", [Fields(fields), *blocks]))
