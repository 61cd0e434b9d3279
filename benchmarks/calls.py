"""The time of every public function, and of each way to call it, on a small and a large input.

    python -m benchmarks.calls             # the whole table
    python -m benchmarks.calls hgic plot   # the rows whose label has one of these words

Each stands beside what an analyst would run anyway on the same rows: both formulas fitted with
statsmodels, in every environment or in each of the two studies. Times are CPU time on one core.
"""

import argparse
import io
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple, get_args

import dask
import dask.dataframe as dd
import matplotlib
import polars as pl
import pyarrow as pa
import statsmodels.formula.api as smf
from matplotlib import pyplot

import mechtest
from benchmarks.federated import plan_for
from benchmarks.harness import best_time, duration, pin, print_table, ratio
from benchmarks.speed import cohort, statsmodels_loop
from mechtest import simulate, sites
from mechtest.mechanism.interpret.plots import Kind

TIMED = partial(best_time, repeats=3, budget=0.5)


class Call(NamedTuple):
    """``run`` is timed on what ``setup`` returns, made afresh so that no cache serves it."""

    label: str
    run: Callable[[Any], object]
    setup: Callable[[], object] = lambda: None


def saved(ax: Any) -> None:
    ax.figure.savefig(io.BytesIO(), format="png")
    pyplot.close("all")


def fits(study: simulate.SimulatedStudy) -> Iterator[Call]:
    formulas, data, env = (study.formula_a, study.formula_y), study.data, study.env
    yield Call("`fit`", lambda _: study.fit())
    methods = [{"method": name} for name in ("mint", "permutation", "kernel")]
    for options in [*methods, {"flexible": False}, {"engine": "patsy"}]:
        ((name, value),) = options.items()
        yield Call(f"`fit({name}={value!r})`", lambda _, options=options: study.fit(**options))
    tables = {
        "polars": pl.from_pandas,
        "Arrow": pa.Table.from_pandas,
        "Dask, 4 partitions": partial(dd.from_pandas, npartitions=4),
    }
    for name, convert in tables.items():
        run = partial(mechtest.fit, *formulas, env=env)
        yield Call(f"`fit` on {name}", run, partial(convert, data))
    models = cache(lambda: [smf.ols(formula, data) for formula in formulas])
    yield Call("`from_models`", lambda both: mechtest.from_models(*both, env), models)
    groups = list(data.groupby(env, observed=True))
    own = cache(lambda: [{s: smf.ols(f, rows).fit() for s, rows in groups} for f in formulas])
    yield Call("`from_estimates`", lambda both: mechtest.from_estimates(*both), own)

    plan = plan_for(study)

    def summarize(_: object = None) -> list[Any]:
        return [sites.summarize(plan, rows, site=str(label)) for label, rows in groups]

    yield Call("`sites.plan`", lambda _: plan_for(study))
    yield Call("`sites.summarize`, every site", summarize)
    yield Call("`sites.combine`", partial(sites.combine, plan), cache(summarize))
    yield Call("`sites.fit_pooled`", lambda _: sites.fit_pooled(plan, data, env))


def verbs(study: simulate.SimulatedStudy) -> Iterator[Call]:
    runs: dict[str, Callable[[Any], object]] = {
        "summary()": lambda res: str(res.summary()),
        "summary().as_html()": lambda res: res.summary().as_html(),
        "summary().as_latex()": lambda res: res.summary().as_latex(),
        "summary().as_markdown()": lambda res: res.summary().as_markdown(),
        "describe()": lambda res: res.describe(),
        "tidy()": lambda res: res.tidy(),
        "bias()": lambda res: res.bias(),
        "pairs": lambda res: res.pairs,
        "check_shape()": lambda res: res.check_shape(),
        "power(0.1)": lambda res: res.power(0.1),
        "detectable_bias()": lambda res: res.detectable_bias(),
        "leave_one_out()": lambda res: res.leave_one_out(),
        "to_json()": lambda res: res.to_json(),
        "remove_data()": lambda res: res.remove_data(),
    }
    for kind in get_args(Kind):
        runs[f"plot({kind!r})"] = lambda res, kind=kind: saved(res.plot(kind))
    return (Call(f"`res.{label}`", run, study.fit) for label, run in runs.items())


