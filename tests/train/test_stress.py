"""The stress recipe, in one process and on a real SuperLink, on simulated signals."""

import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgekit
from edgekit.formats.run_folder import RUN
from edgekit.train.options import StressOptions
from edgekit.train.stress import models, recipe, recordings, server, simulation
from edgekit.train.stress.client import SCORES, Client
from tests.helpers import compiled, relative_error

SMALL = {"window": 5, "epochs": 1, "features": 4}


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_windows_cross_no_gap_and_by_default_no_split(tmp_path, protocol):
    table = simulation.simulate_user(0, 900).assign(hr=np.arange(900)).drop(index=range(410, 413))
    table.assign(remarks="checked").to_csv(tmp_path / "a.csv", index=False)
    recording = recordings.read_recording(tmp_path / "a.csv", "label", 5)
    splits, seen = recordings.split(recording, table.label.to_numpy(), StressOptions(window=5, protocol=protocol))
    rows = [part.x.reshape(-1, 5, 10)[:, :, 0] for part in (splits.train, splits.validation, splits.test)]
    assert all((np.diff(part) == 1).all() for part in rows) and set(seen[:, 0]) == set(rows[0].ravel())
    assert bool(set(rows[0].ravel()) & {*rows[1].ravel(), *rows[2].ravel()}) == (protocol == "paper")


def test_prides_folders_are_read_and_no_window_joins_their_files(tmp_path, rng):
    (folder := tmp_path / "User1/Dataset").mkdir(parents=True)
    np.savetxt(folder / "NCDS.csv", rng.random((300, 26)), delimiter=",")
    np.savetxt(folder / "ACDS.csv", 10 + rng.random((200, 27)), delimiter=",")
    metrics, pipelines = recipe.train(tmp_path, tmp_path / ".run", StressOptions(**SMALL))
    assert (
        metrics["users"]["User1"]["accuracy"] == 1 and sum(not c.unused for c in pipelines["User1"].schema.columns) == 4
    )
    x = np.load(tmp_path / ".run/users/User1/test.npz")["x"]
    assert (np.ptp(x, axis=(1, 2)) < 1).all()


@pytest.mark.parametrize("name", models.MODELS[1:])
def test_every_network_runs_natively(workspace, rng, name):
    network, x = models.network(name, 6, 3, seed=0), rng.normal(size=(20, 6, 3)).astype(np.float32)
    assert relative_error(compiled(workspace, network)(x), network(x)) < 1e-5


def test_all_five_train_and_the_best_ranked_signals_are_kept(cli, tmp_path):
    simulation.write_users(tmp_path / "in", users=2, seconds=600)
    shown = cli(
        "train",
        "stress",
        tmp_path / "in",
        "-o",
        tmp_path / "run",
        "--model",
        "all",
        "--window",
        5,
        "--epochs",
        1,
        "--features",
        4,
    )
    assert all(name in shown.stdout for name in models.MODELS)
    pipeline = RUN.open(tmp_path / "run/models/lstm-xgboost/users/simulated2").record.pipeline
    assert (
        pipeline.members[0].trees
        and {"hr", "resp_rate"} <= set(pipeline.schema.names)
        and len(pipeline.schema.names) == 4
    )


def test_a_newcomer_gets_their_own_trees_only_with_labels(cli, stress, tmp_path):
    table = simulation.simulate_user(99, 1500)
    for name, frame in [("with", table), ("without", table.drop(columns="label"))]:
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        cli("train", "stress", tmp_path / f"{name}.csv", "--from", stress.run.parents[1], "-o", tmp_path / name)
        assert bool(RUN.open(tmp_path / name).record.pipeline.members[0].trees) == (name == "with")
    cli("convert", tmp_path / "without", "-o", tmp_path / "b", "--precision", "float32")
    assert json.loads(cli("evaluate", tmp_path / "b", tmp_path / "with.csv", "--json").stdout)["roc_auc"] > 0.7


def test_a_stream_answers_as_the_command_does(cli, stress):
    rows = pd.read_csv(stress.table)[:60].drop(index=range(20, 23))
    rows.loc[40, "eda"] = np.nan
    expected = pd.read_csv(io.StringIO(cli("run", stress.bundle, "-", stdin=rows.to_csv(index=False)).stdout)).p_1
    model = edgekit.load(stress.bundle)
    for given in (rows.to_dict("records"), rows[model.schema.names].to_numpy()):
        stream = model.stream()
        found = [stream.push(row, time) for row, time in zip(given, rows.timestamp, strict=True)]
        np.testing.assert_allclose([np.nan if y is None else y[1] for y in found], expected, atol=1e-6)


