"""Pictures of where an observational study and a trial disagree."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from mechtest.report.plotting import BLUE, GREY, PALETTE, axes, forest, plain
from mechtest.trial.setting import Setting
from mechtest.trial.summary import percent
from mechtest.trial.witness import MOST_DISCRETE

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _gap_label(setting: Setting) -> str:
    what = setting.measure if setting.one_arm else f"effect on {setting.measure}"
    return f"Observational less trial {what}"


def _forest(
    labels: pd.Index | pd.Series, table: pd.DataFrame, value: str, label: str, ax: Axes | None
) -> Axes:
    low, high = table["low"], table["high"]
    clear = (low > 0) | (high < 0)
    return forest(
        ax, labels.tolist(), table[value], low, high, reference=0, highlight=clear, xlabel=label
    )


def gaps(tidy: pd.DataFrame, setting: Setting, ax: Axes | None) -> Axes:
    """The gap overall and in each subgroup."""
    table = tidy[tidy["term"] == "gap"]
    return _forest(table["subgroup"], table, "estimate", _gap_label(setting), ax)


def witness(
    table: pd.DataFrame, setting: Setting, alpha: float, n_searched: int, ax: Axes | None
) -> Axes:
    """The gap along a covariate: a curve in its band, or an interval for each of a few values."""
    band = f"{percent(1 - alpha)} simultaneous band"
    band += f", over all {n_searched} covariates" * (n_searched > 1)
    if _is_discrete(table):
        levels = table.index.map(lambda level: f"{level:g}" if isinstance(level, float) else level)
        ax = _forest(levels, table, "gap", _gap_label(setting), ax)
        ax.set_ylabel(plain(table.index.name, 40))
    else:
        ax = axes(ax)
        ax.fill_between(table.index, table["low"], table["high"], color=BLUE, alpha=0.2, lw=0)
        ax.plot(table.index, table["gap"], color=BLUE)
        ax.axhline(0, color=GREY, linestyle="--", linewidth=1)
        ax.set(xlabel=plain(table.index.name, 60), ylabel=plain(_gap_label(setting), 45))
    ax.set_title(band, loc="left", fontsize="medium")
    return ax


def published_witness(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """The MMR witness function, of which only the sign and the shape can be read."""
    ax = axes(ax)
    discrete = _is_discrete(table)
    places = range(len(table)) if discrete else table.index
    curves = table.filter(regex="^witness")
    styles = ("o", "D") if discrete else ("-", "-.")
    for name, style, colour in zip(curves, styles, PALETTE, strict=False):
        ax.plot(places, curves[name], style, color=colour, label=plain(name))
    if discrete:
        ax.set_xticks(places, [plain(level, 20) for level in table.index])
    if curves.shape[1] > 1:
        ax.legend(frameon=False)
    ax.axhline(0, color=GREY, linestyle="--", linewidth=1)
    ax.set(xlabel=plain(table.index.name, 60), ylabel="MMR witness (observational less trial)")
    return ax


def _is_discrete(table: pd.DataFrame) -> bool:
    return table.index.dtype.kind != "f" or len(table) <= MOST_DISCRETE


def studies(rows: pd.DataFrame, groups: list[object], quantity: str, ax: Axes | None) -> Axes:
    """A forest of the studies in each group, under its name, with its summary in black."""
    parts = []
    for group in groups:
        heading = pd.DataFrame({"study": [group], "role": "heading"})
        parts += [heading, rows[rows["group"] == group]]
    table = pd.concat(parts, ignore_index=True)
    rejected, is_summary = table["role"] == "rejected", table["role"] == "summary"
    labels = table["study"].astype(str) + rejected.map({True: " (rejected)", False: ""})
    labels[is_summary & table["low"].isna()] += ": no interval"
    limits = table["estimate"].mask(is_summary), table["low"], table["high"]
    xlabel = quantity[0].upper() + quantity[1:]
    ax = forest(ax, labels.tolist(), *limits, highlight=rejected, xlabel=xlabel)
    below = table[is_summary]
    ax.hlines(below.index, below["low"], below["high"], color="black", linewidth=3)
    ax.plot(below["estimate"], below.index, "s", color="black", markersize=7)
    for row, text in zip(ax.get_yticks(), ax.get_yticklabels(), strict=True):
        text.set_fontweight("bold" if table["role"][int(row)] == "heading" else "normal")
    ax.tick_params(axis="y", length=0)
    return ax
