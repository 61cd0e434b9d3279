"""One set of well-scaled working columns that serves both models.

The working columns are a constant, then the terms and responses of both formulas, centred and
whitened, then the flexible terms and the spline of the outcome's index. Each model is a linear map
of them, so one pass over the rows gives the cross-products of both, and those lose no digits to a
calendar year and its square.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from mechtest.arrays import Floats
from mechtest.design.study import Study, Variable
from mechtest.glm import flexible as flex
from mechtest.glm.coordinates import ModelColumns
from mechtest.glm.families import Family
from mechtest.glm.index import INDEX, Index, index_slopes
from mechtest.glm.linalg import Moments, row_blocks
from mechtest.glm.splines import BINS, Logarithm, Tails, bin_of

# Runs a step on every part of the rows, and adds up, item by item, the tuples that it returns.
# Rows in memory are one part; each partition of a Dask frame is another.
SumOverRows: TypeAlias = Callable[[Callable[[Study], tuple[Any, ...]]], tuple[Any, ...]]

# Flexible terms are cut back so that the environments' cross-products fit in this many numbers.
MAX_PRODUCTS = 6e7


def _distinct(keys: Iterable[Sequence[Any]]) -> tuple[list[tuple[int, int]], list[list[int]]]:
    """Where each distinct key is first found, and each list's keys as positions among those."""
    first: dict[Any, tuple[int, int]] = {}
    lists = [list(each) for each in keys]
    for model, each in enumerate(lists):
        for index, key in enumerate(each):
            if key is not None:
                first.setdefault(key, (model, index))
    position = {key: i for i, key in enumerate(first)}
    return list(first.values()), [[position[k] for k in each if k is not None] for each in lists]


class Layout:
    """Which columns of a study make up the table of terms and responses. It holds no row."""

    def __init__(self, study: Study, families: Sequence[Family], flexible: bool) -> None:
        models = study.models
        self.families = tuple(families)
        self._terms, self.terms_of = _distinct(
            [(term.name, id(term.values)) for term in model.terms] for model in models
        )
        self._variables, self.variables_of = _distinct(
            [(v.name, v.levels) if flexible and flex.can_flex(v) else None for v in model.variables]
            for model in models
        )
        self.width, self.responses_of = len(self._terms), []
        for model, family in zip(models, families, strict=True):
            count = len(family.responses(model.response, slice(0)))
            self.responses_of.append(list(range(self.width, self.width + count)))
            self.width += count

    def table(self, study: Study, rows: slice) -> Floats:
        models = study.models
        columns = [models[model].terms[index].values[rows] for model, index in self._terms]
        for model, family in zip(models, self.families, strict=True):
            responses = family.responses(model.response, rows)
            if family.is_linear and model.offset is not None:
                responses = [response - model.offset[rows] for response in responses]
            columns += responses
        return np.array(columns, dtype=float)

    def variables(self, study: Study) -> list[Variable]:
        return [study.models[model].variables[index] for model, index in self._variables]


