"""Speed, growth and numerical checks of the transportability tests and HGIC.

python -m benchmarks.conditional_speed --peer-python peer/bin/python
"""

import argparse
import json
import subprocess
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import stats

import mechtest
from benchmarks import peer
from benchmarks.harness import against, best_time, duration, peak_memory, pin, print_table, ratio
from mechtest import simulate
from mechtest.conditional.kci import partial_covariance
from mechtest.kernels import Smoother, kernel_features

BANDWIDTH, RIDGE = 1.5, 1e-3

# Run by the peer's interpreter. causal-learn's ridge is fixed at 0.001.
_CAUSAL_LEARN = f"""
import json, sys, numpy
from causallearn.utils.KCI.KCI import KCI_CInd

test = KCI_CInd(est_width="manual", kwidthx={BANDWIDTH}, kwidthy={BANDWIDTH}, kwidthz={BANDWIDTH})
tables = map(numpy.array, json.load(sys.stdin))
print(json.dumps([test.compute_pvalue(t[:, :1], t[:, 1:2], t[:, 2:]) for t in tables]))
"""


def hgic(study, test, **options):
    arguments = study.formula_a, study.formula_y, study.data, study.env
    return mechtest.hgic(*arguments, test=test, **options)


def transportability(study, test, **options):
    return mechtest.transportability(study.formula_y, study.data, study.env, test=test, **options)


def peer_rows(python: str | None) -> Iterator[list[str]]:
    for name, ours, test, theirs, n_envs, n_rows, least in [
        ("Pearson HGIC", hgic, "pearson", "HGIC", 100, 100, 20),
        ("Kernel HGIC", hgic, "kernel", "HGIC", 100, 50, 10),
        (
            "Kernel transportability",
            transportability,
            "kernel",
            "TransportabilityTest",
            10,
            100,
            100,
        ),
    ]:
        study = simulate.polynomial(n_envs=n_envs, n_rows=n_rows)
        seconds = best_time(partial(ours, study, test))
        form = "fisherz" if test == "pearson" else "kcit_rbf"
        run = peer.run(python, theirs, study.data, covariates=["X1"], cond_indep_test=form)
        cells = [peer.SKIPPED, "-"]
        if run:
            cells = [duration(run.seconds), ratio(run.seconds / seconds, least=least)]
        yield [f"{name}, {n_envs} × {n_rows}", duration(seconds), *cells]


def growth_rows() -> Iterator[list[str]]:
    tests = {
        "Kernel transportability": partial(transportability, test="kernel"),
        "Kernel HGIC": partial(hgic, test="kernel"),
        "Kernel mechanisms": partial(simulate.SimulatedStudy.fit, method="kernel"),
        "GLM transportability": partial(transportability, test="glm"),
        "Pearson HGIC": partial(hgic, test="pearson"),
    }
    cohort = partial(simulate.cohort, size_spread=0)
    small = cohort(n_envs=100, n_rows=100)
    large = {
        "100 × 1,000": cohort(n_envs=100, n_rows=1000),
        "1,000 × 100": cohort(n_envs=1000, n_rows=100),
    }
    for name, test in tests.items():
        base = best_time(partial(test, small))
        for shape, study in large.items():
            seconds, megabytes = best_time(partial(test, study)), peak_memory(partial(test, study))
            yield [
                name,
                shape,
                duration(base),
                duration(seconds),
                ratio(seconds / base, most=15 if "Kernel" in name else None),
                against(f"{megabytes:.0f} MB", megabytes, most=1000),
            ]


def seed_rows() -> Iterator[list[str]]:
    cohort = partial(simulate.cohort, n_envs=20, size_spread=0, outcome_spread=0)
    for name, generator in {
        "1,000 rows": partial(cohort, n_rows=50),
        "1,000 rows, binary outcome": partial(cohort, n_rows=50, outcome="binary"),
        "20,000 rows": partial(cohort, n_rows=1000),
    }.items():
        ranges = []
        for study in (generator(rng=seed) for seed in range(3)):
            p = [transportability(study, "kernel", rng=seed).pvalue for seed in range(10)]
            ranges.append(f"{min(p):.3f} to {max(p):.3f}")
        yield [name, *ranges]


def agreement_rows(python: str | None) -> Iterator[list[str]]:
    if not python:
        yield [peer.SKIPPED, "-", "-", "-", "-"]
        return
    rng, tables = np.random.default_rng(0), []
    for n, dependence in [(100, 0), (200, 0), (400, 0), (100, 0.3), (400, 0.2)]:
        z, (x, y) = rng.normal(size=(n, 2)), rng.normal(size=(2, n))
        columns = [x + np.sin(z[:, 0]), y + dependence * x + z[:, 0] * z[:, 1], z]
        tables.append(stats.zscore(np.column_stack(columns), ddof=1))
    request = json.dumps([table.tolist() for table in tables])
    command = [python, "-W", "ignore", "-c", _CAUSAL_LEARN]
    answer = subprocess.run(command, input=request, text=True, check=True, capture_output=True)
    for table, (their_p, their_statistic) in zip(tables, json.loads(answer.stdout), strict=True):
        n = len(table)
        points = table[:, [0, 2, 3]] * [1, 0.5, 0.5], table[:, 1:2], table[:, 2:]
        left, right, given = (kernel_features(each, n, BANDWIDTH) for each in points)
        smoother = Smoother.unpenalised(np.ones((n, 1))).with_shrunk(given)
        ours = partial_covariance(left, right, smoother, RIDGE)
        # causal-learn's null takes the residuals as they are, with no allowance for leverage.
        x, y = (smoother.residuals(each, smoother.fit(each, RIDGE)[0]) for each in (left, right))
        products = (x @ x.T) * (y @ y.T)
        scale = 2 * np.square(products).sum() / np.trace(products)
        plain = stats.gamma.sf(ours.statistic, np.trace(products) / scale, scale=scale)
        error = abs(ours.statistic / their_statistic - 1)
        pvalues = their_p, plain, ours.tail(np.array(ours.statistic))
        yield [str(n), f"{error:.0e}", *(f"{p:.4f}" for p in pvalues)]


def main() -> None:
    names = ["peer", "growth", "seeds", "agreement"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=names, help=", ".join(names))
    peer.add_option(parser)
    args = parser.parse_args()
    pin()
    if "peer" in args.tables:
        header = ["Test, sites × rows", "mechtest", "causal-falsify", "Ratio"]
        print_table(header, peer_rows(args.peer_python), "Against the authors' package")
    if "growth" in args.tables:
        header = ["Test", "Sites × rows", "At 100 × 100", "Time", "Ratio", "Memory"]
        print_table(header, growth_rows(), "From 10,000 to 100,000 rows")
    if "seeds" in args.tables:
        header = ["Size", "Study 1", "Study 2", "Study 3"]
        print_table(header, seed_rows(), "Low-rank KCI: p-values over ten seeds")
    if "agreement" in args.tables:
        header = ["Rows", "Relative error of the statistic", "Their p", "Ours, their null", "Ours"]
        print_table(header, agreement_rows(args.peer_python), "Exact KCI against causal-learn")


if __name__ == "__main__":
    main()
