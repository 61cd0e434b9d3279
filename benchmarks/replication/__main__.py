"""Rerun the published experiments, with mechtest's default test beside them.

python -m benchmarks.replication                    # quick mode, every experiment
python -m benchmarks.replication --full table2 figure5 --jobs 8
python -m benchmarks.replication figure3 ihdp-power --twins twins.csv --ihdp ihdp.csv
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from benchmarks import trial
from benchmarks.harness import chosen
from benchmarks.replication import figures, infants, tables
from benchmarks.replication.contenders import TESTS
from benchmarks.replication.covariates import READERS
from benchmarks.replication.output import print_panel, show
from benchmarks.replication.runner import BATCH, PAPER_STUDIES, Runner
from mechtest import MechtestError, MechtestWarning

NEEDS = {"figure3": "twins", "ihdp-power": "ihdp", "ihdp-coverage": "ihdp"}


def experiments(
    run: Runner, frames: dict[str, pd.DataFrame], args: argparse.Namespace
) -> dict[str, Callable[[], None]]:
    def figure(name: str, measure: Callable, *given: object) -> None:
        show(name, measure(run, *given), args.figures or args.out)

    return {
        "table2": lambda: tables.table2(run),
        "figure5": lambda: figure("Figure 5", figures.ablation),
        "figure1": lambda: figure("Figure 1", figures.efficiency, True),
        "figure2a": lambda: figure("Figure 2a", figures.mechanism_changes),
        "figure2a-size": lambda: print_panel("Figure 2a", figures.confounder_means(run)),
        "figure2b": lambda: figure("Figure 2b", figures.specification),
        "figure3": lambda: figure("Figure 3", figures.twins, frames["twins"]),
        "figure4": lambda: figure("Figure 4", figures.efficiency, False),
        "table1": lambda: tables.table1(run),
        "table2-baselines": lambda: tables.table2_baselines(run),
        "ihdp-power": lambda: figure("IHDP", infants.power, frames["ihdp"]),
        "ihdp-coverage": lambda: trial.ihdp(
            argparse.Namespace(studies=run.count(30), ihdp=args.ihdp)
        ),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.replication",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("experiments", nargs="*", help="by default, all; docs/replication.md lists them")
    add("--full", action="store_true", help="the paper's grids, studies and draws")
    add("--twins", type=Path, help="CSV of the Twins covariates")
    add("--ihdp", type=Path, help="CSV of the IHDP covariates")
    add("--out", type=Path, default=Path("build/replication"), help="where results are kept")
    add("--figures", type=Path, help="where figures go; by default with the results")
    add(
        "--studies",
        type=int,
        default=PAPER_STUDIES,
        choices=range(BATCH, PAPER_STUDIES + 1, BATCH),
        metavar="N",
        help=f"at most this many for each rate, a multiple of {BATCH}",
    )
    add(
        "--redo",
        action="append",
        default=[],
        choices=TESTS,
        metavar="TEST",
        help="forget its results",
    )
    add("--jobs", type=int, help="the number of processes")
    args = parser.parse_intermixed_args(argv)

    frames = {}
    for name, read in READERS.items():
        if path := getattr(args, name):
            try:
                frames[name] = read(path)
            except (OSError, ValueError, MechtestError) as error:
                parser.error(f"--{name} takes the comma-separated file as published. {error}")
    run = Runner(args.out, full=args.full, most=args.studies, redo=args.redo, n_jobs=args.jobs)
    known = experiments(run, frames, args)
    names = chosen(parser, args.experiments, known)
    print(f"Results are kept in, and reused from, {run.path}.\n")
    with warnings.catch_warnings(action="ignore", category=MechtestWarning):
        for name in names:
            if name in NEEDS and NEEDS[name] not in frames:
                print(f"Skipped {name}: it needs --{NEEDS[name]} PATH.\n")
            else:
                known[name]()


if __name__ == "__main__":
    main()