@dataclass(frozen=True, eq=False)
class WorkingColumns:
    """The recipe for the working columns. ``unwhiten`` undoes ``whiten``."""

    layout: Layout
    mean: Floats
    whiten: Floats
    unwhiten: Floats
    flexible: flex.Flexible
    omitted: int = 0  # flexible columns that were over the budget
    index: Index | None = None

    @classmethod
    def of(
        cls, layout: Layout, table: Moments, flexible: flex.Flexible, *, from_sums: bool = False
    ) -> WorkingColumns:
        """From the moments of the layout's table.

        Below rounding an eigenvalue says nothing. Rows are whitened all the same, and their rank
        is judged later. With ``from_sums`` there are no rows to judge, so it is dropped here.
        """
        values, vectors = np.linalg.eigh(table.correlation)
        root, varies = np.sqrt(np.maximum(values, 1e-14)), table.scatter.diagonal() > 0
        if from_sums:
            vectors = vectors * (values > 1e-13 * values[-1]) * varies[:, None]
        whiten = (vectors / root).T / table.scale
        # Without ``varies`` a column of zeros would look like a term.
        unwhiten = (table.scale * varies)[:, None] * vectors * root
        return cls(layout, table.mean, whiten, unwhiten, flexible)

    @property
    def index_column(self) -> int:
        return 1 + self.layout.width + self.flexible.width

    @property
    def width(self) -> int:
        return self.index_column + (self.index.width if self.index else 0)

    def fill(self, out: Floats, study: Study, rows: slice) -> None:
        """Write the working columns of the given rows into ``out``, of shape (width, rows)."""
        table = self.layout.table(study, rows)
        table -= self.mean[:, None]
        out[0] = 1
        np.matmul(self.whiten, table, out=out[1 : 1 + len(table)])
        self.flexible.fill(out[1 + len(table) :], self.layout.variables(study), rows)
        if self.index:
            self.index.fill(out[self.index_column :], table)

    def model_columns(self, study: Study, side: int) -> ModelColumns:
        """The treatment model (side 0) or the outcome model (1) in these columns."""
        model, layout = study.models[side], self.layout
        table = np.zeros((self.width, layout.width))
        table[0], table[1 : 1 + layout.width] = self.mean, self.unwhiten.T
        names, own = [v.name for v in layout.variables(study)], set(layout.variables_of[side])
        candidates: dict[int, frozenset[str]] = {0: frozenset()} if own else {}
        start = 1 + layout.width
        for block, span in zip(self.flexible.blocks, self.flexible.spans, strict=True):
            if own.issuperset(block.variables):
                made_of = frozenset(names[i] for i in block.variables)
                candidates |= dict.fromkeys(range(start + span.start, start + span.stop), made_of)
        if side == 1:
            candidates |= dict.fromkeys(range(self.index_column, self.width), INDEX)
        return ModelColumns(
            name=model.response.name,
            term_names=tuple(model.term_names),
            term_variables=tuple(term.variables for term in model.terms),
            terms=table[:, layout.terms_of[side]],
            flexible_variables=tuple(candidates.values()),
            flexible=np.eye(self.width)[:, list(candidates)],
            responses=table[:, layout.responses_of[side]],
            shared=study.shared,
        )


def learn_columns(
    total: SumOverRows, study: Study, layout: Layout, agreed: flex.Flexible | None = None
) -> WorkingColumns:
    """Read the rows once, twice with flexible terms, and a third time if those must be ranked.

    Only the names in ``study`` are used, so it may have no rows. ``agreed`` are flexible terms
    that were fixed beforehand.
    """
    moments, values, tails, sizes, sums, value_sums = total(partial(_moments, layout=layout))
    working = WorkingColumns.of(layout, moments, agreed or flex.Flexible())
    variables = layout.variables(study)
    if agreed or not variables:
        return working
    # What never varies within an environment would make the index differ between them.
    varies = values.within(sizes, value_sums).diagonal() > 1e-10
    fixed = {variable.name for variable, own in zip(variables, varies, strict=True) if not own}
    own_terms = zip(layout.terms_of[1], study.outcome.terms, strict=True)
    terms = [place for place, term in own_terms if fixed.isdisjoint(term.variables)]
    slopes = index_slopes(moments, moments.within(sizes, sums), terms, layout.responses_of[1][0])
    logarithms = {i: found for i, each in tails.items() if (found := each.logarithm())}
    tallies, log_tallies, index_tally = total(
        partial(_histograms, working=working, moments=values, logarithms=logarithms, slopes=slopes)
    )
    scales = flex.learn_scales(variables, values, tallies)
    for (i, logarithm), tally in zip(logarithms.items(), log_tallies, strict=True):
        scales[i] = replace(scales[i], logarithm=logarithm.centred(tally))
    wanted = flex.Flexible.of(
        scales,
        lines=[i for i in range(len(variables)) if _lacks_line(i, study, layout)],
        terms=flex.every_term(*layout.variables_of),
    )
    spare_rows = np.maximum(sizes - max(map(len, layout.terms_of)), 0).sum()
    room = (MAX_PRODUCTS / len(sizes)) ** 0.5 - layout.width
    budget = int(min(flex.MAX_COLUMNS, spare_rows / 2, room))
    index = None if slopes is None else Index.of(slopes, index_tally)
    if index and 2 * index.width > budget:
        index = None
    budget -= index.width if index else 0

    def scores() -> tuple[Floats, ...]:
        every, residuals = replace(working, flexible=wanted), _residual_map(layout, moments)
        return total(partial(_scores, working=every, residuals=residuals))

    treatment = frozenset(i for i, v in enumerate(variables) if v.name in study.treatment_columns)
    chosen = wanted.within_budget(budget, scores, treatment)
    return replace(working, flexible=chosen, omitted=wanted.width - chosen.width, index=index)


