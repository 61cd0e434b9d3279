"""Whether `bias`, `pairs`, `check_shape` and `power` say what is true, on simulated studies.

    python -m benchmarks.interpretation                     # every scenario
    python -m benchmarks.interpretation cohort counts --reps 200

Each study is drawn twice, without and with its confounder, and the true bias is the change in the
usual estimate between the two. "Predicted" is the mean of `power` at the mean true bias over the
first unconfounded studies; "seen" is the share of confounded studies that the test rejects.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import against, chosen, print_table
from mechtest import MechanismResult, MechtestWarning
from mechtest.mechanism.interpret.shape import LEVEL
from mechtest.simulate import cohort

DESIGNS = 30
HEADER = [
    "Scenario",
    "Coverage without bias",
    "With bias",
    "Unbounded",
    "True bias, median estimate",
    "Any pair",
    "Shape note",
    "Power predicted, seen",
]

# From whether the study is confounded, and a seed, to its result.
Scenario = Callable[[bool, int], MechanismResult]


def _fit(options: dict[str, Any], confounded: bool, seed: int) -> MechanismResult:
    study = {name: value for name, value in options.items() if not name.startswith("family")}
    families = {name: options[name] for name in options.keys() - study.keys()}
    return cohort(confounded=confounded, rng=seed, **study).fit(n_resamples=399, **families)


binary = {"treatment": "binary", "n_rows": 300, "n_envs": 40}
deaths = {"outcome": "binary"}
SCENARIOS: dict[str, Scenario] = {
    name: partial(_fit, options)
    for name, options in {
        "cohort": {"strength": 0.4},
        "eight-states": {"n_envs": 8},
        "twenty-covariates": {"n_markers": 17, "strength": 0.4},
        "skewed": {"skewed": True, "strength": 0.4},
        "missed-dose-curve": {"curve": "dose", "strength": 0.4},
        "binary-treatment": binary,
        "deaths": deaths | {"strength": 0.5},
        "binary-both": binary | deaths,
        "counts": {"outcome": "count", "strength": 0.4},
        "survey": {"survey": True, "strength": 0.4},
        "clinics": {"cluster_size": 10, "strength": 0.4},
        "survey-clinics-binary": binary | {"survey": True, "cluster_size": 8},
        "probit": deaths | {"family_y": "probit"},
        "cloglog": deaths | {"family_y": "cloglog"},
        "log-binomial": deaths | {"family_y": "log-binomial", "baseline": 0.05},
        "negative-binomial": {"outcome": "count", "family_y": "negative-binomial"},
        "gamma": {"family_y": "gamma", "strength": 0.4},
        "log-gaussian": {"family_y": "log-gaussian", "strength": 0.4},
    }.items()
}


def observe(clean: MechanismResult, confounded: MechanismResult) -> dict[str, float]:
    without, found = clean.bias(), confounded.bias()
    truth = found.usual - without.usual
    return {
        "covers zero": without.low <= 0 <= without.high,
        "covers truth": found.low <= truth <= found.high,
        "unbounded": not found.bounded,
        "truth": truth,
        "estimate": found.estimate,
        "pair": clean.pairs["pvalue"].min() <= 0.05,
        "shape": clean.check_shape()["pvalue"].min() <= LEVEL,
        "rejected": confounded.falsified,
    }


def measure(name: str, scenario: Scenario, reps: int, seed: int) -> list[str]:
    """One row of the table."""
    rows, designs = [], []
    for study in np.random.default_rng(seed).integers(2**63, size=reps).tolist():
        with warnings.catch_warnings(action="ignore", category=MechtestWarning):
            clean, confounded = scenario(False, study), scenario(True, study)
        rows.append(observe(clean, confounded))
        designs += [clean] * (len(designs) < DESIGNS)
    table = pd.DataFrame(rows)
    mean = table.mean()
    predicted = np.mean([design.power(mean["truth"]) for design in designs])
    powers = f"{predicted:.2f}, {mean['rejected']:.2f}"
    return [
        name,
        *(against(f"{mean[c]:.3f}", mean[c], least=0.93) for c in ("covers zero", "covers truth")),
        f"{mean['unbounded']:.2f}",
        f"{mean['truth']:.3g}, {table['estimate'].median():.3g}",
        against(f"{mean['pair']:.3f}", mean["pair"], most=0.07),
        f"{mean['shape']:.3f}",
        against(powers, abs(predicted - mean["rejected"]), most=0.1),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="scenario")
    parser.add_argument("--reps", type=int, default=1000, help="pairs of studies in a scenario")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    names = chosen(parser, arguments.names, SCENARIOS)
    print_table(HEADER, (measure(n, SCENARIOS[n], arguments.reps, arguments.seed) for n in names))


if __name__ == "__main__":
    main()
