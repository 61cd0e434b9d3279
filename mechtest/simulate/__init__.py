"""Studies with a known truth, and how often a test rejects them."""

from mechtest.simulate.cohorts import cohort
from mechtest.simulate.environments import hospitals, over_time, panel, state_years
from mechtest.simulate.infants import ihdp
from mechtest.simulate.paper import linear, polynomial, semi_synthetic
from mechtest.simulate.rates import RejectionRate, rejection_rate
from mechtest.simulate.records import biomarker, claims, skewed_outcome, tiny_sites
from mechtest.simulate.studies import SimulatedStudy, SimulatedTrial
from mechtest.simulate.trials import trial

__all__ = [
    "RejectionRate",
    "SimulatedStudy",
    "SimulatedTrial",
    "biomarker",
    "claims",
    "cohort",
    "hospitals",
    "ihdp",
    "linear",
    "over_time",
    "panel",
    "polynomial",
    "rejection_rate",
    "semi_synthetic",
    "skewed_outcome",
    "state_years",
    "tiny_sites",
    "trial",
]
