"""A progress bar for work that turns out to be slow."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from mechtest.errors import check_flag

Item = TypeVar("Item")

DELAY_SECONDS = 2.0


def track(
    iterable: Iterable[Item], *, total: int | None = None, label: str, progress: bool | None = None
) -> Iterable[Item]:
    """The same items, with a bar on stderr.

    By default the bar appears after two seconds, and only in a terminal or a notebook.
    ``progress=True`` shows it at once and anywhere; ``progress=False`` never does.
    """
    if not (_watched() if progress is None else check_flag("progress", progress)):
        return iterable
    # The text bar works in a notebook too, where tqdm.auto warns if ipywidgets is missing.
    from tqdm import tqdm

    delay = 0 if progress else DELAY_SECONDS
    return tqdm(iterable, total=total, desc=label, delay=delay, leave=bool(progress))


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
