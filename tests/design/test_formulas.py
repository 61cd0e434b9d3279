"""Formulas give their engine's design, or an error that names the cause."""

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest

from mechtest import DataError, FormulaError, OptionError
from mechtest.design import build_study, caller_context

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
def test_the_design_is_the_engines_own(engine, terms, data, build):
    model = build(data, terms, engine=engine).treatment
    if engine == "patsy":
        expected = patsy.dmatrix(terms, data, return_type="dataframe")
    else:
        expected = formulaic.model_matrix(terms, data, context={"pd": pd})
    assert model.term_names == list(expected.columns)
    order = np.argsort(data["site"].to_numpy(), kind="stable")
    np.testing.assert_allclose(model.matrix(), expected.to_numpy(float)[order], atol=1e-12)


@pytest.mark.parametrize("name", ["C", "I", "Q", "scale", "np", "lambda", "a.b", "âge", "µg"])
def test_awkward_names_need_no_quotes(name, data, build, assert_same, engine):
    terms = "{0} + np.log({0}) + I({0}**2):C(race) + scale({0}):Q('X')"
    renamed = build(data.rename(columns={"age": name}), terms.format(name), engine=engine)
    assert_same(renamed, build(data, terms.format("age"), engine=engine))


@pytest.mark.parametrize("name", ["age (years)", "2020", "a+b~c", "mother's age", "class", "a|b"])
@pytest.mark.parametrize("quote", ["`{}`", 'Q("{}")'])
def test_quoted_names(name, quote, data, build, assert_same, engine):
    terms = "{0} + I({0} * {0}) + center({0}):X"
    state = np.random.get_state()  # noqa: NPY002
    study = build(
        data.rename(columns={"age": name}), terms.format(quote.format(name)), engine=engine
    )
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002
    assert_same(study, build(data, terms.format("age"), engine=engine))
    assert study.treatment.terms[2].variables == {name}


def test_a_dot_is_every_column_without_another_role(data, build, engine):
    data = data[["site", "A", "Y", "X", "age", "w"]].rename(columns={"X": "x 1"})
    study = build(data, a="A ~ .", y="Y ~ . - age", weights=data["w"], engine=engine)
    assert [variable.name for variable in study.treatment.variables] == ["age", "x 1"]
    assert [variable.name for variable in study.outcome.variables] == ["A", "x 1"]


def test_the_callers_functions_and_constants_are_found(data, build, assert_same, engine):
    def fit(a, y):
        return build_study(a, y, data, "site", engine=engine, context=caller_context())

    def decades(age):
        return age / 10

    C, cutoff, knots = 3.0, 50, np.array([40, 60])  # noqa: F841
    terms = "decades(age) + I(age > cutoff) + bs(age, knots=knots) + C(race):I(C * X)"
    literal = "I(age / 10) + I(age > 50) + bs(age, knots=[40, 60]) + C(race):I(3 * X)"
    assert_same(fit(f"A ~ {terms}", f"Y ~ A + {terms}"), build(data, literal, engine=engine))


def test_a_patsy_contrast_serves_formulaic_too(data, build, assert_same):
    terms = "C(race, Treatment('white'))"
    assert_same(build(data, terms, context={"Treatment": patsy.Treatment}), build(data, terms))


def test_a_function_gets_the_rows_in_the_callers_order(data, build, assert_same):
    context = {"weigh": lambda x: x * data["w"].to_numpy(), "tidy": lambda x: x.sort_values()}
    study = build(data, "weigh(X) + tidy(age)", context=context)
    assert_same(study, build(data, "I(X * w) + age"))


@pytest.mark.parametrize(
    "terms", ["Age", "np.log(Age)", "I(X * Age)", "I(X * frame.age)", "I(X * held['age'])"]
)
def test_an_array_of_the_callers_never_becomes_data(terms, data, build, engine):
    context = {"Age": data["age"].to_numpy(), "frame": data, "held": {"age": data["age"]}}
    with pytest.raises(FormulaError, match="not a column"):
        build(data, terms, context=context, engine=engine)


