"""Seeded calls of every public entry point, and the numbers that each one gives.

    PYTHONPATH=. python tests/recorded/test_calls.py    # record numbers.json and keys.json again

Record again only when a result is meant to change, and say why in the commit. A p-value depends
on the order in which random numbers are drawn; a statistic does not, unless the test itself
draws, as `hgic` draws its pairs. The calls use public names only.
"""

import json
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import mechtest
from mechtest import simulate, sites

pytestmark = pytest.mark.filterwarnings("ignore::mechtest.MechtestWarning")

NUMBERS = Path(__file__).with_name("numbers.json")
KEYS = Path(__file__).with_name("keys.json")
DRAWS = 199
X = "age + sex + bmi"
DOSE, TREATED, ARM = (f"{a} ~ {X}" for a in ("dose", "treated", "arm"))
SBP, DIED, ADMISSIONS, COST = (f"{y} ~ dose + {X}" for y in ("sbp", "died", "admissions", "cost"))


@cache
def cohort():
    """Twelve states, with every kind of treatment, outcome and row option for the same people."""

    def draw(**options):
        shared = {"n_envs": 12, "n_rows": 250, "size_spread": 0.2, "cluster_size": 5}
        shared["curve"] = "age"  # which the formulas miss, so that the flexible terms matter
        return simulate.cohort(confounded=True, strength=0.3, rng=1, **shared, **options).data

    data, rng = draw(), np.random.default_rng(2)
    n = len(data)
    return data.assign(
        treated=draw(treatment="binary")["treated"],
        arm=draw(treatment="three-arm")["arm"],
        died=draw(outcome="binary")["died"],
        **draw(outcome="count")[["admissions", "years"]],
        cost=rng.gamma(4, np.exp((data["sbp"] - 135) / 60)),
        # Rare and weakly predicted, so that a log link keeps every risk well below 1.
        stroke=rng.binomial(1, 0.2 * np.exp((data["sbp"] - 135) / 200)),
        region=rng.choice(["east", "north", "west"], n),
        period=rng.integers(2001, 2003, n),
        weight=rng.uniform(0.5, 2, n),
        copies=rng.integers(1, 4, n),
        baseline=rng.normal(0, 3, n),
    )


def fit(formula_a=DOSE, formula_y=SBP, env="state", convert=pd.DataFrame, **options):
    return mechtest.fit(formula_a, formula_y, convert(cohort()), env, n_resamples=DRAWS, **options)


def with_terms(terms, **options):
    return fit(f"dose ~ {terms}", f"sbp ~ dose + {terms}", **options)


def on_dask(*formulas, **options):
    with dask.config.set(scheduler="synchronous"):
        return fit(*formulas, convert=lambda data: dd.from_pandas(data, npartitions=3), **options)


def with_gaps(data):
    return data.assign(bmi=data["bmi"].where(data.index % 17 > 0))


def from_models(treatment, outcome):
    return mechtest.from_models(treatment, outcome, "state", n_resamples=DRAWS)


def from_estimates():
    states = dict(list(cohort().groupby("state", observed=True)))
    treatment = {state: smf.ols(DOSE, rows).fit() for state, rows in states.items()}
    outcome = {state: smf.ols(SBP, rows).fit() for state, rows in states.items()}
    return mechtest.from_estimates(treatment, outcome, n_resamples=DRAWS)


def plan(formula_a, formula_y, **options):
    levels = {"sex": sorted(set(cohort()["sex"])), "died": [0, 1], "treated": [0, 1]}
    scales = {"age": (55, 10), "bmi": (27, 4), "dose": (100, 20), "sbp": (135, 15)}
    scales |= {"admissions": (1, 1), "years": (5, 3)}
    return sites.plan(formula_a, formula_y, levels=levels, scales=scales, **options)


def federate(plan, *, several_rounds, **rules):
    states = {str(state): rows for state, rows in cohort().groupby("state", observed=True)}
    sent = {site: sites.summarize(plan, rows, site=site, **rules) for site, rows in states.items()}
    answer = sites.combine(plan, list(sent.values()), n_resamples=DRAWS)
    assert isinstance(answer, sites.NextRound) == several_rounds
    while isinstance(answer, sites.NextRound):
        sent = {
            site: sites.summarize(
                plan, rows, site=site, request=answer, previous=sent[site], **rules
            )
            for site, rows in states.items()
            if site in answer
        }
        answer = sites.combine(plan, list(sent.values()), n_resamples=DRAWS)
    return answer


def transportability(formula_y=SBP, **options):
    # Few rows in few states, so that the p-value is not at its floor.
    data = simulate.cohort(n_envs=5, n_rows=80, outcome_spread=0.3, **options.pop("of", {})).data
    return mechtest.transportability(formula_y, data, "state", **options)


def many_states(test, /, **options):
    study = simulate.cohort(confounded=True, n_envs=30, n_rows=30, size_spread=0.0, rng=3)
    return test(study.formula_a, study.formula_y, study.data, "state", n_resamples=DRAWS, **options)


