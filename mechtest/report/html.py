"""A report as an HTML fragment. Its styles are inline and take the page's own colours."""

from collections.abc import Sequence
from html import escape

from mechtest.report.document import Block, Fields, Notes, Paragraph, Report, Table

# These classes keep a notebook's MathJax from reading "$x$" in a column's name.
_OPENING = (
    '<div class="mechtest tex2jax_ignore mathjax_ignore" style="max-width:52em;overflow-x:auto">'
)
_TABLE = (
    '<table style="border-collapse:collapse;table-layout:auto;margin:1em 0;'
    'border-top:2px solid;border-bottom:2px solid;font-variant-numeric:tabular-nums">'
)
_CELL = "padding:.2em .7em;vertical-align:top;max-width:32em"


def render(report: Report) -> str:
    """The whole report."""
    title = [f"<h3>{escape(report.title)}</h3>"] if report.title else []
    return "\n".join([_OPENING, *title, *map(_block, report.blocks), "</div>"])


def _block(block: Block) -> str:
    match block:
        case Fields(pairs):
            rows = (f"<tr>{_cell('th', label)}{_cell('td', value)}</tr>" for label, value in pairs)
            return "\n".join([_TABLE, *rows, "</table>"])
        case Table():
            return _table(block)
        case Paragraph(text, title):
            heading = f"<strong>{escape(title)}:</strong> " if title else ""
            return f"<p>{heading}{escape(text)}</p>"
        case Notes(items):
            notes = (f"<li>{escape(item)}</li>" for item in items)
            return "\n".join(["<p><strong>Notes:</strong></p>", "<ol>", *notes, "</ol>"])


def _table(table: Table) -> str:
    numeric = table.numeric
    caption = "caption-side:top;text-align:left;font-weight:bold;color:inherit;padding:.3em 0"
    return "\n".join(
        [
            _TABLE,
            f'<caption style="{caption}">{escape(table.title)}</caption>',
            f'<thead style="border-bottom:1px solid">{_row("th", table.header, numeric)}</thead>',
            "<tbody>",
            *(_row("td", row, numeric) for row in table.rows),
            "</tbody></table>",
        ]
    )


def _row(tag: str, cells: Sequence[str], numeric: Sequence[bool]) -> str:
    inner = "".join(_cell(tag, text, right) for text, right in zip(cells, numeric, strict=True))
    return f"<tr>{inner}</tr>"


def _cell(tag: str, text: str, right: bool = False) -> str:
    side = "right" if right else "left;overflow-wrap:break-word;min-width:6em"
    return f'<{tag} style="{_CELL};text-align:{side}">{escape(text)}</{tag}>'
