"""Who is in a simulated cohort, before anyone is treated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from mechtest.arrays import Floats, Ints

_FEWEST_ROWS = 10
_WITHIN_CLINIC_CORRELATION = 0.4


@dataclass(frozen=True, eq=False)
class People:
    """The sampled rows.

    ``design`` is a constant and the covariates, on a scale of about one SD. ``chance_a`` and
    ``chance_y`` are the standard normal draws that decide each row's treatment and outcome.
    """

    data: pd.DataFrame
    state: Ints
    design: Floats
    frailty: Floats
    chance_a: Floats
    chance_y: Floats


def draw_people(
    rng: np.random.Generator,
    *,
    n_envs: int,
    n_rows: int,
    size_spread: float,
    n_markers: int,
    case_mix: float,
    survey: bool,
    cluster_size: int,
) -> People:
    """Draw a population, and from it the sample. The options are those of `cohort`."""
    sizes = np.rint(n_rows * rng.lognormal(0, size_spread, n_envs)).astype(int)
    sizes = np.maximum(sizes, min(n_rows, _FEWEST_ROWS)) * (2 if survey else 1)
    state = np.repeat(np.arange(n_envs), sizes)
    total = len(state)
    opens_clinic = (np.arange(total) - (sizes.cumsum() - sizes)[state]) % cluster_size == 0
    clinic = opens_clinic.cumsum() - 1

    def person() -> Floats:
        """A standard normal draw for each row, correlated within a clinic."""
        common, own = rng.normal(size=clinic[-1] + 1), rng.normal(size=total)
        share = _WITHIN_CLINIC_CORRELATION
        return np.sqrt(share) * common[clinic] + np.sqrt(1 - share) * own

    age = np.rint(rng.normal(58, 4, n_envs)[state] + 11 * person()).clip(18, 99).astype(int)
    female = rng.random(total) < rng.uniform(0.4, 0.6, n_envs)[state]
    bmi = np.round(rng.normal(27.5, 1.2, n_envs)[state] * np.exp(0.15 * person()), 1)
    markers = rng.normal(size=(total, n_markers))
    frailty = case_mix * rng.normal(size=n_envs)[state] + person()
    chance_a, chance_y = person(), person()

    labels = np.array([f"S{s:0{len(str(n_envs))}}" for s in range(1, n_envs + 1)])
    data = pd.DataFrame(
        {
            "state": labels[state],
            "age": age,
            "sex": np.where(female, "female", "male"),
            "bmi": bmi,
            **{f"marker{j}": marker for j, marker in enumerate(markers.T, start=1)},
        }
    )
    design = np.column_stack(
        [np.ones(total), (age - 58) / 11, female - 0.5, (bmi - 28) / 4.5, markers]
    )
    if cluster_size > 1:
        data["clinic"] = clinic + 1
    kept = np.ones(total, bool)
    if survey:
        # Sampling on both chances ties treatment to outcome, as a confounder would, for any
        # analysis that ignores the weights.
        sampled = 0.15 + 0.7 * expit(1.5 * chance_a * chance_y + 0.5 * design[:, 1])
        data["weight"] = 100 / sampled
        kept = rng.random(total) < sampled
    arrays = (design, frailty, chance_a, chance_y)
    return People(
        data[kept].reset_index(drop=True), state[kept], *(array[kept] for array in arrays)
    )
