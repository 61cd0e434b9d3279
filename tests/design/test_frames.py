"""Frames as users have them give the result of the clean frame."""

import datetime
import decimal
import io
import json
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
def test_every_kind_of_frame_gives_the_complete_rows(kind, data, gaps, fit, assert_same):
    result = fit(CONVERSIONS[kind](gaps), ALL, flexible=True)
    assert_same(result, fit(data[6:], ALL, flexible=True))
    assert list(result.environments.index) == ["AZ", "CA", "MA", "NY", "OR", "TX"]
    assert result.lost == {f"missing {n}": 1 for n in ("site", "age", "X", "race", "smoker", "A")}


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int8", "int8[pyarrow]", "float16"])
def test_small_integers_do_not_overflow(dtype, data, fit, assert_same, engine):
    terms = "I(age**2) + age:A2 + I(-age)"
    data["A2"] = data["age"][::-1].to_numpy()
    small = data.astype({"age": dtype, "A2": dtype})
    assert_same(fit(small, terms, engine=engine), fit(data, terms, engine=engine))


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
def test_the_second_level_is_modelled(coding, levels, numbers, data, fit, engine):
    data["Y"] = 1 * data["smoker"]
    coded = data.assign(A=coding(data["A"]), Y=coding(data["Y"]))
    result, expected = (fit(rows, "X", engine=engine, flexible=True) for rows in (coded, data))
    saved = json.loads(result.to_json())
    assert saved["treatment"]["levels"] == saved["outcome"]["levels"] == list(levels)
    pd.testing.assert_frame_equal(result.environments, expected.environments)
    np.testing.assert_allclose(result.params_a, expected.params_a)
    np.testing.assert_allclose(
        result.params_y.iloc[:, 1:].sort_index(axis=1), expected.params_y[["A", "X"]]
    )
    assert result.statistic == pytest.approx(expected.statistic)
    assert result.bias().usual == pytest.approx(expected.bias().usual)
    assert len(result.check_shape()) == len(expected.check_shape())

    # Least squares takes numbers as they are, and labels as 0 and 1.
    means = data.groupby("site")["A"].mean() + (numbers[0] if numbers else 0)
    linear = fit(coded, "1", engine=engine, family_a="gaussian", family_y="gaussian")
    np.testing.assert_allclose(linear.params_a["Intercept"], means)


def test_three_arms_are_levels(data, fit):
    result = fit(data, a="race ~ X", y="Y ~ race + X")
    assert json.loads(result.to_json())["treatment"]["levels"] == ["black", "other", "white"]
    with pytest.raises(OptionError, match="3 categories"):
        result.bias()


def test_unused_categories_vanish(data, fit, assert_same):
    untidy = data.assign(
        site=pd.Categorical(data["site"], ["AK", *sorted(set(data["site"]))]),
        race=pd.Categorical(data["race"], ["asian", "black", "other", "white"]),
    )
    assert_same(fit(untidy), fit(data))


def test_a_level_seen_only_in_lost_rows_vanishes(data, fit):
    data.loc[data["race"] == "black", "X"] = np.nan
    assert list(fit(data).params_a.columns) == ["Intercept", "age", "X", "race[T.white]"]


def test_an_ordered_arrow_dictionary_keeps_its_order(data, fit):
    data["race"] = pd.Categorical(data["race"], ["white", "other", "black"], ordered=True)
    table = pa.Table.from_pandas(data)
    for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        names = list(fit(frame, "race").params_a.columns)
        assert names == ["Intercept", "race[T.other]", "race[T.black]"]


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
def test_dates_are_days(dates, convert, data, fit, assert_same):
    days = data["age"] * 200
    dated = data.assign(age=dates(pd.to_datetime(days, unit="D").where(data.index > 0)))
    result = fit(convert(dated))
    assert_same(result, fit(data.assign(age=days)[1:]))
    assert "age is counted in days" in result.notes[0]


def test_expressions_see_dates_as_dates(data, fit, assert_same):
    data["born"] = [datetime.date(2020 - age, 6, 1) for age in data["age"]]
    assert_same(fit(data, "I(2020 - born.dt.year)"), fit(data, "age"))


