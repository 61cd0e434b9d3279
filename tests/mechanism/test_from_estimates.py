import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.regression.linear_model import OLS

import mechtest
from benchmarks.survival import cox_result
from mechtest import simulate

FORMULAS = "dose ~ age + sex", "sbp ~ dose + age + sex"


@pytest.fixture(scope="module")
def data():
    return simulate.cohort(confounded=True, n_envs=15, n_rows=300, size_spread=0.3).data


@pytest.fixture(scope="module")
def fits(data):
    states = data.groupby("state", observed=True)
    return [{s: smf.ols(formula, rows).fit() for s, rows in states} for formula in FORMULAS]


def pairs(fits, change=lambda params, covariance: (params, covariance)):
    return {label: change(fit.params, fit.cov_params()) for label, fit in fits.items()}


def test_least_squares_fits_agree_with_the_rows(data, fits):
    res = mechtest.from_estimates(*fits)
    from_rows = mechtest.fit(*FORMULAS, data, "state", flexible=False)
    # They differ only in that `fit` pulls each dispersion a little towards the pooled one.
    assert res.statistic == pytest.approx(from_rows.statistic, rel=0.02)
    assert res.nobs == len(data)
    np.testing.assert_allclose(res.bse_y[from_rows.bse_y.columns], from_rows.bse_y, rtol=1e-8)
    assert "made elsewhere" in str(res.summary())


def test_pairs_are_matched_by_name_in_any_order(fits):
    backwards = pairs(fits[1], lambda params, covariance: (params[::-1], covariance))
    res = mechtest.from_estimates(pairs(fits[0]), dict(reversed(backwards.items())))
    pd.testing.assert_frame_equal(res.tests, mechtest.from_estimates(*fits).tests)


def test_unnamed_estimates_have_no_directed_test(fits):
    bare = [pairs(side, lambda p, c: (p.to_numpy(), c.to_numpy())) for side in fits]
    res = mechtest.from_estimates(*bare)
    assert res.tests.index.tolist() == ["omnibus"]
    assert res.statistic == pytest.approx(mechtest.from_estimates(*fits).statistic)


def test_a_term_that_is_absent_or_nan_or_zero_is_not_estimated(fits):
    label, fit = next(iter(fits[1].items()))
    params, covariance = fit.params, fit.cov_params()
    keep = 1.0 * (params.index != "age")
    forms = [
        (params.drop("age"), covariance.drop(index="age", columns="age")),
        (params.where(keep > 0), covariance),
        (params * keep, covariance * np.outer(keep, keep)),
    ]
    results = [mechtest.from_estimates(fits[0], {**fits[1], label: form}) for form in forms]
    assert [r.statistic for r in results] == pytest.approx([results[0].statistic] * 3)
    assert all(np.isnan(r.params_y.loc[label, "age"]) for r in results)


def test_cox_models_show_a_confounder_and_sparse_ones_warn():
    with warnings.catch_warnings():
        warnings.simplefilter("error", mechtest.MechtestWarning)
        assert cox_result(confounded=True, strength=1.5, rng=0).pvalue < 0.01
    with pytest.warns(mechtest.MechtestWarning, match="too sparse"):
        cox_result(confounded=False, n_envs=6, n_rows=40, rng=0)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (3.0, "must have params"),
        (([1.0, 2.0], [0.1, 0.2]), "np.diag"),
        ((["a"], [[1.0]]), "other than numbers"),
        (([1.0, 2.0], [[1.0, 3.0], [3.0, 1.0]]), "positive semi-definite"),
        (([1.0], [[1.0]]), "no names"),
    ],
)
def test_a_bad_fit_is_named(fits, bad, message):
    with pytest.raises(mechtest.DataError, match=message):
        mechtest.from_estimates(fits[0], {**fits[1], next(iter(fits[1])): bad})


def test_each_environment_needs_both_fits(fits):
    with pytest.raises(mechtest.DataError, match="'extra'"):
        mechtest.from_estimates({**fits[0], "extra": None}, fits[1])


def test_names_that_statsmodels_makes_up_for_arrays_are_not_matched(fits):
    # x1 would be age in one model and dose in the other.
    bare = [
        {state: OLS(fit.model.endog, fit.model.exog).fit() for state, fit in side.items()}
        for side in fits
    ]
    assert mechtest.from_estimates(*bare).tests.index.tolist() == ["omnibus"]


def test_named_and_unnamed_estimates_are_not_mixed(fits):
    state, fit = next(iter(fits[1].items()))
    mixed = fits[1] | {state: (fit.params.to_numpy(), fit.cov_params().to_numpy())}
    with pytest.raises(mechtest.MechtestError, match="Some of the outcome estimates"):
        mechtest.from_estimates(fits[0], mixed)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_an_environment_that_lacks_a_level(data, fits):
    def result(lacking, dtype):
        band = pd.Series(np.resize(list("abc"), len(data)), data.index).astype(dtype)
        rows = data.assign(band=band)[(data.state != first) | (band != lacking)]
        states = rows.groupby("state", observed=True)
        outcome = {s: smf.ols("sbp ~ dose + band", own).fit() for s, own in states}
        return mechtest.from_estimates(fits[0], outcome)

    first = next(iter(fits[0]))
    assert result("b", object).params_y.loc[first].isna().sum() == 1
    with pytest.raises(mechtest.MechtestError, match="reference levels for band: 'a' and 'b'"):
        result("a", object)
    res = result("a", "category")
    assert res.params_y.loc[first].dropna().index.tolist() == ["dose"]
    assert res.environments.status[first] == "some terms not estimable"
