"""``env_covariates``: traits of the environments, through every call that takes them."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import mechtest
from mechtest import DataError, MechtestError, simulate

TRAITS = "np.log(beds) + region"


@pytest.fixture(scope="module")
def study():
    return simulate.hospitals(n_envs=30, n_rows=120)


@pytest.fixture(scope="module")
def fit(study):
    def fit(data=study.data, traits=TRAITS, **options):
        formulas = study.formula_a, study.formula_y
        return mechtest.fit(*formulas, data, "hospital", env_covariates=traits, **options)

    return fit


@pytest.fixture(scope="module")
def table(study):
    first = study.data.groupby("hospital", observed=True)[["beds", "region"]].first()
    return first.assign(beds=np.log(first.beds)).sample(frac=1, random_state=0)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.tests, second.tests, rtol=1e-6)


def test_traits_that_shape_both_mechanisms_do_not_pass_for_confounding():
    def rejections(confounded, **options):
        studies = (simulate.hospitals(confounded=confounded, n_rows=80, rng=i) for i in range(30))
        return sum(each.fit(n_resamples=199, **options).falsified for each in studies)

    assert rejections(False) <= 4 < 10 <= rejections(False, env_covariates=None)
    assert rejections(True) >= 15


def test_the_result_says_what_was_allowed_for(fit):
    res = fit()
    assert f"Allowed for: {TRAITS}" in " ".join(str(res.summary()).split())
    assert "% of how treatment differs between environments" in res.notes[-1]
    assert f"allowed for {TRAITS}" in res.describe()
    assert json.loads(res.to_json())["allowed_for"] == [TRAITS]
    pd.testing.assert_frame_equal(res.params_y, fit(traits=None).params_y)
    pd.testing.assert_frame_equal(res.variation, fit(traits=None).variation)


def test_every_way_to_give_them_agrees(study, fit, table):
    expected = fit()
    by_column = table.reset_index().astype({"hospital": str, "region": str})
    for traits in (
        ["np.log(beds)", "region"],
        "~ C(region, Sum) + I(3 - np.log(beds / 7)) + I(2 * np.log(beds))",
        table,
        by_column,
        by_column.rename(columns={"hospital": "name"}),
        pl.DataFrame(by_column.to_dict("list")),
        table.to_dict("index"),
    ):
        assert_same(fit(traits=traits), expected)
    assert_same(fit(engine="patsy"), expected)
    codes = pd.factorize(study.data.region)[0].astype(str)
    assert_same(fit(study.data.assign(region=codes).sample(frac=1, random_state=0)), expected)


def test_what_a_trait_adds_to_the_outcome_changes_nothing(study, fit):
    data = study.data
    moved = data.assign(sbp=data.sbp + np.log(data.beds) * (3 + 0.2 * data.age))
    first, second = (fit(rows, flexible=False) for rows in (data, moved))
    np.testing.assert_allclose(first.tests.statistic, second.tests.statistic, rtol=0.02, atol=0.01)
    assert first.bias().estimate == pytest.approx(second.bias().estimate, abs=0.01)


def test_a_dot_leaves_them_out(study, fit):
    data = study.data[["hospital", "beds", "region", "age", "sex", "bmi", "dose", "sbp"]]
    res = mechtest.fit("dose ~ .", "sbp ~ .", data, "hospital", env_covariates=TRAITS)
    assert_same(res, fit())


def test_rows_without_a_trait_are_counted(study, fit):
    lacking = study.data.hospital == study.data.hospital.iloc[0]
    res = fit(study.data.assign(beds=study.data.beds.mask(lacking)))
    assert (res.lost, res.n_envs) == ({"missing beds": lacking.sum()}, 29)


@pytest.mark.parametrize(
    ("traits", "message"),
    [
        ("region + age", "'age' varies within hospital"),
        ("C(beds) + region", r"'C\(beds\) \+ region' leaves too few environments"),
        ("bed", "Did you mean 'beds'"),
        ("sbp ~ beds", "must have the form"),
        ([], "must name terms"),
        ("1", "must name terms"),
        (np.ones(30), "must be a table"),
    ],
)
def test_bad_traits_are_named(fit, traits, message):
    with pytest.raises(MechtestError, match=message):
        fit(traits=traits)


def test_bad_tables_are_named(fit, table):
    first = repr(table.index[0])
    for bad, message in [
        (table[1:], f"no row for {first}"),
        (pd.concat([table, table[:1]]), f"several rows for {first}"),
        (table.assign(beds=table.beds[1:]), f"no 'beds' for {first}"),
    ]:
        with pytest.raises(DataError, match=message):
            fit(traits=bad)


def test_the_numbers_of_rows_are_not_taken_for_sites(study, fit, table):
    data = study.data.assign(hospital=pd.factorize(study.data.hospital, sort=True)[0])
    with pytest.raises(DataError, match="For columns of the data, give their names"):
        fit(data, data[["beds", "region"]])
    keyed = table.assign(code=table.index.astype(str).argsort().argsort()).reset_index(drop=True)
    assert_same(fit(data, keyed), fit())


def test_from_models(study, fit, table):
    models = [smf.ols(formula, study.data) for formula in (study.formula_a, study.formula_y)]
    for traits in (TRAITS, table):
        assert_same(mechtest.from_models(*models, "hospital", env_covariates=traits), fit())


def test_from_estimates(study, fit, table):
    groups = study.data.groupby("hospital", observed=True)
    formulas = study.formula_a, study.formula_y
    fits = [{name: smf.ols(f, rows).fit() for name, rows in groups} for f in formulas]
    res = mechtest.from_estimates(*fits, env_covariates=table)
    assert res.statistic == pytest.approx(fit(flexible=False).statistic, rel=0.05)
    assert "beds + region" in str(res.summary())


def test_compare_lists_the_tests_that_cannot_take_them(study, fit):
    found = mechtest.compare(
        study.formula_a, study.formula_y, study.data, "hospital", env_covariates=TRAITS
    )
    assert list(found.results) == ["mechanisms (adaptive)", "mechanisms (kernel)"]
    assert_same(found.results["mechanisms (adaptive)"], fit())
    assert found.tidy().why_not[2:].str.contains("cannot honour env_covariates=").all()


def test_the_verbs_allow_for_them(study, fit):
    res, plain = fit(n_resamples=1999), fit(traits=None)
    assert not np.allclose(res.pairs.z, plain.pairs.z, atol=0.1)
    assert res.power(0) == pytest.approx(0.05, abs=0.025)
    assert res.power(0.15) < res.power(0.15, n_envs=90)
    label, found = next(iter(res.leave_one_out().pvalue.items()))
    assert found == pytest.approx(fit(study.data[study.data.hospital != label]).pvalue, abs=0.06)