def against_trial(of=None, **options):
    study = simulate.trial(bias=0.2, n_trial=200, n_observational=600, rng=4, **(of or {}))
    frames = {"trial": study.trial, "observational": study.observational}
    if options.get("method") == "gate":
        options["groups"] = study.groups
    if options.get("method") not in ("ate", "gate"):
        options["n_resamples"] = DRAWS
    return mechtest.against_trial(study.formula_a, study.formula_y, **frames, **options)


def extrapolate(**options):
    study = simulate.trial(bias=[0, 0.1, 2], n_observational=800, restricted=True, rng=5)
    frames = {"trial": study.trial, "studies": study.studies, "groups": study.groups}
    return mechtest.extrapolate(study.formula_a, study.formula_y, **frames, **options)


CALLS = {
    "fit": fit,
    "fit, polars with missing values": lambda: fit(convert=lambda d: pl.from_pandas(with_gaps(d))),
    "fit, Dask": lambda: on_dask(DOSE, "sbp ~ dose*sex + bs(age, df=4) + center(bmi)"),
    "fit, Dask, logit with weights": lambda: on_dask(
        TREATED, "died ~ treated + age", weights="weight"
    ),
    "fit, kernel": lambda: fit(method="kernel"),
    "fit, kernel, binary": lambda: fit(TREATED, f"died ~ treated + {X}", method="kernel"),
    "fit, mint": lambda: fit(method="mint"),
    "fit, mint, logit treatment": lambda: fit(TREATED, f"sbp ~ treated + {X}", method="mint"),
    "fit, permutation": lambda: fit(method="permutation", freq_weights="copies"),
    "fit, not flexible": lambda: fit(flexible=False, family_a="gaussian", family_y="gaussian"),
    "fit, logit": lambda: fit(
        TREATED, f"died ~ treated + {X}", family_a="binomial", family_y="logit"
    ),
    "fit, probit": lambda: fit(
        TREATED, f"died ~ treated + {X}", family_a="probit", family_y="probit"
    ),
    "fit, cloglog": lambda: fit(DOSE, DIED, family_y="cloglog"),
    "fit, log-binomial": lambda: fit(DOSE, f"stroke ~ dose + {X}", family_y="log-binomial"),
    "fit, log and log-gaussian": lambda: fit(family_a="log", family_y="log-gaussian"),
    "fit, poisson with exposure": lambda: fit(
        DOSE, ADMISSIONS, family_y="poisson", exposure="years"
    ),
    "fit, negative-binomial": lambda: fit(
        DOSE, ADMISSIONS, family_y="negative-binomial", exposure="years"
    ),
    "fit, gamma": lambda: fit(DOSE, COST, family_y="gamma"),
    "fit, statsmodels family": lambda: fit(DOSE, COST, family_y=sm.families.Tweedie(var_power=1.5)),
    "fit, weights": lambda: fit(weights="weight"),
    "fit, freq_weights": lambda: with_terms("bs(age, df=4) + sex", freq_weights="copies"),
    "fit, cluster": lambda: fit(cluster="clinic"),
    "fit, logit with weights and cluster": lambda: fit(
        DOSE, DIED, weights="weight", cluster="clinic"
    ),
    "fit, offset": lambda: fit(offset="baseline"),
    "fit, three arms": lambda: fit(ARM, f"sbp ~ arm + {X}"),
    "fit, two env columns": lambda: fit(env=["state", "period"]),
    "fit, transforms": lambda: with_terms(
        "poly(age, 2) + scale(bmi) + cr(years, df=3, constraints='center') + center(weight)"
    ),
    "fit, contrasts": lambda: with_terms("C(region, Treatment('west')) + C(sex, Sum)*age"),
    "fit, patsy": lambda: with_terms(
        "bs(age, df=4) + standardize(bmi) + C(region, Helmert)", engine="patsy"
    ),
    "fit, treatment in an interaction": lambda: fit(DOSE, f"sbp ~ dose*({X}) + I(dose**2)"),
    "from_models, least squares": lambda: from_models(
        smf.wls(DOSE, cohort(), weights=cohort()["weight"]).fit(),
        smf.wls(SBP, cohort(), weights=cohort()["weight"]).fit(),
    ),
    "from_models, logit and poisson": lambda: from_models(
        smf.logit(TREATED, cohort()),
        smf.poisson(f"admissions ~ treated + {X}", cohort(), exposure=cohort()["years"]),
    ),
    "from_estimates": from_estimates,
    "sites, one round": lambda: federate(plan(DOSE, SBP), several_rounds=False),
    "sites, one round, binary treatment": lambda: federate(
        plan("treated ~ age + sex", "sbp ~ treated + age + sex", flexible=False),
        several_rounds=False,
    ),
    "sites, several rounds": lambda: federate(
        plan("dose ~ age + sex", "died ~ dose + age + sex"),
        several_rounds=True,
        min_cell=1,
        max_leverage=1,
    ),
    "sites, several rounds with exposure": lambda: federate(
        plan("dose ~ age + sex", "admissions ~ dose + age + sex", exposure="years"),
        several_rounds=True,
    ),
    "sites, pooled": lambda: sites.fit_pooled(
        plan(TREATED, f"died ~ treated + {X}"), cohort(), "state", n_resamples=DRAWS
    ),
    "transportability, glm": lambda: transportability(n_resamples=DRAWS),
    "transportability, glm with exposure": lambda: transportability(
        ADMISSIONS, of={"outcome": "count"}, exposure="years", flexible=False, n_resamples=DRAWS
    ),
    "transportability, pearson": lambda: transportability(test="pearson", engine="patsy"),
    "transportability, kernel": lambda: transportability(test="kernel", n_resamples=DRAWS),
    "hgic, pearson": lambda: many_states(mechtest.hgic),
    "hgic, kernel": lambda: many_states(mechtest.hgic, test="kernel", max_pairs=5),
    "compare": lambda: many_states(mechtest.compare),
    "against_trial, adaptive": against_trial,
    "against_trial, binary with options": lambda: against_trial(
        {"outcome": "binary"}, allocation=0.5, selection="~ X1 + X2", flexible=False, engine="patsy"
    ),
    "against_trial, mmr": lambda: against_trial(method="mmr"),
    "against_trial, mmr-absolute": lambda: against_trial(method="mmr-absolute"),
    "against_trial, ate": lambda: against_trial(method="ate"),
    "against_trial, gate": lambda: against_trial(method="gate"),
    "extrapolate, expcs": extrapolate,
    "extrapolate, exocs": lambda: extrapolate(method="exocs", flexible=False),
    "extrapolate, simple": lambda: extrapolate(method="simple", flexible=False),
    "extrapolate, meta": lambda: extrapolate(method="meta", flexible=False),
}


