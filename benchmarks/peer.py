"""Timing the authors' package, causal-falsify 0.3.1, in an environment of its own.

    python -m venv peer && peer/bin/pip install causal-falsify==0.3.1
    python -m benchmarks.speed --peer-python peer/bin/python

MECHTEST_PEER_PYTHON does the same as the option. With neither, comparisons are skipped.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

from benchmarks.harness import pin

SKIPPED = "skipped: no causal-falsify"

_MODULES = {"MINT": "mint", "HGIC": "hgic", "TransportabilityTest": "transport"}

# Run by the peer's interpreter, which has no mechtest. The first call pays for JAX's compilation.
_SCRIPT = """
import importlib, json, pathlib, sys, time
import pandas

job = json.loads(sys.argv[1])
module = importlib.import_module("causal_falsify.algorithms." + job["module"])
test = getattr(module, job["test"])(**job["options"])
data = pandas.read_csv("rows.csv")
for _ in range(2):
    start = time.process_time()
    pvalue = test.test(data, job["covariates"], "treatment", "outcome", "env")
    seconds = time.process_time() - start
pathlib.Path("answer.json").write_text(json.dumps([seconds, float(pvalue)]))
"""


class PeerRun(NamedTuple):
    """The CPU time and the p-value of the peer's second call."""

    seconds: float
    pvalue: float


def add_option(parser: argparse.ArgumentParser) -> None:
    """Give a benchmark the option ``--peer-python``."""
    parser.add_argument(
        "--peer-python",
        default=os.environ.get("MECHTEST_PEER_PYTHON"),
        help="an interpreter that has causal-falsify 0.3.1 (default: $MECHTEST_PEER_PYTHON)",
    )


def run(
    python: str | None,
    test: Literal["MINT", "HGIC", "TransportabilityTest"],
    data: pd.DataFrame,
    *,
    covariates: Sequence[str],
    treatment: str = "A",
    outcome: str = "Y",
    env: str = "env",
    **options: Any,
) -> PeerRun | None:
    """Run one of the peer's tests on one core, or return None if there is no peer.

    ``options`` go to the test's constructor: ``binary_treatment=True``, say, or
    ``cond_indep_test="fisherz"``. The peer takes only numbers, so categories become indicators.
    """
    if not python:
        return None
    pin()
    rows = pd.get_dummies(data[list(covariates)], drop_first=True, dtype=float)
    job = {"module": _MODULES[test], "test": test, "options": options, "covariates": list(rows)}
    rows = rows.assign(
        treatment=data[treatment], outcome=data[outcome], env=pd.factorize(data[env])[0]
    )
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        command = [os.path.abspath(python), "-W", "ignore", "-c", _SCRIPT, json.dumps(job)]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return PeerRun(*json.loads(Path(folder, "answer.json").read_text()))
