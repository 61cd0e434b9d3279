"""Size and power of the transportability tests, HGIC and kernel mechanisms.

python -m benchmarks.conditional                    # every table
python -m benchmarks.conditional hgic --tests pearson --share 0.2
"""

import argparse
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import mechtest
from benchmarks.harness import against, print_table
from mechtest import simulate
from mechtest.simulate import SimulatedStudy

Generator = Callable[..., SimulatedStudy]
DRAWS = 199  # fewer than the defaults, which saves time and leaves the size as it is


def hand_made(data: pd.DataFrame, covariates: str, confounded: bool, hidden) -> SimulatedStudy:
    return SimulatedStudy(
        formula_a=f"A ~ {covariates}",
        formula_y=f"Y ~ A + {covariates}",
        data=data,
        env="env",
        confounded=confounded,
        effect=0.5,
        hidden=pd.Series(hidden),
    )


def waves(*, rng, n_envs, n_rows, confounded=False, spread=0.0) -> SimulatedStudy:
    """Mechanisms that no polynomial follows, on covariates that differ much between sites."""
    rng = np.random.default_rng(rng)
    env = np.repeat(np.arange(n_envs), n_rows)
    x, log_w = rng.normal(rng.normal(0, [1, 0.5], (n_envs, 2))[env], [1, 0.5]).T
    w, u = np.exp(log_w), rng.normal(rng.normal(0, 1, n_envs)[env])
    a = rng.normal(rng.normal(0, 1, n_envs)[env] + np.cos(x) + np.sqrt(w) + u, 0.5)
    mean = 0.5 * a + np.sin(1.5 * x) + np.abs(log_w) + np.tanh(x * log_w) + confounded * u
    y = mean + rng.normal(0, spread, n_envs)[env] + 0.5 * rng.standard_t(5, len(env))
    data = pd.DataFrame({"X": x, "W": w, "A": a, "Y": y, "env": env})
    return hand_made(data, "X + W", confounded, u)


def bends(*, rng, confounded=False) -> SimulatedStudy:
    """Sites that differ only in how the treatment bends with a covariate."""
    rng = np.random.default_rng(rng)
    env = np.repeat(np.arange(30), 150)
    x, u = rng.normal(size=(2, len(env)))
    bend = np.cos(1.5 * x) - np.exp(-1.125)
    a = rng.normal(x + rng.normal(0, 0.7, 30)[env] * bend + u, 0.5)
    y = rng.normal(0.5 * a + x + rng.normal(0, 0.3, 30)[env] * (1 + bend) + 0.7 * confounded * u)
    return hand_made(pd.DataFrame({"X": x, "A": a, "Y": y, "env": env}), "X", confounded, u)


def unequal_noise(*, rng) -> SimulatedStudy:
    """Sites of 10 to 300 rows with one outcome model, whose noise is largest in the smallest."""
    rng = np.random.default_rng(rng)
    sizes = np.geomspace(10, 300, 12).astype(int)
    env = np.repeat(np.arange(12), sizes)
    x = rng.normal(rng.normal(size=12)[env])
    a = rng.normal(x + rng.normal(size=12)[env])
    y = rng.normal(0.5 * a + x, 20 / np.sqrt(sizes[env]))
    return hand_made(pd.DataFrame({"X": x, "A": a, "Y": y, "env": env}), "X", False, 0 * x)


def by_treatment(generator: Generator, **options) -> SimulatedStudy:
    study = generator(**options)
    return replace(study, data=study.data.sort_values(study.formula_a.split()[0]))


def transportability(test: str, study: SimulatedStudy, rng: int):
    arguments = study.formula_y, study.data, study.env
    draws = None if test == "pearson" else DRAWS
    return mechtest.transportability(*arguments, test=test, rng=rng, n_resamples=draws)


def hgic(test: str, study: SimulatedStudy, rng: int, **options):
    arguments = study.formula_a, study.formula_y, study.data, study.env
    return mechtest.hgic(*arguments, test=test, rng=rng, n_resamples=DRAWS, **options)


