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
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import mechtest
from benchmarks.harness import duration, print_table, ratio

SITES = 200
FILE_ROWS = 500_000
REGIONS = np.array(["east", "north", "south", "west"])
TERMS = "center(age) + bs(bmi, df=4) + income + sex + region"
FORMULAS = f"treated ~ {TERMS}", f"outcome ~ treated + {TERMS}"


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


def fit(files: list[Path]) -> mechtest.MechanismResult:
    return mechtest.fit(*FORMULAS, dd.read_parquet(files), "site", progress=False)


def measure(client: Client, files: list[Path]) -> tuple[float, float, float, float]:
    """The statistic, the time on the clock, everyone's CPU time, and a worker's peak memory."""
    before, own, start = client.run(usage), time.process_time(), time.perf_counter()
    statistic = fit(files).statistic
    clock, own = time.perf_counter() - start, time.process_time() - own
    after = client.run(usage)
    if after.keys() != before.keys():
        raise RuntimeError("A worker was restarted, probably for passing its memory limit.")
    cpu = own + sum(after[worker][0] - before[worker][0] for worker in after)
    return statistic, clock, cpu, max(peak for _, peak in after.values())


def rows(client: Client, files: list[Path]) -> Iterator[list[str]]:
    tenth = files[: len(files) // 10]
    fit(files[:2])  # The workers import their libraries.
    runs = []
    for each in (tenth, files):
        runs.append(measure(client, each))
        statistic, clock, cpu, peak = runs[-1]
        times = duration(clock), duration(cpu)
        yield [f"{len(each) * FILE_ROWS:,} rows", *times, f"{peak:.0f} MB", f"{statistic:.12f}"]
    small, large = runs
    yield ["ratio", *(ratio(large[i] / small[i], most=12) for i in (1, 2)), "", ""]

    worker = next(iter(client.run(os.getpid).values()))
    killer = threading.Timer(large[1] / 3, os.kill, (worker, signal.SIGKILL))
    killer.start()
    start = time.perf_counter()
    statistic = fit(files).statistic
    clock = time.perf_counter() - start
    killer.cancel()
    if worker in client.run(os.getpid).values():
        raise RuntimeError("The fit ended before its worker was killed.")
    yield ["the same, a worker killed", duration(clock), "", "", f"{statistic:.12f}"]

    start, own = time.perf_counter(), time.process_time()
    data = pd.concat(map(pd.read_parquet, tenth), ignore_index=True)
    statistic = mechtest.fit(*FORMULAS, data, "site", progress=False).statistic
    times = duration(time.perf_counter() - start), duration(time.process_time() - own)
    yield [f"{len(data):,} rows in pandas", *times, f"{usage()[1]:.0f} MB", f"{statistic:.12f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=50, help="rows; a multiple of 5")
    n_files = parser.parse_args().millions * 1_000_000 // FILE_ROWS
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number:04}.parquet") for number in range(n_files)]
        for number, path in enumerate(files):
            write_file(path, number)
        print(f"{n_files} files, {sum(path.stat().st_size for path in files) / 1e9:.1f} GB\n")
        limits = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
        loopback = {"host": "127.0.0.1", "dashboard_address": None}
        # The scheduler serves a few plain HTTP routes even with no dashboard.
        scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with (
            LocalCluster(scheduler_kwargs=scheduler, **loopback, **limits) as cluster,
            Client(cluster) as client,
        ):
            print_table(["Run", "Clock", "CPU", "Peak memory", "Statistic"], rows(client, files))


if __name__ == "__main__":
    main()
