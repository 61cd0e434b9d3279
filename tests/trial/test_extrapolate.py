"""Extrapolation, against hand calculation and known truths."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm

from mechtest import DataError, MechtestWarning, OptionError, extrapolate, simulate

TABLE = pd.DataFrame(
    [
        ("trial", "adults", 1.0, 0.3),
        ("a", "adults", 1.1, 0.4),
        ("a", "children", 2.0, 0.2),
        ("b", "adults", 0.8, 0.4),
        ("b", "children", 3.0, 0.3),
        ("c", "adults", 4.0, 0.4),
        ("c", "children", 6.0, 0.1),
    ],
    columns=["study", "group", "estimate", "se"],
)


@pytest.fixture(scope="module")
def made():
    return simulate.trial(bias=[0, 0, 2], restricted=True, n_observational=1200, rng=1)


def on(made, **options):
    options = {"trial": made.trial, "studies": made.studies, "groups": "group", **options}
    return extrapolate(made.formula_a, made.formula_y, **options)


def dersimonian_laird(values, errors):
    weights = 1 / errors**2
    q = weights @ (values - np.average(values, weights=weights)) ** 2
    between = max(0, (q - len(values) + 1) / (weights.sum() - weights @ weights / weights.sum()))
    weights = 1 / (errors**2 + between)
    return (
        np.average(values, weights=weights) + norm.ppf([0.5, 0.025, 0.975]) / weights.sum() ** 0.5
    )


def test_envelopes_by_hand():
    result, wide, usual = extrapolate(estimates=TABLE), norm.ppf(1 - 0.05 / 4), norm.ppf(0.975)
    np.testing.assert_allclose(result.tests["z"], [0.2, -0.4, 6])
    assert (result.kept, result.rejected, result.status) == (["a", "b"], ["c"], "ok")
    np.testing.assert_allclose(result.intervals, [[np.nan, 2 - 0.2 * wide, 3 + 0.3 * wide]])
    simple = extrapolate(estimates=TABLE, method="simple").intervals
    np.testing.assert_allclose(simple, [[np.nan, 2 - 0.2 * usual, 6 + 0.1 * usual]])


@pytest.mark.parametrize("values", [[2.0, 3.0, 6.0], [2.0, 2.01, 2.02]])
@pytest.mark.parametrize(("method", "count"), [("meta", 3), ("exocs", 2)])
def test_meta_analysis_by_hand_with_and_without_heterogeneity(values, method, count):
    table = TABLE.copy()
    table.loc[table["group"] == "children", "estimate"] = values
    expected = dersimonian_laird(np.array(values[:count]), np.array([0.2, 0.3, 0.1][:count]))
    np.testing.assert_allclose(extrapolate(estimates=table, method=method).intervals, [expected])


def test_one_study_is_its_own_meta_analysis():
    result = extrapolate(estimates=TABLE[:3], method="exocs")
    np.testing.assert_allclose(result.intervals, [2 + 0.2 * norm.ppf([0.5, 0.025, 0.975])])


@pytest.mark.parametrize(("nudge", "kept"), [(-1e-3, ["a"]), (1e-3, [])])
@pytest.mark.filterwarnings("ignore::mechtest.MechtestWarning")
def test_the_screen_spends_half_of_alpha_over_the_covered_groups(nudge, kept):
    gap = 0.5 * norm.ppf(1 - 0.05 / 8) + nudge
    older = [("trial", "old", 0.0, 0.3), ("a", "old", gap, 0.4)]
    table = pd.concat([TABLE[:3], pd.DataFrame(older, columns=TABLE.columns)])
    assert extrapolate(estimates=table).kept == kept


@pytest.mark.parametrize("method", ["expcs", "exocs", "simple", "meta"])
def test_no_interval_if_every_study_is_rejected(method):
    with pytest.warns(MechtestWarning, match="Every study"):
        result = extrapolate(estimates=TABLE.query("study in ['trial', 'c']"), method=method)
    assert result.status == "all rejected"
    assert result.intervals.isna().all(axis=None)
    assert "No interval is given" in result.describe()
    assert "Every study was rejected" in str(result.summary())
    labels = result.plot(ax=Figure().subplots()).get_yticklabels()
    assert labels[-1].get_text().endswith("no interval")


def test_rows_give_intervals_that_cover_the_truth(made):
    result = on(made, studies=dict(zip("abc", made.studies, strict=True)))
    assert result.rejected == ["c"]
    intervals = result.intervals
    assert sorted(intervals.index) == ["high X1, X5=0", "low X1, X5=0"]
    assert made.effects[intervals.index].between(intervals["low"], intervals["high"]).all()
    assert (intervals["high"] - intervals["low"] < 1.2).all()
    again = extrapolate(estimates=result.estimates).intervals
    np.testing.assert_allclose(again, intervals, atol=0.01)


def test_reports(made):
    result = pickle.loads(pickle.dumps(on(made).remove_data()))
    text = result.summary().as_text()
    assert max(map(len, text.splitlines())) <= 80
    assert "2 of 3 passed" in text
    assert json.loads(result.to_json())["intervals"]["index"] == result.tidy()["group"].tolist()
    assert made.trial["Y"].to_numpy()[0].tobytes() not in pickle.dumps(result)
    for group, last in (("low X1, X5=0", "ExPCS"), ("low X1, X5=1", "trial")):
        labels = result.plot(group, ax=Figure().subplots()).get_yticklabels()
        assert [label.get_text() for label in labels] == [group, "1", "2", "3 (rejected)", last]


def test_a_trial_that_covers_every_group_leaves_only_the_screen():
    result = extrapolate(estimates=TABLE.query("group == 'adults'"))
    assert result.intervals.empty
    assert result.rejected == ["c"]
    assert "none was extrapolated" in result.describe()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(columns="se"), "lacks 'std_error'"),
        (TABLE[1:], "rows for the trial"),
        (TABLE[:-1], "'c' and group 'children' have no estimate"),
        (pd.concat([TABLE, TABLE[2:3]]), "more than one row"),
        (TABLE.assign(se=0.0), "above zero"),
        (TABLE.assign(estimate="1,5"), "must be numbers"),
        (TABLE.assign(study=TABLE["study"].mask(TABLE.index == 2)), "'study' is missing"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(DataError, match=message):
        extrapolate(estimates=table)


def test_bad_rows_and_options(made):
    first, second = made.studies[:2]
    with pytest.raises(DataError, match=r"X5=0' has no rows with A = 0 in study 2"):
        on(made, studies=[first, second.query("X5 == 1")])
    with pytest.raises(DataError, match="not a column of study 2"):
        on(made, studies=[first, second.drop(columns="X4")])
    with pytest.raises(DataError, match="needs both arms"):
        on(made, studies=[first.query("A == 0")])
    with pytest.raises(OptionError, match="list of data frames"):
        on(made, studies=first)
    with pytest.raises(OptionError, match="either estimates"):
        on(made, estimates=TABLE)
    with pytest.raises(OptionError, match="estimates="):
        extrapolate(TABLE)


@pytest.mark.parametrize("option", [{"flexible": False}, {"engine": "patsy"}])
def test_options_of_the_models_are_refused_with_a_table(option):
    with pytest.raises(OptionError, match="no model is fitted"):
        extrapolate(estimates=TABLE, **option)


def test_no_other_study_may_be_called_the_trial():
    with pytest.raises(OptionError, match="another name"):
        extrapolate(estimates=TABLE.query("group == 'adults'"), trial="a")