same = partial(simulate.cohort, n_envs=12, n_rows=80, outcome_spread=0)
ALL, ROBUST = ("glm", "pearson", "kernel"), ("glm", "kernel")
# Each study, with the tests whose null hypothesis and assumptions hold in it.
TRANSPORTABLE: dict[str, tuple[Generator, tuple[str, ...]]] = {
    "Equal sites, 10 × 100": (partial(simulate.polynomial, n_envs=10), ALL),
    "Two sites, 2 × 100": (partial(simulate.polynomial, n_envs=2), ALL),
    "Unequal sites, 12 × about 80": (same, ALL),
    "Binary treatment": (partial(same, treatment="binary"), ALL),
    "Sorted by treatment": (partial(by_treatment, same), ALL),
    "Skewed noise": (partial(same, skewed=True), ALL),
    "Rare binary outcome, 60 × about 25": (
        partial(same, n_envs=60, n_rows=25, treatment="binary", outcome="binary", baseline=0.05),
        ROBUST,
    ),
    "Noise largest in small sites": (unequal_noise, ("glm",)),
    "Missed waves, 10 × 150": (partial(waves, n_envs=10, n_rows=150), ("kernel",)),
}

varied = partial(simulate.cohort, n_envs=40, n_rows=30)
shifted = partial(simulate.polynomial, n_rows=30, transportable=False)
INDEPENDENT: dict[str, Generator] = {
    "Equal sites, 50 × 30": shifted,
    "Few sites, 10 × 30": partial(shifted, n_envs=10),
    "Unequal sites, 40 × about 30": varied,
    "Binary treatment": partial(varied, treatment="binary"),
    "Sorted by treatment": partial(by_treatment, varied),
    "Skewed noise": partial(varied, skewed=True),
    "Binary treatment and outcome": partial(varied, treatment="binary", outcome="binary"),
    "Missed waves, 60 × 30": partial(waves, n_envs=60, n_rows=30, spread=0.5),
}

MECHANISMS: dict[str, Generator] = {
    "Equal sites, 25 × 50": partial(shifted, n_envs=25, n_rows=50),
    "Unequal sites, 30 × about 200": simulate.cohort,
    "Binary treatment": partial(simulate.cohort, treatment="binary"),
    "Sorted by treatment": partial(by_treatment, simulate.cohort),
    "Missed waves, 30 × 100": partial(waves, n_envs=30, n_rows=100, spread=0.5),
    "Sites differ only in a bend, 30 × 150": bends,
}

# Table 2 of the paper: its size and power, by whether outcomes are transportable and the degree.
PUBLISHED = {
    (transportability, "pearson"): {(True, 1): (0.04, 0.75)},
    (transportability, "kernel"): {(True, 1): (0.07, 0.24), (True, 3): (0.05, 0.16)},
    (transportability, "glm"): {(True, 1): (None, None), (True, 3): (None, None)},
    (hgic, "pearson"): {(True, 1): (0.03, 1.0), (False, 1): (0.04, 1.0)},
    (hgic, "kernel"): {
        (True, 1): (0.02, 0.99),
        (True, 3): (0.02, 0.76),
        (False, 1): (0.02, 0.70),
        (False, 3): (0.11, 0.35),
    },
}


def rate(name: str, generator: Generator, test: Callable | None, n_studies: float) -> float:
    seed, count = zlib.crc32(name.encode()), max(1, round(n_studies))
    return simulate.rejection_rate(generator, test, n_studies=count, rng=seed).rate


def size(name: str, generator: Generator, test: Callable, n_studies: float) -> str:
    share = rate(name, generator, test, n_studies)
    return f"{share:.3f}{' (over 0.07)' * (share > 0.07)}"