# One call for each kind of result that can be saved.
SAVED = [
    "fit",
    "fit, mint",
    "from_estimates",
    "sites, one round",
    "transportability, glm",
    "hgic, pearson",
    "compare",
    "against_trial, adaptive",
    "extrapolate, expcs",
]


def numbers(result):
    """A result's numbers by name. Those that count null draws end in "resampled pvalue"."""
    if isinstance(result, mechtest.Comparison):
        each = {test: numbers(part) for test, part in result.results.items()}
        return {f"{test}: {key}": value for test in each for key, value in each[test].items()}
    if isinstance(result, mechtest.ExtrapolationResult):
        limits = result.intervals.stack().dropna()
        found = {f"{group}: {limit}": value for (group, limit), value in limits.items()}
        return found | {f"study {k}: pvalue": p for k, p in result.studies["pvalue"].items()}

    pvalue = "pvalue" if result.null_distribution is None else "resampled pvalue"
    found = {"nobs": result.nobs, "statistic": result.statistic, pvalue: result.pvalue}
    if isinstance(result, mechtest.MechanismResult | mechtest.TrialResult):
        for test, row in result.tests.iterrows():
            found |= {f"{test}: statistic": row["statistic"], f"{test}: {pvalue}": row["pvalue"]}
    if isinstance(result, mechtest.MechanismResult):
        with suppress(mechtest.OptionError):  # Not every study or method has a bias.
            found["usual effect"] = result.bias().usual
    return found


def keys(value, path=""):
    """The path to every key of some JSON, and to every column of its tables."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}/{key}"
            yield from keys(item, f"{path}/{key}")
        if value.keys() == {"index", "columns", "data"}:
            yield from (f"{path}/columns/{column}" for column in value["columns"])


def written(name):
    record = json.loads(CALLS[name]().to_json())
    return {
        "format": record["format"],
        "format_version": record["format_version"],
        "keys": sorted(keys(record)),
    }


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_every_call_is_recorded():
    assert list(read(NUMBERS)) == list(CALLS)
    assert list(read(KEYS)) == SAVED


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_its_recorded_numbers(name):
    found, recorded = numbers(CALLS[name]()), read(NUMBERS)[name]
    assert found.keys() == recorded.keys()
    for key, expected in recorded.items():
        # Rounding may move a null draw that ties with the statistic to its other side.
        is_count = key.endswith("resampled pvalue")
        tolerance = {"abs": 1.001 / (DRAWS + 1)} if is_count else {"rel": 1e-8}
        assert found[key] == pytest.approx(expected, **tolerance), key


@pytest.mark.parametrize("name", SAVED)
def test_every_key_of_version_1_is_still_written(name):
    """Users' own programs read these files. A key may be added, but none may go."""
    found, recorded = written(name), read(KEYS)[name]
    assert (found["format"], found["format_version"]) == (recorded["format"], 1)
    assert set(recorded["keys"]) <= set(found["keys"])


if __name__ == "__main__":
    warnings.simplefilter("ignore", mechtest.MechtestWarning)
    for path, record in [
        (NUMBERS, {name: numbers(call()) for name, call in CALLS.items()}),
        (KEYS, {name: written(name) for name in SAVED}),
    ]:
        path.write_text(json.dumps(record, indent=2, allow_nan=False) + "\n", encoding="utf-8")
