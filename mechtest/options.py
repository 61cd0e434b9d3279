"""The options of a test across environments, as one object from the public call down."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from mechtest.arrays import Seed
from mechtest.design.rows import RowOptions
from mechtest.design.study import Study
from mechtest.errors import OptionError, check_flag
from mechtest.glm.families import Family, FamilyLike, choose_family
from mechtest.resampling import check_alpha, check_resamples, generator


@dataclass(frozen=True, eq=False)
class Options:
    """What the caller asked for, checked as far as it can be without the rows.

    The attributes are the arguments of `mechtest.fit`. They refer to the caller's arrays and
    functions, so no result keeps them.
    """

    rows: RowOptions = field(default_factory=RowOptions)
    method: str = "adaptive"
    family_a: FamilyLike = None
    family_y: FamilyLike = None
    flexible: bool = True
    n_resamples: int | None = None
    alpha: float = 0.05
    rng: Seed = 0
    progress: bool | None = None
    trend: bool | None = None

    def __post_init__(self) -> None:
        check_flag("flexible", self.flexible)
        if self.trend is not None:
            object.__setattr__(self, "trend", check_flag("trend", self.trend))
        check_resamples(self.n_resamples, 1)
        object.__setattr__(self, "alpha", check_alpha(self.alpha))
        object.__setattr__(self, "rng", generator(self.rng))

    @property
    def generator(self) -> np.random.Generator:
        """The one generator of the call."""
        return generator(self.rng)

    def draws(self, default: int) -> int:
        """The number of null draws, for a test with the given default."""
        return check_resamples(self.n_resamples, default)

    def families(self, study: Study) -> tuple[Family, Family]:
        return self.family(study, 0), self.family(study, 1)

    def family(self, study: Study, side: int) -> Family:
        """The treatment's family (side 0) or the outcome's: as asked for, or one that suits."""
        option, suffix = ("family_y", "") if side else ("family_a", "_a")
        chosen = choose_family(
            self.family_y if side else self.family_a,
            study.models[side].response,
            option=option,
            exposure=f"exposure{suffix}" in study.options,
            offset=f"offset{suffix}" in study.options,
        )
        if chosen.is_binomial and chosen.free_dispersion and "freq_weights" in study.options:
            raise OptionError(
                f"{option} is binomial and the response is a share, so freq_weights could be its "
                "denominators or counts of repeated rows. Give events and non-events a row each, "
                "with a response of 1 or 0 and their number as freq_weights."
            )
        return chosen
