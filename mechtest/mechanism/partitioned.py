"""`mechtest.fit` on a Dask DataFrame: the same estimator, with each sum taken over partitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np

from mechtest.arrays import Ints
from mechtest.design.partitions import Partitions
from mechtest.design.study import Study
from mechtest.errors import OptionError
from mechtest.glm.basis import models_of
from mechtest.glm.coordinates import Coordinates
from mechtest.glm.environments import Coefficients, fit_environments
from mechtest.glm.families import Family
from mechtest.mechanism.methods import Options, adaptive_over
from mechtest.mechanism.results import MechanismResult, PlainFits


def check_partitioned(method: str, cluster: Any) -> None:
    """Refuse, before anything is read, what needs all the rows at once."""
    if method != "adaptive" or cluster is not None:
        option = "cluster=" if method == "adaptive" else f"method={method!r}"
        raise OptionError(
            f"{option} needs all the rows at once, so it cannot be used with a Dask DataFrame. "
            "Leave it out or, if the columns fit in memory, pass data.compute()."
        )


def fit_partitions(partitions: Partitions, options: Options) -> MechanismResult:
    """The default test, with the rows left where they are."""
    fits = partial(_plain_fits, partitions)
    return adaptive_over(partitions.total, partitions.outline, options, fits)


def _plain_fits(
    partitions: Partitions, coordinates: Sequence[Coordinates], options: Options
) -> tuple[PlainFits, ...]:
    # They are not marked as able to separate, or every summary would make them to find out.
    return tuple(
        PlainFits(_LaterFits(partitions, side, options.families[side], each.kept))
        for side, each in enumerate(coordinates)
    )


@dataclass(frozen=True, eq=False)
class _LaterFits:
    """Makes one model's fits when they are asked for. A pickled copy lets go of the frame."""

    partitions: Partitions | None
    side: int
    family: Family
    terms: Ints

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"partitions": None}

    def __call__(self) -> Coefficients:
        if self.partitions is None:
            name = "params_y" if self.side else "params_a"
            raise OptionError(
                f"{name}, its standard errors and tidy() need the Dask DataFrame, which a pickled "
                "or copied result does not keep. Call tidy() before saving the result."
            )
        step = partial(_fit, side=self.side, family=self.family, terms=self.terms)
        groups = map(astuple, self.partitions.by_environment(step))
        return Coefficients(*map(np.concatenate, zip(*groups, strict=True)))


def _fit(study: Study, side: int, family: Family, terms: Ints) -> Coefficients:
    return fit_environments(study, models_of(study)[side], family, terms, progress=False)
