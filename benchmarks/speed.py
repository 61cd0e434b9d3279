"""Speed on one core, beside causal-falsify and beside a loop of statsmodels fits.

    python -m benchmarks.speed --peer-python peer/bin/python    # every table
    python -m benchmarks.speed scaling options                  # some of them

Times are CPU time, the best of several calls. benchmarks.calls times every other function.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import statsmodels.formula.api as smf
from statsmodels.genmod import families

from benchmarks import peer
from benchmarks.harness import (
    against,
    best_time,
    chosen,
    duration,
    peak_memory,
    pin,
    print_table,
    ratio,
)
from mechtest import simulate
from mechtest.simulate import SimulatedStudy

Row = list[str]


def equal_sites(n_envs: int, n_rows: int, n_covariates: int) -> SimulatedStudy:
    return simulate.polynomial(n_envs=n_envs, n_rows=n_rows, n_covariates=n_covariates)


def unequal_sites() -> SimulatedStudy:
    study = equal_sites(20, 2000, 5)
    sizes = np.geomspace(50, 2000, 20).round()
    kept = study.data.groupby("env").cumcount() < sizes[study.data["env"]]
    return replace(study, data=study.data[kept])


def cohort(n_envs: int, n_rows: int, **options: Any) -> SimulatedStudy:
    """A cohort with states of equal size and, by default, a binary treatment."""
    options = {"treatment": "binary", **options}
    return simulate.cohort(n_envs=n_envs, n_rows=n_rows, size_spread=0, **options)


def columns(study: SimulatedStudy) -> dict[str, Any]:
    """The roles of a study's columns, for formulas of main effects."""
    treatment, covariates = study.formula_a.split(" ~ ")
    outcome = study.formula_y.split(" ~ ")[0]
    return {"covariates": covariates.split(" + "), "treatment": treatment, "outcome": outcome}


def is_binary(study: SimulatedStudy) -> bool:
    return study.data[columns(study)["treatment"]].nunique() == 2


def statsmodels_loop(study: SimulatedStudy) -> None:
    """Both models in each environment: what an analyst would run before any test."""
    model_a = partial(smf.glm, family=families.Binomial()) if is_binary(study) else smf.ols
    for _, rows in study.data.groupby(study.env):
        model_a(study.formula_a, rows).fit()
        smf.ols(study.formula_y, rows).fit()


class Size(NamedTuple):
    """A study, with the targets for how many times faster than each rival ``fit`` must be."""

    label: str
    make: Callable[[], SimulatedStudy]
    loop: float
    peer: float | None = None
    mint_peer: float | None = None
    most_memory: float | None = None


SIZES = [
    Size("100 × 100, 1", partial(equal_sites, 100, 100, 1), loop=5, peer=50, mint_peer=20),
    Size("50 × 1,000, 5", partial(equal_sites, 50, 1000, 5), loop=3, peer=50, mint_peer=20),
    Size("20 × 50 to 2,000, 5", unequal_sites, loop=2, peer=50, mint_peer=20),
    Size("5 × 200, 3, binary treatment", partial(cohort, 5, 200), loop=1, peer=100, mint_peer=50),
    Size("2,000 × 50, 3", partial(equal_sites, 2000, 50, 3), loop=10),
    Size("50 × 20,000, 10", partial(equal_sites, 50, 20_000, 10), loop=0.5, most_memory=600),
    Size("50 × 2,000, 40", partial(equal_sites, 50, 2000, 40), loop=0.333),
]


def fit_table(peer_python: str | None) -> Iterator[Row]:
    """`fit` beside the peer's MINT and a loop of statsmodels fits"""
    yield [
        *("Environments × rows, covariates", "Default", "Peak MB", "Loop", "Default against loop"),
        *("`mint`", "Peer", "Default against peer", "`mint` against peer"),
    ]
    for size in SIZES:
        study = size.make()
        default = best_time(study.fit)
        memory = peak_memory(study.fit)
        loop = best_time(partial(statsmodels_loop, study))
        yield [
            size.label,
            duration(default),
            against(f"{memory:.0f}", memory, most=size.most_memory),
            duration(loop),
            ratio(loop / default, least=size.loop),
            *(beside_peer(size, study, default, peer_python) if size.peer else [""] * 4),
        ]