def transportability_rows(counts: dict[str, float]) -> Iterator[list[str]]:
    for name, (generator, valid) in TRANSPORTABLE.items():
        cells = [name]
        for test, count in counts.items():
            run = partial(transportability, test)
            if test in valid:
                cells.append(size(name, generator, run, count))
            else:
                cells.append(f"({rate(name, generator, run, count / 4):.2f})")
        yield cells


def hgic_rows(counts: dict[str, float]) -> Iterator[list[str]]:
    for name, generator in INDEPENDENT.items():
        yield [name, *(size(name, generator, partial(hgic, t), n) for t, n in counts.items())]


def combination_rows(share: float) -> Iterator[list[str]]:
    generator = partial(shifted, n_envs=25, n_rows=50)
    for combine in ("fisher", "tippett", "stouffer"):
        ours = partial(hgic, "pearson", combine=combine)

        def published(study, rng, ours=ours):
            return ours(study, rng).pvalue_if_independent

        yield [
            combine.capitalize(),
            size("combine", generator, ours, 1000 * share),
            f"{rate('combine', partial(generator, confounded=True), ours, 200 * share):.2f}",
            f"{rate('combine', generator, published, 1000 * share):.3f}",
        ]


def paper_rows(counts: dict[str, float]) -> Iterator[list[str]]:
    for (function, test), cells in PUBLISHED.items():
        for (transportable, degree), (their_size, their_power) in cells.items():
            if test not in counts:
                continue
            generator = partial(
                simulate.polynomial,
                n_envs=100,
                degree=degree,
                fitted_degree=1,
                transportable=transportable,
            )
            name = (
                f"{'Cubic' if degree == 3 else 'Linear'}, {'holds' if transportable else 'fails'}"
            )
            run = partial(function, test)
            power = rate(name, partial(generator, confounded=True), run, counts[test] / 4)
            least = their_power and round(their_power - 0.05, 2)
            yield [
                f"{function.__name__}, {test}",
                name,
                size(name, generator, run, counts[test] / 2),
                against(f"{power:.2f}", power, least=least),
                f"{their_size:.2f}, {their_power:.2f}" if their_power else "-",
            ]


def mechanism_rows(n_studies: float) -> Iterator[list[str]]:
    kernel, default = (
        partial(SimulatedStudy.fit, method=method, n_resamples=399)
        for method in ("kernel", "adaptive")
    )
    for name, generator in MECHANISMS.items():
        confounded = partial(generator, confounded=True)
        powers = (rate(name, confounded, test, n_studies / 2) for test in (kernel, default))
        yield [name, size(name, generator, kernel, n_studies), *(f"{p:.2f}" for p in powers)]


def main() -> None:
    tables = ["transportability", "hgic", "combine", "paper", "mechanisms"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=tables, help=", ".join(tables))
    parser.add_argument("--tests", nargs="+", default=ALL, choices=ALL)
    parser.add_argument("--share", type=float, default=1.0, help="of the full count of studies")
    args = parser.parse_args()
    counts = {test: args.share * (400 if test == "kernel" else 1000) for test in args.tests}
    paired = {test: count for test, count in counts.items() if test != "glm"}
    if "transportability" in args.tables:
        print_table(["Study", *counts], transportability_rows(counts), "Transportability: size")
    if "hgic" in args.tables:
        print_table(["Study", *paired], hgic_rows(paired), "HGIC: size")
    if "combine" in args.tables:
        header = ["Combination", "Size", "Power", "Size if taken as independent"]
        print_table(header, combination_rows(args.share), "Pearson HGIC, 25 × 50")
    if "paper" in args.tables:
        header = ["Test", "Process, transportability", "Size", "Power", "Paper's size, power"]
        print_table(header, paper_rows(counts), "The paper's Table 2, 100 × 100")
    if "mechanisms" in args.tables:
        header = ["Study", "Size", "Power", "Power of the default"]
        print_table(header, mechanism_rows(400 * args.share), 'fit(method="kernel")')


if __name__ == "__main__":
    main()