@pytest.mark.parametrize("terms", ["center(X)", "standardize(X)", "bs(X, df=5)", "I(X > 0)"])
def test_transforms_are_learnt_after_the_one_mask(terms, data, build, assert_same, engine):
    gaps = data.assign(X=data["X"][1:], Y=data["Y"].drop([0, 1, 2]), w=data["w"].drop(3))
    study = build(gaps, terms, weights="w", engine=engine)
    assert_same(study, build(data[4:], terms, weights="w", engine=engine))
    assert study.lost == {"missing X": 1, "missing Y": 2, "missing w": 1}


def test_booleans_add_up_and_indicators_combine(data, build, assert_same):
    data = data.assign(count=1 * data["smoker"] + (data["X"] > 0), flag=1 * data["smoker"])
    study = build(data, "I(smoker + (X > 0)) + I(~flag & (X > 0))")
    assert_same(study, build(data, "count + I((1 - flag) * (X > 0))"))


def test_a_response_may_be_an_expression(data, build, engine):
    rows = data.sort_values("site", kind="stable")
    study = build(data, a="I(dose >= 3) ~ X", y="np.log(Y) ~ I(dose >= 3) + X", engine=engine)
    np.testing.assert_array_equal(study.treatment.response.values, rows["dose"] >= 3)
    np.testing.assert_allclose(study.outcome.response.values, np.log(rows["Y"]))
    assert study.treatment_columns == {"dose"}
    change = build(data, a="A ~ X", y="I(Y - X) ~ A + X", engine=engine).outcome.response
    np.testing.assert_allclose(change.values, rows["Y"] - rows["X"])


def test_variables_are_the_untransformed_columns(data, build, engine):
    data["code"] = [f"E{i % 80}" for i in data.index]
    data["grade"] = data["age"] // 30
    model = build(data, "bs(X, df=4) + C(grade) + I(code == 'E1')", engine=engine).treatment
    assert [(v.name, v.levels) for v in model.variables] == [("X", ()), ("grade", ("0", "1", "2"))]
    np.testing.assert_array_equal(np.sort(model.variables[0].values), np.sort(data["X"]))


def test_a_category_with_one_level_is_left_to_be_dropped_by_name(data, build, engine):
    term = build(data.assign(race="white"), "race", engine=engine).treatment.terms[1]
    assert term.name == "race"
    assert not term.values.any()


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
def test_bad_terms_are_named(terms, message, data, build, engine):
    with pytest.raises(FormulaError, match=message):
        build(data, terms, engine=engine)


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
def test_formulas_that_mean_nothing_together(a, y, message, data, build, engine):
    with pytest.raises(FormulaError, match=message):
        build(data, a=a, y=y, engine=engine)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("np.log(X)", "undefined in .* where X = -"),
        ("I(1 / A0)", "infinite"),
        ("pd.cut(age, [40, 60, 100])", "undefined"),
        ("C(race, levels=['black', 'white'])", "'other', which is not among"),
    ],
)
def test_no_row_vanishes_in_a_transform(terms, message, data, build, engine):
    with pytest.raises(DataError, match=message):
        build(data.assign(A0=data["A"]), terms, engine=engine)


def test_a_formula_cannot_fill_missing_values(data, build):
    with pytest.raises(FormulaError, match="cannot see missing values"):
        build(data.assign(X=data["X"][5:]), "X.fillna(0) + X.isna()")


def test_an_unknown_engine(data, build):
    with pytest.raises(OptionError, match="engine='R'"):
        build(data, engine="R")


@pytest.mark.parametrize("terms", ["C(X):C(w)", "(.)**6", "*".join(f"x{i}" for i in range(30))])
def test_too_many_terms(terms, data, build, engine):
    wide = data.assign(**{f"x{i}": data["X"] + i for i in range(30)})
    with pytest.raises(FormulaError, match="limit is 500"):
        build(wide, terms, engine=engine)


def test_the_most_terms(data, build, engine):
    wide = data.join(pd.DataFrame(np.ones((240, 498))).add_prefix("x"))
    study = build(wide, " + ".join(wide.columns[-498:]), engine=engine)
    assert len(study.outcome.terms) == 500
