"""How far the trial and the observational study are about the same people."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mechtest.arrays import Bools, Floats
from mechtest.errors import DataError
from mechtest.trial.sample import Sample, covariate_columns
from mechtest.trial.signal import Comparison

STUDIES = ("trial", "observational")

_MIN_SHARED_ROWS = 2
# A row is isolated where the other study is a tenth as well represented as it is overall.
_SPARSE = 0.1
_POOR_SHARE = 0.1


def assess(
    sample: Sample, selection: Floats, propensity: Floats | None, among: Bools, title: str
) -> Floats:
    """For each study and arm, the share of people whose kind is rare in the other study.

    Studies, or observational arms, that the covariates tell apart perfectly are refused.
    """
    trial, observational = sample.in_trial & among, ~sample.in_trial & among
    shared = _in_common_range(selection, trial, observational)
    if _too_few(shared, selection, trial, observational):
        raise DataError(
            f"There is no overlap between the trial and {title}: the covariates tell who is in "
            f"which{_most_different(sample, trial, observational)}. Check that each has the same "
            "units and labels in both, and leave out any that only mark the study. Small studies "
            "may need fewer terms."
        )
    check_arms(sample, propensity, among & shared, f"{title} among people like the trial's")
    return _isolated_shares(sample, selection, propensity, among)


def check_arms(sample: Sample, propensity: Floats | None, among: Bools, where: str) -> None:
    """Refuse rows of which none has a chance of treatment that is found in both arms."""
    if propensity is None:
        return
    arms = sample.cells()[1]
    shared = _in_common_range(propensity, *arms)
    if _too_few(shared, propensity, *arms) or not (arms & among & shared).any(axis=1).all():
        raise DataError(
            f"There is no overlap between the arms of {where}: the covariates tell who was "
            f"treated{_most_different(sample, *arms)}. Leave out any that follow from the "
            "treatment."
        )


def _in_common_range(score: Floats, first: Bools, second: Bools) -> Bools:
    low = max(score[first].min(), score[second].min())
    high = min(score[first].max(), score[second].max())
    return (score >= low * (1 - 1e-9)) & (score <= high * (1 + 1e-9))


def _too_few(shared: Bools, chance: Floats, first: Bools, second: Bools) -> bool:
    # A penalised fit blurs a sharp boundary, but then mixes the sides over less than one logit,
    # which is the span that Σp(1 − p) rows take up.
    counts = np.count_nonzero(shared & np.array([first, second]), axis=1)
    blur = np.sum(chance * (1 - chance), where=first | second)
    return bool(counts.min() < _MIN_SHARED_ROWS or counts.sum() < blur)


def _most_different(sample: Sample, first: Bools, second: Bools) -> str:
    differences = {}
    for variable in sample.covariates:
        columns = covariate_columns(variable, variable.values)
        one, other = columns[first], columns[second]
        spread = np.sqrt(one.var(axis=0) + other.var(axis=0) + 1e-12)
        differences[variable.name] = np.max(abs(one.mean(axis=0) - other.mean(axis=0)) / spread)
    return f", {max(differences, key=differences.__getitem__)!r} above all" if differences else ""


def _isolated_shares(
    sample: Sample, selection: Floats, propensity: Floats | None, among: Bools
) -> Floats:
    cells = sample.cells() & among
    trial_size = np.count_nonzero(cells[0])
    shares = np.empty(cells.shape[:2])
    for k, arm in enumerate(sample.arms):
        chance = 1.0 if propensity is None else propensity if arm else 1 - propensity
        counterparts = (1 - selection) * chance / selection * trial_size / cells[1, k].sum()
        shares[0, k] = np.mean(counterparts[cells[0].any(axis=0)] < _SPARSE)
        shares[1, k] = np.mean(counterparts[cells[1, k]] > 1 / _SPARSE)
    return shares


def is_poor(shares: Floats) -> bool:
    """Whether much of the trial lies where an arm of the observational study is thin."""
    return bool(shares[0].max() > _POOR_SHARE)


def weighting_note(table: pd.DataFrame) -> str:
    """What poor overlap costs the default test, from its `overlap_table`.

    Weights follow the number of counterparts and not their share, so a study that is large
    enough has plenty even for isolated people.
    """
    trial = table.loc["trial"]
    return (
        f"{_poor(trial['isolated'].max())} The test gives less weight to people with fewer "
        f"counterparts, which leaves {trial['effective'].round().sum():,.0f} effective rows of the "
        f"trial's {trial['rows'].sum():,}. It says nothing about those who have none."
    )


def extrapolation_note(shares: Floats) -> str:
    """What poor overlap means for a method that does not weight by it."""
    return (
        f"{_poor(shares[0].max())} This method extrapolates to them, and can then reject a valid "
        "study too often. The default method of against_trial does not."
    )


def _poor(share: float) -> str:
    return f"Overlap is poor: {share:.0%} of the trial are of kinds rare in an observational arm."


def overlap_table(
    sample: Sample, comparison: Comparison, shares: Floats, arm_labels: tuple[str, ...]
) -> pd.DataFrame:
    """Rows, effective rows after overlap weighting, and isolated shares, by study and arm."""
    cells = sample.cells().reshape(-1, len(sample.arm))
    weights = [comparison.contribution[cell] for cell in cells]
    return pd.DataFrame(
        {
            "rows": cells.sum(axis=1),
            "effective": [w.sum() ** 2 / (w @ w) for w in weights],
            "isolated": shares.ravel(),
        },
        index=pd.MultiIndex.from_product([STUDIES, arm_labels], names=["study", "arm"]),
    )