def beside_peer(size: Size, study: SimulatedStudy, default: float, python: str | None) -> Row:
    mint = best_time(partial(study.fit, method="mint"))
    options = {**columns(study), "env": study.env, "binary_treatment": is_binary(study)}
    rival = peer.run(python, "MINT", study.data, n_bootstraps=1000, **options)
    if rival is None:
        return [duration(mint), peer.SKIPPED, "", ""]
    return [
        duration(mint),
        duration(rival.seconds),
        ratio(rival.seconds / default, least=size.peer),
        ratio(rival.seconds / mint, least=size.mint_peer),
    ]


# Each is a label, the options of the cohort, and those of the fit.
OPTIONS: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
    ("`weights`", {"survey": True}, {}),
    ("`freq_weights`", {}, {"freq_weights": "age"}),
    ("`cluster`", {"cluster_size": 5}, {}),
    ("`weights` and `cluster`", {"survey": True, "cluster_size": 5}, {}),
    ("Binary outcome", {"outcome": "binary"}, {}),
    ("Poisson with `exposure`", {"outcome": "count"}, {}),
    ("Negative binomial", {"outcome": "count"}, {"family_y": families.NegativeBinomial(alpha=1)}),
    ("Probit", {}, {"family_a": families.Binomial(families.links.Probit())}),
    ("Gamma, log link", {}, {"family_y": families.Gamma(families.links.Log())}),
    ("Three arms", {"treatment": "three-arm"}, {}),
    ('`engine="patsy"`', {}, {"engine": "patsy"}),
]


def options_table() -> Iterator[Row]:
    """Options of `fit`, on 50 × 1,000 rows with 5 covariates"""
    yield ["Option", "Time", "Times a plain fit"]
    make = partial(cohort, 50, 1000, n_markers=2)
    plain = best_time(make().fit)
    yield ["Plain: logit treatment, Gaussian outcome", duration(plain), ""]
    for label, of_cohort, of_fit in OPTIONS:
        seconds = best_time(partial(make(**of_cohort).fit, **of_fit))
        yield [label, duration(seconds), ratio(seconds / plain, most=5)]


def scaling_table() -> Iterator[Row]:
    """Growth of `fit` from 50 × 1,000 rows with 5 covariates; linear growth is at most 10×"""
    yield ["Fit", "Size", "Time", "Growth", "Peak MB", "Growth"]
    for label, treatment, method in [
        ("Default", "continuous", "adaptive"),
        ("Default, binary treatment", "binary", "adaptive"),
        ("`mint`", "continuous", "mint"),
    ]:
        first = None
        for n_envs, n_rows in [(50, 1000), (50, 10_000), (500, 1000)]:
            study = cohort(n_envs, n_rows, n_markers=2, treatment=treatment)
            call = partial(study.fit, method=method)
            seconds, memory = best_time(call), peak_memory(call)
            first = first or (seconds, memory)
            yield [
                *(label, f"{n_envs} × {n_rows:,}"),
                *(duration(seconds), ratio(seconds / first[0])),
                *(f"{memory:.0f}", ratio(memory / first[1])),
            ]


def main() -> None:
    tables = {
        "fit": fit_table,
        "options": options_table,
        "scaling": scaling_table,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help=f"any of: {', '.join(tables)}")
    peer.add_option(parser)
    arguments = parser.parse_args()
    pin()
    for name in chosen(parser, arguments.tables, tables):
        rows = fit_table(arguments.peer_python) if name == "fit" else tables[name]()
        print_table(next(rows), rows, title=tables[name].__doc__)


if __name__ == "__main__":
    main()
