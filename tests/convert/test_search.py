"""Leaving forms out changes no winner, and leaves the bundle its .tflite file."""

import numpy as np
import pytest

import edgekit
from edgekit.convert import convert
from tests.helpers import trained


@pytest.mark.parametrize(("kind", "objective"), [("GRU", "latency"), ("Conv1D", "latency"), ("Dense", "size")])
def test_forms_that_cannot_win_are_built_only_on_request(keras, rng, tmp_path, kind, objective):
    k, y = keras.layers, rng.integers(2, size=1200)
    x = (rng.normal(size=(1200, 6, 40)) + 0.4 * y[:, None, None]).astype(np.float32)
    first = k.Conv1D(64, 3, activation="relu") if kind == "Conv1D" else getattr(k, kind)(64)
    source = trained(keras, (6, 40), [first, k.Flatten(), k.Dense(1, "sigmoid")], "binary_crossentropy", x, y, 2)
    few = convert(source, data=x, objective=objective, output=tmp_path / "few")
    every = convert(source, data=x, objective=objective, all_forms=True, output=tmp_path / "all")
    names = [{candidate.name for candidate in manifest.candidates} for manifest in (few, every)]
    assert names[0] < names[1] and few.chosen.name == every.chosen.name
    assert {"native float32", "native int16 (w16a16)"} <= names[1]
    assert {c.precision for c in every.candidates if c.engine == "litert"} >= {"float32", "float16", "dynamic", "int8"}
    (network,) = few.program.networks
    assert network.smallest.precision in ("dynamic", "int8")
    assert np.abs(edgekit.load(tmp_path / "few", "litert")(x) - source(x)).mean() < 0.01
