"""The tests that the experiments compare. Each takes a study, a seed and whether to spare draws."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from statsmodels.regression.linear_model import OLS

from benchmarks import conditional, trial
from mechtest.conditional.kci import kci
from mechtest.design.study import Variable
from mechtest.simulate import SimulatedStudy, SimulatedTrial


def mechanism(method: str, quick_draws: int, study: SimulatedStudy, rng: int, quick: bool):
    return study.fit(method=method, n_resamples=quick_draws if quick else None, rng=rng)


def baseline(function: Callable, test: str, study: SimulatedStudy, rng: int, quick: bool, **more):
    return function(test, study, rng, **more)


def label_as_number(study: SimulatedStudy, rng: int, quick: bool) -> float:
    """The paper's Pearson transportability test: one partial correlation, with the label."""
    others = study.data.drop(columns="Y").assign(intercept=1.0)
    return OLS(study.data["Y"], others).fit().pvalues[study.env]


def kernel_on_subsample(study: SimulatedStudy, rng: int, quick: bool):
    subsample = replace(study, data=study.data.sample(500, random_state=rng % 2**32))
    return conditional.transportability("kernel", subsample, rng)


def kernel_on_number(study: SimulatedStudy, rng: int, quick: bool) -> float:
    """The paper's kernel transportability test: 500 rows, and a Gaussian kernel on the label."""
    rows = study.data.sample(500, random_state=rng % 2**32)
    columns = {name: Variable(name, rows[name].to_numpy(float)) for name in rows}
    found = kci(columns.pop("Y"), columns.pop(study.env), list(columns.values()))
    return found.tail(found.statistic)


def textbook_fisher(test: str, study: SimulatedStudy, rng: int, quick: bool) -> float:
    """HGIC with its rounds taken as independent, as in the paper."""
    return conditional.hgic(test, study, rng, combine="fisher").pvalue_if_independent


def against_trial(method: str, study: SimulatedTrial, rng: int, quick: bool):
    if method == "adaptive":
        return trial.run(study, rng=rng, n_resamples=199 if quick else None)
    options = {"mmr": {"n_resamples": 99}, "ate": {}, "gate": {"groups": study.groups}}[method]
    return trial.run(study, method=method, flexible=False, rng=rng, **options)


def mmr_on_residuals(study: SimulatedTrial, rng: int, quick: bool):
    """MMR after one linear function of the covariates is taken from both studies' outcomes.

    That changes no treatment effect. It is fitted to the observational study alone, and leaves
    the mean of the two arms, weighted to minimise the variance of the trial's signal, near zero.
    """

    def covariates(rows):
        return rows.drop(columns=["A", "Y", study.groups]).assign(intercept=1.0)

    arms = study.observational.groupby("A")
    control, treated = (OLS(rows["Y"], covariates(rows)).fit().params for _, rows in arms)
    shared = study.allocation * control + (1 - study.allocation) * treated
    first, second = (
        rows.assign(Y=rows["Y"] - covariates(rows) @ shared)
        for rows in (study.trial, study.observational)
    )
    return against_trial("mmr", replace(study, trial=first, studies=(second,)), rng, quick)


TESTS: dict[str, Callable] = {
    "default": partial(mechanism, "adaptive", 999),
    "mint": partial(mechanism, "mint", 99),
    "permutation": partial(mechanism, "permutation", 99),
    "transportability, Pearson": partial(baseline, conditional.transportability, "pearson"),
    "transportability, label as a number": label_as_number,
    "transportability, kernel": partial(baseline, conditional.transportability, "kernel"),
    "transportability, kernel on 500 rows": kernel_on_subsample,
    "transportability, kernel on 500 rows, label as a number": kernel_on_number,
    "HGIC, Pearson": partial(baseline, conditional.hgic, "pearson"),
    "HGIC, Pearson on one pair": partial(baseline, conditional.hgic, "pearson", max_pairs=1),
    "HGIC, kernel": partial(baseline, conditional.hgic, "kernel"),
    "HGIC, kernel on 50 pairs": partial(baseline, conditional.hgic, "kernel", max_pairs=50),
    "HGIC, kernel with textbook Fisher": partial(textbook_fisher, "kernel"),
    "HGIC, Pearson with textbook Fisher": partial(textbook_fisher, "pearson"),
    "trial default": partial(against_trial, "adaptive"),
    "MMR": partial(against_trial, "mmr"),
    "MMR on residuals": mmr_on_residuals,
    "ATE": partial(against_trial, "ate"),
    "GATE": partial(against_trial, "gate"),
}
