"""The published files of covariates.

Each reader simulates one study, so that a bad file is refused before any long experiment starts.
"""

from pathlib import Path

import pandas as pd

from mechtest import simulate

TWINS_ENV = "brstate"
TWINS_COLUMNS = [
    *(TWINS_ENV, "birmon", "dfageq", "dlivord_min", "dtotord_min"),
    *("gestat10", "mager8", "meduc6", "mplbir", "nprevistq"),
]


def read_twins(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, usecols=TWINS_COLUMNS)[TWINS_COLUMNS]
    simulate.semi_synthetic(frame, TWINS_ENV)
    return frame


def read_ihdp(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path)
    simulate.ihdp(frame)
    return frame


READERS = {"twins": read_twins, "ihdp": read_ihdp}
