"""Every example runs: those in the Markdown pages, and those in the docstrings."""

import doctest
import importlib
import re

import pytest

from vignettes.refresh import ROOT, pages, refresh, run

WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("mechtest/**/*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


def verdicts(text):
    return re.findall(r"\b(?:Not falsified|Falsified|True|False)\b", text)


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_runs_and_reaches_the_verdicts_that_it_shows(page):
    text, figures = run(page)
    # Digits may move with a library's version, but the prose rests on the verdicts.
    assert verdicts(text) == verdicts(page.read_text(encoding="utf-8"))
    assert [path for path in figures if not path.exists()] == []
    # Only output is made afresh, so a verdict in a comment would be compared with itself.
    assert verdicts(" ".join(re.findall(r"^ *print\(.*\)  # (.*)", text, re.M))) == []


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(importlib.import_module(module), verbose=False)
    assert outcome.attempted > 0
    assert outcome.failed == 0


@pytest.mark.parametrize("package", ["mechtest", "mechtest.simulate", "mechtest.sites"])
def test_the_reference_lists_every_public_name(package):
    module = importlib.import_module(package)
    public = {f"::: {package}.{name}" for name in module.__all__ if callable(getattr(module, name))}
    assert public <= set((ROOT / "docs" / "api.md").read_text(encoding="utf-8").splitlines())


PAGE = """<!-- run: script.py -->

```text
{}```

```python
from matplotlib import pyplot

pyplot.plot([0, answer])
print(answer + 1)
```

```text
{}```

![A line](figures/line.png)

Prose ends a block's output.

```text
kept
```

![Not drawn here](other.png)
"""


def test_refreshing_rewrites_only_what_follows_code(tmp_path):
    (tmp_path / "script.py").write_text("answer = 42\nprint('two\\nlines')")
    page = tmp_path / "page.md"
    page.write_text(PAGE.format("", "stale\noutput\n"))
    refresh(page)
    assert page.read_text() == PAGE.format("two\nlines\n", "43\n")
    assert list(tmp_path.rglob("*.png")) == [tmp_path / "figures" / "line.png"]


def test_an_error_is_raised_at_its_line_of_the_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("1. In a list:\n\n   ```python\n   1 / 0\n   ```\n")
    with pytest.raises(ZeroDivisionError) as caught:
        run(page)
    assert (caught.traceback[-1].path, caught.traceback[-1].lineno + 1) == (page, 4)


def test_a_figure_that_is_no_longer_drawn_is_an_error(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\npass\n```\n\n![A line](line.png)\n")
    with pytest.raises(ValueError, match=r"line\.png"):
        run(page)
