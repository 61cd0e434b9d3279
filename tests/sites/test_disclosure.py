"""What may leave a site, under honest plans and under those written to single someone out."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mechtest import MechtestWarning, sites
from mechtest.sites import DisclosureError, ExchangeError
from mechtest.sites.summaries import Question


def leaves_out(plan, rows, hidden, reason):
    """Check that rows are withheld for this reason, and that the hidden ones are in no sum."""
    with pytest.warns(MechtestWarning, match=reason):
        summary = sites.summarize(plan, rows, site="Leeds")
        changed = rows.assign(sbp=rows.sbp.mask(rows.index.isin(hidden), 999))
        assert sites.summarize(plan, changed, site="Leeds") == summary
    assert summary.withheld >= 5
    assert summary.rows + summary.withheld == len(rows)
    return summary


def test_an_ordinary_site_sends_everything_and_no_row(planned, people):
    rows = people()
    summary = sites.summarize(planned(), rows, site="Leeds")
    assert (summary.rows, summary.withheld, summary.short) == (400, 0, False)
    sent = {float(x) for x in re.findall(r"-?\d+\.\d+", summary.to_json())}
    assert sent.isdisjoint(rows[["age", "dose", "sbp"]].to_numpy().ravel())
    assert f"{summary.sums.size} sums" in str(summary)


def test_a_rare_level(planned, people):
    rows = people()
    rows.loc[:2, "sex"] = "X"
    plan = planned(levels={"sex": ["F", "M", "X"]})
    summary = leaves_out(plan, rows, [0, 1, 2], "small cell of .*sex")
    assert summary.sums.means[summary.columns.index("sex[T.X]")] == 0


def test_a_small_cell_that_only_products_imply(planned, people):
    rows = people(600)
    cell = rows.index[(rows.sex == "M") & (rows.treated == 1) & (rows.died == 1)]
    plan = planned("treated ~ sex + died", "sbp ~ treated + sex + died")
    leaves_out(plan, rows.drop(cell[2:]), cell[:2], "died by sex by treated")


def test_a_rare_value_of_a_number_with_few_values(planned, people):
    rows = people().assign(age=np.resize([40.0, 45, 50, 60, 65, 70], 400))
    rows.loc[:2, "age"] = 55
    leaves_out(planned("dose ~ age", "sbp ~ dose + age"), rows, [0, 1, 2], "small cell of age")


def test_a_number_that_few_people_have_any_of(planned, people):
    rows = people().assign(years=0.0)
    rows.loc[:3, "years"] = [5, 5.1, 5.2, 5.3]
    plan = planned("dose ~ years", "sbp ~ dose + years", flexible=False)
    leaves_out(plan, rows, range(4), "small cell of years")


def test_a_level_whose_sums_outnumber_its_unknowns(planned, people):
    rows = people().assign(sex="F")
    rows.loc[:7, "sex"] = "M"
    plan = planned("dose ~ age + years + sex", "sbp ~ dose + age + years + sex")
    leaves_out(plan, rows, range(8), "small cell of sex")


@pytest.mark.parametrize("twins", [1, 2])
def test_an_outlier_that_the_cube_would_show(planned, people, twins):
    rows = people()
    rows.loc[: twins - 1, ["age", "dose", "sex"]] = 130, 50, "F"
    leaves_out(planned(), rows, range(twins), "leverage")


def test_thresholds_on_either_side_of_one_person(planned, people):
    rows = people().assign(age=np.arange(400.0) / 10 + 35)
    plan = planned("dose ~ 1", "sbp ~ dose + I(age > 55.05) + I(age > 55.15)", flexible=False)
    leaves_out(plan, rows, [201], "small cell")


def test_a_threshold_that_leaves_a_number_two_values(planned, people):
    rows = people().assign(age=np.resize(np.arange(40.0, 80), 400))
    rows.loc[:2, "age"] = 80
    # Above the threshold, the sum of (age - 79) times the dose is the dose of those three.
    plan = planned("dose ~ age + I(age > 78)", "sbp ~ dose + age", flexible=False)
    leaves_out(plan, rows, range(3), r"I\(age > 78\) by age")


@pytest.mark.parametrize(
    ("formula_y", "change", "reason"),
    [
        ("died ~ dose", {"died": np.arange(400) < 3}, "small cell in the table of died"),
        ("I(sbp > 158) ~ dose", {"sbp": np.arange(400) - 240}, "small cell"),
        ("visits ~ dose", {"visits": np.maximum(np.arange(400) - 396, 0)}, "small cell"),
        ("sbp ~ dose", {"sbp": np.append(np.arange(399), 1e5)}, "would stand out"),
    ],
)
def test_rows_are_never_withheld_for_their_outcome(planned, people, formula_y, change, reason):
    with pytest.raises(DisclosureError, match=reason):
        sites.summarize(planned("dose ~ 1", formula_y), people().assign(**change), site="Leeds")


def test_a_small_cell_of_the_outcome_shortens_the_summary(planned, people):
    rows = people()
    cell = rows.index[(rows.sex == "M") & (rows.treated == 1) & (rows.died == 1)]
    plan = planned("treated ~ sex", "died ~ treated + sex")
    with pytest.warns(MechtestWarning, match="is short.*died by sex by treated"):
        summary = sites.summarize(plan, rows.drop(cell[2:]), site="Leeds")
    assert (summary.short, summary.withheld) == (True, 0)
    assert summary.sums.products[-1][summary.columns.index("sex[F]*treated[0]")] is None


def test_a_refusal_suggests_flexible_terms_that_work(planned, people):
    rows = people(20)
    with pytest.raises(DisclosureError, match=r"at least \d+ complete rows.*drops") as caught:
        sites.summarize(planned(), rows, site="Leeds")
    kept = re.findall(r"'([\w:]+)'", str(caught.value).partition("flexible=")[2])
    assert "dose" in kept
    with pytest.warns(MechtestWarning, match="short"):
        assert sites.summarize(planned(flexible=kept), rows, site="Leeds").rows == 20


def test_a_refusal_suggests_levels_to_pool(planned, people):
    rows = people().assign(region=np.repeat(["n", "s", "e", "w"], [190, 190, 10, 10]))
    rows["died"] = (np.arange(400) % 10 < 3).astype(int)
    with pytest.raises(DisclosureError, match="pools the levels 'e', 'w' of region"):
        sites.summarize(planned("dose ~ 1", "died ~ dose + region"), rows, site="Leeds")


def test_the_rules_are_the_sites_to_adjust(planned, people):
    rows, plan = people(400).assign(died=np.arange(400) < 8), planned("dose ~ 1", "died ~ dose")
    assert sites.summarize(plan, rows, site="Leeds").rules.min_cell == 5
    for stricter in ({"min_cell": 11}, {"min_rows": 401}):
        with pytest.raises(DisclosureError):
            sites.summarize(plan, rows, site="Leeds", **stricter)


@pytest.mark.parametrize(("missing", "reported"), [(0, 0), (1, None), (4, None), (5, 5)])
def test_a_small_count_of_incomplete_rows_is_not_sent(planned, people, missing, reported):
    rows = people()
    rows.loc[rows.index < missing, "age"] = np.nan
    summary = sites.summarize(planned(), rows, site="Leeds")
    assert (summary.rows, summary.incomplete) == (400 - missing, reported)


@pytest.mark.filterwarnings("ignore::mechtest.MechtestWarning")
@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(30, 200), st.floats(0.05, 0.5), st.integers(0, 1000))
def test_no_count_that_the_sums_give_is_small(planned, n_rows, share, seed):
    flags = np.random.default_rng(seed).random((n_rows, 3)) < [share, 0.5, 0.4]
    rows = pd.DataFrame(flags, columns=["smokes", "treated", "died"])
    plan = planned("treated ~ smokes", "died ~ treated + smokes", levels={"smokes": [0, 1]})
    try:
        summary = sites.summarize(plan, rows, site="Leeds")
    except DisclosureError as error:
        assert "No summary may leave 'Leeds'" in str(error)
        return
    ones = summary.rows * np.array(summary.sums.means)
    both = summary.sums.square() + np.outer(ones, ones) / summary.rows
    cells = np.round([both, ones - both, summary.rows - ones - ones[:, None] + both])
    assert not ((cells > 0) & (cells < 5)).any()
    assert summary.withheld == 0 or 5 <= summary.withheld <= n_rows / 5


@pytest.fixture
def ask(planned, people):
    """Sends a site a request whose steps are lines in age, given as (value at 0, slope)."""
    rows = people()

    def send(*lines, family="logit", given_rows=rows, previous=None, start=-1.0):
        outcome = "cost" if family == "gamma" else "died"
        plan = planned("dose ~ age", f"{outcome} ~ dose + age", family_y=family, flexible=False)
        first = sites.summarize(plan, rows, site="Leeds")
        steps = [(level + slope * first.sums.means[0], slope, 0.0) for level, slope in lines]
        request = sites.Request(
            site="Leeds",
            plan=plan.fingerprint,
            round=len(lines) + 1,
            rows=first.rows,
            means=first.sums.means,
            question=Question(batch="0" * 16, sites_asked=9, start=start, steps=steps),
        )
        return sites.summarize(plan, given_rows, site="Leeds", request=request, previous=previous)

    send.ages, send.rows = np.sort(rows.age.to_numpy())[::-1], rows
    return send


def test_an_honest_request_is_answered(ask):
    second = ask((-6.5, 0.1))
    assert ask((-6.5, 0.1), (-12.0, 0.2), previous=second).round == 3


@pytest.mark.parametrize("family", ["logit", "gamma"])
@pytest.mark.parametrize("people_picked", [1, 2, 3, 4])
@pytest.mark.parametrize("slope", [1e-3, 1e4])
def test_weights_that_differ_only_for_the_oldest_are_refused(ask, family, people_picked, slope):
    # Everyone younger is held at the limit of a step, so their weights are all the same.
    edge = ask.ages[people_picked - 1 : people_picked + 1].mean()
    with pytest.raises(DisclosureError, match="weights would expose"):
        ask((-3 - slope * edge, slope), family=family)


def test_two_rounds_that_differ_in_one_row_are_refused(ask):
    def cut(rank):
        return -1e6 * ask.ages[rank : rank + 2].mean(), 1e6

    second = ask(cut(200))
    with pytest.raises(DisclosureError, match="difference from an earlier round"):
        ask(cut(200), cut(201), previous=second)
    # Nor can the coordinator slip that past by misreporting the earlier round.
    with pytest.raises(ExchangeError, match="does not go on from"):
        ask((-1.0, 0.0), cut(201), previous=second)
    with pytest.raises(ExchangeError, match="previous="):
        ask((-1.0, 0.0), cut(201))


def test_a_later_round_needs_the_same_rows(ask):
    corrected = ask.rows.assign(age=ask.rows.age.mask(ask.rows.index == 7, 60))
    for rows in (ask.rows.iloc[1:], corrected):
        with pytest.raises(ExchangeError, match="not those of the first round"):
            ask((-6.5, 0.1), given_rows=rows)
    assert ask((-6.5, 0.1), given_rows=ask.rows.iloc[::-1]).round == 2


def test_the_numbers_of_all_rounds_count_against_the_rows(planned, people, one_round):
    data = pd.concat([people(400, 4), people(23, seed=3).assign(site="small")])
    plan, rules = planned("dose ~ age", "died ~ dose + age"), {"max_leverage": 1, "min_cell": 1}
    requests = sites.combine(plan, one_round(plan, data, **rules))
    with pytest.raises(DisclosureError, match="numbers sent in all rounds"):
        sites.summarize(plan, data.tail(23), site="small", request=requests, **rules)


def test_an_exposure_that_few_people_differ_in_is_not_used_as_weights(planned, people, one_round):
    data = people(400, 3).assign(years=2.0)
    data.loc[:3, "years"] = 1.0
    plan = planned("dose ~ 1", "visits ~ dose", exposure="years", flexible=False)
    requests = sites.combine(plan, one_round(plan, data))
    assert list(requests) == ["S00", "S01", "S02"]
    assert list(one_round(plan, data, requests)) == ["S01", "S02"]
