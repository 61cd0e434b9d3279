"""Which arms the studies have in common, and whether each has rows enough."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mechtest.arrays import Floats, Ints
from mechtest.design.checks import show
from mechtest.design.study import Variable
from mechtest.errors import DataError

MIN_ARM_ROWS = 5


@dataclass(frozen=True, eq=False)
class Arms:
    """The treatment's name and levels, each row's level, and the levels that are compared."""

    name: str
    levels: tuple[str, ...]
    codes: Ints
    compared: tuple[int, ...]

    def take(self, rows: Ints) -> Arms:
        return replace(self, codes=self.codes[rows])

    def label(self, arm: int) -> str:
        return f"{self.name} = {self.levels[arm]}"


def find_arms(treatment: Variable, source: Ints, titles: Sequence[str]) -> Arms:
    """Both arms, or the controls alone if no observational study has anyone treated."""
    values, codes = np.unique(treatment.values, return_inverse=True)
    levels = tuple(treatment.levels[int(v)] if treatment.levels else f"{v:g}" for v in values)
    if len(levels) > 2:
        found = [
            f"{show([levels[code] for code in np.unique(codes[source == k])])} in {title}"
            for k, title in enumerate(titles)
        ]
        raise DataError(
            f"The treatment {treatment.name!r} must have the same two values in every study, "
            f"but has {'; '.join(found)}. Recode it, or keep two arms."
        )
    observed = tuple(np.unique(codes[source > 0]).tolist())
    arms = Arms(treatment.name, levels, codes, observed)
    # Nothing says which of two labels is the control, but of two numbers it is the smaller.
    if len(levels) == 1:
        treated_only = levels[0] in ("1", "True")
    else:
        treated_only = observed == (1,) and bool(treatment.numbers)
    if treated_only:
        raise DataError(
            f"There are no controls in {titles[1]}: every row has {arms.label(observed[0])}. "
            "It needs both arms, or controls alone, coded as 0 or False."
        )
    for k, title in enumerate(titles):
        counts = np.bincount(codes[source == k], minlength=2)
        for arm in observed:
            if counts[arm] < MIN_ARM_ROWS:
                raise DataError(
                    f"There are {counts[arm] or 'no'} usable rows with {arms.label(arm)} in "
                    f"{title}, and an arm needs at least {MIN_ARM_ROWS}. Check how the treatment "
                    "is coded, and which rows have missing values."
                )
    return arms


def check_allocation(chance: Floats, arms: Arms) -> None:
    """Refuse chances of treatment that are none, or that the trial's rows contradict."""
    outside = ~((chance > 0) & (chance < 1))
    if outside.any():
        raise DataError(
            "allocation is each trial row's chance of treatment, so it must lie strictly between "
            f"0 and 1, such as 2/3 for a 2:1 trial; got {chance[outside][0]:g}."
        )
    treated = arms.codes[: len(chance)]
    surprise = abs(np.sum(treated - chance)) / np.sqrt(chance @ (1 - chance))
    if np.ptp(treated) and surprise > 4.5:
        raise DataError(
            f"allocation says that {chance.mean():.0%} of the trial should have {arms.label(1)}, "
            f"but {treated.mean():.0%} of its usable rows do. Give the chance of that arm, or "
            "leave allocation out to use the observed share."
        )


def check_groups(
    counts: Floats, labels: Sequence[object], arms: Arms, title: str, remedy: str = ""
) -> None:
    """Refuse a group with too few rows for a variance. ``counts`` is arms by groups."""
    for arm, row in zip(arms.compared, counts, strict=True):
        for label, count in zip(labels, row, strict=True):
            if count < 2:
                raise DataError(
                    f"The group {label!r} has {'one row' if count else 'no rows'} with "
                    f"{arms.label(arm)} in {title}, and needs at least 2. Merge it with another "
                    f"group, or leave its rows out. {remedy}".strip()
                )
