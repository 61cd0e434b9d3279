"""Speed of the tests against a trial, beside dense forms of the published kernel test."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.harness import best_time, duration, peak_memory, pin, print_table, ratio
from benchmarks.trial import run
from mechtest import simulate

N_DRAWS = 999


def dense_loop(points, signal, *, as_products):
    """The null draws alone, one at a time, from the whole kernel matrix. No model is fitted."""
    rng, n = np.random.default_rng(0), len(signal)
    pairs = np.exp(-cdist(points, points, "cityblock") / points.shape[1]) * np.outer(signal, signal)
    np.fill_diagonal(pairs, 0)
    draws = []
    for _ in range(N_DRAWS):
        rho = (rng.multinomial(n, np.full(n, 1 / n)) - 1) / n
        draws.append(rho @ pairs @ rho if as_products else np.sum(np.outer(rho, rho) * pairs))
    return draws


def study_of(n_rows):
    return simulate.trial(n_trial=n_rows // 10, n_observational=n_rows - n_rows // 10)


def against_dense():
    study, rng = study_of(3000), np.random.default_rng(0)
    dense = partial(dense_loop, rng.normal(size=(3000, 5)), rng.normal(size=3000))
    loop, products = (best_time(partial(dense, as_products=p)) for p in (False, True))
    yield ["dense loop, summing all pairs", duration(loop), "", ""]
    yield ["dense loop, as matrix-vector products", duration(products), "", ""]
    for method, target in (("mmr", 20), ("adaptive", 100)):
        time = best_time(partial(run, study, method=method, n_resamples=N_DRAWS), repeats=30)
        yield [method, duration(time), ratio(loop / time, least=target), ratio(products / time)]


def scaling():
    for method, n_rows in [("mmr", 20_000), *(("adaptive", 10**k) for k in (4, 5, 6))]:
        call = partial(run, study_of(n_rows), method=method)
        time, memory = best_time(call), peak_memory(call)
        yield [
            method,
            f"{n_rows:,}",
            duration(time),
            f"{1e6 * time / n_rows:.1f}",
            f"{memory:,.0f}",
        ]


if __name__ == "__main__":
    pin()
    header = ["Method", "Time", "Against the sum", "Against the products"]
    print_table(header, against_dense(), f"3,000 rows, 5 covariates, {N_DRAWS} draws")
    print_table(["Method", "Rows", "Time", "µs a row", "Peak MB"], scaling(), "Larger studies")
