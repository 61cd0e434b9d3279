import json

import pytest

from benchmarks.replication import tables
from benchmarks.replication.__main__ import main
from benchmarks.replication.output import Panel, beside, show
from benchmarks.replication.runner import Rate, Runner
from mechtest import simulate


def test_the_command_measures_keeps_and_skips_by_name(tmp_path, capsys, monkeypatch):
    cheap = "transportability, label as a number"
    monkeypatch.setattr(tables, "TABLE_2", {(cheap, 1): tables.TABLE_2[cheap, 1]})
    arguments = ["table2", "figure3", "--studies", "10", "--out", str(tmp_path)]
    main(arguments)
    printed = capsys.readouterr().out
    assert f"| {cheap} | linear | 10 | 0.69 → " in printed
    assert "Skipped figure3: it needs --twins PATH." in printed

    kept = tmp_path / "quick.json"
    settings = json.loads(kept.read_text())[cheap]
    kept.write_text(json.dumps({cheap: {setting: [10] for setting in settings}}))
    main(arguments)
    assert capsys.readouterr().out.count("1.00 (0.00)") == 8
    main([*arguments, "--redo", cheap])
    assert capsys.readouterr().out == printed


def test_an_extended_run_equals_a_fresh_one_and_is_drawn(tmp_path):
    def rates(folder, count):
        tests = {"transportability, Pearson": count}
        sizes = {"n_envs": 3, "n_rows": 10}
        return Runner(tmp_path / folder).rates(tests, simulate.polynomial, confounded=True, **sizes)

    rates("extended", 10)
    found = rates("extended", 30)
    assert found == rates("fresh", 30)
    assert 0 < found["transportability, Pearson"].rate < 1
    show("Figure 1", [[Panel("Power", "rows", {40: found, 80: found})]], tmp_path)
    assert (tmp_path / "replication-figure1.png").stat().st_size > 1000


def test_only_a_difference_beyond_simulation_error_is_marked():
    assert beside(Rate(150, 250), 0.62) == "0.62 → 0.60 (0.03)"
    assert beside(Rate(250, 250), 1.0) == "1.00 → 1.00 (0.00)"
    assert beside(Rate(250, 250), 0.81) == "0.81 → **1.00 (0.00)**"


def test_a_wrong_file_is_refused_before_any_experiment(tmp_path, capsys):
    (tmp_path / "other.csv").write_text("birmon,age\n1,30\n")
    with pytest.raises(SystemExit):
        main(["--twins", str(tmp_path / "other.csv"), "--out", str(tmp_path)])
    assert "brstate" in capsys.readouterr().err
