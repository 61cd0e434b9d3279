"""The package's errors and its warning."""

from collections.abc import Collection

import numpy as np


class MechtestError(ValueError):
    """Root of every error that mechtest raises about its input."""


class DataError(MechtestError):
    """The rows cannot be analysed as they are."""


class FormulaError(MechtestError):
    """A formula is malformed, or does not describe a model that can be tested."""


class UnknownColumnError(FormulaError):
    """A formula names a column that the data lacks."""


class OptionError(MechtestError):
    """An option has a bad value, or cannot be honoured for this model or method."""


class MechtestWarning(UserWarning):
    """Root of every warning. Each one is also a note in the result's summary."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse an option that is not one of its allowed names."""
    if not isinstance(value, str) or value not in choices:
        allowed = ", ".join(repr(choice) for choice in choices)
        raise OptionError(f"{name}={value!r} is not known. Choose one of {allowed}.")


def check_flag(name: str, value: object) -> bool:
    """Refuse an option that is neither True nor False."""
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name} must be True or False; got {value!r}.")
    return bool(value)
