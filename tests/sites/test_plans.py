"""What a plan may say, and how a site's rows are read under it."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mechtest import DataError, FormulaError, MechtestError, OptionError, sites


@pytest.mark.parametrize(
    "term",
    [
        "center(age)",
        "I(scale(age)**3)",
        "I((age - 50) / 10)",
        "I(((age - 50) / 10)**2)",
        "I(0.1 * age)",
        "np.log(age)",
        "sqrt(age)",
        "I(age >= -1)",
        "I(sex == 'M')",
        "C(sex):age",
        "I(dose / age**2)",
        "I(age * treated)",
        "Q('age')",
        "np.log(`blood pressure`)",
        "I(x.y**2)",
    ],
)
def test_listed_transforms_are_accepted(planned, term):
    scales = {"blood pressure": (120, 15), "x.y": (0, 1)}
    assert term in planned("dose ~ 1", f"sbp ~ dose + {term}", scales=scales).formula_y


@pytest.mark.parametrize(
    "term",
    [
        "I(age + len(open({path!r}, 'w').name))",
        "I(age + __import__('os').mkdir({path!r}))",
        "age.to_csv({path!r})",
        "np.save({path!r}, age)",
        "np.log(age, out=age.to_csv({path!r}))",
        "C(sex, open({path!r}, 'w'))",
        "{{age.to_csv({path!r})}}",
        "I(f'{{age.to_csv({path!r})}}' == sex)",
        "I((lambda: age)())",
        "I([x for x in age])",
        "I(age[0] * age)",
        "I(age.values)",
        "I(age - age.max())",
        "I(age**9**9**9)",
        "I(sex * 1000000000)",
        "bs(age, df=4)",
        "poly(age, 2)",
        "np.exp(age)",
        "I(age > 1e999)",
        "I(1 / (age - 61.3))",
        "I(treated + 1e-6 * dose * (age == 61))",
    ],
)
def test_other_code_in_a_plan_file_is_refused_unrun(tmp_path, planned, people, term):
    trace = tmp_path / "trace.npy"
    content = json.loads(planned("treated ~ age + sex", "sbp ~ treated + dose").to_json())
    content["formula_y"] += " + " + term.format(path=str(trace))
    (tmp_path / "plan.json").write_text(json.dumps(content))
    with pytest.raises(FormulaError):
        sites.summarize(tmp_path / "plan.json", people(), site="Leeds")
    assert not trace.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula_y": "sbp ~ dose + bmi"}, "'bmi'.*levels and scales"),
        ({"formula_y": "sbp ~ dose + C(age)"}, "belongs in levels"),
        ({"formula_y": "sbp ~ dose + I(sex == 'male')"}, "one of its levels"),
        ({"formula_y": "region ~ dose"}, "4 categories"),
        ({"levels": {"sex": ["F", "F"]}}, "listed twice"),
        ({"levels": {"sex": ["F", "M", np.nan]}}, "a level must be"),
        ({"levels": {"sex": {"F", "M"}}}, "must be a list"),
        ({"levels": {"age": [1, 2]}}, "both levels and scales"),
        ({"scales": {"age": (50, 0)}}, "greater than 0"),
        ({"flexible": ["age:sbp"]}, "cannot be a flexible term"),
        ({"flexible": "age"}, "list of terms"),
        ({"family_y": "cauchy"}, "not known"),
        ({"exposure": "time"}, "positive centre"),
    ],
)
def test_a_bad_plan_names_its_fault(planned, options, message):
    with pytest.raises(MechtestError, match=message):
        planned(**options)


def test_a_plan_is_the_same_however_its_parts_are_typed(planned):
    formulas = "treated ~ age", "sbp ~ treated + age"
    typed = planned(
        *formulas,
        levels={"treated": np.array([0.0, 1.0])},
        scales={"age": pd.Series([55, 10])},
        flexible=["treated: age", "treated", "age"],
    )
    assert typed.fingerprint == planned(*formulas).fingerprint
    assert typed.fingerprint != planned(*formulas, scales={"age": (55, 11)}).fingerprint
    assert "treated, age:treated" in str(typed)


def test_dtypes_do_not_change_a_summary(planned, people):
    plan = planned("treated ~ age + sex", "sbp ~ treated + I(age**2) + sex")
    rows = people().round({"age": 0})
    forms = [
        rows.astype({"age": "int8", "treated": bool}),
        rows.astype({"treated": "category", "sex": pd.CategoricalDtype(["X", "M", "F"])}),
        rows.convert_dtypes().set_axis([0] * len(rows)),
        pl.from_pandas(rows),
    ]
    expected = sites.summarize(plan, rows, site="Leeds")
    assert all(sites.summarize(plan, form, site="Leeds") == expected for form in forms)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("sex", "Smith-777", "not among the plan's levels"),
        ("age", "777 years", "labels or text"),
        ("age", -777.0, "infinite or undefined"),
        ("age", np.inf, "infinite"),
        ("age", 7.77e20, "too large"),
        ("visits", -777, "cannot describe"),
        ("years", -777.0, "must be positive"),
    ],
)
def test_an_error_about_a_row_does_not_quote_it(planned, people, column, value, message):
    plan = planned("dose ~ np.log(age) + sex", "visits ~ dose", exposure="years")
    rows = people().astype({column: object})
    rows.loc[3, column] = value
    with pytest.raises(DataError, match=message) as caught:
        sites.summarize(plan, rows, site="Leeds")
    assert "777" not in str(caught.value)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


def test_a_common_label_that_the_plan_lacks_is_shown(planned, people):
    with pytest.raises(DataError, match="such as 'Male'"):
        sites.summarize(planned(), people().replace({"sex": {"M": "Male"}}), site="Leeds")


@pytest.mark.parametrize("options", [{"site": " "}, {"min_cell": 0}, {"max_leverage": 90}])
def test_bad_options_of_a_site(planned, people, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        sites.summarize(planned(), people(), **{"site": "Leeds"} | options)


@pytest.mark.parametrize("removed", ["print(age)", "age:I(age.real)", "(sex + age[0])"])
def test_a_term_that_is_taken_away_must_be_on_the_list_too(planned, removed):
    with pytest.raises(FormulaError, match="not allowed in a plan"):
        planned(f"dose ~ age + sex + I(age - 5) - {removed}")
    assert planned("dose ~ age * sex - age:sex - 1")


@pytest.mark.parametrize("flexible", [[1], [("age", 1)], [None], 1.0])
def test_flexible_terms_must_be_text(planned, flexible):
    with pytest.raises(OptionError, match="flexible"):
        planned(flexible=flexible)


def test_a_common_code_for_missing_values_is_refused_without_quoting_any(planned, people):
    rows = people(400, 3)
    rows.loc[::21, "age"] = 999999
    with pytest.raises(DataError, match=r"^'age' has values so far\D*$"):
        sites.summarize(planned(), data=rows, site="Leeds")
    with pytest.raises(DataError, match="'age' runs from"):
        sites.fit_pooled(planned(), rows, "site")


def test_an_earlier_summary_is_not_ignored_for_want_of_a_request(planned, people):
    with pytest.raises(OptionError, match="request="):
        sites.summarize(planned(), people(), site="Leeds", previous="round2.json")


def test_a_new_optional_field_leaves_fingerprints_as_they_were(planned):
    class Later(sites.Plan):
        stratum: str | None = None

    plan = planned()
    assert Later(**plan.model_dump()).fingerprint == plan.fingerprint
    assert Later(**plan.model_dump(), stratum="sex").fingerprint != plan.fingerprint


@pytest.mark.parametrize("levels", [[0, 1], [False, True], [1, 0]])
@pytest.mark.parametrize("terms", ["{} + age", "{}*age"])
def test_a_treatment_may_be_a_category_with_levels_of_another_type(
    levels, terms, planned, people, federate
):
    rows = people(400, 6)
    coded, plain = (
        planned("treated ~ age", f"sbp ~ {terms.format(term)}", levels={"treated": levels})
        for term in ("C(treated)", "treated")
    )
    expected = sites.fit_pooled(plain, rows, "site").bias().usual
    for result in (sites.fit_pooled(coded, rows, "site"), federate(coded, rows)[0]):
        assert result.bias().usual == pytest.approx(expected, rel=1e-4)


def test_a_numeric_level_keeps_the_name_that_stored_summaries_have(planned, people):
    plan = planned("treated ~ age", "sbp ~ C(treated) + age")
    assert "C(treated)[T.1.0]" in sites.summarize(plan, people(), site="Leeds").columns