def test_a_pipe_is_answered_before_it_ends(stress):
    command = [sys.executable, "-m", "edgekit", "run", stress.bundle, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        header, *lines = stress.table.read_text().splitlines(True)[:10]
        process.stdin.write(header)
        for i, line in enumerate(lines):
            print(line, end="", file=process.stdin, flush=True)
            answer = [process.stdout.readline() for _ in range(1 + (i == 0))][-1]
            assert answer.startswith(f"{i + 1},{'waiting' if i < 7 else 'ok'},")
        process.stdin.close()


def test_only_weights_counts_ranks_names_and_metrics_leave_a_client(tmp_path):
    simulation.write_users(tmp_path, users=2, seconds=600)
    replies, direct = [], recipe.in_process([Client(path, tmp_path / path.stem) for path in tmp_path.glob("*.csv")])

    def ask(*message):
        replies.extend(direct(*message))
        return replies[-2:]

    shared = server.federate(ask, server.agree(ask, StressOptions(**SMALL)))
    server.conclude(ask, shared, tmp_path / "global", "global")
    for reply in replies:
        assert set(reply.facts) <= {"name", "columns", "labels", "ranks", "loss", "val_loss", *SCORES}
        assert sorted(reply.facts.get("ranks", range(10))) == list(range(10))
        assert all(
            np.ndim(value) == 0 for key, value in reply.facts.items() if key not in ("columns", "labels", "ranks")
        )
        assert [w.shape for w in reply.weights] in ([], [w.shape for w in shared.agreement.network().get_weights()])
    assert set(RUN.open(tmp_path / "global").checksums) == {
        "agreement.json",
        "weights.npz",
        "metrics.json",
        "report.html",
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, logs):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "\n".join(path.read_text()[-2000:] for path in logs.glob("*.log"))
        time.sleep(0.2)


def test_a_superlink_gives_the_in_process_weights_and_outlives_a_client(tmp_path):
    """The third client is killed during the last round, whose weights are not used."""
    simulation.write_users(tmp_path / "in", users=3, seconds=600)
    recipe.train(tmp_path / "in", tmp_path / "local", StressOptions(**SMALL))
    control, programs = free_port(), Path(sys.executable).parent
    (tmp_path / "config.toml").write_text(f'[superlink.test]\naddress = "127.0.0.1:{control}"\ninsecure = true\n')
    quiet = {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_HOME": str(tmp_path),
        "PYTHONUNBUFFERED": "1",
    }
    environment = os.environ | quiet | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}

    def kill(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with contextlib.ExitStack() as stack:

        def start(name, *command):
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            process = subprocess.Popen(
                list(map(str, command)), env=environment, stdout=log, stderr=log, start_new_session=True
            )
            stack.callback(kill, process)
            return process

        here = ["--insecure", "--host", "127.0.0.1", "--port"]
        start(
            "link",
            "flower-superlink",
            *here,
            control,
            "--disable-runtime-dependency-installation",
        )
        for i in (1, 2, 3):
            config = f"data='{tmp_path}/in/simulated{i}.csv' output='{tmp_path}/mine{i}'"
            node = start(
                f"node{i}",
                "flower-supernode",
                *here,
                free_port(),
                "--superlink",
                f"127.0.0.1:{control}",
                "--node-config",
                config,
            )
        wait_for(lambda: "SuperNode ID" in (tmp_path / "node3.log").read_text(), tmp_path)
        config = f"output='{tmp_path}/global' users=3 timeout=60 " + " ".join(f"{k}={v}" for k, v in SMALL.items())
        run = start(
            "run", "flwr", "run", Path(__file__).parents[2] / "federated", "test", "--run-config", config, "--stream"
        )
        wait_for(
            lambda: (tmp_path / "node3.log").read_text().count("Receiving: train") == 2 or run.poll() is not None,
            tmp_path,
        )
        kill(node)
        wait_for(lambda: run.poll() is not None, tmp_path)

    assert "1 of 3 clients did not answer" in (tmp_path / "run.log").read_text()
    for theirs, ours in zip(
        *(server.GlobalModel.read(tmp_path / name).weights for name in ("global", "local")), strict=True
    ):
        np.testing.assert_allclose(theirs, ours, atol=1e-6)
    first = server.GlobalModel.read(tmp_path / "local").agreement.network().get_weights()[0]
    assert np.abs(server.GlobalModel.read(tmp_path / "global").weights[0] - first).max() > 1e-4
    assert list(json.loads((tmp_path / "global/metrics.json").read_text())["users"]) == ["simulated1", "simulated2"]
    assert RUN.open(tmp_path / "mine1").record.pipeline.members[0].trees
