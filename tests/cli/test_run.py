"""`run` keeps each answer under its row's number, and loses none."""

import functools
import io
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import edgekit
from edgekit.convert import convert
from edgekit.inputs import text_lines


def answers(result):
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """Bundles whose answer is their row's first number, from 0 to 99."""
    folder, first = tmp_path_factory.mktemp("echo"), np.arange(100.0)
    frame = pd.DataFrame({"a": first, "b": 1.0, "c": 1.0})
    convert(DecisionTreeRegressor().fit(frame, first), output=folder / "named", trees="packed")
    convert(DecisionTreeRegressor().fit(frame.to_numpy(), first), output=folder / "plain", trees="packed")
    return SimpleNamespace(named=folder / "named", plain=folder / "plain")


NOISE = [b",,", b"1,,", b"ovf,1,1", b"ovf,ovf,ovf", b"1,1", b'1,",1', b'1,1,"', b"1,\xff\xfe,1", b"1,\0,1", b"1,1,1,1"]


@pytest.mark.parametrize("header", [b"a,b,c\n", b""])
@pytest.mark.parametrize("noise", NOISE, ids=repr)
def test_noisy_rows_cost_only_themselves(cli, echo, tmp_path, monkeypatch, noise, header):
    rows = [noise if row in (1, 9, 10, 20) else b"%d,1,1" % row for row in range(1, 26)]
    (tmp_path / "t.csv").write_bytes(header + b"\n".join(rows))
    whole = cli("run", echo.plain, tmp_path / "t.csv")
    found = answers(whole).set_index("row")
    clean = found.drop([1, 9, 10, 20])
    assert len(found) == 25 and (clean.status == "ok").all() and (clean.value == clean.index).all()
    assert (found.status[[1, 9, 10, 20]] == ("repaired" if noise == b"1,," else "invalid")).all()
    assert noise == b"1,," or "row 9: " in whole.stderr
    monkeypatch.setattr(text_lines, "_BLOCK_BYTES", 7)
    assert cli("run", echo.plain, tmp_path / "t.csv").stdout == whole.stdout


def test_a_bad_byte_in_a_column_that_is_not_used_costs_nothing(cli, echo):
    assert answers(cli("run", echo.named, "-", stdin=b"a,b,c,note\n7,1,1,25 \xb0C\n")).value.tolist() == [7]


def lines_once_there(path, count):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline and (not path.exists() or path.read_text().count("\n") < count):
        time.sleep(0.05)
    return path.read_text().splitlines()


@pytest.mark.parametrize(
    ("model", "source", "number"),
    [("named", "-", signal.SIGTERM), ("plain", "-", signal.SIGKILL), ("plain", "pipe", signal.SIGINT)],
)
def test_answers_to_a_pipe_reach_the_file_at_once_and_stay(echo, tmp_path, model, source, number):
    os.mkfifo(tmp_path / "pipe")
    command = [sys.executable, "-m", "edgekit", "run", getattr(echo, model), source, "-o", "log.csv"]
    heed_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=tmp_path, preexec_fn=heed_ctrl_c) as job:
        sensor = job.stdin if source == "-" else (tmp_path / "pipe").open("wb")
        try:
            for sent, count in [(b"a,b,c\n1,1,1\n", 2), (b'2,",1\n3,\xff,1\n4,1,1\n', 5)]:
                sensor.write(sent)
                sensor.flush()
                assert len(lines_once_there(tmp_path / "log.csv", count)) == count
        finally:
            job.send_signal(number)
            job.wait(30)
            sensor.close()
    assert (tmp_path / "log.csv").read_text() == "row,status,value\n1,ok,1\n2,invalid,\n3,invalid,\n4,ok,4\n"


def test_answers_with_notes_and_the_input_itself_are_kept(cli, echo, tmp_path):
    table, output = tmp_path / "t.csv", tmp_path / "out.csv"
    table.write_text("a,b,c\n1,1,1\n")
    cli("run", echo.named, table, "-o", output)
    assert "is the input" in cli("run", echo.named, output, "-o", output, status=1).stderr
    noted = output.read_text().replace("1,ok,1", "1,ok,2")
    output.write_text(noted)
    assert "was edited" in cli("run", echo.named, table, "-o", output, status=1).stderr
    assert output.read_text() == noted


def test_a_category_in_another_spelling_is_new_to_python_and_repaired_in_a_table(cli, tmp_path):
    frame = pd.DataFrame({"proto": ["tcp", "udp", "arp", "tcp"], "size": 1.0})
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["proto"]), remainder="passthrough")
    source = make_pipeline(encoder, DecisionTreeRegressor(random_state=0)).fit(frame, [100, 2, 3, 100])
    convert(source, output=tmp_path / "b", trees="packed")
    odd = frame.assign(proto=["TCP", " tcp", "", "tcp"])
    np.testing.assert_array_equal(edgekit.load(tmp_path / "b")(odd), source.predict(odd))
    found = answers(cli("run", tmp_path / "b", "-", stdin="proto,size\nTCP,1\n tcp,1\n"))
    assert found.status.tolist() == ["repaired", "ok"] and found.value.tolist() == [100, 100]


def statuses(cli, stress, rows):
    result = cli("run", stress.bundle, "-", stdin=rows.to_csv(index=False))
    return "".join(status[0] for status in answers(result).status)


def test_a_clock_under_another_name_still_shows_a_gap(cli, stress):
    rows = pd.read_csv(stress.table).dropna()[:20].rename(columns={"timestamp": "Time"})
    rows["Time"] = np.r_[0:10, 86400:86410]
    assert statuses(cli, stress, rows) == "wwwwwwwooo" * 2


@pytest.mark.parametrize("step", [0, 0.5, 0.75, 1.3])
def test_a_window_at_another_pace_has_no_answer(cli, stress, step):
    rows = pd.read_csv(stress.table).dropna()[:30].assign(timestamp=np.r_[0:10, 100 + step * np.arange(20)])
    assert statuses(cli, stress, rows) == "wwwwwwwooo" + "w" * 20
    stream = edgekit.load(stress.bundle).stream()
    pushed = [stream.push(row, time=row["timestamp"]) for row in rows.to_dict("records")]
    assert [y is not None for y in pushed] == [7 <= row < 10 for row in range(30)]


def test_an_empty_row_between_two_neighbouring_times_breaks_no_window(cli, stress):
    rows = pd.read_csv(stress.table).dropna()[:12].assign(timestamp=range(12)).reset_index(drop=True)
    assert statuses(cli, stress, rows.reindex([*range(9), 99, *range(9, 12)])) == "wwwwwwwooiooo"
