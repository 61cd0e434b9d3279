"""Summaries, plots and saved forms of a test against a trial."""

import io
import json
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure

from mechtest import MechtestError, OptionError
from mechtest.report.document import number

AWKWARD = "<b>age</b> & 5%_$x$ | y"


def new_axes():
    return Figure(layout="constrained").subplots()


@pytest.mark.parametrize("method", ["adaptive", "mmr", "mmr-absolute", "ate", "gate"])
def test_every_report_states_the_findings(run, method):
    result = run(method=method, groups=["X5", "I(X1 > 0)"])
    text, gap = result.summary().as_text(), result.effects.loc["gap"]
    assert max(map(len, text.splitlines())) <= 80
    for report in (" ".join(text.split()), result.describe()):
        assert "confounding" in report and "failure to transport" in report
        assert all(number(value) in report for value in (*result.effects["estimate"], gap["low"]))
    assert "X5=1, I(X1 > 0)=True" in text
    assert "Overlap" in text
    assert json.loads(result.to_json())["pvalue"] == result.pvalue
    assert result.tidy()["term"].tolist() == ["trial", "observational", *["gap"] * 5]


def test_without_groups_each_covariate_is_split(result, study):
    assert len(result.subgroups) == 10
    assert result.subgroups["pvalue"].idxmin().startswith("X3")
    assert result.overlap.loc["trial", "rows"].tolist() == np.bincount(study.trial["A"]).tolist()


def test_without_covariates_there_is_only_the_average(run):
    result = run("A ~ 1", "Y ~ A")
    assert result.tests.index.tolist() == ["average"]
    assert "subgroup" not in result.summary().as_text()
    assert [label.get_text() for label in result.plot(ax=new_axes()).get_yticklabels()] == ["all"]


def test_a_pickle_holds_no_row_after_remove_data(run, study):
    result = pickle.loads(pickle.dumps(run()))
    assert len(result.witness("X3")) > 20
    a_value, text = study.trial["Y"].to_numpy()[0].tobytes(), str(result.summary())
    assert a_value in pickle.dumps(result)
    assert result.remove_data() is result
    saved = pickle.dumps(result)
    assert a_value not in saved
    assert len(saved) < 20_000
    assert str(pickle.loads(saved).summary()) == text
    with pytest.raises(MechtestError, match="remove_data"):
        result.witness("X3")


def test_the_default_plot_finds_the_covariate_and_pays_for_the_search(result):
    ax = result.plot(ax=new_axes())
    assert ax.get_xlabel() == "X3"
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.witness("X3")["gap"])
    assert (
        ax.collections[0].get_paths()[0].vertices[:, 1].max() > result.witness("X3")["high"].max()
    )


def test_names_stay_text(run, study):
    frames = {
        role: getattr(study, role).rename(columns={"X3": AWKWARD})
        for role in ("trial", "observational")
    }
    result = run(f"A ~ `{AWKWARD}`", f"Y ~ `{AWKWARD}` + group", method="mmr-absolute", **frames)
    assert "<b>" not in result.summary().as_html()
    assert r"5\%" in result.summary().as_latex()
    for covariate in (AWKWARD, "group"):
        for kind in ("witness", "subgroups", "mmr"):
            result.plot(covariate, kind=kind, ax=new_axes()).figure.savefig(io.BytesIO())
    assert r"\$x\$" in result.plot(AWKWARD, ax=new_axes()).get_xlabel()


def test_unknown_requests_are_refused(result):
    with pytest.raises(OptionError, match="Did you mean 'X3'"):
        result.witness("x3")
    with pytest.raises(OptionError, match="needs a result of method='mmr'"):
        result.plot(kind="mmr")
