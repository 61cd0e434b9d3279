"""Size and power of `mechtest.fit` on simulated studies.

    python -m benchmarks.validity                                  # the default test, everywhere
    python -m benchmarks.validity cohort survey --method adaptive mint --reps 200

Size is the share of unconfounded studies rejected at 5%, and power the share of confounded ones.
Each comes with its 95% Monte Carlo interval.
"""

import argparse
from collections.abc import Callable
from functools import partial

from benchmarks.harness import chosen, print_table, with_interval
from mechtest import OptionError, simulate
from mechtest.simulate import SimulatedStudy, cohort, linear, polynomial, rejection_rate

LARGEST_SIZE = 0.07

Scenario = Callable[..., SimulatedStudy]

# Confounders are weak enough to keep power below 1, where a change in it would not show.
continuous = partial(cohort, strength=0.35)
binary = partial(cohort, treatment="binary", strength=1.5, n_rows=300)
binary_biomarker = partial(simulate.biomarker, treatment="binary", strength=1.3)

SCENARIOS: dict[str, Scenario] = {
    "cohort": continuous,
    "six-states": partial(cohort, n_envs=6, n_rows=500, strength=1),
    "small-states": partial(cohort, n_envs=150, n_rows=15),
    "very-unequal": partial(continuous, n_rows=80, size_spread=1.5),
    "twelve-covariates": partial(continuous, n_markers=9),
    # Nearly half of the states have fewer rows than the 16 terms.
    "fewer-rows-than-terms": partial(cohort, n_envs=50, n_rows=18, size_spread=1.1, n_markers=11),
    "skewed": partial(continuous, skewed=True),
    "case-mix": partial(cohort, case_mix=1),
    "one-outcome-mechanism": partial(continuous, outcome_spread=0, strength=0.2),
    # The noise's SD is proportional to exp(0.4 dose), and no real spread hides its effects.
    "growing-noise": partial(continuous, noise_growth=0.4, outcome_spread=0),
    "missed-age-curve": partial(continuous, curve="age"),
    "missed-dose-curve": partial(continuous, curve="dose"),
    "missed-interaction": partial(continuous, curve="interaction"),
    "binary-treatment": binary,
    "binary-both": partial(binary, outcome="binary", case_mix=0.5),
    "rare-deaths": partial(
        binary, outcome="binary", baseline=0.02, n_envs=120, n_rows=60, case_mix=0.5
    ),
    "three-arms": partial(binary, treatment="three-arm"),
    "counts": partial(cohort, outcome="count"),
    "survey": partial(continuous, survey=True),
    "clinics": partial(continuous, cluster_size=10),
    "clinic-slopes": partial(cohort, strength=0.5, cluster_size=20, cluster_slopes=0.25),
    "survey-clinics-deaths": partial(
        cohort, survey=True, cluster_size=8, outcome="binary", strength=0.8
    ),
    "tiny-quiet-sites": simulate.tiny_sites,
    "skewed-costs": simulate.skewed_outcome,
    "costs-in-small-sites": partial(simulate.skewed_outcome, n_envs=300, n_rows=15, strength=0.2),
    "costs-with-zeros": partial(simulate.skewed_outcome, outcome="drug_cost"),
    "hospital-days": partial(simulate.skewed_outcome, outcome="days"),
    "score-ceiling": partial(simulate.skewed_outcome, outcome="score", strength=0.05),
    "raw-biomarker": simulate.biomarker,
    "raw-biomarker-binary": binary_biomarker,
    "wider-biomarker-binary": partial(binary_biomarker, log_sd=3.5),
    "shared-diagnoses": simulate.claims,
    "yearly-trend": simulate.over_time,
    "yearly-walk": partial(simulate.over_time, drift="walk"),
    "monthly-walk": partial(
        simulate.over_time, period="month", drift="walk", n_envs=120, n_rows=50, strength=0.4
    ),
    "survey-waves": partial(simulate.over_time, period="wave", n_rows=150, strength=0.55),
    "states-by-years": simulate.state_years,
    "drifting-states": partial(simulate.state_years, state_drift=0.5, strength=0.35),
    "hospital-traits": simulate.hospitals,
    "hospital-traits-binary": partial(
        simulate.hospitals,
        treatment="binary",
        outcome="binary",
        n_envs=200,
        n_rows=60,
        strength=1.3,
    ),
    "patient-panel": simulate.panel,
    "two-hospitals": partial(simulate.panel, across="hospital", n_visits=2, n_envs=30),
    "paper-cubic": partial(polynomial, n_envs=15, n_rows=60, n_covariates=2, degree=3),
    "paper-slopes": partial(linear, vary=["alpha_x", "beta_x"], n_envs=10, n_rows=200),
}


def measure(name: str, method: str, arguments: argparse.Namespace) -> list[str]:
    """One row of the table. Power needs less precision than size, so it gets half the studies."""
    test = partial(SimulatedStudy.fit, method=method, n_resamples=arguments.n_resamples)
    rate = partial(rejection_rate, test=test, rng=arguments.seed, n_jobs=arguments.n_jobs)
    try:
        size = rate(partial(SCENARIOS[name], confounded=False), n_studies=arguments.reps)
    except OptionError as refusal:
        return [name, method, f"refused: {refusal}", ""]
    power = rate(partial(SCENARIOS[name], confounded=True), n_studies=(arguments.reps + 1) // 2)
    flag = f", OVER {LARGEST_SIZE}" if size.rate > LARGEST_SIZE else ""
    return [
        name,
        method,
        with_interval(size, 3) + flag,
        with_interval(power, 2),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenarios", nargs="*", help="any of:\n" + "\n".join(SCENARIOS))
    parser.add_argument("--method", nargs="+", default=["adaptive"])
    parser.add_argument("--reps", type=int, default=1000, help="studies for size; power takes half")
    parser.add_argument("--n-resamples", type=int, default=399)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--n-jobs", type=int, help="processes; the figures are the same for any")
    arguments = parser.parse_args()
    names = chosen(parser, arguments.scenarios, SCENARIOS)
    rows = (measure(name, method, arguments) for name in names for method in arguments.method)
    print_table(["Scenario", "Method", "Size", "Power"], rows)


if __name__ == "__main__":
    main()
