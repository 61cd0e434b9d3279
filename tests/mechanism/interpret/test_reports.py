import json
import pickle
import shutil
import subprocess
import warnings
from contextlib import suppress
from html import escape

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.text import Text

import mechtest
from mechtest.simulate import cohort

AWKWARD = "<b>age</b> & 5%_$x$ | y"
KINDS = ["coefficients", "null", "forest", "pairs", "leave_one_out", "power"]


def drawn(result, kind, **options):
    ax = Figure().subplots()
    assert result.plot(kind, ax=ax, **options) is ax
    assert ax.get_xlabel() and ax.get_ylabel()
    return ax


@pytest.fixture(scope="module")
def awkward():
    data = cohort(confounded=True, n_envs=8, curve="age").data.rename(columns={"age": AWKWARD})
    data["state"] = data["state"].replace("S1", r"$\bad{$")
    return mechtest.fit(f"dose ~ `{AWKWARD}`", f"sbp ~ dose + `{AWKWARD}`", data, "state")


@pytest.fixture
def with_a_loner(study):
    loner = {
        "state": "alone",
        "age": 41,
        "sex": "male",
        "bmi": 33.3,
        "dose": 87.125,
        "sbp": 151.625,
    }
    return pd.concat([study.data, pd.DataFrame([loner])], ignore_index=True)


def test_the_conclusion_comes_before_the_detail(result):
    text = str(result.summary())
    parts = [
        "overall",
        "Conclusion:",
        "How large could",
        "assumes that",
        "Which terms",
        "Treatment co",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places) and max(map(len, text.splitlines())) <= 80


def test_the_paragraph_says_what_was_found(result, reported):
    text, bias = result.describe(), result.bias()
    assert "Independence was rejected at the 5% level" in text and "20 environments" in text
    assert bias.interval in text and bias.assumption in text and "999 permutations" in text
    assert "does not rule out" in cohort(n_envs=10, rng=1).fit(n_resamples=99).describe()
    assert "could not have rejected" in cohort(n_envs=3).fit().describe()
    assert "sampling weights (weight)" in cohort(n_envs=5, survey=True).fit().describe()
    published = cohort(n_envs=5).fit(method="mint", n_resamples=99).describe()
    assert "bootstrap" in published and "curves" not in published + reported.describe()


def test_json_holds_the_findings(result, reported):
    saved = json.loads(result.to_json())
    assert saved["pvalue"] == result.pvalue and saved["bias"]["low"] == result.bias().low
    assert pd.DataFrame(**saved["pairs"]).equals(result.pairs)
    assert saved["unavailable"] == {}
    outside = json.loads(reported.to_json())
    assert outside["bias"] is None and "from_estimates" in outside["unavailable"]["bias"]


@pytest.mark.parametrize("options", [{}, {"method": "permutation"}, {"method": "kernel"}], ids=str)
def test_removing_data_keeps_the_reports(study, options):
    result = study.fit(n_resamples=99, **options)
    expected = study.fit(n_resamples=99, **options)
    assert result.remove_data() is result
    saved = pickle.dumps(result.remove_data())
    assert len(saved) < 40_000 < len(pickle.dumps(expected))
    opened = pickle.loads(saved)
    assert str(opened.summary()) == str(expected.summary())
    assert (opened.describe(), opened.to_json()) == (expected.describe(), expected.to_json())
    assert drawn(opened, "coefficients").get_title() == drawn(expected, "coefficients").get_title()


def test_power_after_removing_data_is_refused_by_name(study):
    result = study.fit(n_resamples=99)
    result.power(0.1)
    with pytest.raises(mechtest.OptionError, match="remove_data"):
        result.remove_data().power(0.1)


def arrays_in(saved):
    """Every array in a pickle."""
    buffers = []
    pickle.dumps(saved, protocol=5, buffer_callback=buffers.append)
    return [np.asarray(memoryview(buffer)) for buffer in buffers]


def test_nothing_saved_holds_a_lone_row(with_a_loner):
    result = mechtest.fit("dose ~ 1", "sbp ~ dose", with_a_loner, "state", n_resamples=99)
    assert result.params_a["Intercept"]["alone"] == pytest.approx(87.125)
    written = json.loads(result.to_json())
    assert pd.DataFrame(**written["tidy"]).query("environment == 'alone'")["estimate"].isna().all()
    for array in arrays_in(result.remove_data()):
        assert array.ndim < 3 and array.size < 500
        if array.dtype.kind == "f":
            assert not np.isclose(array[..., None], [87.125, 151.625], rtol=1e-6).any()


def test_a_lone_rows_treatment_and_event_are_withheld():
    study = cohort(treatment="binary", outcome="binary", n_envs=8)
    study.data.loc[0, "state"] = "alone"
    result = study.fit(n_resamples=99)
    written = pd.DataFrame(**json.loads(result.to_json())["environments"])
    assert result.environments.loc["alone", ["treated", "events"]].notna().all()
    for table in (written, result.remove_data().environments):
        assert table.index[table["treated"].isna() & table["events"].isna()].tolist() == ["alone"]


