"""Rejection rates that are kept on disk, so that a run can be resumed, extended or redrawn."""

import json
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import pandas as pd

from benchmarks.replication.contenders import TESTS
from mechtest import simulate

T = TypeVar("T")
PAPER_STUDIES = 250
BATCH = 10


@dataclass(frozen=True)
class Rate:
    rejected: int
    n_studies: int

    @property
    def rate(self) -> float:
        return self.rejected / self.n_studies

    @property
    def std_error(self) -> float:
        return (self.rate * (1 - self.rate) / self.n_studies) ** 0.5

    def __str__(self) -> str:
        return f"{self.rate:.2f} ({self.std_error:.2f})"


class Runner:
    """Measures what is not yet in ``folder``. Tests named in ``redo`` are measured afresh."""

    def __init__(
        self,
        folder: Path,
        *,
        full: bool = False,
        most: int = PAPER_STUDIES,
        redo: Collection[str] = (),
        n_jobs: int | None = None,
    ) -> None:
        self.full, self.most, self.n_jobs = full, most, n_jobs
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{self.pick('quick', 'full')}.json"
        kept = json.loads(self.path.read_text()) if self.path.exists() else {}
        # For each test and setting, the rejections in each batch of studies.
        self.kept = {test: {} if test in redo else kept.get(test, {}) for test in TESTS}

    def pick(self, quick: T, full: T) -> T:
        return full if self.full else quick

    def count(self, quick: int) -> int:
        return min(self.pick(quick, PAPER_STUDIES), self.most)

    def rates(
        self, tests: Mapping[str, int], generator: Callable, *given: object, **options: object
    ) -> dict[str, Rate]:
        """Each test's rate on ``generator(*given, **options)``; ``tests`` has the quick counts.

        The seeds come from the options that shape the data, so all tests and formulas see the
        same studies, and settings are independent of each other.
        """
        setting = f"{generator.__name__} {json.dumps(options, sort_keys=True)}"
        shaping = sorted(item for item in options.items() if item[0] != "fitted_degree")
        seed = zlib.crc32(json.dumps(shaping).encode())
        for frame in (each for each in given if isinstance(each, pd.DataFrame)):
            setting += f" on {pd.util.hash_pandas_object(frame).sum():x}"
        make = partial(generator, *given, **options)
        return {
            test: self._rate(test, self.count(count), make, setting, seed)
            for test, count in tests.items()
        }

    def _rate(self, test: str, count: int, make: Callable, setting: str, seed: int) -> Rate:
        batches, needed = self.kept[test].setdefault(setting, []), -(-count // BATCH)
        if len(batches) < needed:
            run = partial(TESTS[test], quick=not self.full)
            for batch in range(len(batches), needed):
                found = simulate.rejection_rate(
                    make, run, n_studies=BATCH, rng=seed << 16 | batch, n_jobs=self.n_jobs
                )
                batches.append(round(found.rate * BATCH))
            draft = self.path.with_suffix(".tmp")
            draft.write_text(json.dumps(self.kept))
            draft.replace(self.path)
        return Rate(sum(batches[:needed]), needed * BATCH)
