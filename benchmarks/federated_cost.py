"""The time, memory and bytes that a federated run takes, beside `mechtest.fit`.

python -m benchmarks.federated_cost
"""

import warnings
from functools import partial

from benchmarks.federated import plan_for
from benchmarks.harness import best_time, duration, peak_memory, print_table
from mechtest import MechtestWarning, sites
from mechtest.simulate import cohort

TIMED = partial(best_time, repeats=3, budget=0.3)


def at_a_site(n_rows: int) -> list[str]:
    study = cohort(n_envs=2, n_rows=n_rows, size_spread=0)
    call = partial(sites.summarize, plan_for(study), study.data.head(n_rows), site="Leeds")
    size = len(call().to_json()) / 1000
    return [f"{n_rows:,}", duration(TIMED(call)), f"{peak_memory(call):,.1f} MB", f"{size:.1f} kB"]


def at_the_coordinator(n_sites: int) -> list[str]:
    study = cohort(n_envs=n_sites, n_rows=500, size_spread=0)
    plan = plan_for(study)
    sent = [sites.summarize(plan, rows, site=str(s)) for s, rows in study.data.groupby(study.env)]
    combine = partial(sites.combine, plan, sent)
    return [f"{n_sites:,}", duration(TIMED(combine)), duration(TIMED(study.fit))]


def main() -> None:
    warnings.simplefilter("ignore", MechtestWarning)
    header = ["Rows at a site", "`summarize`", "Memory", "File"]
    print_table(header, map(at_a_site, (1000, 50_000, 500_000)))
    header = ["Sites of 500 rows", "`combine`", "`fit` on the pooled rows"]
    print_table(header, map(at_the_coordinator, (20, 200)))


if __name__ == "__main__":
    main()
