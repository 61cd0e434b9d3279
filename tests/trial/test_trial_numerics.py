"""The array-level code against statsmodels, literal formulas and known truths."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

import mechtest
from mechtest import simulate
from mechtest.glm import linalg
from mechtest.trial import mmr
from mechtest.trial.signal import compare
from mechtest.trial.transport import transport
from mechtest.trial.working import fit_working, orthonormal_design


@pytest.mark.parametrize("binary", [False, True])
def test_working_model_agrees_with_statsmodels(binary):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 2000)) * [[1], [1e6], [1]] + [[2000], [0], [0]]
    y = 1.0 * (rng.random(2000) < expit(x[2]))
    weights = rng.random(2000) * (np.arange(2000) % 3 > 0)
    fit = fit_working(orthonormal_design(2000, [*x, x[0] + x[2]]), y, weights, binary=binary)
    design, used = sm.add_constant(x.T), weights > 0
    family = sm.families.Binomial() if binary else sm.families.Gaussian()
    reference = sm.GLM(y[used], design[used], family, var_weights=weights[used]).fit()
    tolerance = 1e-4 if binary else 1e-8
    np.testing.assert_allclose(fit.mean, reference.predict(design), atol=tolerance)
    assert fit.leverage.sum() == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize("binary", [False, True])
def test_flexible_terms_are_used_only_where_there_is_a_curve(binary):
    rng = np.random.default_rng(1)
    x, *idle = rng.normal(size=(20, 3000))
    basis = orthonormal_design(3000, [x], [x**2, *idle])
    spent = []
    for predictor in (x, x + x**2 - 1):
        truth = expit(predictor) if binary else predictor
        y = 1.0 * (rng.random(3000) < truth) if binary else truth + rng.normal(size=3000)
        fit = fit_working(basis, y, np.ones(3000), binary=binary)
        assert np.std(fit.mean - truth) < (0.05 if binary else 0.12)
        spent.append(fit.leverage.sum())
    assert spent[0] < 10 < spent[1]


def test_separated_and_eventless_fits_stay_finite():
    x = np.linspace(-1, 1, 50)
    for y in (1.0 * (x > 0), np.zeros(50)):
        fit = fit_working(orthonormal_design(50, [x], [x**2]), y, np.ones(50), binary=True)
        assert ((fit.mean > 0) & (fit.mean < 1)).all()
        assert np.abs(fit.mean - y).mean() < 0.1


@pytest.mark.parametrize("one_arm", [False, True])
@pytest.mark.parametrize("published", [False, True])
def test_derivatives_by_the_working_models_match_finite_differences(
    run, study, monkeypatch, one_arm, published
):
    observational = study.observational.query("A == 0") if one_arm else study.observational
    sample = run(observational=observational, flexible=False)._witness.sample
    covered = sample.covariates[0].values > -1

    def signal():
        return transport(sample, covered).signal if published else compare(sample).gap

    base, step = signal(), 1e-6
    for fit, derivative in base.fits:

        def nudged(basis, response, weights, *, binary, target=fit):
            same = [f for f, _ in base.fits if ((f.score != 0) == (weights > 0)).all()]
            if same[0] is not target:
                return same[0]
            mean = target.mean + step * target.slope
            return replace(target, mean=mean)

        with monkeypatch.context() as patch:
            patch.setattr("mechtest.trial.sample.fit_working", nudged)
            change = (signal().values - base.values) / step
        # The trial's residuals are refitted, which the correction rightly treats as second order.
        rows = slice(0 if one_arm or published else sample.n_trial, None)
        np.testing.assert_allclose(change[rows], derivative[rows], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("method", ["mmr", "mmr-absolute"])
def test_mmr_equals_the_dense_formulas(run, method):
    result = run(method=method, flexible=False, n_resamples=30, allocation=0.5, rng=5)
    sample, rng = result._witness.sample, np.random.default_rng(5)
    folds, n = mmr.assign_folds(sample, rng), result.nobs
    x = np.column_stack([variable.values for variable in sample.covariates])
    r, a, y, design = sample.in_trial, sample.arm, sample.outcome, sm.add_constant(x)
    p, e, m0, m1 = np.empty((4, n))
    for fold in range(3):
        test, train = folds == fold, folds != fold
        for out, response, rows in ((p, 1 * r, train), (e, a, train & ~r)):
            out[test] = sm.Logit(response[rows], design[rows]).fit(disp=0).predict(design[test])
        for out, rows in ((m0, train & ~r & (a == 0)), (m1, train & ~r & (a == 1))):
            out[test] = sm.OLS(y[rows], design[rows]).fit().predict(design[test])
    treated = ~r * a * (y - m1) / e / (1 - p) + r / p * (m1 - a * y / 0.5)
    control = ~r * (1 - a) * (y - m0) / (1 - e) / (1 - p) + r / p * (m0 - (1 - a) * y / 0.5)
    signals = list(result._witness.published.values())
    literal = [treated - control] if method == "mmr" else [control, treated]
    np.testing.assert_allclose(signals, literal, rtol=0.01, atol=0.01)  # The logits have a prior.

    x[:, :4] = stats.zscore(x[:, :4])
    kernel = np.exp(-np.abs(x[:, None] - x).sum(axis=2) / 5)
    pairs = sum(np.outer(psi, psi) for psi in signals) * kernel * (1 - np.eye(n))
    draws = [np.sum(np.outer(rho, rho) * pairs) for rho in mmr.multipliers(rng, 30, 200, n)]
    assert result.statistic == pytest.approx(pairs.sum() / (n * (n - 1)), rel=1e-10)
    np.testing.assert_allclose(result.null_distribution, draws, rtol=1e-9)
    assert result.pvalue == (1 + np.sum(np.array(draws) >= result.statistic)) / 31

    point = np.append(x[r].mean(axis=0)[:4], 1)
    expected = [psi @ np.exp(-np.abs(x - point).sum(axis=1) / 5) / n for psi in signals]
    np.testing.assert_allclose(result.witness("X5").filter(like="witness").loc[1], expected)


def test_mmr_holds_no_square_matrix():
    rng, n = np.random.default_rng(0), 5000
    tracemalloc.start()
    mmr.mmr_test(rng.normal(size=(n, 1)), rng.normal(size=(n, 2)), 500, 20, rng)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * n / 6


def test_z_tests_without_covariates_are_differences_in_means(run, study):
    result = run("A ~ 1", "Y ~ A", method="ate")
    for name, frame in (("trial", study.trial), ("observational", study.observational)):
        arms = frame.groupby("A")["Y"]
        assert result.effects.loc[name, "estimate"] == pytest.approx(
            arms.mean().diff()[1], abs=1e-6
        )
        se = np.sqrt((arms.var() / arms.size()).sum())
        assert result.effects.loc[name, "std_error"] == pytest.approx(se, rel=1e-3)
    assert result.pvalue == pytest.approx(2 * stats.norm.sf(abs(result.statistic)), abs=0.003)


def test_gate_is_the_transported_doubly_robust_estimate(run, study):
    result = run(method="gate", groups="X5", flexible=False)
    x = sm.add_constant(np.vstack([frame.iloc[:, :5] for frame in (study.trial, *study.studies)]))
    a, y = study.observational["A"].to_numpy(), study.observational["Y"].to_numpy()
    p = sm.Logit(np.arange(800) < 200, x).fit(disp=0).predict()[200:]
    e = sm.Logit(a, x[200:]).fit(disp=0).predict()
    m0, m1 = (sm.OLS(y[a == t], x[200:][a == t]).fit().predict(x) for t in (0, 1))
    residual = a * (y - m1[200:]) / e - (1 - a) * (y - m0[200:]) / (1 - e)
    parts = np.r_[(m1 - m0)[:200], residual * p / (1 - p)]
    expected = [parts[x[:, 5] == g].sum() / (x[:200, 5] == g).sum() for g in (0, 1)]
    np.testing.assert_allclose(result.subgroups["observational"], expected, atol=1e-3)
    assert result.pvalue == result.subgroups["pvalue"].min()


def test_runs_of_rows_do_not_change_the_estimates(monkeypatch):
    made = simulate.trial(n_trial=1200, n_observational=1500)
    frames = {"trial": made.trial, "observational": made.observational}
    whole = mechtest.against_trial(made.formula_a, made.formula_y, **frames)
    monkeypatch.setattr(linalg, "_BLOCK", 1)
    pieces = mechtest.against_trial(made.formula_a, made.formula_y, **frames)
    np.testing.assert_allclose(pieces.tests["statistic"], whole.tests["statistic"], atol=1e-6)
    np.testing.assert_allclose(pieces.subgroups, whole.subgroups, atol=1e-8)
    assert pieces.pvalue == pytest.approx(whole.pvalue, abs=0.08)
