"""Run the code in the Markdown pages, and write its output and figures back into them.

    python -m vignettes.refresh                 # README.md, docs/ and vignettes/
    python -m vignettes.refresh README.md       # only these pages

A page's ```python blocks run from top to bottom, in one namespace and a temporary directory.
The line `<!-- run: path/to/script.py -->` counts as a block that holds that script. What comes
directly after a block, with no prose in between, belongs to it:

- a ```text block is rewritten with what the code printed;
- images such as `![What it shows](figures/name.png)` are redrawn from the figures that the code
  opened, in order.

Paths are relative to the page. To add output or a figure, write an empty ```text block or the
image's link, and run the command. tests/test_docs.py runs the same code and writes nothing.
"""

from __future__ import annotations

import contextlib
import io
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from matplotlib import pyplot
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parents[1]
_SCRIPT = re.compile(r"<!-- run: (\S+) -->\s*")


@dataclass
class Block:
    """Some code, with the lines of its page and the files that show what it gives."""

    code: str
    filename: Path
    output: slice | None = None
    images: list[Path] = field(default_factory=list)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("vignettes/*.md")])]


def run(page: Path) -> tuple[str, dict[Path, Figure]]:
    """The page's text with fresh output, and the figure for each of its image files."""
    pyplot.switch_backend("agg")
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    outputs, figures = [], {}
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for block in _blocks(page, text):
            pyplot.close("all")
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(block.code, block.filename, "exec"), namespace)
            opened = [pyplot.figure(number) for number in pyplot.get_fignums()]
            if len(opened) < len(block.images):
                raise ValueError(f"{page}: the code above {block.images[-1].name} did not draw it.")
            figures.update(zip(block.images, opened, strict=False))
            if block.output is not None:
                outputs.append((block.output, printed.getvalue()))
    pyplot.close("all")

    lines = text.split("\n")
    for place, output in reversed(outputs):
        lines[place] = [line.rstrip() for line in output.splitlines()]
    return "\n".join(lines), figures


def refresh(page: Path) -> None:
    text, figures = run(page)
    page.write_text(text, encoding="utf-8")
    for path, figure in figures.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=110, metadata={"Software": None})


def _blocks(page: Path, text: str) -> list[Block]:
    blocks: list[Block] = []
    latest = None
    for node in _leaves(SyntaxTreeNode(MarkdownIt().parse(text))):
        first, end = node.map
        language = node.info.strip() if node.type == "fence" else None
        if language == "python":
            # The padding makes a traceback give the page's own line numbers.
            blocks.append(latest := Block("\n" * (first + 1) + node.content, page))
        elif node.type == "html_block" and (match := _SCRIPT.fullmatch(node.content)):
            script = page.parent / match[1]
            blocks.append(latest := Block(script.read_text(encoding="utf-8"), script))
        elif latest and language == "text" and latest.output is None:
            latest.output = slice(first + 1, end - 1)
        elif latest and node.type == "inline" and (images := _images(node)):
            latest.images += [page.parent / image for image in images]
        else:
            latest = None
    return blocks


def _leaves(tree: SyntaxTreeNode) -> Iterator[SyntaxTreeNode]:
    """The fences, comments and runs of text, including those inside lists and quotations."""
    return (node for node in tree.walk() if not node.is_root and not node.is_nested and node.map)


def _images(inline: SyntaxTreeNode) -> list[str]:
    """The sources of a paragraph's images, if it holds nothing else."""
    parts = [part for part in inline.children if part.type != "softbreak"]
    if any(part.type != "image" for part in parts):
        return []
    return [str(part.attrs["src"]) for part in parts]


if __name__ == "__main__":
    for chosen in [Path(name).resolve() for name in sys.argv[1:]] or pages():
        print(chosen.name)
        refresh(chosen)
