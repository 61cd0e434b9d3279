"""Observational studies against a randomised trial: falsification, and then extrapolation."""

from mechtest.trial.against import against_trial
from mechtest.trial.extrapolation import extrapolate
from mechtest.trial.extrapolation_results import ExtrapolationResult
from mechtest.trial.results import TrialResult

__all__ = ["ExtrapolationResult", "TrialResult", "against_trial", "extrapolate"]
