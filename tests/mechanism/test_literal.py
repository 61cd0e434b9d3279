"""The default test's estimator, against dense and literal forms of its formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize

import mechtest
from mechtest.mechanism.between import PRIOR_ENVIRONMENTS, fit_between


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
