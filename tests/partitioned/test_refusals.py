"""What cannot be the same as in memory is refused, and bad data gets the error it gets there."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from formulaic.utils.stateful_transforms import stateful_transform

import mechtest
from mechtest import DataError, FormulaError, MechtestError, OptionError

FORMULAS = "A ~ x + region", "Y ~ A + x + region"


@pytest.fixture
def unread(data):
    def fail(partition):
        raise AssertionError("The data was read.")

    return dd.from_pandas(data, npartitions=2).map_partitions(fail, meta=data[:0])


@pytest.mark.parametrize(
    "options, name",
    [
        ({"method": "mint"}, "method='mint'"),
        ({"method": "permutation"}, "method='permutation'"),
        ({"method": "kernel"}, "method='kernel'"),
        ({"cluster": "grade"}, "cluster="),
        ({"weights": np.ones(1500)}, "weights must be the name of a column"),
        ({"env": np.arange(1500) % 9}, "env must be the name of a column"),
    ],
)
def test_options_that_need_all_rows(unread, options, name):
    with pytest.raises(OptionError, match=re.escape(name)):
        mechtest.fit(*FORMULAS, unread, **{"env": "site", **options})


def demean(values):
    return values - values.mean()


def demean_by_map(values):
    return values.map(lambda value: value - values.mean())


def winsorise(values):
    return np.minimum(values, np.percentile(values, 99))


def largest(values):
    return values / pd.Series(values).max()


@stateful_transform
def from_first(values, _state=None):
    return values + _state.setdefault("first", np.random.default_rng().normal())


@pytest.mark.parametrize(
    "term",
    [
        "demean(x)",
        "demean_by_map(x)",
        "winsorise(x)",
        "largest(x)",
        "from_first(x)",
        "pd.qcut(x, 4)",
        "pd.cut(x, 4)",
        "lag(x)",
        "x.rank()",
        "x.apply('rank')",
        "np.cumsum(x)",
        "np.add.accumulate(x)",
        "I(x / len(x))",
        "I(x - x[0])",
        "I(x * np.arange(750))",
        "I(x / x.values.std())",
        "x.isin(dose)",
        "I(x.groupby(region).transform('mean'))",
        "x.map(lambda value: value - x.mean())",
        "I(region.astype('category').cat.codes)",
        "C(region, levels=region.unique())",
        "bs(x, knots=[x.median()])",
    ],
)
def test_expressions_that_look_across_rows(unread, term):
    with pytest.raises(FormulaError, match=r"cannot be used with a Dask DataFrame.*data\.assign"):
        mechtest.fit("A ~ x", f"Y ~ A + {term}", unread, "site")


def late(data, name, value):
    """The last partition, and no other, has this value."""
    return data.assign(**{name: data[name].where(data.index < 1100, value)})


@pytest.mark.parametrize(
    "spoil, term",
    [
        (lambda data: late(data, "region", "East"), "region"),
        (lambda data: late(data, "region", "East"), "C(region)"),
        (lambda data: late(data, "region", "East"), "region.str.strip()"),
        (lambda data: late(data, "site", "S01"), "x"),
        (lambda data: late(data, "region", "nan"), "region"),
        (lambda data: late(data.astype({"age": str}), "age", "<18"), "age"),
        (lambda data: data.assign(site="one"), "x"),
        (lambda data: data.assign(site=data.index), "x"),
        (lambda data: data.assign(A=1.0), "x"),
        (lambda data: data.assign(A="drug"), "x"),
        (lambda data: data.assign(Y=data["region"]), "x"),
        (lambda data: data.assign(A=data["site"].str[1:].astype(float)), "x"),
        (lambda data: data.assign(x=np.nan), "x"),
        (lambda data: late(data, "x", np.nan).assign(A=data["A"][1100:]), "x"),
        (lambda data: data[:0], "x"),
        (lambda data: data, "site"),
        (lambda data: data, "doze"),
        (lambda data: data, "unknown(x)"),
        (lambda data: data, "C(x)"),
        (lambda data: data, "poly(x, 5000)"),
    ],
)
def test_the_error_is_the_one_in_memory(data, cut, spoil, term):
    data, messages = spoil(data), []
    for rows in (data, cut(data, [500, 1100])):
        with pytest.raises(MechtestError) as error:
            mechtest.fit("A ~ 1", f"Y ~ A + {term}", rows, "site")
        messages.append((error.type, str(error.value)))
    assert messages[0] == messages[1]


def test_a_count_in_an_error_is_said_to_be_one_partitions(data, cut):
    with pytest.raises(DataError, match="'x' is infinite in 400 rows of one partition"):
        mechtest.fit(*FORMULAS, cut(late(data, "x", np.inf)), "site")


def test_families_are_checked_against_every_partition(data, cut):
    parts = cut(late(data, "visits", -1))
    with pytest.raises(DataError, match="runs from -1 to"):
        mechtest.fit("A ~ x", "visits ~ A", parts, "site", family_y="poisson")
    with pytest.raises(OptionError, match="looks like a count"):
        mechtest.fit("A ~ x", "visits ~ A", cut(data), "site", offset="time")


def test_numbers_in_one_partition_and_text_in_another(data, cut):
    parts = cut(data, each=lambda piece: piece.astype({"x": str}) if len(piece) == 3 else piece)
    with pytest.raises(DataError, match="'x' holds labels in one partition and numbers in another"):
        mechtest.fit(*FORMULAS, parts, "site")


def test_too_many_labels(data, cut, monkeypatch):
    monkeypatch.setattr("mechtest.design.partitions.tallies.MAX_LABELS", 1000)
    with pytest.raises(DataError, match="'region' has more than 1,000 labels"):
        mechtest.fit(*FORMULAS, cut(data.assign(region=data["x"].astype(str))), "site")


def test_rows_that_change_between_reads(data, cut):
    rng = np.random.default_rng(0)
    parts = cut(data).map_partitions(lambda p: p[rng.random(len(p)) < 0.9], meta=data[:0])
    with pytest.raises(DataError, match="other rows on a later read"):
        mechtest.fit(*FORMULAS, parts, "site")


@pytest.mark.parametrize(("name", "every"), [("x", 2000), ("age", 10), ("A", 500)])
@pytest.mark.parametrize("code", [999999, -99999])
def test_a_code_for_missing_values_gets_the_error_that_it_gets_in_memory(
    data, cut, name, every, code
):
    data.loc[::every, name] = code
    messages = []
    for rows in (data, cut(data)):
        with pytest.raises(DataError, match="swamp") as caught:
            mechtest.fit("A ~ x + age", "Y ~ A + x + age", rows, "site")
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_long_tail_or_a_spike_at_zero_is_no_code(data, agree):
    data["rare"] = np.where(data["x"] > 2, 1000 * data["time"], 0)
    data["tail"] = data["dose"] ** 3
    agree("A ~ rare + tail", "Y ~ A + rare + tail", data, flexible=False)
