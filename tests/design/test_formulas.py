"""Formulas give their engine's design, or an error that names the cause."""

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest

import mechtest
from mechtest import DataError, FormulaError, OptionError

BOTH = [
    "1",
    "X - 1",
    "X*age - age",
    "0 + race + X",
    "X*race + I(X**2)",
    "race:C(age // 30) + smoker",
    "(X + race + smoker)**2",
    "race/X",
    "smoker:X + I(X > 0)",
    "np.log(age) + np.sqrt(dose):race",
    "center(age)*standardize(X)",
    "bs(age, df=5):race + cr(X, df=3)",
    "bs(X, df=5, include_intercept=True)",
    "C(race, Sum)*X + C(smoker, Helmert)",
    "C(race, Treatment('white')) + C(age // 30, Poly)",
    "C(race, levels=['white', 'other', 'black'])",
    "pd.cut(age, [0, 40, 60, 100])",
    "np.where(X > 0, age, 0) + I((X > 0) & (age < 50))",
    "Q('age') + I(X - X.mean())",
]


@pytest.mark.parametrize(
    ("engine", "terms"),
    [(engine, terms) for engine in ("formulaic", "patsy") for terms in BOTH]
    + [("formulaic", t) for t in ("poly(X, 3)", "{X * age}", "C(race, contr.diff)", "(X + age)^2")],
)
def test_the_design_is_the_engines_own(engine, terms, large, fit, least_squares):
    result = fit(large, terms, engine=engine, family_a="gaussian")
    if engine == "patsy":
        design = patsy.dmatrix(terms, large, return_type="dataframe")
    else:
        design = formulaic.model_matrix(terms, large, context={"pd": pd})
    kept = []
    for name in design.columns:
        if np.linalg.matrix_rank(design[[*kept, name]].to_numpy(float), tol=1e-8) > len(kept):
            kept.append(name)
        else:
            assert any("Dropped" in note and name in note for note in result.notes)
    assert list(result.params_a.columns) == kept
    expected = least_squares(large["A"], design[kept], large["site"])
    np.testing.assert_allclose(result.params_a, expected, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("name", ["C", "I", "Q", "scale", "np", "lambda", "a.b", "âge", "µg"])
def test_awkward_names_need_no_quotes(name, data, fit, assert_same, engine):
    terms = "{0} + np.log({0}) + I({0}**2):C(race) + scale({0}):Q('X')"
    renamed = fit(data.rename(columns={"age": name}), terms.format(name), engine=engine)
    assert_same(renamed, fit(data, terms.format("age"), engine=engine))


@pytest.mark.parametrize("name", ["age (years)", "2020", "a+b~c", "mother's age", "class", "a|b"])
@pytest.mark.parametrize("quote", ["`{}`", 'Q("{}")'])
def test_quoted_names(name, quote, data, fit, assert_same, engine):
    terms = "{0} + I({0} * {0}) + center({0}):X"
    state = np.random.get_state()  # noqa: NPY002
    result = fit(
        data.rename(columns={"age": name}),
        terms.format(quote.format(name)),
        engine=engine,
        flexible=True,
    )
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002
    assert_same(result, fit(data, terms.format("age"), engine=engine, flexible=True))
    assert set(result.check_shape().query("model == 'treatment'")["variables"]) == {(name,), ("X",)}


def test_a_dot_is_every_column_without_another_role(data, fit, assert_same, engine):
    data = data[["site", "A", "Y", "X", "age", "w"]].rename(columns={"X": "x 1"})
    result = fit(data, a="A ~ .", y="Y ~ . - age", weights=data["w"], engine=engine)
    named = fit(data, a="A ~ `x 1` + age", y="Y ~ A + `x 1`", weights="w", engine=engine)
    assert_same(result, named)
    assert list(result.params_a.columns) == list(named.params_a.columns)
    assert list(result.params_y.columns) == list(named.params_y.columns)


@pytest.mark.filterwarnings("ignore:Dropped:mechtest.MechtestWarning")
def test_the_callers_functions_and_constants_are_found(data, fit, assert_same, engine):
    def decades(age):
        return age / 10

    C, cutoff, knots = 3.0, 50, np.array([40, 60])  # noqa: F841
    terms = "decades(age) + I(age > cutoff) + bs(age, knots=knots) + C(race):I(C * X)"
    literal = "I(age / 10) + I(age > 50) + bs(age, knots=[40, 60]) + C(race):I(3 * X)"
    options = {"engine": engine, "flexible": False, "n_resamples": 19}
    result = mechtest.fit(f"A ~ {terms}", f"Y ~ A + {terms}", data, "site", **options)
    assert_same(result, fit(data, literal, engine=engine))


def test_a_patsy_contrast_serves_formulaic_too(data, fit, assert_same):
    terms = "C(race, Treatment('white'))"
    assert_same(fit(data, terms, context={"Treatment": patsy.Treatment}), fit(data, terms))


def test_a_function_gets_the_rows_in_the_callers_order(data, fit, assert_same):
    context = {"weigh": lambda x: x * data["w"].to_numpy(), "tidy": lambda x: x.sort_values()}
    result = fit(data, "weigh(X) + tidy(age)", context=context)
    assert_same(result, fit(data, "I(X * w) + age"))


@pytest.mark.parametrize(
    "terms", ["Age", "np.log(Age)", "I(X * Age)", "I(X * frame.age)", "I(X * held['age'])"]
)
def test_an_array_of_the_callers_never_becomes_data(terms, data, fit, engine):
    context = {"Age": data["age"].to_numpy(), "frame": data, "held": {"age": data["age"]}}
    with pytest.raises(FormulaError, match="not a column"):
        fit(data, terms, context=context, engine=engine)


@pytest.mark.parametrize("terms", ["center(X)", "standardize(X)", "bs(X, df=5)", "I(X > 0)"])
def test_transforms_are_learnt_after_the_one_mask(terms, data, fit, assert_same, engine):
    gaps = data.assign(X=data["X"][1:], Y=data["Y"].drop([0, 1, 2]), w=data["w"].drop(3))
    result = fit(gaps, terms, weights="w", engine=engine)
    assert_same(result, fit(data[4:], terms, weights="w", engine=engine))
    assert result.lost == {"missing X": 1, "missing Y": 2, "missing w": 1}


def test_booleans_add_up_and_indicators_combine(data, fit, assert_same):
    data = data.assign(count=1 * data["smoker"] + (data["X"] > 0), flag=1 * data["smoker"])
    result = fit(data, "I(smoker + (X > 0)) + I(~flag & (X > 0))")
    assert_same(result, fit(data, "count + I((1 - flag) * (X > 0))"))


def test_a_response_may_be_an_expression(data, fit, assert_same, engine):
    data = data.assign(high=data["dose"] >= 3, log=np.log(data["Y"]), change=data["Y"] - data["X"])
    result = fit(data, a="I(dose >= 3) ~ X", y="np.log(Y) ~ I(dose >= 3) + X", engine=engine)
    plain = fit(data, a="high ~ X", y="log ~ high + X", engine=engine)
    assert_same(result, plain)
    # There is a usual effect only if dose is known to be the treatment's column.
    assert result.bias().usual == pytest.approx(plain.bias().usual)
    change = fit(data, a="A ~ X", y="I(Y - X) ~ A + X", engine=engine)
    assert_same(change, fit(data, a="A ~ X", y="change ~ A + X", engine=engine))


def test_variables_are_the_untransformed_columns(data, fit, engine):
    data["code"] = [f"E{i % 80}" for i in data.index]
    data["grade"] = data["age"] // 30
    data["band"] = data["grade"].map({0: "a", 1: "b", 2: "c"})
    # The kernel method takes only the variables from a formula.
    result = fit(data, "bs(X, df=4) + C(grade) + I(code == 'E1')", method="kernel", engine=engine)
    expected = fit(data, "X + band", method="kernel", engine=engine)
    assert result.statistic == pytest.approx(expected.statistic, rel=1e-7)


def test_a_category_with_one_level_is_left_to_be_dropped_by_name(data, fit, engine):
    result = fit(data.assign(race="white"), "race", engine=engine)
    assert list(result.params_a.columns) == ["Intercept"]
    assert any("Dropped from the model of A: race (" in note for note in result.notes)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("X + X**2", r"I\(X\*\*2\)"),
        ("X^2", r"I\(X\*\*2\)"),
        ("(X)**2", r"I\(X\*\*2\)"),
        ("X*X", r"I\(X\*\*2\)"),
        ("np.log(age)**2", r"I\(np.log\(age\)\*\*2\)"),
        ("I(X^2)", "exclusive or"),
        ("agee", "Did you mean 'age'"),
        ("I(X * agee)", "Did you mean 'age'"),
        ("Q('Age')", "Did you mean 'age'"),
        ("X - agee", "Did you mean 'age'"),
        ("X - age", r"I\(x - age\)"),
        ("I(X == 1 & smoker)", "in parentheses"),
        ("bs(X, df=10000000)", "limit is 500"),
        ("factor(race)", r"C\(x\)"),
        ("X + offset(w)", "offset="),
        ("X + (1|site)", "cluster="),
        ("X +", "Cannot parse"),
        ("(X + age", "Cannot parse"),
        ("X age", "backticks"),
        ("X ~ age", "must have the form"),
        ("0", "no terms"),
        ("bs(X, df='a')", "Cannot evaluate"),
        ("I(X.mean())", "one value for each row"),
        ("C(race, Treatment('asian'))", "contrast"),
        ("C(site)", "names the environments"),
        ("X + Y", "both sides"),
    ],
)
def test_bad_terms_are_named(terms, message, data, fit, engine):
    with pytest.raises(FormulaError, match=message):
        fit(data, terms, engine=engine)


