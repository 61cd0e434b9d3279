"""A report as Markdown, with GitHub's pipe tables."""

import re
from collections.abc import Iterable

from mechtest.report.document import Block, Fields, Notes, Paragraph, Report, Table

# Markup anywhere in a line, the joints of a bare link, and what would open a list.
_MARKUP = re.compile(r"[\\`*_\[\]|$~^#@{}]|:(?=//)|(?<=www)\.|^[-+](?= |--)|^\d+[.)](?= |$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render(report: Report) -> str:
    """The whole report."""
    return "\n\n".join([f"### {_escape(report.title)}", *map(_block, report.blocks)]) + "\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(lambda mark: f"{mark[0][:-1]}\\{mark[0][-1]}", text).translate(_ENTITIES)


def _block(block: Block) -> str:
    match block:
        case Fields(pairs):
            return "\n".join(["| | |", "|:---|:---|", *map(_row, pairs)])
        case Table(title, header, rows):
            rule = "|" + "".join("---:|" if right else ":---|" for right in block.numeric)
            heading = [f"**{_escape(title)}**", ""] if title else []
            return "\n".join([*heading, _row(header), rule, *map(_row, rows)])
        case Paragraph(text, title):
            return (f"**{_escape(title)}:** " if title else "") + _escape(text)
        case Notes(items):
            notes = (f"{position}. {_escape(item)}" for position, item in enumerate(items, 1))
            return "\n".join(["**Notes:**", "", *notes])


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(map(_escape, cells)) + " |"
