"""The published test, against a slow and literal form of it on the same resamples."""

import numpy as np
import pytest
import statsmodels.api as sm

import mechtest
from mechtest import simulate
from mechtest.resampling import bootstrap_counts, permutations


def coefficients(rows, study):
    treatment, outcome = (formula.split()[0] for formula in (study.formula_a, study.formula_y))
    covariates = [np.ones(len(rows)), rows.age, rows.bmi]
    fits = []
    for response, columns in ((treatment, covariates), (outcome, [*covariates, rows[treatment]])):
        family = sm.families.Binomial() if rows[response].nunique() == 2 else None
        model = sm.GLM(rows[response].to_numpy(float), np.column_stack(columns), family=family)
        fits.append(model.fit(tol=1e-12).params)
    return fits


def statistic(treatment, outcome):
    size = len(treatment[0])
    return np.linalg.norm(np.cov(treatment, outcome, rowvar=False, bias=True)[:size, size:])


@pytest.mark.parametrize("method", ["mint", "permutation"])
@pytest.mark.parametrize("kind", ["continuous", "binary"])
def test_against_the_literal_form(method, kind):
    study = simulate.cohort(n_envs=6, n_rows=200, size_spread=0.2, treatment=kind, outcome=kind)
    treatment, outcome = (formula.split()[0] for formula in (study.formula_a, study.formula_y))
    formulas = f"{treatment} ~ age + bmi", f"{outcome} ~ age + bmi + {treatment}"
    res = mechtest.fit(*formulas, study.data, "state", method=method, n_resamples=12, rng=3)

    rng = np.random.default_rng(3)
    states = [rows for _, rows in study.data.groupby("state", observed=True)]
    own = [coefficients(rows, study) for rows in states]
    drawn = [[fits] * 12 for fits in own]
    if method == "mint":
        drawn = [
            [
                coefficients(rows.iloc[np.repeat(np.arange(len(rows)), counts.astype(int))], study)
                for counts in bootstrap_counts(rng, 12, len(rows))
            ]
            for rows in states
        ]
    draws = [
        statistic([drawn[s][m][0] for s in order], [each[m][1] for each in drawn])
        for m, order in enumerate(permutations(rng, 12, 6))
    ]
    observed = statistic(*zip(*own, strict=True))
    assert res.statistic == pytest.approx(observed, rel=1e-7)
    np.testing.assert_allclose(res.null_distribution, draws, rtol=1e-7)
    assert res.pvalue == (1 + np.sum(np.array(draws) >= observed)) / 13


def test_an_environment_that_cannot_be_fitted_is_left_out_by_name():
    study = simulate.cohort(n_envs=8, treatment="binary")
    label = study.data.state.iloc[0]
    data = study.data.assign(treated=study.data.treated.where(study.data.state != label, 0))
    with pytest.warns(mechtest.MechtestWarning, match=f"left out 1 .*{label}"):
        res = mechtest.fit(study.formula_a, study.formula_y, data, "state", method="mint")
    assert res.n_envs == 7
    assert res.nobs + sum(res.lost.values()) == len(data)
    assert res.environments.status[label] == "left out: none treated"


@pytest.mark.parametrize("options", [{"survey": True}, {"cluster_size": 5}])
def test_options_that_it_cannot_honour_are_refused(options):
    with pytest.raises(mechtest.OptionError, match="cannot honour"):
        simulate.cohort(n_envs=5, **options).fit(method="mint")


def test_separated_resamples_stay_finite():
    res = simulate.cohort(n_envs=6, n_rows=25, size_spread=0, treatment="binary").fit(
        method="mint", n_resamples=200
    )
    assert res.null_distribution.max() < 100 * np.median(res.null_distribution)


def test_a_high_polynomial_leaves_no_environment_out():
    study = simulate.polynomial(n_envs=10, n_rows=50, degree=2, fitted_degree=10)
    assert study.fit(method="permutation", n_resamples=9).n_envs == 10