@pytest.mark.parametrize(
    ("a", "y", "message"),
    [
        ("A ~ X", "Y ~ X", "not in the outcome formula"),
        ("A ~ X + np.log(Y)", "Y ~ A + X", "is in the treatment formula"),
        ("Y ~ A + X", "A ~ X", "swapped"),
        ("Y ~ X", "Y ~ A + X", "Both formulas"),
        ("A ~ X", "Y + w ~ A", "one response"),
        ("A ~ X", "Y - X ~ A", "one response"),
        ("A ~ X", "A + X", "must have the form"),
        (["A", "X"], "Y ~ A", "must be a string"),
    ],
)
def test_formulas_that_mean_nothing_together(a, y, message, data, fit, engine):
    with pytest.raises(FormulaError, match=message):
        fit(data, a=a, y=y, engine=engine)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("np.log(X)", "undefined in .* where X = -"),
        ("I(1 / A0)", "infinite"),
        ("pd.cut(age, [40, 60, 100])", "undefined"),
        ("C(race, levels=['black', 'white'])", "'other', which is not among"),
    ],
)
def test_no_row_vanishes_in_a_transform(terms, message, data, fit, engine):
    with pytest.raises(DataError, match=message):
        fit(data.assign(A0=data["A"]), terms, engine=engine)


