"""A killed command, a full disk or a monstrous file costs nothing that was there before."""

import resource
import shutil
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import xgboost

from edgekit.convert import convert
from edgekit.train.stress import simulation

# The signal comes with the nth event that changes the output's folder.
KILLED = """
import os, sys
from edgekit.cli import main
_, folder, left, number, *arguments = sys.argv
left = int(left)

def watch(event, details):
    global left
    writes = event == "open" and isinstance(details[2], int) and details[2] & (os.O_WRONLY | os.O_RDWR)
    if (writes or event in ("os.mkdir", "os.rename", "shutil.rmtree")) and folder in str(details[0]):
        left -= 1
        if not left:
            os.kill(os.getpid(), int(number))

sys.addaudithook(watch)
try:
    main(arguments)
finally:
    print(-left)
"""


def content(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0).normal(size=(300, 4))
    xgboost.XGBClassifier(n_estimators=3).fit(x, x[:, 0] > 0).save_model(folder / "m.json")
    convert(folder / "m.json", output=folder / "board.edgekit", device="stm32f411")
    simulation.write_users(folder / "users", users=1, seconds=300)
    return {
        "convert": ["convert", folder / "m.json", "--trees", "packed"],
        "export": ["export", folder / "board.edgekit"],
        "train": ["train", "stress", folder / "users", "--window", 3, "--epochs", 1, "--model", "lstm-xgboost"],
    }


def start(command, output, event=0, number=signal.SIGKILL, **options):
    arguments = [output.parent, event, int(number), *command, "-o", output]
    return subprocess.run(
        [sys.executable, "-c", KILLED, *map(str, arguments)], capture_output=True, text=True, **options
    )


@pytest.mark.parametrize(("name", "points"), [("convert", 3), ("export", 3), ("train", 1)])
def test_a_kill_or_a_full_disk_leaves_the_earlier_output_whole(cli, commands, tmp_path, name, points):
    output, command = tmp_path / "out", commands[name]
    events = int(start(command, output).stdout.split()[-1])
    before = content(output)
    for event in np.linspace(events - 2, 3, points, dtype=int)[::-1]:  # the last two are the swap and the cleaning up
        assert start(command, output, event).returncode == -signal.SIGKILL
        assert content(output) == before
    assert len(list(tmp_path.iterdir())) == 2

    room = max(map(len, before.values())) * 9 // 10  # a report's length varies with its timings
    full = start(command, output, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert full.returncode == 1 and "Error: " in full.stderr and "Traceback" not in full.stderr
    assert content(output) == before
    cli(*command, "-o", output)
    assert list(tmp_path.iterdir()) == [output]


def test_a_polite_kill_leaves_nothing_behind(commands, tmp_path):
    assert start(commands["convert"], tmp_path / "out", 6, signal.SIGTERM).returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_a_monstrous_file_is_refused_under_a_memory_cap(stress, tmp_path):
    with (tmp_path / "large.tflite").open("wb") as sparse:
        sparse.truncate(3 * 10**9)
    with zipfile.ZipFile(tmp_path / "bomb.skops", "w") as archive:
        archive.writestr("schema.json", "{}")
        archive.filelist[0].file_size = 50 * 10**9
    shutil.copy(tmp_path / "bomb.skops", tmp_path / "bomb.npz")
    with (tmp_path / "false.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**10, 8, 10)})
    (tmp_path / "line.csv").write_text("1," * 10**7)
    for command, cause in [
        (["convert", tmp_path / "large.tflite"], "a model may have at most 2 GB"),
        (["convert", tmp_path / "bomb.skops"], "holds 50.0 GB"),
        (["run", stress.bundle, tmp_path / "bomb.npz"], "at most 16 GB"),
        (["run", stress.bundle, tmp_path / "false.npy"], "false.npy cannot be read"),
        (["run", stress.bundle, tmp_path / "line.csv"], "a line of more than 16 MB"),
    ]:
        done = start(
            command, tmp_path / "out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9,) * 2)
        )
        assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr, done.stderr
