"""What all benchmarks share: one core, CPU time, peak memory and Markdown tables."""

import argparse
import gc
import os
import sys
import time
import tracemalloc
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from mechtest.report.document import number


def chosen(parser: argparse.ArgumentParser, names: list[str], known: Collection[str]) -> list[str]:
    """The names given on the command line, or all of them if none was."""
    if unknown := [name for name in names if name not in known]:
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(known)}")
    return names or list(known)


def pin() -> None:
    """Keep this process, and any that it starts, on one core. Only Linux offers that."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def best_time(
    call: Callable[..., object],
    *,
    setup: Callable[[], object] | None = None,
    repeats: int = 7,
    budget: float = 2.0,
) -> float:
    """The least CPU time of a call, in seconds.

    It is repeated until ``repeats`` calls or ``budget`` seconds are spent. The first call pays
    for imports, so it stands alone only if it is too slow for those to matter. If there is a
    ``setup``, each call is given what that returns, and making it is not timed.
    """
    times: list[float] = []
    while len(times) < repeats and sum(times[1:]) < budget and sum(times[:1]) < 10:
        given = [setup()] if setup else []
        gc.collect()
        start = time.process_time()
        call(*given)
        times.append(time.process_time() - start)
    return min(times)


def peak_memory(call: Callable[[], object]) -> float:
    """The most that Python and numpy hold during a call, above what they held before, in MB."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def duration(seconds: float) -> str:
    """A time, as "12.3 ms" or "4.56 s"."""
    return f"{number(1000 * seconds)} ms" if seconds < 1 else f"{number(seconds)} s"


def ratio(value: float, *, least: float | None = None, most: float | None = None) -> str:
    """A ratio, as "62×", with its target and whether that is missed."""
    return against(f"{number(value, 2)}×", value, least=least, most=most)


def against(
    shown: str, value: float, *, least: float | None = None, most: float | None = None
) -> str:
    """A figure as it is ``shown``, followed by its target, if it has one."""
    if least is not None:
        shown += f" (target ≥ {least:g}{'' if value >= least else ', MISSED'})"
    if most is not None:
        shown += f" (target ≤ {most:g}{'' if value <= most else ', MISSED'})"
    return shown


def with_interval(rate: Any, digits: int) -> str:
    """A rejection rate and its Monte Carlo interval."""
    return f"{rate.rate:.{digits}f} ({rate.low:.{digits}f} to {rate.high:.{digits}f})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a Markdown table, each row as soon as it is measured. Cells may hold Markdown."""
    if title:
        print(f"### {title}\n")
    _print_row(header)
    print("|" + "---|" * len(header))
    for row in rows:
        _print_row(row)
    print()


def _print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(str(cell).replace("|", r"\|") for cell in cells), "|", flush=True)
