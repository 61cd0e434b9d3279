"""Fitting a table to a page of fixed width, measured in characters."""

import unicodedata
from collections.abc import Iterator

from mechtest.report.document import Table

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
