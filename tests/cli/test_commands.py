"""run, evaluate, inspect and demo, as a user types them."""

import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from edgekit.inputs import text_lines


def answers(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_run_gives_one_row_for_each_row_however_the_file_is_cut_into_blocks(cli, stress, monkeypatch):
    result = cli("run", stress.bundle, stress.table)
    found = answers(result)
    assert found.status[:7].eq("waiting").all() and found.label[:7].isna().all()
    assert found.timestamp.equals(pd.read_csv(stress.table).timestamp)
    assert np.abs(found[["p_0", "p_1"]][7:] - stress.source(stress.windows)).to_numpy().mean() < 0.01
    repaired = np.isnan(stress.windows).any(axis=(1, 2))
    assert repaired.any() and (found.status[7:] == np.where(repaired, "repaired", "ok")).all()
    monkeypatch.setattr(text_lines, "_BLOCK_BYTES", 500)
    assert cli("run", stress.bundle, stress.table).stdout == result.stdout


def test_a_window_crosses_neither_a_gap_in_time_nor_an_unreadable_row(cli, stress):
    rows = pd.read_csv(stress.table).dropna()[:40].astype({"hr": object}).drop(index=range(10, 13))
    rows.loc[25, "hr"] = "err"
    result = cli("run", stress.bundle, "-", stdin=rows.to_csv(index=False))
    assert "".join(status[0] for status in answers(result).status) == "wwwwwwwooowwwwwwwoooooiwwwwwwwooooooo"
    assert "row 23: 'err' in column 'hr' is not a number" in result.stderr


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda rows: rows.drop(columns=["eda", "temp"]), "lacks the column(s) 'eda', 'temp'"),
        (lambda rows: rows[:0], "has no rows"),
        (lambda rows: rows[:5], "a window is 8 rows"),
        (lambda rows: rows.assign(timestamp=rows.timestamp * 1000), "1 apart in column 'timestamp'"),
    ],
)
def test_a_table_that_cannot_be_answered_leaves_no_output(cli, stress, tmp_path, edit, cause):
    edit(pd.read_csv(stress.table)).to_csv(tmp_path / "in.csv", index=False)
    assert cause in cli("run", stress.bundle, tmp_path / "in.csv", "-o", tmp_path / "out.csv", status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_an_output_replaces_only_what_edgekit_wrote(cli, stress, tmp_path):
    for _ in range(2):
        cli("run", stress.bundle, stress.table, "-o", tmp_path / "out.csv")
    (tmp_path / "thesis.csv").write_text("mine")
    assert "did not write it" in cli("run", stress.bundle, stress.table, "-o", tmp_path / "thesis.csv", status=1).stderr
    assert "is not a bundle" in cli("convert", stress.run, "-o", tmp_path, status=1).stderr
    assert (tmp_path / "thesis.csv").read_text() == "mine"


def test_evaluate_agrees_with_scikit_learn(cli, stress):
    found = json.loads(cli("evaluate", stress.bundle, stress.table, "--json").stdout)
    rows, truth = answers(cli("run", stress.bundle, stress.table))[7:], pd.read_csv(stress.table).label[7:]
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, rows.label))
    assert found["f1"] == pytest.approx(metrics.f1_score(truth, rows.label))
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, rows.p_1))


def test_the_bundle_has_a_quantized_tflite_and_both_kinds_of_c(cli, stress):
    found = json.loads(cli("inspect", stress.bundle, "--json").stdout)
    assert found["program"]["networks"][0]["smallest"]["precision"] != "float32"
    assert {"c/model.c", "m2cgen/head_0/trees_m2cgen.c", "report.html"} <= set(found["files"])
    assert "chosen" in cli("inspect", stress.bundle).stdout


def test_converting_a_group_of_runs_lists_them(cli, stress, tmp_path):
    assert "users/simulated2" in cli("convert", stress.run.parents[1], "-o", tmp_path / "b", status=1).stderr


@pytest.mark.parametrize("arguments", [[], ["convert"], ["train", "stress"], ["run"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "edgekit", *arguments, "--help"]
    imported = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert "click" in imported and not re.search(r"numpy|pandas|tensorflow|rich", imported)
