import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mechtest.report.document import (
    Fields,
    Notes,
    Paragraph,
    Report,
    Table,
    listing,
    number,
    pvalue,
)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (1234567, "1,234,567"),
        (np.int8(5), "5"),
        (1.2345, "1.23"),
        (np.array(1.5), "1.50"),
        (-0.012345, "-0.0123"),
        (9.996, "10.0"),
        (12345.6, "12,346"),
        (-0.0, "0"),
        (1.5e-7, "1.50e-07"),
        (-np.inf, "-inf"),
        (np.nan, "-"),
        (None, "-"),
    ],
)
def test_number(value, shown):
    assert number(value) == shown


@settings(derandomize=True)
@given(st.floats(-1e300, 1e300, allow_subnormal=False))
def test_number_keeps_three_figures(value):
    assert float(number(value).replace(",", "")) == pytest.approx(value, rel=0.0051, abs=0)


def test_pvalue_is_never_zero():
    assert [pvalue(p) for p in (0, 1e-4, 0.04996, np.nan)] == ["<0.0001", "0.0001", "0.0500", "-"]


def test_listing():
    assert [listing("abc"[:n]) for n in range(4)] == ["", "a", "a and b", "a, b and c"]
    assert listing(range(9), most=2) == "0, 1 and 7 more"


def test_cells_become_one_printable_line():
    assert Table("t", ["h"], [["a\n\tb\x1b[0m"]]).rows == (("a b [0m",),)


def test_ragged_rows_are_refused():
    with pytest.raises(ValueError, match="2 cells"):
        Table("t", ["a", "b"], [["1"]])


def test_columns_of_numbers_are_recognised():
    row = ["7", "-1.5e-07", "<0.0001", "[-1.2, inf]", "12%", "used", "5 rows lost"]
    assert Table("", row, [row]).numeric == [False, True, True, True, True, False, False]


def test_empty_blocks_are_left_out():
    assert Report("t", [Fields([]), Table("t", ["a"], []), Paragraph(""), Notes([])]).blocks == ()
