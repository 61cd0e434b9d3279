"""A plan's fields: everything that fixes a study's columns, agreed before any site reads a row."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from mechtest.glm.flexible import MAX_COLUMNS, MAX_LEVELS
from mechtest.sites.files import Document, Name, Number, Positive, digest


def _level(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # Tools that rewrite JSON turn 1.0 into 1, which must be the same plan.
    is_label = isinstance(value, str) and bool(value.strip())
    if not (is_label or (isinstance(value, int | float) and abs(value) < 2**53)):
        raise ValueError("a level must be a label, a finite number, true or false")
    return value


def _levels(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(set(values)) < len(values):
        raise ValueError("a level is listed twice")
    if len({isinstance(value, str) for value in values}) > 1:
        raise ValueError("the levels must be all labels or all numbers")
    return values


FormulaText = Annotated[str, Field(strict=True, max_length=5000)]
Levels = Annotated[
    tuple[Annotated[Any, AfterValidator(_level)], ...],
    Field(min_length=2, max_length=MAX_LEVELS),
    AfterValidator(_levels),
]
FlexibleTerm = Annotated[tuple[Name, ...], Field(min_length=1, max_length=2)]


class PlanFields(Document):
    """What a plan's file holds: see `Plan`.

    A field that is added must have a default, which means what plans without it meant.
    """

    kind: ClassVar[str] = "plan"

    formula_a: FormulaText
    formula_y: FormulaText
    family_a: Name
    family_y: Name
    exposure: Name | None
    levels: Annotated[dict[Name, Levels], Field(max_length=500)]
    scales: Annotated[dict[Name, tuple[Number, Positive]], Field(max_length=500)]
    flexible: Annotated[tuple[FlexibleTerm, ...], Field(max_length=4 * MAX_COLUMNS)]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if both := sorted(self.levels.keys() & self.scales.keys()):
            raise ValueError(f"{both[0]!r} is in both levels and scales")
        if self.exposure is not None and self.scales.get(self.exposure, (0,))[0] <= 0:
            raise ValueError(f"the exposure {self.exposure!r} needs a positive centre in scales")
        return self

    @property
    def fingerprint(self) -> str:
        """Sixteen characters that change with any part of the plan. Summaries carry them."""
        # Fields at their defaults are left out, so that a new one keeps stored summaries valid.
        return digest(self.model_dump(mode="json", exclude_defaults=True))

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<Plan {self.fingerprint}: {self.formula_a}; {self.formula_y}>"