def _lacks_line(position: int, study: Study, layout: Layout) -> bool:
    """Whether a model has a variable, and does not plainly have it as a term."""
    variable = layout.variables(study)[position]
    for model, own in zip(study.models, layout.variables_of, strict=True):
        alone = [term.name for term in model.terms if term.variables == {variable.name}]
        is_term = len(alone) >= len(variable.levels) - 1 and (
            variable.levels or variable.name in alone
        )
        if position in own and not is_term:
            return True
    return False


def _residual_map(layout: Layout, moments: Moments) -> Floats:
    """Turns the centred table into each response's residual from pooled least squares."""
    correlation, maps = moments.correlation, []
    for terms, responses in zip(layout.terms_of, layout.responses_of, strict=True):
        among, against = correlation[np.ix_(terms, terms)], correlation[np.ix_(terms, responses)]
        residual = np.eye(layout.width)[responses]
        residual[:, terms] = -np.linalg.lstsq(among, against, rcond=1e-12)[0].T
        maps.append(residual / moments.scale)
    return np.vstack(maps)


def _counts(study: Study, rows: slice) -> Floats | None:
    return None if study.freq_weights is None else study.freq_weights[rows]


def _moments(
    study: Study, layout: Layout
) -> tuple[Moments, Moments, dict[int, Tails], Floats, Floats, Floats]:
    """The table's and the variables' moments, the tails, and each environment's size and sums."""
    variables, counts = layout.variables(study), study.freq_weights
    total, sums = Moments.empty(layout.width), np.zeros((study.n_envs, layout.width))
    for rows in row_blocks(study.bounds[-1], layout.width):
        table = layout.table(study, rows)
        total += Moments.of(table, _counts(study, rows))
        if variables:
            sums += study.total(table, rows).T
    value_sums = np.array([study.total(variable.values) for variable in variables]).T
    values, tails = flex.value_moments(variables, counts), flex.value_tails(variables, counts)
    return total, values, tails, study.sizes, sums, value_sums


def _histograms(
    study: Study,
    working: WorkingColumns,
    moments: Moments,
    logarithms: Mapping[int, Logarithm],
    slopes: Floats | None,
) -> tuple[Floats, Floats, Floats]:
    """Those of the variables, of their logarithms, and of the index."""
    layout, counts = working.layout, study.freq_weights
    variables, index = layout.variables(study), np.zeros(BINS)

    def logged(position: int, logarithm: Logarithm) -> Floats:
        return flex.histogram(variables[position].values, lambda x: bin_of(logarithm(x)), counts)

    if slopes is not None:
        for rows in row_blocks(study.bounds[-1], layout.width):
            table = layout.table(study, rows)
            table -= working.mean[:, None]
            index += flex.histogram(slopes @ table, bin_of, _counts(study, rows))
    logs = np.array([logged(*each) for each in logarithms.items()])
    return flex.histograms(variables, moments, counts), logs, index


def _scores(study: Study, working: WorkingColumns, residuals: Floats) -> tuple[Any, ...]:
    variables = working.layout.variables(study)
    totals: list[Any] = [0.0] * len(residuals)
    for rows in row_blocks(study.bounds[-1], 4 * working.layout.width):
        left = residuals @ (working.layout.table(study, rows) - working.mean[:, None])
        for i, residual in enumerate(left):
            totals[i] += working.flexible.scores(variables, residual, rows, _counts(study, rows))
    return tuple(totals)