def test_names_and_levels_ignore_the_order_of_rows(data, fit, assert_same):
    result, other = fit(data, "race*X"), fit(data[::-1], "race*X")
    assert result.params_y.columns.equals(other.params_y.columns)
    assert result.environments.index.equals(other.environments.index)
    assert_same(result, other)


def test_the_result_is_apart_from_the_callers_frame(data, fit, assert_same):
    def spoil(x):
        x.iloc[0] = 0
        return x

    data = data.sort_values("site")
    before = data.copy(deep=True)
    result = fit(data, "X + spoil(X)", weights="w", offset="w", context={"spoil": spoil})
    pd.testing.assert_frame_equal(data, before)
    # Coefficients are worked out on first use, so they would show a later change of the rows.
    for name in ("X", "w", "Y"):
        values = np.asarray(data[name].array)
        values.flags.writeable = True
        values[:] = values[::-1].copy()
    assert not data["X"].equals(before["X"])
    before["spoilt"] = before["X"].where(np.arange(len(before)) > 0, 0)
    expected = fit(before, "X + spoilt", weights="w", offset="w")
    assert_same(pickle.loads(pickle.dumps(result)), expected)
    assert_same(result, expected)


def test_a_term_of_both_models_is_evaluated_and_kept_once(large, fit):
    calls = []

    def counted(x):
        calls.append(len(x))
        return x

    fit(large, "counted(X) + race", context={"counted": counted})
    assert calls == [len(large)]

    def size(terms):
        return len(pickle.dumps(fit(large, terms, family_a="gaussian")))

    assert size("X + w") - size("X") < 1.5 * large["w"].nbytes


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
def test_bad_data_is_named(change, message, data, fit):
    with pytest.raises(DataError, match=message):
        fit(change(data))


@pytest.mark.parametrize("terms", ["age", "I(age**2)", "I(age > 50)", "bs(age, df=4)"])
@pytest.mark.parametrize("value", [".", "1,5", "<5", "NA ", "refused"])
def test_numbers_read_as_text_are_shown(value, terms, data, fit):
    data["age"] = data["age"].astype(str).where(data.index > 2, value)
    with pytest.raises(DataError, match=f"numbers as text, because of '{value}'"):
        fit(data, terms)


def test_other_ways_that_numbers_become_text(data, fit):
    partly_labelled = pd.Categorical(data["age"].astype(object).where(data.index > 2, "refused"))
    for age in (data["X"].map("{:.2f}".format).str.replace(".", ","), partly_labelled):
        with pytest.raises(DataError, match="numbers as text"):
            fit(data.assign(age=age))


def test_numbers_as_text_can_be_meant(data, fit, assert_same):
    text = data.assign(age=data["age"].astype(str))
    assert_same(fit(text, "C(age)"), fit(data, "C(age)"))
    assert_same(fit(text, "age.astype(float)"), fit(data, "age"))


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
def test_labels_that_nearly_agree_are_shown(name, label, terms, data, fit):
    data["A"] = data["A"].map({0: "no", 1: "yes"})
    data.loc[0, name] = label
    with pytest.raises(DataError, match=f"differ only in case.*'{label}'"):
        fit(data, terms)


def test_a_formula_may_tidy_labels(data, fit, assert_same):
    untidy = data.assign(race=data["race"].where(data.index > 9, data["race"].str.upper()))
    assert_same(fit(untidy, "C(race.str.lower())"), fit(data, "race"))
    with pytest.raises(DataError, match="differ only in case"):
        fit(untidy, a="A ~ C(race.str.lower())", y="Y ~ A + race")


def test_a_series_is_matched_by_its_labels(data, fit, assert_same):
    part = data[data["age"] > 40][::-1]
    expected = fit(part, weights="w")
    for weights in (data["w"], part["w"], part["w"].sort_values(), part["w"].to_numpy()):
        assert_same(fit(part, weights=weights), expected)


def test_a_series_whose_labels_are_in_doubt_is_refused(data, fit):
    part = data[data["age"] > 40]
    for frame, weights in [
        (part, pd.Series(part["w"].to_numpy())),
        (part.reset_index(), data["w"]),
        (data[::-1], data["w"]),
    ]:
        with pytest.raises(OptionError, match="index of weights"):
            fit(frame, weights=weights)
