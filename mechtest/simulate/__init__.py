"""Studies with a known truth, and how often a test rejects them."""

from mechtest.simulate.cohorts import cohort
from mechtest.simulate.infants import ihdp
from mechtest.simulate.paper import linear, polynomial, semi_synthetic
from mechtest.simulate.rates import RejectionRate, rejection_rate
from mechtest.simulate.studies import SimulatedStudy, SimulatedTrial
from mechtest.simulate.trials import trial

__all__ = [
    "RejectionRate",
    "SimulatedStudy",
    "SimulatedTrial",
    "cohort",
    "ihdp",
    "linear",
    "polynomial",
    "rejection_rate",
    "semi_synthetic",
    "trial",
]
