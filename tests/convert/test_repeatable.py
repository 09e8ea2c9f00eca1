"""A conversion depends on its inputs alone, and leaves none of them behind."""

import json
import subprocess
import sys
import tempfile

import numpy as np

from edgekit.convert import bundling, convert
from edgekit.importers.keras import models
from tests.helpers import trained


def without_timings(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    del manifest["checksum"], manifest["files"]["report.html"]
    return manifest | {"candidates": [candidate | {"latency_us": None} for candidate in manifest["candidates"]]}


def test_five_conversions_beside_a_busy_loop_give_the_same_bundle(keras, rng, tmp_path):
    """The forms of so small a network are about equally fast. The last one is built from the manifest's options."""
    x = rng.normal(size=(900, 30)).astype(np.float32)
    layers = [keras.layers.Dense(100, "relu"), keras.layers.Dense(100, "relu"), keras.layers.Dense(1, "sigmoid")]
    trained(keras, (30,), layers, "binary_crossentropy", x, x[:, 0] > 0).save(tmp_path / "m.keras")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            for run in range(4):
                manifest = convert(tmp_path / "m.keras", data=x, output=tmp_path / str(run))
            convert(tmp_path / "m.keras", data=x, output=tmp_path / "4", **manifest.build.options)
        finally:
            busy.kill()
    first, *others = (without_timings(tmp_path / str(run)) for run in range(5))
    assert all(other == first for other in others) and manifest.chosen.precision != "float32"


def test_no_row_is_ever_in_the_temporary_folder(keras, rng, tmp_path, monkeypatch):
    """So a `kill -9` cannot leave one there."""
    x = rng.normal(size=(500, 8)).astype(np.float32)
    x[:, 2:5] = marker = np.float32([0.123456, -1.654321, 0.777123])
    looks = []

    def looking(function):
        def look(*arguments):
            files = (path for path in (tmp_path / "scratch").rglob("*") if path.suffix not in (".tmp", ".o"))
            looks.append([path for path in files if path.is_file() and marker.tobytes() in path.read_bytes()])
            return function(*arguments)

        return look

    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(bundling, "_contents", looking(bundling._contents))
    source = keras.Sequential([keras.Input((8,)), keras.layers.Dense(2)])
    convert(source, data=x, precision="int8", all_forms=True, max_rms_error=0.1, output=tmp_path / "b")
    assert looks == [[]]


def test_the_oracle_multiplies_in_full_float32_on_a_gpu(keras):
    from tensorflow import config

    seen = []
    watch = keras.layers.Lambda(lambda x: (seen.append(config.experimental.tensor_float_32_execution_enabled()), x)[1])
    models.answers(keras.Sequential([keras.Input((2,)), watch]), [np.zeros((1, 2))])
    assert not seen[-1] and config.experimental.tensor_float_32_execution_enabled()
