"""The IHDP experiment of Hussain et al. (2023). The counts of studies are quick mode's."""

from functools import partial

import pandas as pd

from benchmarks.replication.output import Panel
from benchmarks.replication.runner import Runner
from mechtest import simulate


def power(run: Runner, covariates: pd.DataFrame) -> list[list[Panel]]:
    """Rejections as the confounders grow. The slides have strengths of 1 and 2.75."""
    tests = dict.fromkeys(["trial default", "MMR", "MMR on residuals", "ATE", "GATE"], 50)
    size = run.pick(985, 2955)
    sizes = {"n_trial": size, "n_observational": size, "restricted": False}
    at = partial(run.rates, tests, simulate.ihdp, covariates, **sizes)
    label = "strength of the confounders"
    strengths = run.pick((0.5, 1, 2.75), (0.25, 0.5, 1, 1.5, 2, 2.75))
    return [
        [
            Panel("None hidden", label, {s: at(n_hidden=0, strength=s) for s in (1, 2.75)}),
            Panel("One hidden", label, {s: at(n_hidden=1, strength=s) for s in strengths}),
        ]
    ]
