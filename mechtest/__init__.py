"""Test an observational study for hidden confounding."""

import importlib
from typing import TYPE_CHECKING

from mechtest import simulate
from mechtest.comparison import Comparison, compare
from mechtest.conditional import HgicResult, TransportabilityResult, hgic, transportability
from mechtest.errors import DataError, FormulaError, MechtestError, MechtestWarning, OptionError
from mechtest.mechanism.estimates import from_estimates
from mechtest.mechanism.fit import fit
from mechtest.mechanism.interpret.bias import Bias
from mechtest.mechanism.models import from_models
from mechtest.mechanism.results import MechanismResult
from mechtest.trial import ExtrapolationResult, TrialResult, against_trial, extrapolate
from mechtest.version import __version__

if TYPE_CHECKING:
    from mechtest import sites

__all__ = [
    "Bias",
    "Comparison",
    "DataError",
    "ExtrapolationResult",
    "FormulaError",
    "HgicResult",
    "MechanismResult",
    "MechtestError",
    "MechtestWarning",
    "OptionError",
    "TransportabilityResult",
    "TrialResult",
    "__version__",
    "against_trial",
    "compare",
    "extrapolate",
    "fit",
    "from_estimates",
    "from_models",
    "hgic",
    "simulate",
    "sites",
    "transportability",
]


def __getattr__(name: str) -> object:
    # Only a federated run needs pydantic, so `sites` is imported on first use.
    if name == "sites":
        return importlib.import_module("mechtest.sites")
    raise AttributeError(f"module 'mechtest' has no attribute {name!r}")
