"""Size and power of a federated run under the default disclosure rules, beside `mechtest.fit`.

    python -m benchmarks.federated
    python -m benchmarks.federated cohort counts --reps 200

Size is the share of unconfounded studies rejected at 5%, and power the share of confounded ones.
The other columns are means over the unconfounded studies.
"""

import argparse
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import against, chosen, print_table
from benchmarks.validity import LARGEST_SIZE
from benchmarks.validity import SCENARIOS as POOLED
from mechtest import MechanismResult, MechtestWarning, sites
from mechtest.simulate import SimulatedStudy, cohort, rejection_rate

N_RESAMPLES = 399
NAMES = ["cohort", "missed-dose-curve", "binary-treatment", "binary-both", "counts"]
SCENARIOS = {name: POOLED[name] for name in NAMES} | {
    "small-sites-missed-curve": partial(cohort, curve="dose", n_envs=40, n_rows=60),
}
HEADER = ["Scenario", "Size", "Power", "Pooled power", "Sites", "Short", "Rows", "Rounds"]


def plan_for(study: SimulatedStudy) -> sites.Plan:
    """A plan with the study's true levels, and rough centres and scales."""
    levels, scales = {}, {}
    for name, column in study.data.drop(columns=study.env).items():
        if column.nunique() > 2 and pd.api.types.is_numeric_dtype(column):
            scale = 2.0 ** round(np.log2(column.std()))
            scales[name] = max(round(column.mean() / scale), column.min() > 0) * scale, scale
        else:
            levels[name] = sorted(column.unique())
    formulas = study.formula_a, study.formula_y
    return sites.plan(*formulas, levels=levels, scales=scales, **study.options)


def exchange(study: SimulatedStudy, rng: int) -> tuple[MechanismResult, list[sites.Summary]]:
    """Run every round, without the sites that refuse."""
    plan = plan_for(study)
    rows = {str(site): own for site, own in study.data.groupby(study.env, observed=True)}
    requests: sites.NextRound | None = None
    sent: dict[str, sites.Summary] = {}
    while True:
        before, sent = sent, {}
        for site in requests or rows:
            with suppress(sites.DisclosureError):
                sent[site] = sites.summarize(
                    plan, rows[site], site=site, request=requests, previous=before.get(site)
                )
        result = sites.combine(plan, sent.values(), n_resamples=N_RESAMPLES, rng=rng)
        if not isinstance(result, sites.NextRound):
            return result, list(sent.values())
        requests = result


def measure(name: str, scenario: Callable[..., SimulatedStudy], reps: int, seed: int) -> list[str]:
    """One row of the table. Both powers are those of the same studies."""
    shares = []

    def federated(study: SimulatedStudy, rng: int) -> MechanismResult:
        result, sent = exchange(study, rng)
        n_sites, short = study.data[study.env].nunique(), np.mean([each.short for each in sent])
        shares.append([len(sent) / n_sites, short, result.nobs / len(study.data), sent[0].round])
        return result

    size = rejection_rate(partial(scenario, confounded=False), federated, n_studies=reps, rng=seed)
    taking_part, short, rows, rounds = np.mean(shares, axis=0)
    power, pooled = (
        rejection_rate(partial(scenario, confounded=True), test, n_studies=reps // 2, rng=seed + 1)
        for test in (federated, partial(SimulatedStudy.fit, n_resamples=N_RESAMPLES))
    )
    return [
        name,
        against(f"{size.rate:.3f}", size.rate, most=LARGEST_SIZE),
        f"{power.rate:.2f}",
        f"{pooled.rate:.2f}",
        *(f"{share:.0%}" for share in (taking_part, short, rows)),
        f"{rounds:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenarios", nargs="*", help="any of:\n" + "\n".join(SCENARIOS))
    parser.add_argument("--reps", type=int, default=400, help="studies for size; power takes half")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MechtestWarning)
    names = chosen(parser, arguments.scenarios, SCENARIOS)
    rows = (measure(name, SCENARIOS[name], arguments.reps, arguments.seed) for name in names)
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
