"""Tables 1 and 2 of Karlsson and Krijthe (2025). The counts of studies are quick mode's."""

from itertools import product

from benchmarks import conditional
from benchmarks.harness import print_table
from benchmarks.replication.output import beside
from benchmarks.replication.runner import Runner
from mechtest import simulate

# The paper's columns: whether confounded, whether transportable, and the degree of the process.
COLUMNS = list(product((False, True), (True, False), (3, 1)))
UNPUBLISHED = [None] * len(COLUMNS)
PEARSON = [0.69, 0.04, 0.68, 0.81, 0.65, 0.75, 0.71, 0.86]
KERNEL = [0.05, 0.07, 0.38, 0.43, 0.16, 0.24, 0.34, 0.42]
HGIC = [0.66, 0.03, 0.58, 0.04, 0.44, 1.00, 0.43, 1.00]
# For each test and degree of its formulas: the studies, and the published row.
TABLE_2 = {
    ("mint", 1): (250, [0.62, 0.01, 0.65, 0.05, 0.60, 1.00, 0.53, 1.00]),
    ("default", 1): (250, UNPUBLISHED),
    ("mint", 3): (250, [0.00, 0.02, 0.04, 0.06, 1.00, 1.00, 1.00, 1.00]),
    ("default", 3): (100, UNPUBLISHED),
    ("transportability, Pearson", 1): (250, PEARSON),
    ("transportability, label as a number", 1): (250, PEARSON),
    ("transportability, kernel", 1): (30, KERNEL),
    ("transportability, kernel on 500 rows", 1): (50, KERNEL),
    ("transportability, kernel on 500 rows, label as a number", 1): (50, KERNEL),
    ("HGIC, Pearson", 1): (250, HGIC),
    ("HGIC, Pearson with textbook Fisher", 1): (250, HGIC),
}
# Where a baseline's own assumptions hold, its size and power are in `benchmarks.conditional`.
ELSEWHERE = {
    (f"{function.__name__}, {test}".lower(), *cell)
    for (function, test), cells in conditional.PUBLISHED.items()
    for cell in cells
}


def table1(run: Runner) -> None:
    published = {
        "HGIC, kernel": (0.04, 0.88),
        "HGIC, kernel with textbook Fisher": (0.28, 0.80),
        "default": (None, None),
    }
    setting = {"n_envs": 100, "n_rows": 50, "degree": 2}
    columns = [
        run.rates(dict.fromkeys(published, 100), simulate.polynomial, confounded=each, **setting)
        for each in (False, True)
    ]
    rows = (
        [test, run.count(100), *map(beside, (rates[test] for rates in columns), theirs)]
        for test, theirs in published.items()
    )
    print_table(["Test", "Studies", "Not confounded", "Confounded"], rows, "Table 1")


def table2(run: Runner) -> None:
    def cell(test: str, fitted: int, column: int) -> str:
        (count, published), (confounded, holds, degree) = TABLE_2[test, fitted], COLUMNS[column]
        if (test.lower(), holds, degree) in ELSEWHERE:
            return "†"
        rates = run.rates(
            {test: count},
            simulate.polynomial,
            n_envs=100,
            fitted_degree=fitted,
            confounded=confounded,
            transportable=holds,
            degree=degree,
        )
        return beside(rates[test], published[column])

    header = ["Test", "Formulas", "Studies", "Cubic, holds", "Linear, holds"]
    header += ["Cubic, violated", "Linear, violated"]
    for title, columns in (("not confounded", range(4)), ("confounded", range(4, 8))):
        rows = (
            [test, {1: "linear", 3: "cubic"}[fitted], run.count(count)]
            + [cell(test, fitted, column) for column in columns]
            for (test, fitted), (count, _) in TABLE_2.items()
        )
        print_table(header, rows, f"Table 2, {title}")
    print("† In table2-baselines.\n")


def table2_baselines(run: Runner) -> None:
    # That benchmark spends half of each count on size and a quarter on power.
    counts = {"pearson": 4 * run.count(100), "kernel": 4 * run.count(20)}
    header = ["Test", "Process, transportability", "Size", "Power", "Paper's size, power"]
    print_table(header, conditional.paper_rows(counts), "Table 2, the other cells")
