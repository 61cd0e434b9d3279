"""A Dask DataFrame gives the answer of the same rows in memory."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import expit

import mechtest
from mechtest import simulate

pytestmark = pytest.mark.filterwarnings("ignore::mechtest.MechtestWarning")


@settings(
    max_examples=4,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    edges=st.lists(st.integers(0, 1500), max_size=10).map(sorted),
    order=st.sampled_from(["site", "region", "age", "died"]),
)
@pytest.mark.parametrize("a, y", [("A", "Y"), ("treated", "died")])
def test_any_partitioning(data, cut, agree, a, y, edges, order):
    data = data.sort_values(order)
    terms = "center(age) + bs(dose, df=5) + region"
    agree(f"{a} ~ {terms}", f"{y} ~ {a} + {terms}", data, parts=cut(data, edges))


@pytest.mark.parametrize(
    "terms",
    [
        "scale(x) + standardize(age, center=False) + poly(dose, 3)",
        "bs(age, df=6, degree=2) + bs(x, knots=[-1, 0, 1]) + poly(dose, 2, raw=True)",
        "bs(x, df=5, lower_bound=-1, upper_bound=2, extrapolation='clip')",
        "cr(age, df=4) + cc(x, df=3, constraints='center')",
        "bs(scale(np.log(dose)), df=4) + I(center(x)**2) + center(I(center(age)**2))",
        "I((x - x.mean()) / x.std()) + I(age > age.median()) + I(dose / np.max(dose))",
        "dose.clip(upper=dose.quantile(0.9)) + np.where(x > np.var(x), 'high', 'low')",
        "C(grade, Sum) * x + C(age // 20) + C(region, levels=['west', 'south', 'north', 'east'])",
        "I(region.str.upper().str[:2]) + x.map(lambda value: value**3)",
    ],
)
def test_transforms(data, agree, terms):
    agree(f"A ~ {terms}", f"Y ~ A + {terms}", data, flexible=False)


def test_patsy_transforms(data, agree):
    terms = "center(x) + standardize(time, center=False) + bs(dose, df=5) + I(x > 0) + C(grade)"
    spline = "cr(age, df=3, constraints='center') + cc(x, df=3, constraints='center')"
    agree(f"A ~ {terms}", f"Y ~ A + {terms} + {spline}", data, engine="patsy")


def test_callers_functions_and_constants(data, cut, assert_same):
    limit = 2.0
    knots = [30, 40, 60]  # noqa: F841 - for the formula; as long as the first partition

    def squash(values):
        return np.where(values > limit, 1.0, expit(values.clip(lower=-limit)))

    formulas = "A ~ squash(x)", "Y ~ A + squash(x) + bs(age, knots=knots)"
    result = mechtest.fit(*formulas, cut(data), "site")
    assert_same(result, mechtest.fit(*formulas, data, "site"))


def test_labels_of_a_cut_keep_their_order_though_no_partition_has_them_all(data, agree):
    terms = "pd.cut(age, [0, 30, 50, 70, 99], labels=['young', 'middle', 'late', 'aged'])"
    agree(f"A ~ {terms}", f"Y ~ A + {terms}", data.sort_values("age"))


@pytest.mark.parametrize(
    "formula_a, formula_y, options",
    [
        ("A ~ x", "Y ~ bs(A, df=4) + A:x", {}),
        ("A ~ x", "Y ~ np.floor(A) + x", {}),
        ("np.log(dose) ~ x", "I(Y > 1) ~ np.log(dose) * x", {}),
        ("I(2 * treated + 1) ~ x", "Y ~ I(2 * treated + 1) + x", {}),
        ("C(grade) ~ x", "Y ~ C(grade) + x", {}),
        ("died ~ x", "Y ~ died * x", {"family_a": "probit"}),
        ("treated ~ x", "visits ~ treated + x", {"exposure": "time"}),
        ("A ~ x", "Y ~ A + x", {"offset": "time"}),
        ("treated ~ x", "died ~ treated + x", {"weights": "dose"}),
        ("A ~ scale(x)", "Y ~ A + bs(dose, df=5) + poly(x, 2)", {"freq_weights": "count"}),
        ("A ~ x", "Y ~ A + x", {"freq_weights": "count", "weights": "time"}),
    ],
)
def test_responses_and_options(data, agree, formula_a, formula_y, options):
    # Sorted so, most partitions have one value of the treatment and miss some sites.
    agree(formula_a, formula_y, data.sort_values(["treated", "site"]), **options)


def test_a_response_with_two_values_in_each_partition_but_three_in_all(data, cut, agree):
    data = data.sort_values("grade")
    parts = cut(data, [np.searchsorted(data["grade"], 2) + 50])
    result, _ = agree("grade ~ x", "Y ~ grade + x", data, parts=parts)
    assert result._setting.treatment.family == "Gaussian"


def test_flexible_terms_are_ranked_alike(data, agree):
    wide = data.assign(**{f"z{i}": np.random.default_rng(i).normal(size=1500) for i in range(16)})
    terms = " + ".join(f"z{i}" for i in range(16))
    result, _ = agree(f"A ~ x + {terms}", f"Y ~ A + x + {terms}", wide)
    assert any("room for" in note for note in result.notes)


def test_missing_values_are_counted_by_cause(data, agree):
    data.loc[:399, "x"] = np.nan  # whole partitions
    data.loc[::7, "age"] = np.nan
    data.loc[1200::9, "site"] = None
    data.loc[:2, "region"] = "only in rows that are lost"
    formulas = "A ~ center(age) + region", "Y ~ A + x + region"
    result, _ = agree(*formulas, data, freq_weights="count")
    assert list(result.lost) == ["missing site", "missing age", "missing x", "zero count"]


def test_unknown_categories(data, cut, agree):
    kinds = dict.fromkeys(["site", "region", "died"], "category")
    data = data.sort_values(["died", "region"], ascending=False)
    parts = cut(data).astype(kinds)
    assert not parts["region"].cat.known
    agree("A ~ region", "died ~ A + region", data.astype(kinds), parts=parts)


def test_declared_categories_keep_their_order(data, agree):
    for name in ("site", "region", "died"):
        data[name] = pd.Categorical(data[name], ["unused", *np.unique(data[name])[::-1]])
    result, _ = agree("A ~ region", "died ~ A + region", data)
    assert result._setting.outcome.levels == ("yes", "no")


def test_integers_in_some_partitions_and_floats_in_others(data, cut, agree):
    data["site"] = data["site"].str[1:].astype(float)
    data["grade"] = data["grade"].astype(float)
    data.loc[1400:, "grade"] = np.nan

    def as_csv_reads(piece):
        return piece.astype({"site": int, "grade": int}) if piece["grade"].notna().all() else piece

    agree("A ~ C(grade)", "Y ~ A + C(grade)", data, parts=cut(data, each=as_csv_reads))


def test_environments_from_several_columns_or_the_index(data, agree):
    agree("A ~ x", "Y ~ A + x", data, ["region", "site"])
    data = data.set_index("site").sort_index()
    agree("A ~ x", "Y ~ A + x", data, parts=dd.from_pandas(data, npartitions=3))


def test_dates_awkward_names_and_the_dot(data, agree):
    seen = pd.Timestamp("2020-01-01") + pd.to_timedelta(data["age"] * 9, unit="D")
    data = data[["site", "A", "Y"]].assign(**{"blood pressure": data["x"], "seen": seen})
    agree("A ~ .", "Y ~ A + center(`blood pressure`) + C(seen.dt.year)", data)


@pytest.mark.parametrize("group", [2_000, 2_000_000])
def test_each_environments_own_fits(data, agree, monkeypatch, group):
    monkeypatch.setattr("mechtest.design.partitions.studies._GROUP", group)
    data.loc[data["site"] == "s03", "treated"] = data["x"].gt(0).astype(int)
    formulas = "treated ~ x + region", "visits ~ treated + center(age)"
    result, expected = agree(*formulas, data, exposure="time", freq_weights="count")
    assert expected.tidy()["firth"].any()
    pd.testing.assert_frame_equal(result.tidy(), expected.tidy(), rtol=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        partial(simulate.skewed_outcome, n_envs=12, n_rows=120),
        partial(simulate.biomarker, treatment="binary", n_envs=12, n_rows=120),
        partial(simulate.hospitals, n_envs=20, n_rows=70),
        partial(simulate.over_time, period="month", n_envs=12, n_rows=120),
        partial(simulate.over_time, period="wave", n_rows=70),
        partial(simulate.state_years, n_states=5, n_years=5, n_rows=60),
        partial(simulate.claims, n_diagnoses=6, n_envs=15),
    ],
    ids=["costs", "skewed", "traits", "months", "waves", "crossed", "shared"],
)
def test_what_real_studies_need(make, agree):
    study = make()
    result, expected = agree(
        study.formula_a, study.formula_y, study.data, study.env, **study.options
    )
    assert result._setting.guards == expected._setting.guards
    assert result._setting.allowed == expected._setting.allowed
    pd.testing.assert_frame_equal(result.params_y, expected.params_y, rtol=1e-6)


def test_a_trait_that_varies_only_between_partitions_is_refused(data, cut):
    data["beds"] = np.arange(len(data)) >= 400
    with pytest.raises(mechtest.DataError, match="'beds' varies within site 's00'"):
        mechtest.fit("A ~ x", "Y ~ A + x", cut(data), "site", env_covariates="beds")


def test_copies_are_refused(data, cut):
    twice = pd.concat([data, data[data.site == "s03"].assign(site="again")])
    with pytest.raises(mechtest.DataError, match="'again', 's03' have the same rows"):
        mechtest.fit("A ~ x", "Y ~ A + x", cut(twice), "site")


def test_a_long_tail_is_not_taken_for_a_code(data, cut):
    load = np.exp(4 * data.x.to_numpy())
    load[load.argmax()] *= 500
    rows = data.assign(load=load)
    first, second = (mechtest.fit("A ~ load", "Y ~ A + load", r, "site") for r in (rows, cut(rows)))
    assert first.statistic == pytest.approx(second.statistic, rel=1e-4)
