"""Names and transformations of columns that several generators use."""

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.errors import DataError


def numbered(stem: str, count: int) -> list[str]:
    """The names X1, X2, ... for the stem X."""
    return [f"{stem}{position}" for position in range(1, count + 1)]


def skew(normal: Floats) -> Floats:
    """Standard normal draws as log-normal ones, still with mean 0 and variance 1."""
    return (np.exp(normal) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))


def standardised(covariates: pd.DataFrame) -> pd.DataFrame:
    """Each column with mean 0 and SD 1, after its mean has replaced missing values."""
    for name, column in covariates.items():
        if not pd.api.types.is_numeric_dtype(column):
            raise DataError(f"The covariate {name!r} is not numeric. Code it or leave it out.")
        if column.nunique() < 2 or np.isinf(column).any():
            raise DataError(f"The covariate {name!r} must vary and be finite. Leave it out.")
    numbers = covariates.astype(float)
    centred = (numbers - numbers.mean()).fillna(0)
    return centred / centred.std(ddof=0)
