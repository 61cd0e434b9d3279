"""The time of each verb of a result, as a multiple of the fit's.

    python -m benchmarks.interpretation_speed

Each is timed on a new result, so nothing has been worked out before.
"""

from collections.abc import Callable
from typing import Any

from benchmarks.harness import best_time, duration, pin, print_table, ratio
from mechtest import MechanismResult
from mechtest.simulate import cohort

TARGETED = "50 × 1,000, 5"
STUDIES: dict[str, dict[str, Any]] = {
    TARGETED: {"n_envs": 50, "n_rows": 1000, "n_markers": 2},
    "the same, both binary": {
        "n_envs": 50,
        "n_rows": 1000,
        "n_markers": 2,
        "treatment": "binary",
        "outcome": "binary",
        "case_mix": 1,
    },
    "500 × 100, 3": {"n_envs": 500, "n_rows": 100},
    "50 × 1,000, 20": {"n_envs": 50, "n_rows": 1000, "n_markers": 17},
}
VERBS: dict[str, tuple[Callable[[MechanismResult], object], float | None]] = {
    "`summary()`": (lambda result: str(result.summary()), 3),
    "`power(b)`": (lambda result: result.power(0.1), 20),
    "`detectable_bias()`": (MechanismResult.detectable_bias, None),
    "`leave_one_out()`": (MechanismResult.leave_one_out, 20),
}


def measure(name: str) -> list[str]:
    # A confounded study has the slower summary, since it looks for what carries the rejection.
    study = cohort(confounded=True, size_spread=0, **STUDIES[name])
    fit = best_time(study.fit)
    return [name, duration(fit)] + [
        ratio(
            best_time(verb, setup=study.fit, repeats=3, budget=1) / fit,
            most=most if name == TARGETED else None,
        )
        for verb, most in VERBS.values()
    ]


if __name__ == "__main__":
    pin()
    print_table(["Environments × rows, covariates", "Fit", *VERBS], map(measure, STUDIES))
