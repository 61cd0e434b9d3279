"""What was analysed, in the user's own words. It holds names and counts, and no row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Ints
from mechtest.design.study import Model, Study
from mechtest.glm.coordinates import Coordinates
from mechtest.glm.families import Family
from mechtest.report.document import listing
from mechtest.report.result import warn

OK = "ok"
LEFT_OUT = "left out"
SEPARATED = "separation (Firth fit)"


@dataclass(frozen=True)
class ModelNames:
    """One model. ``levels`` are the response's, if they are modelled as categories.

    ``terms`` vary between environments. If some are shared, ``fitted`` has all of them.
    """

    response: str
    terms: tuple[str, ...]
    formula: str = ""
    family: str = ""
    levels: tuple[str, ...] = ()
    fitted: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model, family: Family, coordinates: Coordinates) -> ModelNames:
        response = model.response
        levels = () if response.numbers and not family.is_binomial else response.levels
        terms = tuple(coordinates.term_names)
        fitted = tuple(model.term_names[i] for i in coordinates.fitted)
        return cls(response.name, terms, model.formula, str(family), levels, fitted)

    @property
    def columns(self) -> list[str]:
        """A name for each coefficient that the test compares."""
        return self._by_level(self.terms)

    @property
    def own_columns(self) -> list[str]:
        """A name for each coefficient of an environment's own fit."""
        return self._by_level(self.fitted or self.terms)

    def _by_level(self, terms: Sequence[str]) -> list[str]:
        if len(self.levels) <= 2:
            return list(terms)
        return [f"{level}: {term}" for level in self.levels for term in terms]

    @property
    def modelled(self) -> str:
        """The family, and which of the response's values it models."""
        if len(self.levels) == 2:
            return f"{self.family}; {self.response} = {self.levels[1]} against {self.levels[0]}"
        if self.levels:
            return f"{self.family}; each of {listing(self.levels, 10)} against the rest"
        return self.family


@dataclass(frozen=True, eq=False)
class Setting:
    """The two models, the environments and the options.

    Attributes
    ----------
    environments
        Rows, treated, events and status, indexed by label.
    options
        The column behind each of the weights, clusters and offsets that were given.
    treatment_columns, unit_change
        As in the study.
    allowed, guards
        In words: what was allowed for between environments, and what was added against outcomes
        and covariates that a line fits badly.
    """

    treatment: ModelNames
    outcome: ModelNames
    env_name: str
    environments: pd.DataFrame
    options: Mapping[str, str] = field(default_factory=dict)
    treatment_columns: frozenset[str] = frozenset()
    unit_change: Floats | None = None
    allowed: tuple[str, ...] = ()
    guards: tuple[str, ...] = ()


def response_totals(study: Study, families: Sequence[Family]) -> tuple[Floats, Floats]:
    """The number treated and the number of events in each environment; NaN if not counts."""
    totals = []
    for model, family in zip((study.treatment, study.outcome), families, strict=True):
        counted = len(model.response.levels) == 2 or family.distribution in _COUNTS
        values = model.response.values if family.is_linear else family.responses(model.response)[0]
        totals.append(study.total(values) if counted else np.full(study.n_envs, np.nan))
    return totals[0], totals[1]


_COUNTS = ("Poisson", "NegativeBinomial")


def describe_study(
    study: Study,
    families: Sequence[Family],
    coordinates: Sequence[Coordinates],
    *,
    sizes: Floats,
    totals: Sequence[Floats],
    ranks: Sequence[Ints],
) -> Setting:
    """The setting of a study, whose own rows are not read. ``ranks`` are each model's."""
    models = study.treatment, study.outcome
    names = list(map(ModelNames.of, models, families, coordinates))
    treated, events = totals
    binary = [len(model.response.levels) == 2 for model in models]
    lacking = [rank < len(each.terms) for rank, each in zip(ranks, names, strict=True)]
    conditions = {
        "too few rows": sizes <= max(len(each.terms) for each in names),
        "none treated": treated == 0,
        "all treated": binary[0] & (treated == sizes),
        "no events": events == 0,
        "only events": binary[1] & (events == sizes),
        "some terms not estimable": lacking[0] | lacking[1],
    }
    columns = {
        "rows": sizes.round().astype(int),
        "treated": _counts(treated),
        "events": _counts(events),
        "status": np.select(list(conditions.values()), list(conditions), OK).astype(object),
    }
    environments = pd.DataFrame(columns, index=study.labels)
    options = dict(study.options)
    return Setting(
        names[0],
        names[1],
        study.env_name,
        environments,
        options,
        study.treatment_columns,
        study.unit_change,
    )


def _counts(totals: Floats) -> Floats:
    return totals.astype(int) if (totals == totals.round()).all() else totals


def dropped_notes(coordinates: Sequence[Coordinates]) -> list[str]:
    """Warn of the terms that were dropped, and return the warnings."""
    notes = []
    for each in coordinates:
        for reason in dict.fromkeys(each.dropped.values()):
            terms = [term for term, why in each.dropped.items() if why == reason]
            names = listing(terms, 20)
            notes.append(
                warn(f"Dropped from the model of {each.columns.name}: {names} ({reason}).")
            )
    return notes