def test_a_coefficient_that_is_one_persons_value_is_withheld(study):
    data = study.data.copy()
    data.loc[data["state"] == "S01", "sex"] = "male"
    data.loc[0, "sex"] = "female"
    result = mechtest.fit("dose ~ sex", "sbp ~ dose + sex", data, "state", n_resamples=99)
    assert result.params_a["Intercept"]["S01"] == pytest.approx(data["dose"][0])
    params = result.remove_data().params_a
    assert params.index[params["Intercept"].isna()].tolist() == ["S01"]


def test_an_awkward_name_stays_text_in_every_format(awkward):
    summary = awkward.summary()
    assert f"a curve in {AWKWARD}" in " ".join(summary.as_text().split())
    for markup in (summary.as_html(), awkward._repr_html_(), summary.as_markdown()):
        assert "<b>" not in markup and escape("<b>age</b> & 5%") in markup
    assert (
        AWKWARD in awkward.describe()
        and AWKWARD in json.loads(awkward.to_json())["outcome"]["terms"]
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
def test_the_latex_compiles(awkward, tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "a.tex").write_text(preamble + awkward.summary().as_latex() + r"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "a.tex"]
    assert b"Overfull" not in subprocess.run(command, cwd=tmp_path, stdout=-1, check=True).stdout


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("coefficients", {"pair": (AWKWARD, AWKWARD)}),
        ("forest", {"term": AWKWARD, "model": "treatment"}),
        ("pairs", {}),
    ],
)
def test_an_awkward_name_stays_text_in_plots(awkward, kind, options):
    figure = drawn(awkward, kind, **options).figure
    figure.draw_without_rendering()
    texts = [" ".join(text.get_text().split()) for text in figure.findobj(Text)]
    assert any(AWKWARD.replace("$", r"\$") in text for text in texts)


def test_plots_show_the_results_own_numbers(result):
    points = drawn(result, "coefficients", pair=("age", "bmi")).collections[-1].get_offsets()
    plain = np.column_stack([result.params_a["age"], result.params_y["bmi"]])
    assert np.asarray(points) == pytest.approx(plain, abs=0.05)
    assert drawn(result, "null").lines[0].get_xdata()[0] == result.statistic
    forest = drawn(result, "forest").lines[0].get_xdata()
    assert sorted(forest) == pytest.approx(sorted(result.params_y["dose"]))
    cells = drawn(result, "pairs").images[0].get_array()
    assert sorted(cells.ravel()) == pytest.approx(sorted(result.pairs["correlation"]))
    shown = np.concatenate([line.get_xdata() for line in drawn(result, "leave_one_out").lines[2:]])
    assert sorted(shown) == sorted(result.leave_one_out()["pvalue"])
    biases, rates = drawn(result, "power").lines[0].get_data()
    assert rates[::8] == pytest.approx(result.power(biases[::8]), abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, "kind='pie'"),
        ({"kind": "null", "term": "age"}, "term= does not apply"),
        ({"kind": "null", "test": "other"}, "'omnibus', 'directed'"),
        ({"kind": "forest", "term": "height"}, "'height' is not a term"),
        ({"pair": "age"}, "pair must be"),
    ],
)
def test_bad_plot_options_are_refused(result, options, message):
    with pytest.raises(mechtest.OptionError, match=message):
        result.plot(**options)


def test_progress_is_silent_unless_asked_for(study, capsys):
    result = study.fit(n_resamples=99)
    result.power(0.1)
    str(result.summary())
    assert capsys.readouterr().err == ""
    result.power(0.1, progress=True)
    result.leave_one_out(progress=True)
    shown = capsys.readouterr().err
    assert "Power" in shown and "Leaving out" in shown


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    n_envs=st.integers(2, 9),
    n_rows=st.sampled_from([3, 8, 40]),
    treatment=st.sampled_from(["continuous", "binary", "three-arm"]),
    outcome=st.sampled_from(["continuous", "binary", "count"]),
    survey=st.booleans(),
    cluster_size=st.sampled_from([1, 4]),
    method=st.sampled_from(["adaptive", "adaptive", "adaptive", "kernel", "permutation"]),
    kind=st.sampled_from(KINDS[:-1]),
)
def test_reports_never_fail_and_verbs_only_refuse(method, kind, **options):
    with warnings.catch_warnings(action="ignore", category=mechtest.MechtestWarning):
        try:
            result = cohort(confounded=True, **options).fit(method=method, n_resamples=39)
        except mechtest.MechtestError:
            return
    text = str(result.summary())
    assert "Conclusion:" in text and " nan" not in text + result.describe()
    with suppress(mechtest.OptionError):
        assert 0 <= result.power(1.0) <= 1
    with suppress(mechtest.OptionError):
        drawn(result, kind)
    assert json.loads(result.to_json())["pvalue"] == result.pvalue
    assert str(result.remove_data().summary()) == text


def test_a_withheld_value_cannot_be_had_from_the_plain_mean(study):
    data = study.data.copy()
    data.loc[data["state"] == "S01", "sex"] = "male"
    data.loc[0, "sex"] = "female"
    formulas = "dose ~ sex", "sbp ~ dose + sex"
    result = mechtest.fit(*formulas, data, "state", method="permutation", n_resamples=99)
    shown = result.remove_data().params_a["Intercept"]
    assert shown.isna().sum() == 1
    assert result.variation["mean"]["treatment", "Intercept"] == pytest.approx(shown.mean())
