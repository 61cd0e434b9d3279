"""Input that cannot be analysed gets an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

from mechtest import DataError, FormulaError, OptionError


@pytest.mark.parametrize(
    ("role", "change", "message"),
    [
        ("trial", lambda f: f.drop(columns="X2"), "'X2' is not a column of the trial"),
        ("observational", lambda f: f.drop(columns="A"), "not a column of the observational"),
        ("trial", lambda f: f[:0], "no rows in the trial"),
        ("trial", lambda f: f.query("A == 0"), "no usable rows with A = 1 in the trial"),
        ("observational", lambda f: f.query("A == 1"), "no controls in the observational"),
        ("trial", lambda f: f.assign(A=f["A"] + 1), "same two values"),
        ("trial", lambda f: f.assign(A=f["X1"]), "same two values"),
        ("trial", lambda f: f.assign(X5=f["X5"].map({0: "f", 1: "m"})), "'X5' holds labels"),
        ("trial", lambda f: f.assign(X3=f["X3"] + 50), "no overlap between the trial.*'X3'"),
        ("observational", lambda f: f.assign(A=1 * (f["X4"] > 0)), "between the arms.*'X4'"),
        ("observational", lambda f: f.assign(X1=np.nan), "'X1' is missing"),
        ("trial", lambda f: f.assign(X1=f["X1"].shift(fill_value=999999)), "'X1' runs from"),
        ("observational", lambda f: f.assign(Y=f["Y"].shift(fill_value=-99999)), "'Y' runs from"),
        ("observational", lambda f: f.assign(Y=0.0), "only ever 0 in the observational"),
        ("trial", lambda f: f.assign(Y=1 * (f["Y"] > 0)), "only ever 0 and 1 in the trial"),
    ],
)
def test_bad_frames(run, study, role, change, message):
    with pytest.raises(DataError, match=message):
        run(**{role: change(getattr(study, role))})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "mmd"}, OptionError, "'mmr'"),
        ({"method": "gate"}, OptionError, "needs groups"),
        ({"method": "ate", "n_resamples": 99}, OptionError, "takes no draws"),
        ({"n_resamples": 20}, OptionError, "at least 59"),
        ({"flexible": "no"}, OptionError, "True or False"),
        ({"flexible": np.ones(2)}, OptionError, "True or False"),
        ({"allocation": 50}, DataError, "between 0 and 1"),
        ({"allocation": 0.2}, DataError, "20% of the trial"),
        ({"allocation": "chance"}, DataError, "not a column of the trial"),
        ({"groups": "X1"}, DataError, "limit is 100"),
        ({"groups": np.zeros(800)}, OptionError, "name of a column"),
        ({"groups": "grup"}, FormulaError, "Did you mean 'group'"),
        ({"groups": "I(X1 > 3.1)"}, DataError, "group 'True' has no rows"),
        ({"groups": "I(Y > 0)"}, FormulaError, "before treatment"),
        ({"selection": "X1 + A"}, FormulaError, "before treatment"),
        ({"formula_a": "Y ~ A + X1", "formula_y": "A ~ X1"}, FormulaError, "swapped"),
        ({"formula_a": "A ~ X1 + Y"}, FormulaError, "outcome 'Y' is in the treatment"),
    ],
)
def test_bad_options(run, options, error, message):
    with pytest.raises(error, match=message):
        run(**options)


def test_a_column_that_marks_the_study_leaves_no_overlap(run, study):
    frames = {"trial": study.trial.assign(at="a"), "observational": study.studies[0].assign(at="b")}
    with pytest.raises(DataError, match=r"no overlap.*'at' above all"):
        run("A ~ X1 + at", **frames)


def test_mmr_refuses_too_many_pairs(run, study):
    with pytest.raises(OptionError, match="at most 50,000"):
        run(observational=pd.concat([study.observational] * 90), method="mmr")
