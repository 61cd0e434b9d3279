import csv
import io
import pickle
import re
import shutil
import string
import subprocess
from collections import Counter
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from statsmodels.iolib import summary, table

from mechtest.report.document import Fields, Notes, Paragraph, Report, Table, width
from mechtest.report.summary import Summary

OWN_TAGS = {
    *("div", "h3", "table", "caption", "thead", "tbody", "tr", "th", "td", "p", "strong", "ol"),
    "li",
}
markup = st.lists(
    st.sampled_from([*string.punctuation, "a", "1", " ", "<b>", "&amp;", "1. ", "- ", "[a](b)"]),
    max_size=8,
).map(lambda parts: " ".join(("".join(parts) + "z").split()))
words = st.text("abc_:( é東", max_size=120)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@st.composite
def tables(draw):
    columns = draw(st.integers(1, 9))
    row = st.lists(words, min_size=columns, max_size=columns)
    return Table(draw(words), draw(row), draw(st.lists(row, min_size=1, max_size=2)))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(tables(), st.lists(st.tuples(words, words), max_size=4), words)
def test_text_fits_the_page_and_cuts_nothing(block, pairs, prose):
    text = str(Summary(Report(prose, [Fields(pairs), block, Paragraph(prose), Notes([prose])])))
    assert max(map(width, text.splitlines())) <= 80
    put_in = [prose] * 3 + [block.title, *block.header, *sum([*pairs, *block.rows], ())]
    assert not Counter("".join(put_in).replace(" ", "")) - Counter(text)


def test_text_looks_like_statsmodels():
    blocks = [
        Fields([("Rows used", "1,566"), ("Method", "adaptive")]),
        Table("Tests", ["Name", "p"], [["omnibus", "0.2000"]]),
        Notes(["One."]),
    ]
    assert str(Summary(Report("Title", blocks))).splitlines() == [
        " " * 37 + "Title",
        "=" * 80,
        "Rows used:                       1,566    Method:                       adaptive",
        "=" * 80,
        "Tests",
        "Name                  p",
        "-" * 80,
        "omnibus          0.2000",
        "=" * 80,
        "Notes:",
        "[1] One.",
    ]


def test_a_wide_table_is_split_and_its_numbers_stay_whole():
    cells = [f"{i},234.567" for i in range(100, 120)]
    text = str(Summary(Report("", [Table("Wide", ["term", *cells], [["age", *cells]])])))
    rows = [line.split()[1:] for line in text.splitlines() if line.startswith("age")]
    assert len(rows) > 1
    assert [cell for row in rows for cell in row] == cells


@settings(derandomize=True, max_examples=150, deadline=None)
@given(text=markup)
def test_markup_stays_text_in_html_and_markdown(everywhere, text):
    shown = everywhere(text)
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for page in Page(shown.as_html()), Page(markdown.render(shown.as_markdown())):
        assert page.tags <= OWN_TAGS
        assert sum(found.strip() in (text, f"{text}:") for found in page.texts) == 10


def test_an_awkward_name_stays_text(everywhere, awkward):
    shown = everywhere(awkward)
    assert shown.as_text().count(awkward) == 10
    assert "".join(Page(shown._repr_html_()).texts).count(awkward) == 10
    assert shown.as_markdown().count(r"&lt;b&gt;age&lt;/b&gt; &amp; 5%\_\$x\$ \| y") == 10
    assert sum(row.count(awkward) for row in csv.reader(io.StringIO(shown.as_csv()))) == 10


def test_csv_holds_no_spreadsheet_formula():
    block = Table("t", ["=A1", "@x", "-a+1"], [["-1,234.5", "-", "-inf"]])
    rows = list(csv.reader(io.StringIO(Summary(Report("", [block])).as_csv())))
    assert rows[1:] == [["'=A1", "'@x", "'-a+1"], ["-1,234.5", "-", "-inf"]]


def test_it_is_a_statsmodels_summary(everywhere, awkward):
    shown = everywhere(awkward)
    assert isinstance(shown, summary.Summary)
    header, body = shown.tables
    assert isinstance(body, table.SimpleTable)
    assert header.data == [[awkward, awkward]]
    assert body.data == [[awkward, "p"], [awkward, "0.5"]]
    assert "<b>" not in body.as_html() + body.as_latex_tabular()
    assert awkward in str(body) and awkward in body.as_csv()
    shown.add_extra_txt(["One more line."])
    assert str(pickle.loads(pickle.dumps(shown))) == str(shown)
    assert str(shown).endswith("One more line.")


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no pdflatex or pdftotext"
)
def test_latex_compiles_and_stays_on_the_page(everywhere, awkward, tmp_path):
    letters = " ".join(map(chr, [*range(0xA1, 0x180), *range(0x391, 0x3CA)]))
    long = Table("Long", ["site", "n"], [[f"[{i}] *site", str(i)] for i in range(150)])
    wide = Table("Wide", ["x" * 90, *["Statistic"] * 14], [["y_" * 60, *["-12,345"] * 14]])
    parts = [
        everywhere(awkward),
        everywhere(string.punctuation),
        Summary(Report("τ² ≥ 1", [Paragraph(f"{letters} 東京 й"), long, wide])),
    ]
    body = "".join(part.as_latex() for part in parts)
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "a.tex").write_text(preamble + body + r"\end{document}", encoding="ascii")

    def run(*command):
        options = {"capture_output": True, "encoding": "utf-8", "errors": "replace"}
        return subprocess.run(command, cwd=tmp_path, check=True, **options).stdout

    assert "Overfull" not in run("pdflatex", "-interaction=nonstopmode", "a.tex")
    printed = run("pdftotext", "-layout", "a.pdf", "-")
    assert len(re.findall(r"<b>age</b> & 5%.{0,2}\$x\$ \| y", printed)) == 10
    assert "[149] *site" in printed


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
def test_a_browser_sees_text(everywhere, awkward, tmp_path):
    report = "<script>document.title = document.body.innerText.split(NAME).length - 1</script>"
    page = tmp_path / "a.html"
    page.write_text(everywhere(awkward).as_html() + report.replace("NAME", repr(awkward)))
    command = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
    command += [f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    assert b"<title>10</title>" in subprocess.run(command, capture_output=True, timeout=120).stdout
