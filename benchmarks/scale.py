"""Time and memory of a fit on Parquet files that do not fit in the workers' memory.

Run as ``python -m benchmarks.scale``. The files take 1.8 GB in the temporary directory.
"""

import argparse
import os
import resource
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import mechtest
from benchmarks.harness import duration, print_table, ratio

SITES = 200
FILE_ROWS = 500_000
REGIONS = np.array(["east", "north", "south", "west"])
SHARED = "center(age) + income + sex + region"
MODELS = {
    "gaussian": (f"bmi ~ {SHARED}", f"outcome ~ bmi + treated + {SHARED}"),
    "logit": (
        f"treated ~ bs(bmi, df=4) + {SHARED}",
        f"outcome ~ treated + bs(bmi, df=4) + {SHARED}",
    ),
}


def write_file(path: Path, number: int) -> None:
    """Eight columns, with every site in every file, in no order."""
    effects = np.random.default_rng(0).normal(0, 0.3, (4, SITES))
    rng = np.random.default_rng([1, number])
    site = rng.integers(SITES, size=FILE_ROWS)
    age, bmi, income, noise = rng.normal(size=(4, FILE_ROWS))
    sex, region = rng.integers(2, size=FILE_ROWS), rng.integers(4, size=FILE_ROWS)
    odds = effects[0, site] + (0.5 + effects[1, site]) * age + 0.3 * bmi + 0.2 * sex
    treated = odds + rng.logistic(size=FILE_ROWS) > 0
    outcome = effects[2, site] + (1 + effects[3, site]) * treated + age + 0.2 * bmi**2 + noise
    columns = {
        "site": site,
        "age": 50 + 10 * age,
        "bmi": 26 * np.exp(0.15 * bmi),
        "income": np.exp(10 + 0.5 * income),
        "sex": sex,
        "region": REGIONS[region],
        "treated": treated,
        "outcome": outcome + 0.1 * region,
    }
    pd.DataFrame(columns).to_parquet(path)


def usage() -> tuple[float, float]:
    """A worker's CPU time in seconds, and its peak resident memory in MB (on Linux)."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1000


@dataclass(frozen=True)
class Bench:
    client: Client
    formulas: tuple[str, str]

    def fit(self, data: object) -> float:
        return mechtest.fit(*self.formulas, data, "site", progress=False).statistic

    def timed(self, files: list[Path]) -> tuple[float, float, float, float]:
        """The time on the clock, everyone's CPU time, a worker's peak memory, and the statistic."""
        self.client.wait_for_workers(2, timeout=120)
        self.fit(dd.read_parquet(files[:2]))  # The workers import their libraries.
        before, own, start = self.client.run(usage), time.process_time(), time.perf_counter()
        statistic = self.fit(dd.read_parquet(files))
        clock, own = time.perf_counter() - start, time.process_time() - own
        after = self.client.run(usage)
        if after.keys() != before.keys():
            raise RuntimeError("A worker was restarted, probably for passing its memory limit.")
        cpu = own + sum(after[worker][0] - before[worker][0] for worker in after)
        return clock, cpu, max(peak for _, peak in after.values()), statistic

    def killed(self, files: list[Path], delay: float) -> float:
        """The statistic, with one worker killed that many seconds into the fit."""
        worker = next(iter(self.client.run(os.getpid).values()))
        killer = threading.Timer(delay, os.kill, (worker, signal.SIGKILL))
        killer.start()
        statistic = self.fit(dd.read_parquet(files))
        killer.cancel()
        if worker in self.client.run(os.getpid).values():
            raise RuntimeError("The fit ended before its worker was killed.")
        return statistic

    def rows(self, files: list[Path]) -> Iterator[list[str]]:
        tenth = files[: len(files) // 10]
        start, own = time.perf_counter(), time.process_time()
        statistic = self.fit(pd.concat(map(pd.read_parquet, tenth), ignore_index=True))
        clock, cpu = time.perf_counter() - start, time.process_time() - own
        yield row(tenth, "pandas", clock, cpu, usage()[1], statistic)
        small = self.timed(tenth)
        yield row(tenth, "Dask", *small)
        large = self.timed(files)
        yield row(files, "Dask", *large)
        yield ["Ratio", "", *(ratio(large[i] / small[i], most=12) for i in (0, 1)), "", ""]
        statistic = self.killed(files, large[0] / 5)
        yield [count(files), "Dask, a worker killed", "", "", "", f"{statistic:.12f}"]


def count(files: list[Path]) -> str:
    return f"{len(files) * FILE_ROWS:,}"


def row(
    files: list[Path], run: str, clock: float, cpu: float, peak: float, statistic: float
) -> list[str]:
    times = duration(clock), duration(cpu)
    return [count(files), run, *times, f"{peak:.0f} MB", f"{statistic:.12f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="gaussian")
    parser.add_argument("--millions", type=int, default=50, help="rows; a multiple of 5")
    parser.add_argument("--folder", help="keep the files here, and use any that are there")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        numbers = range(given.millions * 1_000_000 // FILE_ROWS)
        files = [Path(given.folder or temporary, f"{number:04}.parquet") for number in numbers]
        for number, path in enumerate(files):
            if not path.exists():
                write_file(path, number)
        limits = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
        loopback = {"host": "127.0.0.1", "dashboard_address": None}
        # The scheduler serves a few plain HTTP routes even with no dashboard.
        scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with (
            dask.config.set({"distributed.worker.profile.enabled": False}),
            LocalCluster(scheduler_kwargs=scheduler, **loopback, **limits) as cluster,
            Client(cluster) as client,
        ):
            header = ["Rows", "Run", "Clock", "CPU", "Peak memory", "Statistic"]
            print_table(header, Bench(client, MODELS[given.model]).rows(files))


if __name__ == "__main__":
    main()
