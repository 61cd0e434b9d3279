"""Untidy input, all the way to the result."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mechtest
from mechtest import MechtestWarning

TERMS = "age + I(age**2) + X + race"


def fit(data, terms=TERMS, env="site", **options):
    return mechtest.fit(f"A ~ {terms}", f"Y ~ A + {terms}", data, env, n_resamples=199, **options)


SAME = {
    "int8": lambda d: fit(d.astype({"age": "int8"})),
    "polars": lambda d: fit(pl.from_pandas(d)),
    "patsy": lambda d: fit(d, engine="patsy"),
    "words": lambda d: fit(d.assign(A=d["A"].map({0: "untreated", 1: "treated"}))),
    "one and two": lambda d: fit(d.assign(A=d["A"] + 1)),
    "reversed": lambda d: fit(d[::-1]),
    "lost rows": lambda d: fit(pd.concat([d, d[:9].assign(X=np.nan)])),
    "days": lambda d: fit(d.assign(age=d["age"] * 365.25)),
    "calendar year": lambda d: fit(d.assign(age=2020 - d["age"])),
    "no intercept": lambda d: fit(d, f"{TERMS} - 1"),
    "centred": lambda d: fit(d, "center(age) + I(center(age)**2) + scale(X) + C(race, Sum)"),
    "a column named C": lambda d: fit(d.rename(columns={"X": "C"}), "poly(age, 2) + C + C(race)"),
    "cluster is env": lambda d: fit(d, cluster="site"),
}


@pytest.mark.parametrize("kind", SAME)
def test_the_statistic_is_that_of_the_clean_frame(kind, data):
    assert SAME[kind](data).statistic == pytest.approx(fit(data).statistic, rel=1e-6)


def test_counts_give_the_statistic_of_repeated_rows(data):
    terms, counts = "bs(X, df=5)", 1 + data["age"] // 25
    expected = fit(data.loc[data.index.repeat(counts)], terms).statistic
    assert fit(data, terms, freq_weights=counts).statistic == pytest.approx(expected, rel=1e-6)


def test_the_callers_function_is_found(data):
    def decades(age):
        return age / 10

    result = mechtest.fit("A ~ decades(age)", "Y ~ A + decades(age)", data, "site")
    assert result.statistic == pytest.approx(fit(data, "age").statistic, rel=1e-6)


def test_the_summary_says_what_was_modelled_and_lost(data):
    data = data.assign(A=data["A"].map({0: "no", 1: "yes"}), X=data["X"][7:])
    result = fit(data)
    text = " ".join(str(result.summary()).split())
    assert result.lost == {"missing X": 7}
    assert "A = yes against no" in text
    assert "missing X" in text


def test_environments_that_lack_something_are_kept(data):
    data.loc[data["site"] == "AZ", "A"] = 0
    data.loc[(data["site"] == "CA") & (data["race"] == "white"), "race"] = "black"
    data.loc[data["site"] == "MA", "A"] = 1 * (data["X"] > 0)
    data = data[(data["site"] != "NY") | (data.index < 18)]
    result = fit(data, "X + race")
    assert (result.n_envs, result.nobs) == (6, 203)
    assert np.isnan(result.params_y.loc["AZ", "A"])
    assert np.isnan(result.params_y.loc["CA", "race[T.white]"])
    assert "separation" in result.environments.loc["MA", "status"]
    assert 0 < result.params_a.loc["MA", "X"] < 30
    with pytest.warns(MechtestWarning, match="AZ"):
        assert fit(data, "X + race", method="mint").n_envs == 3


@pytest.mark.parametrize("extra", ["twice", "coast", "sex"])
def test_terms_that_tell_nothing_are_dropped_by_name(extra, data):
    data = data.assign(twice=2 * data["X"], coast=1 * (data["site"] > "M"), sex="female")
    with pytest.warns(MechtestWarning, match=extra):
        result = fit(data, f"{TERMS} + {extra}")
    assert result.statistic == pytest.approx(fit(data).statistic, rel=1e-6)


def test_three_environments_point_to_another_test(data):
    assert "transportability" in str(fit(data[data["site"] < "N"]).summary())


@pytest.mark.parametrize("codes", [[999_999], [-99_999, 99_998, 99_999], [99_999] * 40])
def test_a_code_far_beyond_the_other_values_is_refused(codes, data):
    coded = data.copy()
    coded.iloc[: len(codes), coded.columns.get_loc("X")] = codes
    with pytest.raises(mechtest.DataError, match=f"'X' runs from .* but for {len(codes)} of its"):
        fit(coded)


def test_long_tails_and_rare_exposures_are_not_taken_for_codes(data):
    rare = np.zeros(len(data))
    rare[:3] = 0.001, 5, 8
    for column in np.exp(3 * data["X"]), rare, 1.0 * (data["X"] > 1):
        assert 0 < fit(data.assign(X=column)).pvalue <= 1


@pytest.mark.parametrize("column", ["X", "Y"])
@pytest.mark.parametrize("every", [3, 10, 20])
def test_a_code_is_refused_in_any_column_and_pattern(data, column, every):
    rows = pd.concat([data] * 5, ignore_index=True)
    rows.loc[::every, column] = 999999
    with pytest.raises(mechtest.DataError, match=f"'{column}' runs from"):
        fit(rows)
