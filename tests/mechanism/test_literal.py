"""The default test's estimator, against dense and literal forms of its formulas."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.optimize import minimize
from statsmodels.regression.linear_model import WLS

import mechtest
from mechtest.mechanism import between
from mechtest.mechanism.between import PRIOR_ENVIRONMENTS, fit_between, pool
from mechtest.mechanism.traits import Traits
from mechtest.simulate import cohort


def clustered_rows(rng, n_envs, correlation):
    env = np.repeat(np.arange(n_envs), 4 * 6)
    clinic = np.arange(len(env)) // 6
    shared = rng.normal(size=(3, clinic.max() + 1))[:, clinic]
    x, a = shared[:2] + 0.3 * rng.normal(size=(2, len(env)))
    noise = correlation**0.5 * shared[2] + (1 - correlation) ** 0.5 * rng.normal(size=len(env))
    y = a + x + 0.3 * a * x + noise
    return pd.DataFrame({"env": env, "clinic": clinic, "x": x, "a": a, "y": y})


def test_the_shared_curve_is_a_ridge_regression_on_all_rows():
    rows = clustered_rows(np.random.default_rng(0), 8, 0)
    res = mechtest.fit("a ~ x", "y ~ a + x", rows, "env")
    outcome = res._evidence.outcome
    noise = outcome.within.dispersion[rows.env]

    standard = [(rows[c] - rows[c].mean()).to_numpy() for c in ("a", "x")]
    knots = [np.quantile(z, [0.25, 0.5, 0.75]) for z in standard]
    curves = [
        [z**2, z**3, *np.maximum(z - k[:, None], 0) ** 3]
        for z, k in zip(standard, knots, strict=True)
    ]
    design = np.column_stack([np.ones(len(rows)), rows.a, rows.x])
    flexible = np.linalg.qr(np.column_stack([design, *curves[0], *curves[1], rows.a * rows.x]))[0][
        :, 3:
    ]
    own = block_diag(*np.split(design, 8))

    def solve(log_prior):
        columns = np.hstack([own, flexible * len(rows) ** 0.5])
        penalty = np.diag([0] * 24 + [np.exp(-log_prior)] * 11)
        system = columns.T / noise @ columns + penalty
        params = np.linalg.solve(system, columns.T @ (rows.y / noise))
        misfit = np.sum((rows.y - columns @ params) ** 2 / noise) + params @ penalty @ params
        return misfit + np.linalg.slogdet(system)[1] + 11 * log_prior, params[:24].reshape(8, 3)

    expected = min(map(solve, np.arange(-9, 3, 0.05)), key=lambda pair: pair[0])[1]
    # The package reads its quartiles from a histogram, and its prior from a coarser grid.
    np.testing.assert_allclose(
        (outcome.estimates + outcome.origin) @ outcome.to_terms.T, expected, atol=0.01
    )


def test_the_between_covariance_maximises_the_penalised_restricted_likelihood():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(15, 6, 2))
    precision = roots.transpose(0, 2, 1) @ roots
    estimates = rng.normal(size=(15, 2)) @ [[2, 0.5], [0, 0.3]]
    prior, design = np.linalg.inv(precision.mean(axis=0)), np.tile(np.eye(2), (15, 1))

    def covariance_of(x):
        root = np.array([[x[0], 0], [x[1], x[2]]])
        return root @ root.T

    def deviance(x):
        between = covariance_of(x)
        weight = np.linalg.inv(block_diag(*(np.linalg.inv(precision) + between)))
        total = design.T @ weight @ design
        left = estimates.ravel() - design @ np.linalg.solve(
            total, design.T @ weight @ estimates.ravel()
        )
        penalty = np.linalg.slogdet(between)[1] + np.trace(np.linalg.solve(between, prior))
        logs = np.linalg.slogdet(total)[1] - np.linalg.slogdet(weight)[1]
        return left @ weight @ left + logs + PRIOR_ENVIRONMENTS * penalty

    expected = covariance_of(minimize(deviance, [1, 0, 1]).x)
    np.testing.assert_allclose(fit_between(estimates, precision).covariance, expected, rtol=0.02)


@pytest.mark.parametrize("correlation", [0.1, 0.5])
def test_the_intraclass_correlation_is_recovered(correlation):
    rng = np.random.default_rng(0)
    fits = (
        mechtest.fit(
            "a ~ x",
            "y ~ a + x",
            clustered_rows(rng, 600, correlation),
            "env",
            cluster="clinic",
            n_resamples=1,
        )
        for _ in range(8)
    )
    found = [res._evidence.outcome.products.intraclass for res in fits]
    assert np.mean(found) == pytest.approx(correlation, abs=0.02)


@pytest.mark.parametrize("treatment", ["continuous", "binary"])
@pytest.mark.parametrize("outcome", ["continuous", "binary"])
def test_the_shifts_are_each_environments_regression_of_the_treatments_residual(treatment, outcome):
    study = cohort(treatment=treatment, outcome=outcome, n_envs=10, n_rows=400, size_spread=0)
    res = study.fit(flexible=False)
    evidence, env = res._evidence, pd.factorize(study.data.state, sort=True)[0]

    def predicted(side, formula):
        response, design = (np.asarray(each) for each in model_matrix(formula, study.data))
        params = (side.between.shrunken + side.origin) @ side.to_terms.T
        return response[:, 0], design, side.family.mean((design * params[env]).sum(axis=1))

    a, _, propensity = predicted(evidence.treatments[0], study.formula_a)
    _, design, mean = predicted(evidence.outcome, study.formula_y)
    weights = mean * (1 - mean) if outcome == "binary" else np.ones(len(a))
    expected = [
        WLS((a - propensity)[env == s], design[env == s], weights[env == s]).fit().params
        for s in range(10)
    ]
    # The outcome's weights are those of its last pass, a small step from these.
    found = evidence.shifts[0] @ evidence.outcome.to_terms.T
    gaps = (design * (found - expected)[env]).sum(axis=1)
    assert gaps.std() < (2e-3 if outcome == "binary" else 1e-9)


def test_the_directed_pvalue_counts_every_matching():
    res = cohort(confounded=True, n_envs=5, n_rows=8, n_markers=2).fit(flexible=False)
    test = res._evidence.dependence.directed
    x, share = test.leans[0], 4 / 54

    def statistic(order):
        terms = [x[s] @ test.scores[t] for s, t in enumerate(order)]
        expected = sum(x[s] @ test.covariances[t] @ x[s] for s, t in enumerate(order))
        return sum(terms) ** 2 / ((1 - share) * expected + share * np.dot(terms, terms))

    every = np.array([statistic(order) for order in permutations(range(5))])
    assert res.tests.statistic["directed"] == pytest.approx(every[0])
    assert res.tests.pvalue["directed"] == pytest.approx(np.mean(every >= every[0]), abs=1e-3)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(0, 3))
@settings(derandomize=True, max_examples=20, deadline=None)
def test_the_fit_on_traits_is_generalised_least_squares(seed, n_groups, n_columns):
    rng = np.random.default_rng(seed)
    groups, columns = np.arange(16) % n_groups, rng.normal(size=(16, n_columns))
    roots = rng.normal(size=(16, 5, 3))
    precision, estimates = roots.transpose(0, 2, 1) @ roots, rng.normal(size=(16, 3))
    fit = pool(estimates, precision, np.eye(3) / 2, Traits.of(groups, columns))

    design = np.kron(np.hstack([np.eye(n_groups)[groups], columns]), np.eye(3))
    weight = np.linalg.inv(block_diag(*(np.linalg.inv(precision) + np.eye(3) / 2)))
    hat = design @ np.linalg.solve(design.T @ weight @ design, design.T @ weight)
    np.testing.assert_allclose(
        fit.deviations.ravel(), (np.eye(48) - hat) @ estimates.ravel(), atol=1e-9
    )
    expected = np.einsum("sisj->ij", (weight - weight @ hat).reshape(16, 3, 16, 3))
    np.testing.assert_allclose(fit.expected_pulls, expected, atol=1e-9)


def test_scoring_steps_reach_what_safe_steps_do(monkeypatch):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(200, 4, 3))
    precision = roots.transpose(0, 2, 1) @ roots
    noise = np.linalg.solve(precision, (rng.normal(size=(200, 1, 4)) @ roots).transpose(0, 2, 1))
    estimates = rng.normal(size=(200, 3)) * [2, 0.5, 0.2] + noise[..., 0]
    quick = fit_between(estimates, precision).covariance
    monkeypatch.setattr(
        between,
        "_scoring_step",
        lambda fit, prior: between._safe_step(fit, prior, np.linalg.inv(fit.covariance)),
    )
    np.testing.assert_allclose(quick, fit_between(estimates, precision).covariance, atol=0.02)


def test_shared_terms_are_those_of_one_regression_on_all_rows():
    rng = np.random.default_rng(0)
    env = np.repeat(np.arange(8), 3000)
    x, z, a, noise = rng.normal(size=(4, len(env)))
    z += 0.5 * x + env / 4
    rows = pd.DataFrame({"env": env, "x": x, "z": z, "a": a + z, "y": a + x + 2 * z + noise})
    res = mechtest.fit("a ~ x + z", "y ~ a + x + z", rows, "env", shared="z", flexible=False)
    own = block_diag(*np.split(np.column_stack([np.ones(len(env)), rows.a, x]), 8))
    weights = 1 / res._evidence.outcome.within.dispersion[env]
    expected = WLS(rows.y.to_numpy(), np.column_stack([own, z]), weights).fit().params[:24]
    outcome = res._evidence.outcome
    found = (outcome.estimates + outcome.reported_origin) @ outcome.to_terms.T
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-8)
