"""A random order of the rows that, for one seed, is the same however the data were sorted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mechtest.arrays import Ints
from mechtest.design.study import Variable
from mechtest.kernels import fingerprint, standardise


def shuffled_rows(
    variables: Sequence[Variable], env: Ints, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Every row in random order, and each environment's place in a random order of them.

    Both are first sorted by their content, so that labels, units and the order in the file have
    no bearing on what a seed gives.
    """
    content = fingerprint(standardise(np.array([variable.values for variable in variables]).T))
    totals = np.bincount(env, np.sin(content + 1)).round(6)
    places = np.empty(len(totals), dtype=int)
    places[np.lexsort((totals, np.bincount(env)))] = rng.permutation(len(totals))
    return rng.permutation(np.lexsort((content, places[env]))), places


def at_rows(variables: Sequence[Variable], rows: Ints) -> list[Variable]:
    return [replace(variable, values=variable.values[rows]) for variable in variables]
