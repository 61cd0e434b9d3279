import sys
from itertools import pairwise

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mechtest import MechtestError
from mechtest.report.plotting import axes, forest


@pytest.fixture
def ax():
    return FigureCanvasAgg(Figure(layout="constrained")).figure.subplots()


def test_a_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(MechtestError, match="'plot' extra"):
        axes()


def test_names_are_not_read_as_mathematics(ax, awkward):
    # The second name is not valid mathtext, so drawing it as such would raise.
    forest(ax, [awkward, r"$\nosuch{$"], [0, 1], [-1, 0], [1, 2], xlabel=awkward)
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == awkward.replace("$", r"\$")


@pytest.mark.parametrize("count", [1, 5, 40, 500])
def test_every_row_is_drawn_and_labels_do_not_collide(ax, count):
    estimate = np.random.default_rng(0).normal(size=count)
    assert forest(ax, range(count), estimate, estimate - 1, estimate + 1) is ax
    ax.figure.canvas.draw()
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), estimate)
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert len(boxes) >= min(count, 5)
    assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))


def test_a_wild_row_does_not_flatten_the_others(ax):
    estimate = np.array([0, 1, 2, 500, np.nan, 1])
    error = np.array([1, 1, 1, 1e6, np.nan, np.inf])
    forest(ax, "abcdef", estimate, estimate - error, estimate + error)
    assert ax.get_xlim() == pytest.approx((-1.2, 3.2))
    arrows = next(line for line in ax.lines if line.get_marker() == ">")
    assert list(arrows.get_ydata()) == [3, 5]
