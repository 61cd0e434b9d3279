"""The options that both tests take, and the ones that they must refuse."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.arrays import Floats, Seed
from mechtest.design.study import Study
from mechtest.errors import DataError, OptionError
from mechtest.resampling import check_alpha, check_resamples, generator, signs

MAX_RESAMPLES = 100_000
MAX_KERNEL_ROWS = 1_000_000


@dataclass(frozen=True)
class Settings:
    """The checked level, number of sign flips and generator of one test."""

    alpha: float
    n_resamples: int
    rng: np.random.Generator

    @classmethod
    def checked(cls, alpha: float, n_resamples: int | None, rng: Seed, default: int) -> Settings:
        count = check_resamples(n_resamples, default)
        if count > MAX_RESAMPLES:
            raise OptionError(f"n_resamples can be at most {MAX_RESAMPLES:,} for this test.")
        return cls(check_alpha(alpha), count, generator(rng))

    def flips(self, n: int) -> Floats:
        return signs(self.rng, self.n_resamples, n).astype(float)


def refuse_unhonoured(study: Study, test: str, *, offset: bool = False) -> None:
    """Refuse weights, clusters and, unless the test takes one, an offset."""
    allowed = ("offset", "exposure") if offset else ()
    refused = [f"{name}=" for name in study.options if name not in allowed]
    if not offset and any(model.offset is not None for model in (study.treatment, study.outcome)):
        refused = refused or ["an offset"]
    if refused:
        raise OptionError(
            f"{test} cannot honour {' or '.join(refused)}. The default test of mechtest.fit can."
        )


def check_kernel_rows(n_rows: int) -> None:
    if n_rows > MAX_KERNEL_ROWS:
        raise DataError(
            f"One kernel test takes at most {MAX_KERNEL_ROWS:,} rows, and this has {n_rows:,}. "
            "Use the default test."
        )
