"""What a treatment and an outcome must be like for a test to mean anything."""

from __future__ import annotations

import numpy as np

from mechtest.design.limits import MAX_ARMS
from mechtest.design.study import Study, Variable
from mechtest.design.text import show
from mechtest.errors import DataError


def check_treatment(response: Variable) -> None:
    """Refuse a treatment that is constant, or has more categories than can each be modelled."""
    _check_varies("treatment", response)
    if len(response.levels) > MAX_ARMS:
        raise DataError(
            f"The treatment {response.name!r} has {len(response.levels):,} categories, and the "
            f"limit is {MAX_ARMS}: {show(response.levels)}. Make it a number, or merge some."
        )


def check_outcome(response: Variable) -> None:
    """Refuse an outcome that is constant, or has more than two categories."""
    _check_varies("outcome", response)
    if len(response.levels) > 2:
        raise DataError(
            f"The outcome {response.name!r} has {len(response.levels):,} categories: "
            f"{show(response.levels)}. Make it a number, or choose an event, as in "
            f"I({response.name} == {response.levels[-1]!r})."
        )


def check_varies_within(study: Study) -> None:
    """Refuse a treatment or an outcome that belongs to environments instead of to rows."""
    starts = study.bounds[:-1]
    for role, model in (("outcome", study.outcome), ("treatment", study.treatment)):
        values = model.response.values
        if (np.minimum.reduceat(values, starts) == np.maximum.reduceat(values, starts)).all():
            raise DataError(
                f"The {role} {model.response.name!r} is constant within every environment of "
                f"{study.env_name!r}, so none can show the treatment's effect. Choose larger "
                "environments, in which it varies."
            )


def _check_varies(role: str, response: Variable) -> None:
    values = response.values
    if values.min() == values.max():
        value = repr(response.levels[int(values[0])]) if response.levels else f"{values[0]:g}"
        raise DataError(
            f"The {role} {response.name!r} is {value} in every row that can be used, so there "
            "is nothing to model. Check the column, and which rows have missing values."
        )
