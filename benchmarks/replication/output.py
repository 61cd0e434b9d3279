"""Rates as Markdown tables and as figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.harness import print_table
from benchmarks.replication.runner import PAPER_STUDIES, Rate
from mechtest.report.plotting import GREY, PALETTE


@dataclass(frozen=True)
class Panel:
    """The rate of each test at each value of one setting."""

    title: str
    label: str
    rates: Mapping[object, Mapping[str, Rate]]

    @property
    def tests(self) -> list[str]:
        return list(next(iter(self.rates.values())))


def beside(rate: Rate, published: float | None) -> str:
    """A rate after the published one, in bold if they differ by over 2.58 standard errors."""
    if published is None:
        return str(rate)
    pooled = (rate.rejected + published * PAPER_STUDIES) / (rate.n_studies + PAPER_STUDIES)
    variance = pooled * (1 - pooled) * (1 / rate.n_studies + 1 / PAPER_STUDIES)
    mark = "**" * bool((rate.rate - published) ** 2 > 2.58**2 * variance)
    return f"{published:.2f} → {mark}{rate}{mark}"


def print_panel(name: str, panel: Panel) -> None:
    columns = list(panel.rates.values())
    rows = ([t, columns[0][t].n_studies, *(each[t] for each in columns)] for t in panel.tests)
    header = ["Test", "Studies", *map(str, panel.rates)]
    print_table(header, rows, f"{name}. {panel.title}, by {panel.label}")


def show(name: str, rows: Sequence[Sequence[Panel]], folder: Path) -> None:
    """Print each panel's table, and save the rows of panels as one figure."""
    for panel in chain(*rows):
        print_panel(name, panel)
    width = max(8.0, 3.2 * len(rows[0]))
    figure = Figure(figsize=(width, 0.7 + 2.7 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), sharey=True, squeeze=False)
    for axes, row in zip(grid, rows, strict=True):
        axes[0].set_ylabel("Share rejected")
        for ax, panel in zip_longest(axes, row):
            if panel is None:
                ax.remove()
            else:
                _draw(ax, panel)
    legend = grid[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=max(2, len(rows[0])), frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"replication-{name.lower().replace(' ', '')}.png", dpi=80)


def _draw(ax: Axes, panel: Panel) -> None:
    values = list(panel.rates)
    named = isinstance(values[0], str)
    x = np.arange(len(values)) if named else np.array(values)
    # Tests are set a little apart, or those that always reject would hide each other.
    apart = np.linspace(-1, 1, len(panel.tests)) * np.ptp(x) * (0.025 if named else 0.015)
    for test, shift, colour, marker in zip(panel.tests, apart, PALETTE, "osD^vPX", strict=False):
        rates = [each[test] for each in panel.rates.values()]
        ax.errorbar(
            x + shift,
            [each.rate for each in rates],
            [each.std_error for each in rates],
            fmt=marker if named else f"{marker}-",
            color=colour,
            markersize=4,
            linewidth=1,
            label=test,
        )
    ax.axhline(0.05, color=GREY, linestyle=":", zorder=0)
    if named or len(values) <= 5:
        ax.set_xticks(x, map(str, values), fontsize=9)
    ax.set_title(panel.title, fontsize=10)
    ax.set_xlabel(panel.label)
    ax.spines[["top", "right"]].set_visible(False)
