"""Bundles and run folders of every released format version still open, whole. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import edgekit
from edgekit.convert import convert
from edgekit.device_profiles.targets import host_platform
from edgekit.firmware_export import export
from edgekit.formats.run_folder import DATA_FILE, RUN, CheckData
from tests.helpers import firmware_answers, needs

RELEASED = Path(__file__).with_name("released")
versions = pytest.mark.parametrize("archive", sorted(RELEASED.glob("format_*")), ids=lambda path: path.name)


def unpacked(archive, folder):
    """Raw samples, and the source's answers. Format 1 is a windowed hybrid; 2 is a weighted vote on images."""
    shutil.unpack_archive(archive, folder)
    if (folder / "answers.npz").exists():
        return np.load(folder / "answers.npz").values()
    evidence = CheckData.load(RUN.open(folder / "run").file(DATA_FILE), 1)
    return evidence.check.reshape(-1, 3, 2), evidence.traces[0].outputs


@versions
@pytest.mark.skipif(host_platform() != "linux-x86_64", reason="its libraries are for x86-64 Linux")
def test_a_released_bundle_runs_on_both_engines(cli, archive, tmp_path):
    x, expected = unpacked(archive, tmp_path)
    cli("inspect", tmp_path / "bundle")
    for engine in ("native", "litert"):
        model = edgekit.load(tmp_path / "bundle", engine)
        np.testing.assert_allclose(model(x), expected, atol=1e-6)
        np.testing.assert_array_equal(model.predict(x), model.classes[expected.argmax(axis=1)])


@versions
def test_a_released_run_folder_converts(archive, tmp_path):
    x, expected = unpacked(archive, tmp_path)
    convert(tmp_path / "run", output=tmp_path / "new")
    np.testing.assert_allclose(edgekit.load(tmp_path / "new")(x), expected, atol=1e-6)


@pytest.mark.parametrize("archive", sorted(RELEASED.glob("federation_*")), ids=lambda path: path.name)
def test_a_released_federation_gives_a_newcomer_the_same_answers(cli, archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    cli("train", "stress", tmp_path / "new.csv", "--from", tmp_path / "global", "-o", tmp_path / "mine")
    run = RUN.open(tmp_path / "mine")
    found = CheckData.load(run.file(DATA_FILE), 1).traces[0].outputs
    np.testing.assert_allclose(found, np.load(tmp_path / "answers.npy"), atol=1e-5)
    assert (
        run.record.pipeline.task.threshold == json.loads((tmp_path / "global/agreement.json").read_text())["threshold"]
    )


@needs("gcc")
def test_a_released_bundle_for_a_board_exports_under_any_name(tmp_path):
    x, expected = unpacked(RELEASED / "board_2.tar.xz", tmp_path)
    np.testing.assert_allclose(firmware_answers(tmp_path / "bundle", x), expected, atol=1e-5)
    export(tmp_path / "bundle", tmp_path / "micro", "tflm", "pump")
    assert "int pump_prepare(pump_context" in (tmp_path / "micro/src/pump.h").read_text()
    assert "model_age" in (tmp_path / "micro/src/pump.h").read_text()  # the user's own column keeps its name
