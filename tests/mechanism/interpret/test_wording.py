"""What the summary and the plots tell a reader, where a bare number would mislead."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mechtest
from mechtest.report import progress
from mechtest.simulate import cohort, polynomial


def said(result):
    return " ".join(str(result.summary()).split())


def drawn(result, kind, **options):
    return result.plot(kind, ax=Figure().subplots(), **options)


@pytest.fixture(scope="module")
def strong(planted):
    slopes = np.linspace(-1, 1, 12)
    data = planted(slopes, slopes, -slopes, -slopes)
    return mechtest.fit("A ~ X", "Y ~ A + X", data, "site", n_resamples=99)


def test_the_causes_of_lost_rows_have_their_own_line(study):
    data = study.data.assign(age=study.data["age"].mask(study.data.index < 3))
    result = mechtest.fit("dose ~ age", "sbp ~ dose + age", data, "state", n_resamples=99)
    lines = [line.split() for line in str(result.summary()).splitlines()]
    assert ["Lost", "because:", "missing", "age", "(3)"] in lines
    assert ["Method:", "adaptive", "Null", "draws:", "99"] in lines


def test_labels_are_told_from_counts_and_shown_as_written(study):
    data = study.data.assign(day=pd.Timestamp("2020-03-01"), wave=1)
    data.loc[:4, "wave"] = [2, 3, 4, 5, 6]
    env = ["state", "day", "wave"]
    result = mechtest.fit("dose ~ age", "sbp ~ dose + age", data, env, n_resamples=99)
    assert "too few rows in 5 (state, day, wave = (S01, 2020-03-01, 2), " in said(result)
    assert "(S01, 2020-03-01, 1)" in [
        each.get_text() for each in drawn(result, "forest").get_yticklabels()
    ]


def test_a_pvalue_at_its_floor_is_said_to_be(strong, planted):
    assert "p = 0.0100, the smallest that 99 draws can give" in strong.describe()
    assert "p = 0.0100, the smallest that 99 draws can give" in said(strong)
    assert "An adjusted p of 0.0100 is the smallest that 99 draws" in said(strong)
    assert "smallest" not in said(cohort(n_envs=10, rng=1).fit(n_resamples=99))
    slopes = np.array([-3.0, -2, 0, 4])
    data = planted(slopes, slopes, -slopes, -slopes)
    few = mechtest.fit("A ~ X", "Y ~ A + X", data, "site", flexible=False)
    assert "p = 0.0417, the smallest that 4 environments can give" in said(few)


def test_no_rejection_points_to_power_where_there_is_one():
    study = cohort(n_envs=10, rng=1)
    assert ".power(bias)" in said(study.fit(n_resamples=99))
    published = study.fit(n_resamples=99, method="permutation")
    assert not published.falsified and ".power(" not in said(published)


def test_a_finding_beside_no_rejection_is_explained(strong):
    assert "although" not in said(strong)
    text = said(replace(strong, pvalue=0.06))
    assert "A pair is significant although" in text and "leaves out zero although" in text


def test_an_unbounded_bias_has_the_right_reason(study, result):
    bare = mechtest.fit("dose ~ 1", "sbp ~ dose", study.data, "state", n_resamples=99)
    for text in (said(bare), bare.describe(), bare.bias().why_unbounded):
        assert "has no covariate" in text and "too few" not in text
    assert "too few, or too alike" in cohort(n_envs=3).fit().bias().why_unbounded
    assert isinstance(result.bias(), mechtest.Bias) and result.bias().why_unbounded == ""


def test_an_intercept_says_where_it_is_read(strong, reported):
    pairs, variation = said(strong).split("Treatment coefficients")
    assert "Intercept (average row)" in pairs and "(at zero)" not in pairs
    assert variation.count("Intercept (at zero)") == 2
    both = {"pair": ("Intercept", "Intercept")}
    assert "(average row)" in drawn(strong, "coefficients", **both).get_xlabel()
    assert "(at zero)" in drawn(reported, "coefficients", **both).get_xlabel()
    assert "(at zero)" in drawn(strong, "forest", term="Intercept").get_xlabel()
    assert "(average row)" in drawn(strong, "pairs").get_yticklabels()[0].get_text()


def test_a_slopes_forest_shows_no_effect(strong, result):
    ax = drawn(strong, "forest")
    assert list(ax.lines[-1].get_xdata()) == [0, 0] and ax.get_xlim()[0] < 0
    assert drawn(result, "forest", term="Intercept").get_xlim()[0] > 0


def test_several_axes_are_refused(result):
    with pytest.raises(mechtest.OptionError, match="one matplotlib Axes"):
        result.plot(ax=Figure().subplots(1, 2))


@pytest.mark.parametrize("option", [None, False])
def test_a_quiet_fit_has_a_quiet_result(option, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_watched", lambda: True)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    result = cohort(n_envs=8, n_rows=40).fit(n_resamples=99, progress=option)
    result.power(0.1), result.detectable_bias(), result.leave_one_out(), result.summary()
    shown = capsys.readouterr().err
    for bar in ("Power", "Detectable bias", "Leaving out", "Pairs"):
        assert (bar in shown) == (option is None)
    result.power(0.1, progress=True)
    assert "Power" in capsys.readouterr().err


def test_a_bad_progress_is_refused_and_forgotten(strong):
    with pytest.raises(mechtest.OptionError, match="progress must be"):
        strong.leave_one_out(progress="no")
    assert len(strong.leave_one_out()) == 12


def test_an_enormous_bias_has_the_greatest_power(strong):
    rates = strong.power([1e3, 1e12, 1e300])
    assert rates == pytest.approx(rates[0], abs=0.02) and rates[0] > 0.9


def test_a_status_does_not_tell_a_few_rows_outcomes():
    data = cohort(treatment="binary", outcome="binary", n_envs=8).data
    three = data.query("treated == 1 and died == 1").index[:3]
    data.loc[three, "state"] = "three"
    result = mechtest.fit("treated ~ 1", "died ~ treated", data, "state", n_resamples=99)
    assert "all treated" in result.environments["status"]["three"]
    assert "all treated" not in result.to_json() + said(result.remove_data())


def test_a_comparison_can_be_shared():
    data = polynomial(confounded=True, n_envs=12, n_rows=200).data
    comparison = mechtest.compare("A ~ X1", "Y ~ A + X1", data, "env", n_resamples=19)
    text, value = said(comparison), data["Y"][:1].to_numpy().tobytes()
    assert "of transportability (glm) is the smallest that 19 draws can give" in text
    assert value in pickle.dumps(comparison)
    assert value not in pickle.dumps(comparison.remove_data()) and said(comparison) == text
    saved = json.loads(comparison.to_json())
    assert (saved["alpha"], saved["nobs"], saved["formula_a"]) == (0.05, 2400, "A ~ X1")


def test_a_comparison_gives_no_verdict_from_too_few_draws():
    data = polynomial(n_envs=12, n_rows=20).data
    comparison = mechtest.compare("A ~ X1", "Y ~ A + X1", data, "env", n_resamples=9)
    assert list(comparison.results) == ["transportability (pearson)"]
    assert (comparison.tidy()["why_not"] == "With 9 null draws it could never reject.").sum() == 7
