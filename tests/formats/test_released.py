"""Bundles and run folders of every released format version still open, whole. Never regenerate these files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import edgekit
from edgekit.convert import convert
from edgekit.device_profiles.targets import host_platform
from edgekit.formats.run_folder import DATA_FILE, RUN, Evidence

RELEASED = sorted(Path(__file__).with_name("released").glob("format_*"))
versions = pytest.mark.parametrize("archive", RELEASED, ids=lambda path: path.name)


def unpacked(archive, folder):
    shutil.unpack_archive(archive, folder)
    return Evidence.load(RUN.open(folder / "run").file(DATA_FILE), 1)


@versions
@pytest.mark.skipif(host_platform() != "linux-x86_64", reason="its libraries are for x86-64 Linux")
def test_a_released_bundle_runs_on_both_engines(cli, archive, tmp_path):
    evidence = unpacked(archive, tmp_path)
    cli("inspect", tmp_path / "bundle")
    for engine in ("native", "litert"):
        found = edgekit.load(tmp_path / "bundle", engine)(evidence.check.reshape(-1, 3, 2))
        np.testing.assert_allclose(found, evidence.traces[0].outputs, atol=1e-6)


@versions
def test_a_released_run_folder_converts(archive, tmp_path):
    evidence = unpacked(archive, tmp_path)
    convert(tmp_path / "run", output=tmp_path / "new")
    found = edgekit.load(tmp_path / "new")(evidence.check.reshape(-1, 3, 2))
    np.testing.assert_allclose(found, evidence.traces[0].outputs, atol=1e-6)
