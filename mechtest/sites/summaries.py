"""The summary: all that leaves a site."""

from __future__ import annotations

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from mechtest.arrays import Floats
from mechtest.glm.linalg import Moments, symmetric_power
from mechtest.report import text
from mechtest.report.document import Fields, Paragraph, Report, Table, number
from mechtest.sites.files import Count, Digest, Document, Name, Number, Part, Positive

MAX_ROUNDS = 4
NUMBERS_PER_ROW = 2

Numbers = Annotated[tuple[Number, ...], Field(max_length=1000)]


class Rules(Part):
    """A site's limits on what may leave it. No plan or request can change them."""

    min_rows: Annotated[Count, Field(ge=2)]
    min_cell: Annotated[Count, Field(ge=1)]
    max_leverage: Annotated[Positive, Field(le=1)]


class Sums(Part):
    """The means of some columns, and the lower triangle of their products about those means.

    The columns are the formulas' own, then the flexible terms, then the outcome. The short form
    has None for each product of a flexible term with a flexible term or with the outcome.
    """

    weight: Positive
    means: Annotated[Numbers, Field(min_length=2)]
    products: tuple[tuple[Number | None, ...], ...]

    @classmethod
    def of(cls, moments: Moments, n_own: int, short: bool) -> Sums:
        sent = sent_products(len(moments.mean), n_own, short)
        table = np.where(sent, moments.scatter.astype(object), None).tolist()  # type: ignore[call-overload]
        products = tuple(tuple(row[: i + 1]) for i, row in enumerate(table))
        return cls(weight=moments.count, means=tuple(moments.mean.tolist()), products=products)

    @model_validator(mode="after")
    def _check_triangle(self) -> Self:
        if [len(row) for row in self.products] != list(range(1, len(self.means) + 1)):
            raise ValueError("the products must be a triangle with a row for each mean")
        return self

    @property
    def short(self) -> bool:
        return None in self.products[-1]

    @property
    def size(self) -> int:
        """How many numbers these are."""
        return len(self.means) + sum(len(row) - row.count(None) for row in self.products)

    def square(self) -> Floats:
        """The products as a symmetric matrix, with NaN for those that were not sent."""
        table = np.empty((len(self.means),) * 2)
        for i, row in enumerate(self.products):
            table[i, : i + 1] = table[: i + 1, i] = np.array(row, dtype=float)
        return table

    def moments(self, n_own: int) -> Moments:
        """With the short form's gaps filled, as if the own columns fixed the flexible terms."""
        table = self.square()
        if self.short:
            lengths = np.sqrt(table.diagonal()[:n_own])
            scaled = table[:n_own] / np.where(lengths > 0, lengths, 1)[:, None]
            among = scaled[:, :n_own] / np.where(lengths > 0, lengths, 1)
            table = np.where(
                np.isnan(table), scaled.T @ symmetric_power(among, -1)[0] @ scaled, table
            )
        return Moments(self.weight, np.array(self.means), table)


def sent_products(n_columns: int, n_own: int, short: bool) -> np.ndarray:
    """Which pairs of columns have their product in a summary."""
    sent = np.ones((n_columns, n_columns), dtype=bool)
    sent[n_own:, n_own:] = not short
    sent[-1, -1] = True
    return sent


class Question(Part):
    """What a later round asks of one site: where the outcome's linear predictor now stands.

    It starts at ``start``, and moves towards each of ``steps`` in turn. A step has a constant,
    and a coefficient for each column but the outcome, about the site's own mean.
    """

    batch: Digest
    sites_asked: Annotated[Count, Field(ge=2)]
    start: Number
    steps: tuple[Numbers, ...]


class Answer(Part):
    """A question, and the sums weighted at its predictor. The outcome is the working response."""

    question: Question
    sums: Sums


class Summary(Document):
    """One site's counts, means and sums of products. Print it for an account in words.

    Attributes
    ----------
    site, plan, round
        Who made it, under the plan with which fingerprint, and in which round.
    rules : Rules
        The limits that the site applied.
    rows, withheld : int
        The rows that are in the sums, and those that the rules kept out of them.
    incomplete : int or None
        The rows left out for a missing value. None if that count would be a small cell.
    columns, sums
        The names of the columns, and their unweighted sums, which are the same in every round.
    answer : Answer or None
        The weighted sums of a later round.
    """

    kind: ClassVar[str] = "summary"

    site: Name
    plan: Digest
    round: Annotated[Count, Field(ge=1, le=MAX_ROUNDS)]
    rules: Rules
    rows: Annotated[Count, Field(ge=2)]
    withheld: Count
    incomplete: Count | None
    columns: tuple[Annotated[str, Field(strict=True)], ...]
    sums: Sums
    answer: Answer | None

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if (self.round > 1) != (self.answer is not None):
            raise ValueError("a later round must have an answer, and the first must not")
        if self.sums.weight != self.rows:
            raise ValueError("the weight of the sums must be the number of rows")
        if {len(self.sums.means), len(self.latest.means)} != {len(self.columns)}:
            raise ValueError("there must be a mean for each column")
        return self

    @property
    def latest(self) -> Sums:
        """The sums that are new in this round."""
        return self.sums if self.answer is None else self.answer.sums

    @property
    def short(self) -> bool:
        """Whether this round left out the flexible terms' products with each other."""
        return self.latest.short

    def __repr__(self) -> str:
        return f"<Summary of {self.site}: round {self.round}, {self.rows:,} rows>"

    def __str__(self) -> str:
        return _in_words(self)


def _in_words(summary: Summary) -> str:
    rules = summary.rules
    incomplete = summary.incomplete
    fields = [
        ("Plan", summary.plan),
        ("Round", str(summary.round)),
        ("Rows used", number(summary.rows)),
        ("Rows withheld", number(summary.withheld)),
        (
            "Rows incomplete",
            f"under {rules.min_cell}" if incomplete is None else number(incomplete),
        ),
        ("Form", "short" if summary.short else "full"),
    ]
    contents = (
        f"The counts above, and {summary.sums.size:,} sums over the rows used: the mean of each "
        "column below, and for pairs of them the sum of their products about the means."
    )
    if summary.answer:
        contents += (
            f" Those were sent in round 1. New are {summary.latest.size:,} more of the same kind, "
            "with each row weighted by the coordinator's model of the outcome."
        )
    applied = [f"at least {rules.min_rows} rows, and one for every {NUMBERS_PER_ROW} sums"]
    if rules.min_cell > 1:
        applied.append(f"no cell of 1 to {rules.min_cell - 1} people in any table that they imply")
    if rules.max_leverage < 1:
        applied.append(f"no row with a leverage above {rules.max_leverage:g}")
    means = [
        [name, number(mean)] for name, mean in zip(summary.columns, summary.sums.means, strict=True)
    ]
    blocks = [
        Paragraph(contents, "What the file holds"),
        Paragraph(f"There are {'; '.join(applied)}.", "Rules that it meets"),
    ]
    table = Table("Columns (z is a number in the plan's standard units)", ["column", "mean"], means)
    return text.render(Report(f"Summary of {summary.site}", [Fields(fields), *blocks, table]))
