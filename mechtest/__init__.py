"""Test an observational study for hidden confounding."""

from mechtest import simulate
from mechtest.errors import DataError, FormulaError, MechtestError, MechtestWarning, OptionError

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "FormulaError",
    "MechtestError",
    "MechtestWarning",
    "OptionError",
    "simulate",
]
