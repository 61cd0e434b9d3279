"""Each column of a model matrix: what it is made of, and what it costs to build or to refuse."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import mechtest
from mechtest import FormulaError, OptionError


def peak_bytes(call):
    call()  # Imports are not counted.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def categories(n_rows, **levels):
    rng = np.random.default_rng(0)
    columns = {name: pd.Categorical(rng.integers(0, k, n_rows)) for name, k in levels.items()}
    numbers = {name: rng.normal(size=n_rows) for name in "AYX"}
    return pd.DataFrame({**columns, **numbers, "site": np.arange(n_rows) % 6})


@pytest.mark.filterwarnings("ignore::mechtest.MechtestWarning")
def test_a_margin_within_an_interaction_does_not_involve_the_treatment(engine):
    data = mechtest.simulate.cohort(treatment="binary", confounded=True, n_envs=60, case_mix=1).data
    data["band"] = pd.qcut(data["age"], 4, labels=list("abcd"))
    implied, written = (
        mechtest.fit("treated ~ sex", f"sbp ~ {terms}", data, "state", engine=engine)
        for terms in ("C(treated):band", "band + C(treated):band")
    )
    assert implied.params_y.columns.equals(written.params_y.columns)
    assert str(implied.bias()) == str(written.bias())


@pytest.mark.parametrize("name", ["Intercept", "1", "race[T.white]", "f0"])
@pytest.mark.parametrize("terms", ["{} + race", "{}*race", "0 + {} + race"])
def test_a_column_may_be_named_like_one_of_the_engines(name, terms, large, fit, engine):
    result = fit(large.rename(columns={"X": name}), terms.format(f"`{name}`"), engine=engine)
    assert result.statistic == pytest.approx(fit(large, terms.format("X"), engine=engine).statistic)


@pytest.mark.parametrize("terms", ["both(X)", "both(X):race", "A:both(X)"])
def test_columns_of_the_same_name_stay_apart(terms, large, fit, engine):
    alike, distinct = (
        fit(large, a="A ~ age", y=f"Y ~ A + {terms}", context={"both": both}, engine=engine)
        for both in (lambda x: {1: x, "1": x**2}, lambda x: {1: x, 2: x**2})
    )
    assert alike.statistic == pytest.approx(distinct.statistic)
    assert alike.bias().usual == pytest.approx(distinct.bias().usual)


def test_a_category_that_does_not_span_the_intercept_keeps_every_level(data, fit, engine):
    term = "C(race, spans_intercept=False)"
    result = fit(data, term, engine=engine)
    assert list(result.params_a.columns) == ["Intercept", f"{term}[black]", f"{term}[other]"]
    assert any("Dropped" in note and f"{term}[white]" in note for note in result.notes)


def test_there_is_no_usual_effect_if_the_columns_change_with_the_treatment(data, fit, engine):
    result = fit(data, a="A ~ X", y="Y ~ pd.get_dummies(A):X", engine=engine)
    with pytest.raises(OptionError, match="no slope"):
        result.bias()


@pytest.mark.parametrize("y", ["Y ~ A + g + X", "Y ~ A*X + g + h"])
def test_what_two_models_share_is_held_once(y, fit, engine):
    data = categories(100_000, g=80, h=2)
    matrix = 8 * 80 * len(data)
    assert peak_bytes(lambda: fit(data, a="A ~ g + X", y=y, engine=engine)) < 1.5 * matrix


def test_a_matrix_that_is_built_in_pieces_is_whole(fit, least_squares, engine):
    data = categories(30_001, g=10)
    dummies = pd.get_dummies(data["g"]).to_numpy(float)
    columns = np.hstack([dummies, dummies * data[["X"]].to_numpy()])
    result = fit(data, "0 + g + g:X", engine=engine)
    np.testing.assert_allclose(result.params_a, least_squares(data["A"], columns, data["site"]))


@pytest.mark.parametrize(
    ("terms", "count"),
    [
        (" + ".join(":".join(f"b{6 * j + i}" for i in range(6)) + ":g" for j in range(5)), "1,580"),
        ("g:many + X", "811"),
        (":".join(f"b{i}" for i in range(20)), "1,048,576"),
    ],
    ids=["no margins", "one more term", "twenty-way"],
)
def test_too_many_terms_are_counted_before_any_is_built(terms, count, fit, engine):
    data = categories(20_000, g=5, many=162, **{f"b{i}": 2 for i in range(30)})

    def refused():
        with pytest.raises(FormulaError, match=f"expands to {count} terms"):
            fit(data, terms, engine=engine)

    assert peak_bytes(refused) < 8 * 200 * len(data)
