"""What drives a result: pairs of terms, single environments, and missed curves."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import mechtest
from mechtest.mechanism.interpret import influence
from mechtest.simulate import cohort


def fit(data, formula_a="A ~ X", formula_y="Y ~ A + X", **options):
    return mechtest.fit(formula_a, formula_y, data, "site", **{"n_resamples": 999, **options})


def words(result):
    return " ".join(str(result.summary()).split())


def test_the_planted_pair_is_found_with_its_plain_correlation(planted):
    a0, a1, y0, noise = np.random.default_rng(0).normal(size=(4, 40))
    result = fit(planted(a0, a1, y0, a0 + 0.5 * noise, rows=300))
    pairs = result.pairs
    assert tuple(pairs.iloc[0, :2]) == ("Intercept", "X")
    assert pairs["pvalue"][0] < 0.01 and pairs["pvalue"][1] > 0.05
    assert len(pairs) == 6 and pairs["pvalue"].is_monotonic_increasing
    for row in pairs.itertuples():
        plain = result.params_a[row.treatment_term].corr(result.params_y[row.outcome_term])
        assert row.correlation == pytest.approx(plain, abs=0.1)


def test_pairs_do_not_depend_on_units_or_origins(study, result):
    data = study.data.assign(age=study.data["age"] * 12 + 1900, sbp=study.data["sbp"] / 7)
    changed = mechtest.fit(study.formula_a, study.formula_y, data, "state", n_resamples=999)
    pd.testing.assert_frame_equal(changed.pairs.iloc[:, :3], result.pairs.iloc[:, :3], atol=1e-6)
    assert changed.pairs["pvalue"].to_numpy() == pytest.approx(result.pairs["pvalue"], abs=0.06)


def test_without_confounding_a_pair_is_seldom_significant():
    results = (cohort(n_envs=12, n_rows=40, rng=i).fit(n_resamples=99) for i in range(150))
    assert np.mean([each.pairs["pvalue"].min() <= 0.05 for each in results]) < 0.1


def test_changing_a_table_does_not_change_the_result(result):
    for get in (lambda: result.pairs, result.leave_one_out, result.check_shape):
        before, spoilt = get().copy(), get()
        spoilt.loc[:, "pvalue"] = 9.0
        pd.testing.assert_frame_equal(get(), before)


def test_leaving_one_out_is_a_fit_without_it(study):
    data = study.data[study.data["state"] <= "S09"]
    options = {"env": "state", "flexible": False}
    table = mechtest.fit(study.formula_a, study.formula_y, data, **options).leave_one_out()
    assert table["refitted"].all() and table.index.name == "state"
    for label, found in table["pvalue"].items():
        without = data[data["state"] != label]
        expected = mechtest.fit(study.formula_a, study.formula_y, without, **options).pvalue
        assert found == pytest.approx(expected, abs=4 * (expected / 1999) ** 0.5)


def test_the_screen_is_close_to_the_refits():
    result = cohort(confounded=True, strength=0.15, n_envs=60, n_rows=60).fit(n_resamples=1999)
    approximate, order = influence.screen(result._evidence, result._verdict)
    refits = result.leave_one_out()["pvalue"].to_numpy()
    assert np.corrcoef(approximate, refits)[0, 1] > 0.9
    assert refits.argmax() in order[: influence.ALWAYS_REFITTED]


def test_the_summary_names_an_environment_that_carries_the_rejection(planted, result):
    coefficients = np.random.default_rng(3).normal(0, 0.2, (4, 60))
    coefficients[:, 17] = [2, 2, -2, -2]
    carried = fit(planted(*coefficients))
    table = carried.leave_one_out()
    assert carried.falsified and table.index[~table["falsified"]].tolist() == [17]
    assert f"carries the rejection: without site 17, p = {table['pvalue'][17]:.4f}" in words(
        carried
    )
    assert "without site 17" in carried.describe()
    assert "the rejection" not in words(cohort(confounded=True, strength=2).fit(n_resamples=199))


def test_an_environment_with_a_level_of_its_own_is_not_refitted(study):
    data = study.data.assign(rare=(study.data["state"] == "S03") & (study.data.index % 2 == 0))
    result = mechtest.fit("dose ~ age + rare", "sbp ~ dose + age + rare", data, "state")
    table = result.leave_one_out()
    assert table.index[~table["refitted"]].tolist() == ["S03"]
    assert table["pvalue"].between(0, 1).all()
    pairs = result.pairs.query("treatment_term == 'rare' or outcome_term == 'rare'")
    assert set(pairs["pvalue"]) == {1}


def test_two_environments_cannot_spare_one():
    with pytest.raises(mechtest.OptionError, match="at least three"):
        cohort(n_envs=2).fit().leave_one_out()


@pytest.mark.parametrize(
    ("curve", "phrases"),
    [
        ("dose", ["outcome formula misses a curve in dose"]),
        ("interaction", ["outcome formula misses an interaction of age and dose"]),
        (
            "age",
            ["treatment formula misses a curve in age", "outcome formula misses a curve in age"],
        ),
        (None, []),
    ],
)
def test_the_summary_names_the_missed_curve_and_no_other(curve, phrases):
    result = cohort(curve=curve).fit(n_resamples=99)
    assert all(phrase in words(result) for phrase in phrases)
    assert (result.check_shape()["pvalue"] < 0.01).sum() == len(phrases)


def test_a_curve_in_the_formula_is_not_missed():
    study = cohort(curve="dose")
    result = mechtest.fit(study.formula_a, study.formula_y + " + I(dose**2)", study.data, "state")
    assert "misses" not in words(result).partition("Notes:")[2]


def test_the_shape_statistic_is_close_to_that_of_a_pooled_regression(planted):
    data = planted(*np.random.default_rng(0).normal(0, 0.3, (4, 40)), rows=200)
    data["Y"] += 0.05 * data["A"] * data["X"]
    row = fit(data).check_shape().iloc[0]
    expected = smf.ols("Y ~ C(site) * (A + X) + A:X", data).fit().tvalues["A:X"] ** 2
    assert (row["model"], row["variables"]) == ("outcome", ("A", "X"))
    assert 0.6 * expected < row["statistic"] < 1.1 * expected


def test_growing_noise_is_not_taken_for_a_curve():
    results = (cohort(noise_growth=0.4, n_rows=80, rng=i).fit(n_resamples=9) for i in range(40))
    assert sum(each.check_shape()["pvalue"].min() <= 0.01 for each in results) <= 4


def test_outside_fits_have_pairs_and_leave_one_out_but_no_shape(reported):
    assert len(reported.pairs) == 20 and reported.leave_one_out()["refitted"].all()
    with pytest.raises(mechtest.OptionError, match="from_estimates"):
        reported.check_shape()
