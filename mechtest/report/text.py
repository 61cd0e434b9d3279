"""A report as plain text, 80 columns wide."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from mechtest.report.document import (
    GAP,
    LOST_BECAUSE,
    Block,
    Fields,
    Notes,
    Paragraph,
    Report,
    Table,
    panels,
    width,
)

PAGE = 80
_HALF = (PAGE - 4) // 2
_LONGEST_LABEL = 30


def render(report: Report) -> str:
    """The whole report. Whatever is too long wraps; nothing is cut."""
    lines = [" " * ((PAGE - width(line)) // 2) + line for line in wrap(report.title, PAGE)]
    lines.append("=" * PAGE)
    for block in report.blocks:
        lines += _block(block)
        lines.append("=" * PAGE if isinstance(block, Fields | Table) else "")
    return "\n".join(line.rstrip() for line in lines).strip("\n")


def _block(block: Block) -> Iterator[str]:
    match block:
        case Fields(pairs):
            yield from _fields(pairs)
        case Table():
            for position, (panel, widths) in enumerate(panels(block, PAGE)):
                if position:
                    yield ""
                yield from _table(panel, widths)
        case Paragraph(text, title):
            yield from wrap(f"{title}:" if title else "", PAGE)
            yield from wrap(text, PAGE)
        case Notes(items):
            yield "Notes:"
            for position, item in enumerate(items, start=1):
                mark = f"[{position}]"
                yield from _row([mark, item], [len(mark), PAGE - len(mark) - 1], gap=1)


def _fields(pairs: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Two short fields to a line, as in statsmodels; a long one has the line to itself."""
    margin = min(max(width(label) for label, _ in pairs) + 1, _LONGEST_LABEL)
    waiting = [(f"{label}:", value) for label, value in pairs]
    while waiting:
        couple = waiting[:2]
        if len(couple) == 2 and all(_is_short(*pair) for pair in couple):
            yield "    ".join(
                label + _pad(value, _HALF - width(label), right=True) for label, value in couple
            )
            del waiting[:2]
        else:
            yield from _row(waiting.pop(0), [margin, PAGE - margin - GAP])


def _is_short(label: str, value: str) -> bool:
    return label != f"{LOST_BECAUSE}:" and width(f"{label} {value}") <= _HALF


def _table(table: Table, widths: list[int]) -> Iterator[str]:
    # Spare room is shared out, so that the table spans its rules.
    gap = (PAGE - sum(widths)) // max(len(widths) - 1, 1)
    if gap > 10:
        gap = 10
    elif len(widths) > 1:
        widths = [PAGE - sum(widths[1:]) - gap * (len(widths) - 1), *widths[1:]]
    numeric = table.numeric
    yield from wrap(table.title, PAGE)
    yield from _row(table.header, widths, numeric, gap)
    yield "-" * PAGE
    for row in table.rows:
        yield from _row(row, widths, numeric, gap)


def _row(
    cells: Sequence[str], widths: Sequence[int], right: Sequence[bool] = (), gap: int = GAP
) -> Iterator[str]:
    for line in zip_longest(*map(wrap, cells, widths), fillvalue=""):
        yield (" " * gap).join(map(_pad, line, widths, right or [False] * len(cells)))


def _pad(text: str, size: int, right: bool) -> str:
    space = " " * (size - width(text))
    return space + text if right else text + space


def wrap(text: str, size: int) -> list[str]:
    """Break at spaces; within a word that is too long, at its joints; failing that, anywhere.

    textwrap would count characters, where a terminal gives two columns to some of them.
    """
    if width(text) <= size:
        return [text] if text else []
    lines = [""]
    for word in text.split():
        joints = [word] if width(word) <= size else re.split(r"(?<=[:_,+*(\[])", word)
        pieces = [part for joint in joints for part in ([joint] if width(joint) <= size else joint)]
        for position, piece in enumerate(pieces):
            longer = lines[-1] + (" " if lines[-1] and not position else "") + piece
            if width(longer) <= size:
                lines[-1] = longer
            else:
                lines.append(piece)
    return lines
