"""Formulas evaluated again: at another treatment, on several frames, and on a partition."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import mechtest
from mechtest import DataError, FormulaError, OptionError

pytestmark = pytest.mark.filterwarnings("ignore::mechtest.MechtestWarning")


def common_coefficients(data, terms, covariate, weights=1.0):
    """Y's coefficients on some terms, where each site has its own line in a covariate."""
    sites = pd.get_dummies(data["site"]).to_numpy(float)
    design = np.column_stack([*terms, sites, sites * data[[covariate]].to_numpy()])
    root = np.sqrt(np.broadcast_to(weights, len(data)))
    return np.linalg.lstsq(design * root[:, None], data["Y"] * root, rcond=None)[0][: len(terms)]


def test_the_usual_effect_is_the_weighted_mean_slope(data, fit, engine):
    dose, x = data["dose"], data["X"]
    terms, slopes = [dose, dose * x, dose**2, np.log(dose)], [dose**0, x, 2 * dose, 1 / dose]
    data["Y"] += sum(terms)
    weights = data["w"] / data.groupby("site")["w"].transform("mean")
    expected = common_coefficients(data, terms, "X", weights) @ np.average(slopes, 1, weights)
    # The mean must stay where it is while each dose moves.
    for line in ("dose", "I(dose - dose.mean())"):
        y = f"Y ~ {line} + X + dose:X + I(dose**2) + np.log(dose)"
        result = fit(data, a="dose ~ X", y=y, weights="w", engine=engine)
        assert result.bias().usual == pytest.approx(expected, rel=1e-6)


def test_the_slope_of_a_spline_stays_within_its_bounds(data, fit, engine):
    data["Y"] = data["dose"] ** 3 + 1e-3 * data["Y"]
    result = fit(data, a="dose ~ X", y="Y ~ bs(dose, df=6)", engine=engine)
    assert result.bias().usual == pytest.approx(np.mean(3 * data["dose"] ** 2), rel=1e-5)


@pytest.mark.parametrize(
    ("treatment", "term", "change", "modelled"),
    [
        ("B", "B", 5, "A"),
        ("C(B)", "C(B, Sum)", -2, "A"),
        ("C(B, levels=[5, 0])", "B", -5, "1 - A"),
        ("word", "word", 1, "A"),
        ("word", "I(word == 'no')", -1, "A"),
        ("day", "day", 5, "A"),
        ("I(dose > 3)", "I(dose > 3)", 1, "dose > 3"),
        ("pd.cut(dose, [0, 3, 99])", "pd.cut(dose, [0, 3, 99])", 1, "dose > 3"),
        ("np.log(dose)", "np.log(dose)", 1, "log(dose)"),
    ],
)
def test_the_usual_effect_in_an_interaction(
    treatment, term, change, modelled, data, fit, least_squares, engine
):
    """One unit of the ``modelled`` treatment moves the term's column by ``change``."""
    data = data.assign(B=5 * data["A"], word=data["A"].map({0: "no", 1: "yes"}))
    data["day"] = pd.to_datetime(data["B"], unit="D")
    result = fit(data, a=f"{treatment} ~ X", y=f"Y ~ {term}*age", engine=engine)
    a, age = data.eval(modelled).astype(float), data["age"]
    expected = common_coefficients(data, [a, a * age], "age") @ [1, age.mean()]
    assert result.bias().usual == pytest.approx(expected)
    plain = least_squares(data["Y"], np.column_stack([a**0, a, age, a * age]), data["site"])
    np.testing.assert_allclose(change * result.params_y.iloc[:, [1, 3]], plain[:, [1, 3]])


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
def test_there_is_no_usual_effect_where_a_slope_is_not_defined(a, y, large, fit):
    # A term of the treatment's own does not make up for one that has no slope.
    for formula_y in (y, f"{y} + {a.partition(' ~')[0]}"):
        result = fit(large, a=a, y=formula_y)
        with pytest.raises(OptionError, match="no slope"):
            result.bias()


