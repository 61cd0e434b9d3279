import dataclasses
import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from mechtest import MechtestWarning
from mechtest.report import progress, record
from mechtest.report.document import Fields, Report
from mechtest.report.result import TestResult, row_fields, warn


class Toy(TestResult):
    def tidy(self):
        return pd.DataFrame({"low": [-np.inf, np.nan]}, index=["a", "b"])

    def _report(self):
        return Report("Toy", [Fields(row_fields(self.nobs, self.lost))])


@pytest.fixture
def toy():
    lost = {"missing age": np.int64(2), "zero weight": 0, "missing sex": 1200}
    return Toy(
        method="toy",
        statistic=2.5,
        pvalue=0.05,
        alpha=0.05,
        nobs=9,
        null_distribution=np.ones(3),
        lost=lost,
    )


def test_a_pvalue_at_alpha_falsifies(toy):
    assert repr(toy) == "<Toy toy: statistic 2.50, p-value 0.0500, falsified>"
    assert dataclasses.replace(toy, pvalue=0.0501).falsified is False


def test_it_is_frozen_and_its_draws_stay_so_in_a_pickle(toy):
    with pytest.raises(dataclasses.FrozenInstanceError):
        toy.pvalue = 1
    for result in toy, pickle.loads(pickle.dumps(toy)):
        with pytest.raises(ValueError, match="read-only"):
            result.null_distribution[0] = 0


def test_lost_rows_are_counted_by_cause(toy):
    assert toy.summary().tables[0].data == [
        ["Rows used", "9"],
        ["Rows lost", "1,202"],
        ["Lost because", "missing sex (1,200) and missing age (2)"],
    ]
    assert toy._repr_html_() == toy.summary().as_html()


def test_json_is_strict(toy, tmp_path):
    written = toy.to_json(tmp_path / "toy.json")
    saved = json.loads((tmp_path / "toy.json").read_text(), parse_constant=pytest.fail)
    assert saved == json.loads(written)
    assert (saved["format"], saved["format_version"], saved["falsified"]) == (
        "mechtest.Toy",
        1,
        True,
    )
    assert saved["tidy"] == {
        "index": ["a", "b"],
        "columns": ["low"],
        "data": [["-Infinity"], [None]],
    }


def test_json_takes_any_label():
    labels = [pd.Timestamp("2020-01-02"), pd.Interval(0, 1), ("a", np.int8(1)), pd.NA]
    saved = json.loads(record.dumps("x", {"by": pd.Series(range(4), index=labels)}))
    assert saved["by"]["index"] == ["2020-01-02 00:00:00", "(0, 1]", ["a", 1], None]


def test_a_warning_points_past_the_package():
    inside = {"__name__": "mechtest.deep", "warn": warn}
    exec("def inner(): return warn('Careful.')\ndef outer(): return inner()", inside)
    with pytest.warns(MechtestWarning, match="Careful") as caught:
        assert inside["outer"]() == "Careful."
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("terminal", "delay", "option", "shown"),
    [
        (False, 0, None, False),
        (True, 0, None, True),
        (True, 60, None, False),
        (True, 0, False, False),
        (False, 60, True, True),
    ],
)
def test_when_progress_is_shown(terminal, delay, option, shown, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    assert list(progress.track(range(3), label="Work", progress=option)) == [0, 1, 2]
    assert ("Work" in capsys.readouterr().err) == shown


def test_slow_imports_wait_until_they_are_needed():
    code = (
        "import sys, mechtest.report.result, mechtest.report.plotting, mechtest.simulate;"
        "print({'matplotlib', 'statsmodels.api', 'statsmodels.iolib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
