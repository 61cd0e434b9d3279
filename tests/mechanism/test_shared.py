"""``shared``: terms that are adjusted for, with one coefficient for all environments."""

import numpy as np
import pandas as pd
import pytest

import mechtest
from mechtest import MechtestError, simulate


@pytest.fixture(scope="module")
def data():
    rows = simulate.cohort(n_envs=15, n_rows=120).data
    return rows.assign(grade=np.random.default_rng(0).integers(3, size=len(rows)))


def fit(data, terms, shared, **options):
    formulas = f"dose ~ {terms}", f"sbp ~ dose + {terms}"
    return mechtest.fit(*formulas, data, "state", shared=shared, n_resamples=99, **options)


@pytest.mark.parametrize(
    ("terms", "shared", "varying"),
    [
        ("age + bmi + C(grade)", "grade + bmi", ["age"]),
        ("age + bmi + C(grade)", ["C(grade)"], ["age", "bmi"]),
        ("bs(age, df=4) + bmi", "age", ["bmi"]),
        ("age + I(age**2)", "I(age**2)", ["age"]),
        ("age * bmi", "bmi:age", ["age", "bmi"]),
        ("age + bmi", "age + bmi", []),
    ],
)
def test_which_terms_vary(data, terms, shared, varying):
    res = fit(data, terms, shared)
    assert list(res.variation.loc["treatment"].index) == ["Intercept", *varying]
    assert set(res.pairs.outcome_term) == {"Intercept", "dose", *varying}
    plain = fit(data, terms, None)
    pd.testing.assert_frame_equal(res.params_y, plain.params_y)
    means = res.variation["mean"].loc["outcome"]
    assert means["dose"] == pytest.approx(plain.variation["mean"].loc["outcome"]["dose"], abs=0.02)
    assert "Shared terms:" in str(res.summary())


def test_they_are_still_adjusted_for(data):
    moved = data.assign(sbp=data.sbp + 40 * data.bmi - 9 * (data.grade == 1))
    first, second = (
        fit(rows, "age + bmi + C(grade)", "bmi + grade", flexible=False) for rows in (data, moved)
    )
    pd.testing.assert_frame_equal(first.tests, second.tests, rtol=1e-6)
    assert first.bias().usual == pytest.approx(second.bias().usual)
    assert first.bias().estimate == pytest.approx(second.bias().estimate)


def test_a_diagnosis_that_only_one_site_has(data):
    rare = data.assign(rare=(data.index < 2).astype(int))
    res = fit(rare, "age + bmi + rare", "rare")
    assert res.statistic == pytest.approx(fit(data, "age + bmi", None).statistic, rel=0.1)


def test_many_diagnoses_in_small_sites():
    def rejections(confounded):
        options = {"n_diagnoses": 25, "n_envs": 60, "n_rows": 25, "strength": 0.7}
        studies = (simulate.claims(confounded=confounded, rng=i, **options) for i in range(20))
        return sum(each.fit(n_resamples=199, flexible=False).falsified for each in studies)

    assert rejections(False) <= 3 < 12 <= rejections(True)


@pytest.mark.parametrize(
    ("shared", "options", "message"),
    [
        ("grade", {}, "'grade', which is a term of neither formula"),
        ("bim", {}, "Did you mean 'bmi'"),
        (3, {}, "must name terms"),
        ("bmi", {"method": "mint"}, "cannot honour shared="),
        ("bmi", {"method": "kernel"}, "cannot honour shared="),
    ],
)
def test_bad_terms_are_named(data, shared, options, message):
    with pytest.raises(MechtestError, match=message):
        fit(data, "age + bmi", shared, **options)


def test_something_must_vary(data):
    with pytest.raises(MechtestError, match="none is left to vary"):
        fit(data, "0 + age", "age")


def test_a_main_effect_is_not_shared_without_its_interaction(data):
    with pytest.raises(MechtestError, match="has 'bmi' but not 'age:bmi'"):
        fit(data, "age * bmi", "bmi")


def test_a_shared_term_has_a_forest_plot(data):
    ax = fit(data, "age + bmi", "bmi").plot("forest", term="bmi")
    assert len(ax.get_yticklabels()) == 15