def against(trial, cohort, y="Y ~ A*center(X) + race", a="A ~ X", **options):
    return mechtest.against_trial(
        a, y, trial=trial, observational=cohort, flexible=False, n_resamples=59, **options
    )


def assert_same_effects(actual, expected):
    np.testing.assert_allclose(actual.effects, expected.effects, rtol=1e-6)


def test_a_trial_and_a_cohort_share_one_coding(data, engine):
    data = data.sort_values("race", ignore_index=True).assign(chance=data["w"] / 3)
    trial = data[:60].astype({"A": bool, "race": "category"})
    cohort = data[60:].assign(X=data["X"].drop(60)).drop(columns="chance")
    both = against(trial, cohort, allocation="chance", engine=engine)
    assert list(both.overlap["rows"].groupby(level=0, sort=False).sum()) == [60, 179]
    assert both.lost == {"missing X in the observational study": 1}

    rows = data.drop(60)
    clean = {"trial": rows[:60], "cohort": rows[60:], "engine": engine}
    chance = trial["chance"].to_numpy()
    assert both.statistic == pytest.approx(against(**clean, allocation=chance).statistic)
    assert both.statistic != pytest.approx(against(**clean, allocation=chance[::-1]).statistic)
    literal = f"I(X - {rows['X'].mean():.17f}) + I(race == 'other') + I(race == 'white')"
    assert_same_effects(both, against(**clean, y=f"Y ~ A + {literal}", allocation=chance))


def test_groups_and_selection_are_coded_with_the_models(large, engine):
    frames = large[:600], large[600:]
    result = against(*frames, groups="I(age > 65) + race", selection="~ age", engine=engine)
    cell = (large["age"] > 65).astype(str) + large["race"]
    coded = [rows.assign(cell=cell) for rows in frames]
    expected = against(*coded, groups="cell", selection="~ I(age / 10)", engine=engine)
    assert len(result.subgroups) == 2 * 3
    np.testing.assert_allclose(result.subgroups, expected.subgroups, rtol=1e-6)
    assert_same_effects(result, expected)
    assert result.statistic != pytest.approx(against(*frames, engine=engine).statistic)


def test_the_outcomes_terms_are_evaluated_in_each_arm(data, engine):
    frames = data[:120], data[120:]
    result = against(*frames, y="Y ~ I(A * X) + I((1 - A) * age)", engine=engine)
    assert_same_effects(result, against(*frames, y="Y ~ A + X + age", engine=engine))


def test_frames_that_disagree_are_named(data):
    with pytest.raises(DataError, match="'race' is not a column of the observational study"):
        against(data, data.drop(columns="race"))
    with pytest.raises(DataError, match="numbers in the trial, but labels in the observational"):
        against(data, data.assign(A=data["A"].map({0: "no", 1: "yes"})))
    with pytest.raises(DataError, match="differ only in case"):
        against(data, data.assign(race=data["race"].str.title()))
    with pytest.raises(FormulaError, match="treatment of other rows"):
        against(data, data, y="Y ~ A.rank()")


def test_a_partition_is_coded_like_the_whole(large, fit, assert_same, engine, tmp_path):
    terms = "race*center(X) + bs(age, df=5) + C(age // 30) + I(w / w.std())"
    alike = (large["race"] == "white") & (large["A"] == 1) & (large["age"] > 60)
    files = [tmp_path / "alike.pkl", tmp_path / "others.pkl"]
    large[alike].to_pickle(files[0])
    large[~alike].to_pickle(files[1])
    frame = dd.from_map(pd.read_pickle, files, meta=large[:0])
    with dask.config.set(scheduler="synchronous"):
        result, expected = (
            fit(rows, terms, engine=engine, flexible=True) for rows in (frame, large)
        )
        assert_same(result, expected)
        pd.testing.assert_frame_equal(result.environments, expected.environments)
        assert result.params_a.columns.equals(expected.params_a.columns)

        # Coefficients are worked out on first use, by reading the partitions again.
        result = fit(frame, terms, engine=engine)
        large[alike].assign(race="asian").to_pickle(files[0])
        with pytest.raises(DataError, match="'asian', which is not among its levels"):
            result.tidy()
