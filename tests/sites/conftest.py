import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from mechtest import MechtestWarning, sites

LEVELS = {"sex": ["F", "M"], "treated": [0, 1], "died": [0, 1], "region": ["n", "s", "e", "w"]}
SCALES = {
    "age": (55, 10),
    "dose": (50, 15),
    "sbp": (130, 15),
    "visits": (2, 2),
    "years": (2, 1),
    "cost": (5, 5),
}


@pytest.fixture(scope="session")
def people():
    """Makes rows in which age strongly predicts death, so that a logit needs later rounds."""

    def make(n_rows=400, n_sites=1, seed=0):
        rng = np.random.default_rng(seed)
        site = np.repeat(np.arange(n_sites), n_rows)
        n = len(site)
        z, years = rng.uniform(-1.7, 1.7, n), rng.uniform(1, 3, n)
        dose = rng.normal(0, 0.5, n_sites)[site] + 0.3 * z + rng.uniform(-1.5, 1.5, n)
        risk = rng.normal(0, 0.3, n_sites)[site] + 0.2 * dose
        columns = {
            "site": [f"S{number:02}" for number in site],
            "age": 55 + 10 * z,
            "sex": rng.choice(["F", "M"], n),
            "region": rng.choice(LEVELS["region"], n),
            "dose": 50 + 10 * dose,
            "treated": rng.binomial(1, expit(dose)),
            "sbp": 130 + 8 * (risk + z + 0.2 * z**2 + rng.normal(size=n)),
            "died": rng.binomial(1, expit(risk + 2.5 * z)),
            "years": years,
            "visits": rng.poisson(5 * years * np.exp(risk + 0.3 * z)),
            "cost": rng.gamma(4, np.exp(risk + 1.1 * z)),
        }
        return pd.DataFrame(columns)

    return make


@pytest.fixture(scope="session")
def planned():
    def make(formula_a="dose ~ age + sex", formula_y="sbp ~ dose + age + sex", **options):
        levels, scales = LEVELS | options.pop("levels", {}), SCALES | options.pop("scales", {})
        return sites.plan(formula_a, formula_y, levels=levels, scales=scales, **options)

    return make


@pytest.fixture(scope="session")
def one_round():
    """Every site's summary, by name, without those that refuse."""

    def run(plan, data, request=None, previous=None, **rules):
        sent = {}
        for site, rows in data.groupby("site"):
            if request is None or site in request:
                earlier = {"request": request, "previous": (previous or {}).get(site)}
                with (
                    warnings.catch_warnings(action="ignore", category=MechtestWarning),
                    suppress(sites.DisclosureError),
                ):
                    sent[site] = sites.summarize(plan, rows, site=site, **earlier, **rules)
        return sent

    return run


@pytest.fixture(scope="session")
def federate(one_round):
    """The result of all the rounds, and the last one's summaries."""

    def run(plan, data, **rules):
        request = sent = None
        while True:
            sent = one_round(plan, data, request, sent, **rules)
            request = sites.combine(plan, sent, n_resamples=199)
            if not isinstance(request, sites.NextRound):
                return request, sent

    return run
