import pytest

import mechtest
from mechtest import simulate


@pytest.fixture(scope="session")
def study():
    return simulate.trial(bias=1.0, shape="linear", n_trial=200, n_observational=600, rng=1)


@pytest.fixture(scope="session")
def run(study):
    """`against_trial` on that study, with any argument replaced."""

    def call(formula_a=study.formula_a, formula_y=study.formula_y, **options):
        options = {"trial": study.trial, "observational": study.observational, **options}
        return mechtest.against_trial(formula_a, formula_y, **options)

    return call


@pytest.fixture(scope="session")
def result(run):
    return run()