def other_tests(study: simulate.SimulatedStudy) -> Iterator[Call]:
    both = study.formula_a, study.formula_y, study.data, study.env
    for test in ("glm", "pearson", "kernel"):
        call = partial(mechtest.transportability, *both[1:], test=test)
        yield Call(f"`transportability(test={test!r})`", lambda _, call=call: call())
    for test in ("pearson", "kernel"):
        yield Call(f"`hgic(test={test!r})`", lambda _, test=test: mechtest.hgic(*both, test=test))
    yield Call("`compare`", lambda _: mechtest.compare(*both))


def across_environments(n_envs: int, n_rows: int) -> tuple[float, list[Call]]:
    make = partial(cohort, n_envs, n_rows, n_markers=2, treatment="continuous", confounded=True)
    study = make()
    calls = [*fits(study), *verbs(study), *other_tests(study)]
    return TIMED(partial(statsmodels_loop, study)), [
        *calls,
        Call("`simulate.cohort`", lambda _: make()),
    ]


def against_a_trial(n_trial: int, n_observational: int) -> tuple[float, list[Call]]:
    make = partial(simulate.trial, n_trial=n_trial, n_observational=n_observational)
    made, wider = make(), make(bias=[0, 0, 1.5], restricted=True)
    formulas = made.formula_a, made.formula_y

    def baseline() -> None:
        for rows in (made.trial, made.observational):
            smf.logit(made.formula_a, rows).fit(disp=False)
            smf.ols(made.formula_y, rows).fit()

    frames = {"trial": made.trial, "observational": made.observational}
    test = partial(mechtest.against_trial, *formulas, **frames)
    studies = {"trial": wider.trial, "studies": wider.studies, "groups": wider.groups}
    return TIMED(baseline), [
        Call("`against_trial`", lambda _: test()),
        *(
            Call(
                f"`against_trial(method={m!r})`", lambda _, m=m: test(method=m, groups=made.groups)
            )
            for m in ("mmr", "mmr-absolute", "ate", "gate")
        ),
        Call("`res.summary()`, trial", lambda res: str(res.summary()), test),
        Call("`res.witness()`", lambda res: res.witness("X1"), test),
        Call("`res.plot()`, trial", lambda res: saved(res.plot("X1")), test),
        Call("`extrapolate`, 3 studies", lambda _: mechtest.extrapolate(*formulas, **studies)),
        Call("`simulate.trial`", lambda _: make()),
    ]


def rows(words: list[str]) -> Iterator[list[str]]:
    for title, build, sizes in [
        (
            "**Environments × rows: 30 × 150; 50 × 1,000**",
            across_environments,
            [(30, 150), (50, 1000)],
        ),
        (
            "**Trial + study: 300 + 2,000; 1,000 + 20,000**",
            against_a_trial,
            [(300, 2000), (1000, 20_000)],
        ),
    ]:
        baselines, calls = zip(*(build(*size) for size in sizes), strict=True)
        yield [title, "", "", "", ""]
        yield ["Baseline", duration(baselines[0]), "", duration(baselines[1]), ""]
        for pair in zip(*calls, strict=True):
            if words and not any(word in pair[0].label for word in words):
                continue
            row = [pair[0].label.replace("'", '"')]
            for call, baseline in zip(pair, baselines, strict=True):
                seconds = TIMED(call.run, setup=call.setup)
                row += [duration(seconds), ratio(seconds / baseline)]
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    pin()
    matplotlib.use("agg")
    dask.config.set(scheduler="synchronous")
    warnings.simplefilter("ignore", mechtest.MechtestWarning)
    header = ["Call", "Small", "Times the baseline", "Large", "Times the baseline"]
    print_table(header, rows(parser.parse_args().words))


if __name__ == "__main__":
    main()