def test_a_formula_cannot_fill_missing_values(data, fit):
    with pytest.raises(FormulaError, match="cannot see missing values"):
        fit(data.assign(X=data["X"][5:]), "X.fillna(0) + X.isna()")


def test_an_unknown_engine(data, fit):
    with pytest.raises(OptionError, match="engine='R'"):
        fit(data, engine="R")


@pytest.mark.parametrize("terms", ["C(X):C(w)", "(.)**6", "*".join(f"x{i}" for i in range(30))])
def test_too_many_terms(terms, data, fit, engine):
    wide = data.assign(**{f"x{i}": data["X"] + i for i in range(30)})
    with pytest.raises(FormulaError, match="limit is 500"):
        fit(wide, terms, engine=engine)


def test_the_most_terms(fit, engine):
    names = [f"x{i}" for i in range(498)]
    wide = pd.DataFrame(
        np.random.default_rng(0).normal(size=(1650, 500)), columns=["A", "Y", *names]
    )
    result = fit(
        wide, " + ".join(names), env=np.arange(1650) % 3, engine=engine, method="permutation"
    )
    assert result.params_y.shape == (3, 500)


@pytest.mark.parametrize(
    ("term", "plain"),
    [
        ("I(sum([center(age)*v for v in (1, 2)]))", "I(3*center(age))"),
        ("I(sum(center(age)*v*u for v in (1, 2) for u in [1]))", "I(3*center(age))"),
        ("I(sum([sum([center(age)*v for v in (1, 2)]) for u in [1]]))", "I(3*center(age))"),
        ("I((lambda v: v*center(age))(X))", "I(X*center(age))"),
    ],
)
def test_a_transform_may_be_in_a_comprehension(term, plain, data, fit, assert_same, engine):
    assert_same(fit(data, term, engine=engine), fit(data, plain, engine=engine))


@pytest.mark.parametrize("text", ['f"é{cut}"', 'f"é{cut + 0.01:.{1}f}"', """f"{'é'}{cut!r}\""""])
@pytest.mark.parametrize("term", ["I(g == {})", "center(1 * (g == {}))"])
def test_an_f_string_may_hold_any_sign(term, text, data, fit, assert_same, engine):
    data["g"] = np.where(data["smoker"], "é2.5", "other")
    result = fit(data, term.format(text), engine=engine, context={"cut": 2.5})
    assert_same(result, fit(data, term.format("'é2.5'"), engine=engine))


@pytest.mark.parametrize("term", ["bs({}age, df=4)", "cr({}age, df=3)", "center({}age)"])
def test_patsys_transforms_take_their_column_by_name(term, data, fit, assert_same):
    assert_same(*(fit(data, term.format(name), engine="patsy") for name in ("x=", "")))
