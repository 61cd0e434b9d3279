"""Frames as users have them give the arrays of the clean frame."""

import datetime
import decimal
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mechtest import DataError, OptionError

ALL = "age + I(age**2) + X + race + smoker"


@pytest.fixture
def gaps(data):
    """The cohort with one missing value in each of the first six rows."""
    data = data.astype({"age": float, "A": float, "smoker": object})
    for row, name in enumerate(["site", "age", "X", "race", "smoker", "A"]):
        data.loc[row, name] = None
    return data


def reread(write, read, **options):
    def convert(data):
        file = io.BytesIO()
        getattr(data, write)(file, **options)
        file.seek(0)
        return read(file)

    return convert


def as_sas(data):
    """`read_sas` gives text as bytes, with a blank for missing, and all numbers as floats."""
    text = {name: data[name].fillna("").map(str.encode) for name in ("site", "race")}
    return data.assign(**text, smoker=data["smoker"].astype(float))


def as_stata(data):
    data = data.assign(race=data["race"].astype("category"), smoker=data["smoker"].astype(float))
    return reread("to_stata", pd.read_stata, write_index=False)(data)


CONVERSIONS = {
    "csv": reread("to_csv", pd.read_csv, index=False),
    "excel": reread("to_excel", pd.read_excel, index=False),
    "parquet": reread("to_parquet", pd.read_parquet),
    "stata": as_stata,
    "sas": as_sas,
    "nullable": lambda d: d.convert_dtypes(),
    "arrow dtypes": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "categories": lambda d: d.astype({"site": "category", "race": "category", "A": "category"}),
    "sparse": lambda d: d.astype({"X": "Sparse[float]"}),
    "decimals": lambda d: d.assign(X=d["X"].map(decimal.Decimal, na_action="ignore")),
    "polars": lambda d: pl.from_pandas(d.convert_dtypes()),
    "polars categories": lambda d: pl.from_pandas(d).cast(
        {"site": pl.Categorical, "race": pl.Enum(["black", "other", "unused", "white"])}
    ),
    "polars Int128": lambda d: pl.from_pandas(d).cast({"age": pl.Int128}),
    "arrow": lambda d: pa.Table.from_pandas(d.convert_dtypes()),
    "arrow dictionary": lambda d: pa.Table.from_pandas(d.drop(columns="race")).append_column(
        "race", pa.array(d["race"]).dictionary_encode()
    ),
    "dict": lambda d: d.to_dict("list"),
    "records": lambda d: d.to_records(),
    "duplicate index": lambda d: d.set_axis(np.arange(len(d)) % 7),
    "shuffled index": lambda d: d.set_axis(np.random.default_rng(0).permutation(len(d))),
    "multi-level index": lambda d: d.set_index(["site", "race"]),
    "unused duplicates": lambda d: pd.concat([d, d[["w"]]], axis=1),
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_every_kind_of_frame_gives_the_complete_rows(kind, data, gaps, build, assert_same):
    study = build(CONVERSIONS[kind](gaps), ALL)
    assert_same(study, build(data[6:], ALL))
    assert list(study.labels) == ["AZ", "CA", "MA", "NY", "OR", "TX"]
    assert study.lost == {f"missing {n}": 1 for n in ("site", "age", "X", "race", "smoker", "A")}


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int8", "int8[pyarrow]", "float16"])
def test_small_integers_do_not_overflow(dtype, data, build, assert_same, engine):
    terms = "I(age**2) + age:A2 + I(-age)"
    data["A2"] = data["age"][::-1].to_numpy()
    small = data.astype({"age": dtype, "A2": dtype})
    assert_same(build(small, terms, engine=engine), build(data, terms, engine=engine))


@pytest.mark.parametrize(
    ("coding", "levels", "numbers"),
    [
        (lambda a: a == 1, ("False", "True"), (0, 1)),
        (lambda a: a.map({0: "no", 1: "yes"}), ("no", "yes"), ()),
        (lambda a: a + 1.0, ("1", "2"), (1, 2)),
        (lambda a: a.astype(str), ("0", "1"), ()),
        (lambda a: pd.Categorical.from_codes(a, ["usual", "new", "unused"]), ("usual", "new"), ()),
    ],
)
def test_the_second_level_is_modelled(coding, levels, numbers, data, build, engine):
    expected = build(data).treatment.response.values
    study = build(data.assign(A=coding(data["A"]), Y=coding(data["A"])), engine=engine)
    for response in (study.treatment.response, study.outcome.response):
        assert (response.levels, response.numbers) == (levels, numbers)
        np.testing.assert_array_equal(response.values, expected)
    assert study.unit_change.sum() == 1
    assert study.treatment.response in study.outcome.variables


def test_three_arms_are_levels(data, build):
    study = build(data, a="race ~ X", y="Y ~ race + X")
    assert study.treatment.response.levels == ("black", "other", "white")
    assert study.unit_change is None


def test_unused_categories_vanish(data, build, assert_same):
    untidy = data.assign(
        site=pd.Categorical(data["site"], ["AK", *sorted(set(data["site"]))]),
        race=pd.Categorical(data["race"], ["asian", "black", "other", "white"]),
    )
    assert_same(build(untidy), build(data))


def test_a_level_seen_only_in_lost_rows_vanishes(data, build):
    data.loc[data["race"] == "black", "X"] = np.nan
    assert build(data).treatment.term_names == ["Intercept", "age", "X", "race[T.white]"]


def test_an_ordered_arrow_dictionary_keeps_its_order(data, build):
    data["race"] = pd.Categorical(data["race"], ["white", "other", "black"], ordered=True)
    table = pa.Table.from_pandas(data)
    for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert build(frame, "race").treatment.variables[0].levels == ("white", "other", "black")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize(
    "dates",
    [
        lambda d: d,
        lambda d: d.dt.tz_localize("Asia/Tokyo"),
        lambda d: d.dt.date,
        lambda d: d.astype("timestamp[s][pyarrow]"),
        lambda d: d - pd.Timestamp("1970-01-01"),
    ],
)
def test_dates_are_days(dates, convert, data, build, assert_same):
    days = data["age"] * 200
    dated = data.assign(age=dates(pd.to_datetime(days, unit="D").where(data.index > 0)))
    study = build(convert(dated))
    assert_same(study, build(data.assign(age=days)[1:]))
    assert "age is counted in days" in study.notes[0]


def test_expressions_see_dates_as_dates(data, build, assert_same):
    data["born"] = [datetime.date(2020 - age, 6, 1) for age in data["age"]]
    assert_same(build(data, "I(2020 - born.dt.year)"), build(data, "age"))


def test_names_and_levels_ignore_the_order_of_rows(data, build):
    study, other = build(data, "race*X"), build(data[::-1], "race*X")
    assert study.outcome.term_names == other.outcome.term_names
    assert study.labels.equals(other.labels)
    for term, twin in zip(study.outcome.terms, other.outcome.terms, strict=True):
        np.testing.assert_allclose(study.total(term.values), other.total(twin.values))


def test_the_study_is_apart_from_the_callers_frame(data, build):
    def spoil(x):
        x.iloc[0] = 0
        return x

    data = data.sort_values("site")
    before = data.copy(deep=True)
    study = build(data, "X + spoil(X)", weights="w", offset="w", context={"spoil": spoil})
    pd.testing.assert_frame_equal(data, before)
    np.testing.assert_array_equal(study.treatment.terms[1].values, data["X"])
    assert not np.shares_memory(study.treatment.terms[1].values, data["X"].to_numpy())
    assert not np.shares_memory(study.outcome.offset, data["w"].to_numpy())
    assert pickle.loads(pickle.dumps(study)).outcome.term_names == study.outcome.term_names


def test_models_share_their_arrays(data, build):
    study = build(data, "X + race")
    assert study.treatment.terms[1] is study.outcome.terms[2]
    assert study.treatment.variables[0] is study.outcome.variables[1]
    assert study.treatment.terms[1].values is study.treatment.variables[0].values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d[:0], "no rows"),
        (lambda d: d.assign(X=np.nan), "'X' is missing in every row"),
        (lambda d: d.assign(X=None), "'X' is missing in every row"),
        (lambda d: d.assign(X=d["X"][:9], age=d["age"][9:]), "No rows .* 231 for missing X"),
        (lambda d: d.assign(A=1), "treatment 'A' is 1 in every row"),
        (lambda d: d.assign(Y="alive"), "outcome 'Y' is 'alive' in every row"),
        (lambda d: d.assign(A=d["site"] > "M"), "treatment 'A' is constant within every"),
        (lambda d: d.assign(Y=d["site"] > "M"), "outcome 'Y' is constant within every"),
        (lambda d: d.assign(Y=d["race"]), "3 categories"),
        (lambda d: d.assign(A=[f"drug {i % 61}" for i in d.index]), "limit is 50"),
        (lambda d: pd.concat([d, d[["X"]]], axis=1), "2 columns .* named 'X'"),
        (lambda d: d.assign(X=d["X"].where(d.index > 1, np.inf)), "'X' is infinite in 2 rows"),
        (lambda d: d.assign(X=d["X"].where(d.index > 1, 8.9e307)), "too large"),
        (lambda d: d.assign(X=d["X"] * 1j), "complex"),
        (lambda d: d.assign(X=[[1]] * len(d)), "one number or label"),
        (lambda d: d.assign(X=[f"2020-01-{1 + i % 28:02}" for i in d.index]), "dates as text"),
        (lambda d: d.assign(race=d["race"].where(d.index > 0, "nan")), "missing value"),
        (lambda d: d.assign(A=np.resize(["no", "yes", "yes", "no", "NA"], 240)), "'NA'"),
        (lambda d: pl.from_pandas(d).lazy(), "collect"),
        (lambda d: d.to_numpy(), "not ndarray"),
        (lambda d: "cohort.csv", "not str"),
    ],
)
def test_bad_data_is_named(change, message, data, build):
    with pytest.raises(DataError, match=message):
        build(change(data))


