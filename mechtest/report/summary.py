"""A report in the shape of a statsmodels summary.

statsmodels is slow to import, so this module is loaded only when a summary is asked for.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from statsmodels.iolib import summary, table

from mechtest.report import html, latex, markdown, text
from mechtest.report.document import Fields, Notes, Paragraph, Report, Table

_SPREADSHEET_FORMULA = re.compile(r"[=@]|[-+](?!([\d.,e+-]*|inf)%?$)")


class Summary(summary.Summary):
    """A result, laid out for reading. Print it, or show it in a notebook.

    Attributes
    ----------
    tables : list of statsmodels.iolib.table.SimpleTable
        The header and each table, in order.
    """

    def __init__(self, report: Report) -> None:
        super().__init__()
        self._report = report
        self.tables = [
            _SimpleTable(block) for block in report.blocks if isinstance(block, Fields | Table)
        ]

    @property
    def report(self) -> Report:
        """What is shown, with any text from ``add_extra_txt`` at its end."""
        extra = map(Paragraph, (self.extra_txt or "").splitlines())
        return Report(self._report.title, [*self._report.blocks, *extra])

    def __repr__(self) -> str:
        return self.as_text()

    def __reduce__(self) -> tuple[Any, ...]:
        return Summary, (self.report,)

    def as_text(self) -> str:
        """Plain text, at most 80 columns wide."""
        return text.render(self.report)

    def as_html(self) -> str:
        """An HTML fragment."""
        return html.render(self.report)

    def as_latex(self) -> str:
        """A LaTeX fragment, for a document that loads ``booktabs`` and ``longtable``."""
        return latex.render(self.report)

    def as_markdown(self) -> str:
        """Markdown, with pipe tables."""
        return markdown.render(self.report)

    def as_csv(self) -> str:
        """Comma-separated values, with an empty line between blocks."""
        return _csv(self.report)


class _SimpleTable(table.SimpleTable):
    """One block, with this package's renderings, since statsmodels' own do not escape text."""

    def __init__(self, block: Fields | Table) -> None:
        if isinstance(block, Fields):
            super().__init__([list(pair) for pair in block.pairs])
        else:
            super().__init__([list(block.header), *map(list, block.rows)], title=block.title)
        self._report = Report("", [block])

    def as_text(self) -> str:
        return text.render(self._report)

    def as_html(self) -> str:
        return html.render(self._report)

    def as_latex_tabular(self) -> str:
        return latex.render(self._report)

    def as_csv(self) -> str:
        return _csv(self._report)


def _csv(report: Report) -> str:
    out = io.StringIO()
    # A spreadsheet would run a label such as "=A1"; a leading apostrophe marks it as text.
    csv.writer(out, lineterminator="\n").writerows(
        [f"'{cell}" if _SPREADSHEET_FORMULA.match(cell) else cell for cell in row]
        for row in _csv_rows(report)
    )
    return out.getvalue().strip("\n") + "\n"


def _csv_rows(report: Report) -> Iterator[Sequence[str]]:
    yield [report.title] if report.title else []
    for block in report.blocks:
        yield []
        match block:
            case Fields(pairs):
                yield from pairs
            case Table(title, header, rows):
                yield from [[title] if title else [], header, *rows]
            case Paragraph(words, title):
                yield [title, words] if title else [words]
            case Notes(items):
                yield from ([f"Note {position}", item] for position, item in enumerate(items, 1))
