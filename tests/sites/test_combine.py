"""A federated run against the pooled rows, and against statsmodels."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import mechtest
from mechtest import DataError, MechtestWarning, sites

OPEN = {"min_cell": 1, "max_leverage": 1}


@pytest.fixture(scope="module")
def data(people):
    return people(400, 7)


@pytest.mark.parametrize(
    ("formula_a", "formula_y"),
    [
        ("dose ~ age + sex", "sbp ~ dose + age + sex"),
        ("dose ~ 1", "sbp ~ dose"),
        ("dose ~ np.log(age) + C(region)", "sbp ~ dose * center(age) + I(dose**2)"),
        ("np.log(dose) ~ I(age > 55)", "I(sbp - age) ~ np.log(dose) * I(age > 55)"),
        ("treated ~ age", "sbp ~ 0 + sex + treated * age"),
    ],
)
def test_gaussian_run_equals_the_pooled_one(data, planned, federate, formula_a, formula_y):
    plan = planned(formula_a, formula_y, family_a="gaussian")
    result, sent = federate(plan, data, **OPEN)
    pooled = sites.fit_pooled(plan, data, "site", n_resamples=199)
    assert {(each.round, each.short, each.rows) for each in sent.values()} == {(1, False, 400)}
    assert result.statistic == pytest.approx(pooled.statistic, rel=1e-8)
    assert result.pvalue == pooled.pvalue
    pd.testing.assert_frame_equal(result.tidy(), pooled.tidy(), rtol=1e-7)
    pd.testing.assert_frame_equal(result.environments, pooled.environments)
    np.testing.assert_allclose(result._setting.unit_change, pooled._setting.unit_change, rtol=1e-5)


def test_without_flexible_terms_it_equals_fit_under_the_default_rules(data, planned, federate):
    plan = planned(flexible=False)
    result, _ = federate(plan, data)
    direct = mechtest.fit(plan.formula_a, plan.formula_y, data, "site", flexible=False)
    assert result.statistic == pytest.approx(direct.statistic, rel=1e-9)
    assert "no flexible terms" in " ".join(result.notes)


def test_coefficients_are_least_squares_and_an_absent_level_is_nan(data, planned, federate):
    data = data[(data.site != "S01") | (data.region != "w")]
    plan = planned("dose ~ age", "sbp ~ dose + age + region", flexible=["age"])
    result, _ = federate(plan, data)
    for site in ("S00", "S01"):
        rows = data[data.site == site]
        order = [level for level in plan.levels["region"] if level in set(rows.region)]
        fit = smf.ols(plan.formula_y, rows.assign(region=pd.Categorical(rows.region, order))).fit()
        np.testing.assert_allclose(result.params_y.loc[site, fit.params.index], fit.params, 1e-8)
        np.testing.assert_allclose(result.bse_y.loc[site, fit.params.index], fit.bse, 1e-8)
    assert np.isnan(result.params_y.loc["S01", "region[T.w]"])


def test_redundant_terms_and_unseen_levels_are_dropped_by_name(data, planned, federate):
    data = data.assign(year=1950 + data.age)
    plan = planned(
        "dose ~ year + I(year**2)",
        "sbp ~ dose + year + I(year**2) + age + sex",
        levels={"sex": ["F", "M", "X"]},
        scales={"year": (2000, 10)},
    )
    with pytest.warns(MechtestWarning, match=r"age and sex\[T.X\]"):
        result, _ = federate(plan, data, **OPEN)
        pooled = sites.fit_pooled(plan, data, "site")
    assert result.statistic == pytest.approx(pooled.statistic, rel=1e-6)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.floats(20, 90), st.floats(2, 50), st.permutations(range(5)))
def test_centres_scales_and_the_order_of_rows_change_nothing(
    data, planned, federate, center, scale, order
):
    data = data[data.site < "S05"]
    shuffled = data.sample(frac=1, random_state=order[0])
    shuffled["site"] = shuffled.site.map({f"S0{i}": f"T{j}" for i, j in enumerate(order)})
    other = planned(scales={"age": (center, scale)}, levels={"sex": ["M", "F"]})
    expected = sites.fit_pooled(planned(), data, "site", n_resamples=199).statistic
    assert federate(other, shuffled)[0].statistic == pytest.approx(expected, rel=1e-6)


def test_a_centre_in_other_units_is_pointed_out(data, planned, federate):
    with pytest.warns(MechtestWarning, match="centre and scale for age are too far"):
        federate(planned(scales={"age": (20000, 3650)}), data)


def test_short_summaries_are_corrected_for_the_curve_and_do_not_inform_it(
    people, planned, federate
):
    small = people(32, 2, seed=1).replace({"site": {"S00": "small0", "S01": "small1"}})
    data, plan = pd.concat([people(400, 5), small]), planned()
    result, sent = federate(plan, data, **OPEN)
    assert [each.short for each in sent.values()] == [False] * 5 + [True] * 2
    assert "Short summaries came from 2 sites" in " ".join(result.notes)
    pooled = sites.fit_pooled(plan, data, "site")
    pd.testing.assert_frame_equal(result.params_y, pooled.params_y, rtol=1e-7)
    everyone = result._evidence
    full = everyone.select(np.arange(5))
    for side, without in zip(
        (*everyone.treatments, everyone.outcome), (*full.treatments, full.outcome), strict=True
    ):
        curves = [np.linalg.solve(s.within.information, s.within.score) for s in (side, without)]
        np.testing.assert_allclose(*curves, atol=0.01 * np.abs(curves[1]).max())
    assert result.bias().usual == pytest.approx(pooled.bias().usual, rel=0.01)
    # The curve moves a short site's coefficients as it does in the pooled fit.
    fitted = [each._evidence.outcome for each in (result, pooled)]
    effects = [s.to_terms @ s.within.leakage[-1] @ s.within.curve for s in fitted]
    moved = [s.to_terms @ (s.estimates[-1] + s.origin) for s in fitted]
    assert np.abs(moved[0] - moved[1]).max() < 0.2 * np.abs(effects[1]).max()


def test_it_warns_when_no_site_can_tell_the_curve(people, planned, federate):
    with pytest.warns(MechtestWarning, match="100% of the rows"):
        federate(planned(), people(32, 6), **OPEN)


@pytest.mark.parametrize(
    ("formula_y", "options"),
    [
        ("died ~ dose + age", {}),
        ("died ~ dose + age", {"family_y": "probit"}),
        ("visits ~ dose + age", {"exposure": "years"}),
        ("cost ~ dose + age", {"family_y": "gamma"}),
    ],
)
def test_later_rounds_approach_the_pooled_fit(data, planned, federate, formula_y, options):
    plan = planned("dose ~ age", formula_y, flexible=["age"], **options)
    result, sent = federate(plan, data, **OPEN)
    pooled = sites.fit_pooled(plan, data, "site")
    assert len(sent) == 7
    assert sent["S00"].round > 1
    assert result.statistic == pytest.approx(pooled.statistic, rel=0.05)
    assert ((result.params_y - pooled.params_y).abs() < pooled.bse_y).all(axis=None)
    pd.testing.assert_frame_equal(result.environments, pooled.environments)
    assert "one scoring step" in " ".join(result.notes)


def test_a_weak_logit_and_a_treatment_with_several_arms_take_one_round(data, planned, federate):
    data = data.assign(died=np.random.default_rng(1).random(len(data)) < 0.4)
    plan = planned("region ~ dose", "died ~ region + dose", flexible=False)
    result, sent = federate(plan, data)
    assert sent["S00"].round == 1
    assert list(result.params_a) == list(sites.fit_pooled(plan, data, "site").params_a)


def test_the_result_has_the_usual_verbs(data, planned, federate):
    plan = planned("treated ~ age + sex", "sbp ~ treated * age + sex", family_a="gaussian")
    result = pickle.loads(pickle.dumps(federate(plan, data)[0]))
    pooled = sites.fit_pooled(plan, data, "site", n_resamples=199)
    assert plan.fingerprint in str(result.summary())
    for name in ("usual", "low", "high"):
        assert getattr(result.bias(), name) == pytest.approx(getattr(pooled.bias(), name), 1e-6)
    pd.testing.assert_frame_equal(result.leave_one_out(), pooled.leave_one_out())
    pd.testing.assert_frame_equal(result.pairs, pooled.pairs)


def test_an_effect_that_the_means_do_not_determine_is_not_guessed(data, planned, federate):
    result, _ = federate(planned("dose ~ age", "sbp ~ np.log(dose) + age"), data)
    assert result._setting.unit_change is None


def test_a_treatment_that_varies_in_no_site_is_refused(data, planned, federate):
    data = data.assign(treated=(data.site < "S03").astype(int))
    with pytest.raises(DataError, match="'treated' varies within no site"):
        federate(planned("treated ~ age", "sbp ~ treated + age"), data)


def test_sites_is_there_after_import_and_pydantic_is_not():
    code = "import sys, mechtest; assert 'pydantic' not in sys.modules; mechtest.sites.plan"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_misspelt_folder_is_named(planned, tmp_path):
    with pytest.raises(sites.ExchangeError, match="inbx' is not a folder"):
        sites.combine(planned(), tmp_path / "inbx")


def test_a_table_of_traits_gives_what_it_does_on_pooled_rows(data, planned, one_round):
    plan, sent = planned(), one_round(planned(), data, **OPEN)
    beds = pd.Series(np.arange(7.0) ** 2, sorted(sent), name="beds")
    result = sites.combine(plan, sent, env_covariates=beds)
    pooled = sites.fit_pooled(plan, data, "site", env_covariates=beds)
    pd.testing.assert_frame_equal(result.tests, pooled.tests, rtol=1e-7)
    assert result.statistic != sites.combine(plan, sent).statistic
    with pytest.raises(mechtest.OptionError, match="must be a table"):
        sites.combine(plan, sent, env_covariates="beds")