@pytest.mark.parametrize("terms", ["age", "I(age**2)", "I(age > 50)", "bs(age, df=4)"])
@pytest.mark.parametrize("value", [".", "1,5", "<5", "NA ", "refused"])
def test_numbers_read_as_text_are_shown(value, terms, data, build):
    data["age"] = data["age"].astype(str).where(data.index > 2, value)
    with pytest.raises(DataError, match=f"numbers as text, because of '{value}'"):
        build(data, terms)


def test_other_ways_that_numbers_become_text(data, build):
    partly_labelled = pd.Categorical(data["age"].astype(object).where(data.index > 2, "refused"))
    for age in (data["X"].map("{:.2f}".format).str.replace(".", ","), partly_labelled):
        with pytest.raises(DataError, match="numbers as text"):
            build(data.assign(age=age))


def test_numbers_as_text_can_be_meant(data, build, assert_same):
    text = data.assign(age=data["age"].astype(str))
    assert_same(build(text, "C(age)"), build(data, "C(age)"))
    assert_same(build(text, "age.astype(float)"), build(data, "age"))


@pytest.mark.parametrize(
    ("name", "label", "terms"),
    [
        ("site", "ca ", "X"),
        ("A", "Yes", "X"),
        ("race", "White", "race"),
        ("race", " white", "C(race)"),
        ("race", "White", "I(race == 'white')"),
    ],
)
def test_labels_that_nearly_agree_are_shown(name, label, terms, data, build):
    data["A"] = data["A"].map({0: "no", 1: "yes"})
    data.loc[0, name] = label
    with pytest.raises(DataError, match=f"differ only in case.*'{label}'"):
        build(data, terms)


def test_a_formula_may_tidy_labels(data, build, assert_same):
    untidy = data.assign(race=data["race"].where(data.index > 9, data["race"].str.upper()))
    assert_same(build(untidy, "C(race.str.lower())"), build(data, "race"))
    with pytest.raises(DataError, match="differ only in case"):
        build(untidy, a="A ~ C(race.str.lower())", y="Y ~ A + race")


def test_a_series_is_matched_by_its_labels(data, build):
    part = data[data["age"] > 40][::-1]
    expected = build(part, weights="w").weights
    for weights in (data["w"], part["w"], part["w"].sort_values(), part["w"].to_numpy()):
        np.testing.assert_array_equal(build(part, weights=weights).weights, expected)


def test_a_series_whose_labels_are_in_doubt_is_refused(data, build):
    part = data[data["age"] > 40]
    for frame, weights in [
        (part, pd.Series(part["w"].to_numpy())),
        (part.reset_index(), data["w"]),
        (data[::-1], data["w"]),
    ]:
        with pytest.raises(OptionError, match="index of weights"):
            build(frame, weights=weights)
