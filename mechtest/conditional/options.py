"""The options that both tests take, and the ones that they must refuse."""

from __future__ import annotations

from mechtest.design.study import Study
from mechtest.errors import DataError, OptionError
from mechtest.options import Options

MAX_RESAMPLES = 100_000
MAX_KERNEL_ROWS = 1_000_000


def count_flips(options: Options, default: int) -> int:
    """The number of sign flips to draw."""
    if options.draws(default) > MAX_RESAMPLES:
        raise OptionError(f"n_resamples can be at most {MAX_RESAMPLES:,} for this test.")
    return options.draws(default)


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
