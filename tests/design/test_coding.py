"""Formulas evaluated again: at another treatment, on several frames, and on a partition."""

import numpy as np
import pandas as pd
import pytest

from mechtest import DataError, FormulaError
from mechtest.design import Evaluator, Frame, Table, build_stack, parse_formula, read_columns


def matrix(terms):
    return np.column_stack([term.values for term in terms])


def changes(study):
    return dict(zip(study.outcome.term_names, study.unit_change, strict=True))


def test_unit_change_is_the_weighted_mean_slope(data, build, engine):
    y = "Y ~ dose*X + I(dose**2) + np.log(dose) + I(dose - dose.mean())"
    study = build(data, a="dose ~ X", y=y, weights="w", engine=engine)
    weights = data["w"] / data.groupby("site")["w"].transform("mean")
    expected = {
        "Intercept": 0,
        "dose": 1,
        "X": 0,
        "dose:X": np.average(data["X"], weights=weights),
        "I(dose ** 2)": np.average(2 * data["dose"], weights=weights),
        "np.log(dose)": np.average(1 / data["dose"], weights=weights),
        "I(dose - dose.mean())": 1,
    }
    assert changes(study) == pytest.approx(expected, rel=1e-6)


def test_unit_change_of_a_spline_stays_within_its_bounds(data, build, engine):
    study = build(data, a="dose ~ X", y="Y ~ bs(dose, df=6)", engine=engine)
    dose = study.treatment.response.values
    cubic = np.linalg.lstsq(study.outcome.matrix(), dose**3, rcond=None)[0]
    assert cubic @ study.unit_change == pytest.approx(np.mean(3 * dose**2), rel=1e-5)


@pytest.mark.parametrize(
    ("treatment", "term", "expected"),
    [
        ("B", "B", 5),
        ("C(B)", "C(B, Sum)", -2),
        ("C(B, levels=[5, 0])", "B", -5),
        ("word", "word", 1),
        ("word", "I(word == 'no')", -1),
        ("day", "day", 5),
        ("I(dose > 3)", "I(dose > 3)", 1),
        ("pd.cut(dose, [0, 3, 99])", "pd.cut(dose, [0, 3, 99])", 1),
        ("np.log(dose)", "np.log(dose)", 1),
    ],
)
def test_unit_change_in_an_interaction(treatment, term, expected, data, build, engine):
    data = data.assign(B=5 * data["A"], word=data["A"].map({0: "no", 1: "yes"}))
    data["day"] = pd.to_datetime(data["B"], unit="D")
    study = build(data, a=f"{treatment} ~ X", y=f"Y ~ {term}*age", engine=engine)
    assert study.unit_change == pytest.approx(expected * np.array([0, 1, 0, data["age"].mean()]))


@pytest.mark.parametrize(
    ("a", "y"),
    [
        ("dose ~ X", "Y ~ I(dose > 3)"),
        ("dose ~ X", "Y ~ np.floor(dose)"),
        ("age ~ X", "Y ~ I(age // 10)"),
        ("age ~ X", "Y ~ C(age)"),
        ("np.log(dose) ~ X", "Y ~ dose"),
        ("A ~ X", "Y ~ A.rank()"),
    ],
)
def test_unit_change_is_absent_where_it_is_not_defined(a, y, data, build):
    assert build(data, a=a, y=y).unit_change is None


def stack(trial, cohort, y="Y ~ A*center(X) + race", **options):
    return build_stack(
        "A ~ X", y, {"the trial": trial, "the cohort": cohort}, context={}, **options
    )


def test_stacked_frames_share_one_coding(data, engine):
    data = data.sort_values("race", ignore_index=True)
    trial = data[:60].astype({"A": bool, "race": "category"})
    cohort = data[60:].assign(X=data["X"].drop(60)).drop(columns="w")
    both = stack(
        trial,
        cohort,
        further={"groups": "I(age > 65) + race", "selection": "~ age"},
        numbers={"the trial": {"allocation": "w"}},
        engine=engine,
    )
    rows = data.drop(60)
    whole = stack(rows[:1], rows[1:], engine=engine)
    np.testing.assert_allclose(both.outcome.matrix(), whole.outcome.matrix())
    assert list(both.bounds) == [0, 60, 239]
    assert both.lost == {"the trial": {}, "the cohort": {"missing X": 1}}
    np.testing.assert_array_equal(both.numbers["the trial"]["allocation"], trial["w"])
    np.testing.assert_array_equal(both.terms("selection")[1].values, rows["age"])
    assert [len(group.levels) for group in both.categories("groups")] == [2, 3]
    for level in (0, 1):
        expected = stack(rows[:1].assign(A=level), rows[1:].assign(A=level), engine=engine)
        np.testing.assert_allclose(matrix(both.outcome_at(level)), expected.outcome.matrix())


def test_frames_that_disagree_are_named(data):
    with pytest.raises(DataError, match="'race' is not a column of the cohort"):
        stack(data, data.drop(columns="race"))
    with pytest.raises(DataError, match="numbers in the trial, but labels in the cohort"):
        stack(data, data.assign(A=data["A"].map({0: "no", 1: "yes"})))
    with pytest.raises(DataError, match="differ only in case"):
        stack(data, data.assign(race=data["race"].str.title()))
    with pytest.raises(FormulaError, match="treatment of other rows"):
        stack(data, data, y="Y ~ A.rank()").outcome_at(1)


def evaluate(data, engine, coding=None):
    frame = Frame(data)
    text = "A ~ race*center(X) + bs(age, df=5) + C(age // 30) + I(w / w.std())"
    formula = parse_formula(text, frame.names, engine=engine)
    table = Table.take(read_columns(frame, [formula]), np.arange(len(data)), frame.names)
    evaluator = Evaluator(table, engine=engine, context={}, coding=coding)
    return evaluator.model(formula), evaluator.coding


def test_a_partition_is_coded_like_the_whole(data, engine):
    whole, coding = evaluate(data, engine)
    rows = np.flatnonzero((data["race"] == "white") & (data["A"] == 1) & (data["age"] > 60))
    part, _ = evaluate(data.iloc[rows], engine, coding)
    np.testing.assert_allclose(part.matrix(), whole.matrix(rows))
    assert part.response.levels == ("0", "1")
    assert part.response.values.all()
    for ours, theirs in zip(part.variables, whole.variables, strict=True):
        np.testing.assert_array_equal(ours.values, theirs.values[rows])
    with pytest.raises(DataError, match="'asian', which is not among its levels"):
        evaluate(data.assign(race="asian"), engine, coding)
