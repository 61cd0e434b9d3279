"""Size and power of `from_estimates`, on a Cox model fitted in each environment.

python -m benchmarks.survival --reps 1000
"""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.regression.linear_model import OLS

import mechtest
from benchmarks.harness import print_table
from mechtest import simulate


def cox_result(*, rng: int, n_envs: int = 25, n_rows: int = 150, **options: Any) -> Any:
    """The test on a cohort in which 16 mmHg of blood pressure is one unit of log hazard."""
    study = simulate.cohort(n_envs=n_envs, n_rows=n_rows, size_spread=0.2, rng=rng, **options)
    data, random = study.data, np.random.default_rng([rng, 1])
    data = data.assign(male=pd.factorize(data.sex, sort=True)[0], Intercept=1.0)
    death = random.exponential(np.exp(-(data.sbp - data.sbp.mean()) / 16))
    censoring = random.exponential(2, len(data))
    data = data.assign(time=np.minimum(death, censoring), died=death < censoring)
    treatment, outcome, covariates = {}, {}, ["age", "male", "bmi"]
    for state, rows in data.groupby("state", observed=True):
        treatment[state] = OLS(rows.dose, rows[["Intercept", *covariates]]).fit()
        outcome[state] = PHReg(rows.time, rows[["dose", *covariates]], status=rows.died).fit()
    return mechtest.from_estimates(treatment, outcome, n_resamples=399, rng=rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=1000, help="for size; power takes a quarter")
    reps = parser.parse_args().reps
    warnings.simplefilter("ignore", mechtest.MechtestWarning)
    rows = (
        [label, n, f"{np.mean([cox_result(confounded=c, rng=i).falsified for i in range(n)]):.3f}"]
        for label, c, n in [("Size", False, reps), ("Power", True, reps // 4)]
    )
    print_table(["", "Studies", "Rejected at 5%"], rows)


if __name__ == "__main__":
    main()
