"""A report as a LaTeX fragment, in ASCII, for a document that loads booktabs and longtable."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from mechtest.report.document import GAP, Block, Fields, Notes, Paragraph, Report, Table, panels

# Characters across the text of a plain article, in \footnotesize.
_PAGE = 74
_LONG_WORD = re.compile(r"\S{16,}")

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho "
    "varsigma sigma tau upsilon phi chi psi omega"
)
_CAPITALS = "A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P - Sigma T Upsilon Phi X Psi Omega"
_MATH = {
    **{chr(ord("α") + i): name for i, name in enumerate(_GREEK.split())},
    **{chr(ord("Α") + i): name for i, name in enumerate(_CAPITALS.split())},
    "≥": "geq",
    "≤": "leq",
    "≠": "neq",
    "≈": "approx",
    "±": "pm",
    "×": "times",
    "µ": "mu",
    "∞": "infty",
    "→": "rightarrow",
    "·": "cdot",
    "√": "surd",
    "~": "sim",
    "⊥": "perp",
}
_SIGNS = {
    **{sign: rf"\ensuremath{{\{name}}}" if name[1:] else name for sign, name in _MATH.items()},
    **{sign: rf"\{sign}" for sign in "&%$#_{}"},
    # After the end of a row, a bare bracket or star would be read as an argument.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "'": "{'}",
    "-": "-{}",
    "ο": "o",
    "−": r"\ensuremath{-}",
    "–": "--{}",
    "—": "---{}",
    "‘": "{`}",
    "’": "{'}",
    "“": "{``}",
    "”": "{''}",
    "°": r"\textdegree{}",
    "£": r"\pounds{}",
    "€": r"\texteuro{}",
    "…": r"\ldots{}",
    "ß": r"\ss{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
    "œ": r"\oe{}",
    "Œ": r"\OE{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "ı": r"\i{}",
    **{sign: rf"\textsuperscript{{{i}}}" for i, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{sign: rf"\textsubscript{{{i}}}" for i, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)


def render(report: Report) -> str:
    """The whole report."""
    title = [rf"\subsection*{{{_escape(report.title)}}}"] if report.title else []
    opening = ["% Needs \\usepackage{booktabs,longtable}", r"\begingroup\sloppy"]
    return "\n\n".join(["\n".join(opening), *title, *map(_block, report.blocks), "\\endgroup\n"])


def _letter(letter: str) -> str:
    """A character that pdflatex has no glyph for is written as its code point."""
    if letter in _SIGNS or letter.isascii():
        return _SIGNS.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if not (base.isascii() or base in _SIGNS) or not all(mark in _ACCENTS for mark in marks):
        return f"{{[}}U+{ord(letter):04X}{{]}}"
    written = _letter(base)
    for mark in marks:
        written = f"\\{_ACCENTS[mark]}{{{written}}}"
    return written


def _escape(text: str) -> str:
    """Plain text, in which a word too long for a narrow column may break anywhere."""
    words = unicodedata.normalize("NFC", text).split()
    return " ".join(
        (r"\penalty500{}" if _LONG_WORD.match(word) else "").join(map(_letter, word))
        for word in words
    )


def _block(block: Block) -> str:
    match block:
        case Fields(pairs):
            margin = min(max(len(label) for label, _ in pairs) + GAP, _PAGE // 2)
            rows = (_row(pair, [False, False]) for pair in pairs)
            return _longtable([], rows, [margin, _PAGE - margin - GAP])
        case Table():
            return "\n\n".join(_table(panel, widths) for panel, widths in panels(block, _PAGE))
        case Paragraph(text, title):
            heading = rf"\textbf{{{_escape(title)}:}} " if title else ""
            return rf"\noindent {heading}{_escape(text)}\par\medskip"
        case Notes(items):
            notes = (rf"\item {_escape(item)}" for item in items)
            opening = [r"\noindent\textbf{Notes:}", r"\begin{enumerate}\small"]
            return "\n".join([*opening, *notes, r"\end{enumerate}"])


def _table(table: Table, widths: Sequence[int]) -> str:
    numeric = table.numeric
    title = (
        rf"\multicolumn{{{len(widths)}}}{{@{{}}p{{\linewidth}}@{{}}}}"
        rf"{{\textbf{{{_escape(table.title)}}}}}\tabularnewline"
    )
    head = [_row(table.header, numeric), r"\midrule"]
    return _longtable(head, (_row(row, numeric) for row in table.rows), widths, [title])


def _longtable(
    head: list[str], rows: Iterable[str], widths: Sequence[int], title: Sequence[str] = ()
) -> str:
    """A table as wide as the text, whose head is repeated on each page."""
    total = sum(widths) + GAP * len(widths)
    columns = "".join(
        rf"p{{\dimexpr{(size + GAP) / total - 5e-4:.4f}\linewidth-2\tabcolsep}}" for size in widths
    )
    opening = rf"{{\footnotesize\setlength{{\tabcolsep}}{{3pt}}\begin{{longtable}}{{{columns}}}"
    closing = [r"\bottomrule", r"\end{longtable}}"]
    return "\n".join([opening, *title, r"\toprule", *head, r"\endhead", *rows, *closing])


def _row(cells: Sequence[str], numeric: Sequence[bool]) -> str:
    written = (
        (r"\raggedleft " if right else r"\raggedright ") + _escape(cell)
        for cell, right in zip(cells, numeric, strict=True)
    )
    return " & ".join(written) + r"\tabularnewline"
