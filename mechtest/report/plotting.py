"""What all plots share. matplotlib is optional, and is imported only to draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mechtest.errors import MechtestError, OptionError
from mechtest.report.document import label
from mechtest.report.text import wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
BLUE, VERMILION, GREEN, ORANGE = PALETTE[:4]
GREY = "#767676"
DIVERGING = "RdBu_r"

_MOST_LABELS = 50
_POINTS_PER_LABEL = 9


def axes(ax: Axes | None = None, *, size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    """The caller's axes, or those of a new figure of ``size`` inches."""
    if ax is not None:
        from matplotlib.axes import Axes

        if not isinstance(ax, Axes):
            raise OptionError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise MechtestError(
            "Plots need matplotlib, which is mechtest's 'plot' extra: pip install matplotlib"
        ) from error
    _, new = pyplot.subplots(figsize=size, layout="constrained")
    new.spines[["top", "right"]].set_visible(False)
    return new


def plain(text: object, width: int | None = None) -> str:
    """Text that matplotlib will not read as mathematics, wrapped to ``width`` if that is given."""
    lines = wrap(label(text), width) if width else [label(text)]
    return "\n".join(lines).replace("$", r"\$")


def forest(
    ax: Axes | None,
    labels: Sequence[object],
    estimate: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    *,
    reference: float | None = None,
    zero: bool = False,
    highlight: ArrayLike | None = None,
    xlabel: str = "",
    ylabel: str = "",
) -> Axes:
    """Estimates with their intervals, the first at the top.

    Rows where ``highlight`` is true differ in colour and shape. Where there is no room for every
    label, evenly spaced rows are named. An interval that is unbounded, or so wide that it would
    squeeze the others flat, runs to the edge and ends in an arrowhead. ``reference`` is a
    dashed line, and ``zero`` adds a solid one at no effect.
    """
    count = len(labels)
    ax = axes(ax, size=(6.4, float(np.clip(1.4 + 0.3 * count, 2.6, 8.5))))
    estimate, low, high = (np.asarray(values, dtype=float) for values in (estimate, low, high))
    marked = np.zeros(count, bool) if highlight is None else np.asarray(highlight, dtype=bool)
    left, right = _limits(estimate, low, high, [reference, 0.0 if zero else None])
    row = np.arange(count)
    height = 72 * ax.bbox.height / ax.figure.dpi
    size = float(np.clip(0.6 * height / max(count, 1), 1.5, 6))

    styles = (~marked, BLUE, "o", size), (marked, VERMILION, "D", max(size, 4))
    for chosen, colour, marker, dot in styles:
        ends = np.clip([low[chosen], high[chosen]], left, right)
        ax.hlines(row[chosen], *ends, color=colour, linewidth=size / 4, alpha=0.7)
        ax.plot(estimate[chosen], row[chosen], marker, color=colour, markersize=dot)
        for edge, beyond, arrow in ((left, low < left, "<"), (right, high > right, ">")):
            cut = row[chosen & beyond]
            ax.plot([edge] * len(cut), cut, arrow, color=colour, markersize=size, clip_on=False)
    if reference is not None:
        ax.axvline(reference, color=GREY, linestyle="--", linewidth=1, zorder=0)
    if zero:
        ax.axvline(0, color="black", linewidth=0.8, zorder=0)

    room = int(np.clip(height / _POINTS_PER_LABEL, 1, _MOST_LABELS))
    named = row if count <= room else row[:: -(-2 * count // room)]
    ax.set_yticks(named, [plain(labels[i], 40) for i in named], fontsize=8 if count > 20 else None)
    ax.set(xlim=(left, right), ylim=(count - 0.4, -0.6))
    ax.set(xlabel=plain(xlabel, 60), ylabel=plain(ylabel, 60))
    return ax


def _limits(
    estimate: np.ndarray, low: np.ndarray, high: np.ndarray, lines: Sequence[float | None]
) -> tuple[float, float]:
    """A range that holds every row but those whose interval is far wider than most.

    A separated logistic fit has an enormous estimate as well as an enormous interval.
    """
    widths = high - low
    bounded = np.isfinite(widths)
    positive = widths[bounded & (widths > 0)]
    usual = ~(widths > 20 * np.median(positive)) if positive.size else np.full(len(widths), True)
    shown = np.concatenate([estimate[usual], low[usual], high[usual]])
    shown = np.append(shown[np.isfinite(shown)], [x for x in lines if x is not None])
    left, right = (shown.min(), shown.max()) if shown.size else (0.0, 0.0)
    margin = 0.05 * (right - left) or 0.05 * abs(left) or 1.0
    return left - margin, right + margin
