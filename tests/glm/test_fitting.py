import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from scipy.optimize import minimize
from scipy.special import expit

from mechtest.design.study import Variable
from mechtest.glm.families import Family
from mechtest.glm.fitting import fit_glm
from mechtest.glm.flexible import flexible_matrix, learn_flexible
from mechtest.glm.linalg import Moments, solve_in_order

LOGIT = Family("Binomial", "Logit", False)
quick = settings(derandomize=True, max_examples=40, deadline=None)


@pytest.mark.parametrize("kind", ["complete", "quasi"])
def test_separation_gives_firths_fit(kind):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=40), np.arange(40) < 6
    y = x > 0 if kind == "complete" else (rng.random(40) < 0.5) & ~group
    design = np.column_stack([np.ones(40), x, group])

    def penalised(params):
        p = expit(design @ params)
        information = design.T * (p * (1 - p)) @ design
        return -np.log(np.where(y, p, 1 - p)).sum() - np.linalg.slogdet(information)[1] / 2

    fit = fit_glm(design, y.astype(float), LOGIT)
    assert fit.separated
    np.testing.assert_allclose(fit.params, minimize(penalised, np.zeros(3), tol=1e-9).x, atol=2e-4)


def test_a_steep_fit_that_exists_is_not_called_separated():
    x = np.linspace(-1, 1, 400)
    y = (x > 0).astype(float)
    y[[198, 201]] = 1, 0
    fit = fit_glm(np.column_stack([np.ones(400), x]), y, LOGIT)
    assert not fit.separated
    assert abs(x @ (y - expit(fit.predictor))) < 1e-8


@quick
@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([1, 20]))
def test_singular_normal_equations_are_solved(seed, size, stack):
    rng = np.random.default_rng(seed)
    designs = rng.integers(-1, 2, (stack, 5, size)).astype(float)
    grams = np.einsum("sni,snj->ijs", designs, designs)
    right = np.einsum("sni,sn->is", designs, rng.normal(size=(stack, 5)))[:, None]
    solution, kept = solve_in_order(grams, right, 1e-9)
    np.testing.assert_allclose(np.einsum("ijs,jrs->irs", grams, solution), right, atol=1e-8)
    assert kept.sum(axis=0).tolist() == np.linalg.matrix_rank(designs).tolist()


@quick
@given(st.integers(0, 10**6), st.integers(1, 29))
def test_moments_add_up(seed, split):
    columns = np.random.default_rng(seed).normal(1e6, 1, (3, 30))
    total = Moments.of(columns[:, :split]) + Moments.of(columns[:, split:])
    np.testing.assert_allclose(total.scatter / 29, np.cov(columns), atol=1e-8)


@pytest.mark.parametrize("shape", [lambda z: z, np.exp, lambda z: -np.exp(1.5 * z)])
def test_flexible_terms_span_the_cubic_splines_at_the_quartiles(shape):
    x = shape(np.random.default_rng(0).normal(size=4000))
    variables = [Variable("x", x)]
    knots = x.mean() + x.std() * np.array(learn_flexible(variables, [x]).scales[0].knots)
    np.testing.assert_allclose([np.mean(x < knot) for knot in knots], [0.25, 0.5, 0.75], atol=0.01)
    splines = BSpline.design_matrix(x, [*[x.min()] * 4, *knots, *[x.max()] * 4], 3).toarray()
    columns = np.column_stack([np.ones(4000), flexible_matrix(variables, [x])])
    assert columns.shape == splines.shape
    np.testing.assert_allclose(
        columns @ np.linalg.lstsq(columns, splines, None)[0], splines, atol=1e-6
    )


def test_over_budget_the_product_that_matters_is_kept():
    values = np.random.default_rng(0).normal(size=(12, 2000))
    variables = [Variable(f"x{i}", row) for i, row in enumerate(values)]
    flexible = learn_flexible(variables, [values[3] * values[9]], budget=13)
    assert flexible.width == 13
    assert [block.variables for block in flexible.blocks if block.kind != "line"] == [(3, 9)]
