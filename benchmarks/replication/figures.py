"""Figures 1 to 5 of Karlsson and Krijthe (2025). The counts of studies are quick mode's.

Grids that the paper's text does not give are those of its authors' published experiments.
"""

from functools import partial

import pandas as pd

from benchmarks.replication.covariates import TWINS_ENV
from benchmarks.replication.output import Panel
from benchmarks.replication.runner import Runner
from mechtest import simulate

Rows = list[list[Panel]]
STATES = {False: "Not confounded", True: "Confounded"}


def efficiency(run: Runner, confounded: bool) -> Rows:
    """Figure 1, or without confounding Figure 4."""
    tests = {"default": 100 if confounded else 250, "mint": 100, "transportability, Pearson": 100}
    tests |= {"transportability, label as a number": 100, "HGIC, Pearson": 100, "HGIC, kernel": 40}

    def at(n_envs: int, n_rows: int, n_covariates: int = 1):
        sizes = {"n_envs": n_envs, "n_rows": n_rows, "n_covariates": n_covariates}
        return run.rates(tests, simulate.polynomial, confounded=confounded, **sizes)

    envs = run.pick((10, 25, 50, 100), (10, 15, 20, 25, 50, 75, 100))
    rows = run.pick((25, 50, 100, 200), range(25, 201, 25))
    covariates = run.pick((1, 3, 5, 10), range(1, 11))
    panels = [
        [
            Panel(f"N = {n_rows}", "environments, K", {k: at(k, n_rows) for k in envs}),
            Panel(f"K = {n_envs}", "rows in each, N", {n: at(n_envs, n) for n in rows}),
        ]
        for n_rows, n_envs in run.pick([(25, 25)], [(25, 10), (50, 25), (100, 50)])
    ]
    panels[0].append(
        Panel("K = 50, N = 25", "covariates, d", {d: at(50, 25, d) for d in covariates})
    )
    return panels


def mechanism_changes(run: Runner) -> Rows:
    """Figure 2a."""
    names = ["default", "mint", "transportability, Pearson", "HGIC, Pearson on one pair"]
    sizes = run.pick({"n_envs": 50, "n_rows": 200}, {"n_envs": 250, "n_rows": 1000})
    at = partial(run.rates, dict.fromkeys(names, 50), simulate.linear, **sizes)
    observed = ["alpha_0", "alpha_x", "beta_0", "beta_x", "beta_a", "beta_ax", "mu_x"]
    hidden = ["alpha_u", "mu_u", "beta_u", "beta_au"]
    varied = {False: observed, True: [*observed[:2], *hidden, *observed[2:]]}
    label = "the parameter that differs between environments"
    return [
        [Panel(state, label, {name: at(confounded=c, vary=name) for name in varied[c]})]
        for c, state in STATES.items()
    ]


def confounder_means(run: Runner) -> Panel:
    """The one change of Figure 2a that mint misses in quick mode, at the paper's size."""
    tests = dict.fromkeys(["mint", "HGIC, Pearson on one pair"], 20)
    rates = run.rates(tests, simulate.linear, confounded=True, vary="mu_u", n_envs=250, n_rows=1000)
    return Panel("Confounded, K = 250, N = 1,000", "parameter", {"mu_u": rates})


def _by_degree(run: Runner, tests: dict[str, int], confounded: bool) -> list[Panel]:
    at = partial(run.rates, tests, simulate.polynomial, confounded=confounded, n_envs=10, degree=2)
    degrees = run.pick((1, 2, 4, 6, 10), range(1, 11))
    return [
        Panel(
            f"{STATES[confounded]}, N = {n_rows}",
            "degree of the formulas",
            {degree: at(n_rows=n_rows, fitted_degree=degree) for degree in degrees},
        )
        for n_rows in run.pick((50, 500), (50, 100, 500))
    ]


def specification(run: Runner) -> Rows:
    """Figure 2b: its studies without confounding are in Figure 5."""
    return [_by_degree(run, {"default": 100, "mint": 100}, confounded=True)]


def ablation(run: Runner) -> Rows:
    """Figure 5."""
    return [_by_degree(run, {"default": 250, "mint": 250, "permutation": 250}, confounded=False)]


def twins(run: Runner, covariates: pd.DataFrame) -> Rows:
    """Figure 3. With all five confounders observed, none is hidden."""
    tests = {"default": 50, "mint": 50, "HGIC, kernel on 50 pairs": 20}
    subsampled = "transportability, kernel on 500 rows"
    tests |= {subsampled: 20, f"{subsampled}, label as a number": 20}
    at = partial(run.rates, tests, simulate.semi_synthetic, covariates, TWINS_ENV)
    counts = {False: run.pick((1, 3, 5), range(1, 6)), True: range(1, 6)}
    label = "confounders observed, of five"
    return [
        [
            Panel(state, label, {n: at(confounded=c and n < 5, n_observed=n) for n in counts[c]})
            for c, state in STATES.items()
        ]
    ]
