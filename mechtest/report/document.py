"""The table model that every summary is written in.

Everything in it is plain text. Each renderer escapes that text for its own format, so the code
that describes a result never has to think about markup.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from numbers import Integral
from typing import TypeAlias

LOST_BECAUSE = "Lost because"  # the one field whose value is a phrase

_NUMERIC = re.compile(r"[\[(<>≤≥ ]*[-+]?(\d[\d,.]*(e[-+]?\d+)?|inf)%?([,;] .*)?[\])*]*|-|")


def _line(value: object) -> str:
    """One line of printable text: a line break or a control code in a label becomes a space."""
    text = str(value)
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else " " for letter in text)
    return " ".join(text.split())


def _lines(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(_line, values))


@dataclass(frozen=True)
class Fields:
    """Labels, without a colon, and their values. As text, short neighbours share a line."""

    pairs: Sequence[tuple[str, str]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "pairs", tuple(map(_lines, self.pairs)))


@dataclass(frozen=True)
class Table:
    """Rows of cells under a header. The first column names the rows."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", _line(self.title))
        object.__setattr__(self, "header", _lines(self.header))
        object.__setattr__(self, "rows", tuple(map(_lines, self.rows)))
        if any(len(row) != len(self.header) for row in self.rows):
            raise ValueError(f"Each row of {self.title!r} must have {len(self.header)} cells.")

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold mostly numbers, and so are set flush right."""
        return [
            column > 0
            and 2 * sum(bool(_NUMERIC.fullmatch(row[column])) for row in self.rows)
            >= len(self.rows)
            for column in range(len(self.header))
        ]


@dataclass(frozen=True)
class Paragraph:
    """Running text, with or without a heading."""

    text: str
    title: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", _line(self.text))
        object.__setattr__(self, "title", _line(self.title))


@dataclass(frozen=True)
class Notes:
    """Numbered notes."""

    items: Sequence[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "items", _lines(self.items))


Block: TypeAlias = Fields | Table | Paragraph | Notes


@dataclass(frozen=True)
class Report:
    """A title and the blocks under it. Blocks with nothing in them are left out."""

    title: str
    blocks: Sequence[Block]

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", _line(self.title))
        object.__setattr__(self, "blocks", tuple(filter(_has_content, self.blocks)))


def _has_content(block: Block) -> bool:
    match block:
        case Fields(content) | Table(_, _, content) | Paragraph(content) | Notes(content):
            return bool(content)


def number(x: float | None, digits: int = 3) -> str:
    """A count in full, any other number to ``digits`` significant figures, and "-" for none."""
    if x is None or math.isnan(x):
        return "-"
    if isinstance(x, Integral):
        return f"{int(x):,}"
    if x == 0 or math.isinf(x):
        return f"{x + 0.0:g}"
    scientific = f"{x:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    if not -4 <= exponent < 9:
        return scientific
    return f"{x:,.{max(digits - 1 - exponent, 0)}f}"


def pvalue(p: float | None) -> str:
    """A p-value to four decimals, never shown as zero."""
    if p is None or math.isnan(p):
        return "-"
    return "<0.0001" if p < 0.0001 else f"{p:.4f}"


def label(name: object) -> str:
    """A label as its owner would write it: "(S02, 1)" for two columns, and a date without 00:00."""
    if isinstance(name, tuple):
        return f"({', '.join(map(label, name))})"
    return str(name).removesuffix(" 00:00:00") if isinstance(name, datetime) else str(name)


def stated(p: float) -> str:
    """A p-value for use in a sentence: "p = 0.0312" or "p < 0.0001"."""
    shown = pvalue(p)
    return f"p {shown.replace('<', '< ') if '<' in shown else '= ' + shown}"


def listing(names: Iterable[object], most: int = 5) -> str:
    """Names for use in a sentence: "a, b and c", or "a, b and 7 more"."""
    words = list(map(label, names))
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


GAP = 2
_LONGEST_WHOLE_WORD = 20


def width(text: str) -> int:
    """The number of terminal columns that the text takes."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(letter) in "WF" else not unicodedata.combining(letter)
        for letter in text
    )


def panels(table: Table, page: int) -> Iterator[tuple[Table, list[int]]]:
    """The table with its column widths, in several parts if its columns cannot share a page.

    Cells wrap before a table is split. Each part repeats the first column.
    """
    columns = list(zip(table.header, *table.rows, strict=True))
    least = [
        min(max(map(width, " ".join(column).split()), default=1), _LONGEST_WHOLE_WORD)
        for column in columns
    ]
    parts = [[0]]
    for column in range(1, len(columns)):
        if sum(least[kept] + GAP for kept in parts[-1]) + least[column] > page:
            parts.append([0])
        parts[-1].append(column)
    for position, part in enumerate(parts):
        header, *rows = zip(*(columns[kept] for kept in part), strict=True)
        title = f"{table.title} (continued)" if position else table.title
        widths = [least[kept] for kept in part]
        spare = page - sum(widths) - GAP * (len(part) - 1)
        # The body's cells have first call on spare room, since a header wraps only once.
        for cells in (rows, [header]):
            wanted = [max(map(width, column)) for column in zip(*cells, strict=True)]
            spare = _widen(widths, wanted, spare)
        yield Table(title, header, rows), widths


def _widen(widths: list[int], wanted: list[int], spare: int) -> int:
    """Hand out spare room, narrowest column first, and return what is left of it."""
    while spare and (short := [i for i, size in enumerate(wanted) if widths[i] < size]):
        widths[min(short, key=widths.__getitem__)] += 1
        spare -= 1
    return spare
