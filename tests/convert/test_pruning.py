"""--prune removes whole channels and units, from the C and from the .tflite file."""

import os

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import edgekit
from edgekit import EdgekitError
from edgekit.convert import convert
from edgekit.convert.tflite.pruning import Pruner
from edgekit.convert.tflite.wiring import is_product, wiring_of
from edgekit.train.intrusion.models import ids_cnn
from tests.helpers import compiled, relative_error, shaken, trained


def tflite_shapes(bundle, manifest):
    interpreter = Interpreter(str(bundle / manifest.program.networks[0].tflite.path))
    return {tuple(tensor["shape"].tolist()) for tensor in interpreter.get_tensor_details()}


def chain(keras, shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])


def images(keras, k):
    front = [k.Conv2D(16, 3, padding="same"), k.BatchNormalization(), k.ReLU(), k.ZeroPadding2D()]
    nested = chain(keras, (8, 8, 16), k.DepthwiseConv2D(3, depth_multiplier=2), k.SeparableConv2D(20, 2))
    return chain(keras, (6, 6, 2), *front, nested, k.MaxPooling2D(), k.Flatten(), k.Dense(3))


def residual(keras, k):
    x = keras.Input((6, 2))
    trunk = k.Conv1D(16, 3, padding="causal")(x)
    trunk = trunk + k.Conv1D(16, 1)(k.Conv1D(24, 3, padding="same", activation="relu")(trunk))
    both = k.Concatenate()([x, trunk, k.Conv1D(4, 1)(x)])
    return keras.Model(x, k.Dense(3)(k.GlobalAveragePooling1D()(both)))


def recurrent(keras, k):
    layers = [k.Bidirectional(k.LSTM(16, return_sequences=True)), k.TimeDistributed(k.Dense(18)), k.GRU(20)]
    return chain(keras, (5, 2), *layers, k.Dense(3))


def reshaped(keras, k):
    return chain(keras, (4,), k.Dense(48), k.Reshape((3, 16)), k.Conv1D(3, 2))


def shared(keras, k):
    x, twice, relu = keras.Input((4,)), k.Dense(16), k.ReLU()
    return keras.Model(x, k.Dense(3)(relu(twice(relu(twice(k.Dense(16)(relu(x))))))))


def without_kernel(keras, k):
    front = [k.Masking(), k.LSTM(16), k.Dense(20), k.Lambda(keras.ops.flip, arguments={"axis": -1})]
    return chain(keras, (5, 2), *front, k.Dense(24, "softmax"), k.Dense(18), k.Dense(3))


@pytest.mark.parametrize(
    "build, widths",
    [
        (images, [8, 10, 3]),
        (residual, [8, 12, 8, 4, 3]),
        (recurrent, [16, 9, 10, 3]),
        (reshaped, [24, 3]),
        (shared, [8, 8, 3]),
        (without_kernel, [8, 20, 24, 9, 3]),
    ],
)
def test_a_cut_takes_the_channels_that_nothing_reads_and_changes_no_answer(keras, rng, workspace, build, widths):
    source = shaken(build(keras, keras.layers), rng)
    products = {layer: ends for layer, ends in wiring_of(source).items() if is_product(layer)}
    unread = np.concatenate([np.unique(ends.outputs)[1::2] for ends in products.values() if len(ends.outputs) > 4])
    for layer, ends in products.items():
        for weight in (weight for weight in layer.weights if "kernel" in weight.name):
            rows = np.isin(ends.outputs if "recurrent" in weight.name else ends.inputs, unread)[: weight.shape[-2]]
            if weight.name != "pointwise_kernel":
                weight.assign(np.asarray(weight) * ~rows[:, None])
    x = rng.normal(size=(50, *source.input_shape[1:])).astype(np.float32)
    expected, pruner = np.asarray(source(x)), Pruner(source, 0.5)
    for share in (0.2, 0.5):
        pruner.cut(share, [x])
    found = [len(ends.outputs) for layer, ends in wiring_of(pruner.network).items() if is_product(layer)]
    assert sorted(found) == sorted(widths)
    narrow = pruner.network if build is without_kernel else compiled(workspace, pruner.network)
    assert relative_error(np.asarray(narrow(x)), expected) < 1e-5


def test_the_intrusion_network_gets_narrower_and_cheaper_within_the_default_gate(keras, rng, tmp_path):
    y = rng.integers(2, size=3000)
    x = (rng.normal(size=(3000, 4)) @ rng.normal(size=(4, 24)) / 2 + y[:, None] * rng.normal(size=24))[..., None]
    x, source = x.astype(np.float32), ids_cnn(24)
    source.compile("adam", "binary_crossentropy")
    source.fit(x, y, epochs=2, batch_size=64, verbose=0)
    before = source.get_weights()
    whole = convert(source, data=x[:2000], output=tmp_path / "whole").chosen
    manifest = convert(source, data=x[:2000], output=tmp_path / "b", prune=0.5)
    assert manifest.chosen.cost < whole.cost / 2 and manifest.chosen.size_bytes < whole.size_bytes / 2
    assert {(32, 1, 24, 32), (256, 192)} <= tflite_shapes(tmp_path / "b", manifest)
    for engine in ("native", "litert"):
        assert np.abs(edgekit.load(tmp_path / "b", engine)(x[2000:]) - source(x[2000:])).mean() < 0.01
    assert all((old == new).all() for old, new in zip(before, source.get_weights(), strict=True))
    assert "TF_USE_LEGACY_KERAS" not in os.environ


def test_a_recurrent_network_behind_a_normalization_is_pruned_and_trained_for_int8_at_once(keras, rng, tmp_path):
    k, y = keras.layers, rng.integers(2, size=2000)
    x = (50 + 10 * (rng.normal(size=(2000, 4, 2)) + 2 * y[:, None, None])).astype(np.float32)
    normalization = k.Normalization()
    normalization.adapt(x)
    layers = [normalization, k.GRU(16), k.Dense(16, "relu"), k.Dense(1, "sigmoid")]
    source = trained(keras, (4, 2), layers, "binary_crossentropy", x, y, epochs=2)
    manifest = convert(source, data=x, output=tmp_path / "b", prune=0.25, qat=True)
    assert "25% pruned, QAT" in manifest.chosen.name and (12, 12) in tflite_shapes(tmp_path / "b", manifest)
    assert np.abs(edgekit.load(tmp_path / "b")(x) - source(x)).mean() < 0.01


def test_what_cannot_be_pruned_is_refused_with_the_reason(keras, rng, tmp_path):
    class Subclassed(keras.Model):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.hidden, self.last = keras.layers.Dense(32, "relu"), keras.layers.Dense(2)

        def call(self, x):
            return self.last(self.hidden(x))

    k, x = keras.layers, rng.normal(size=(1000, 10)).astype(np.float32)
    small, wide = (chain(keras, (10,), k.Dense(width, "relu"), k.Dense(40)) for width in (15, 64))
    for source, choices, reason in [
        (small, {"prune": 0.5, "data": x}, "nothing to remove in .* 16 channels or more"),
        (Subclassed(), {"prune": 0.5, "data": x}, "subclassed model"),
        (wide, {"prune": 0.001, "data": x}, "nothing to remove"),
        (wide, {"prune": 1, "data": x}, "share of channels"),
        (wide, {"prune": 0.5}, "--prune cannot be checked: no --data"),
        (wide, {"prune": 0.999, "data": x, "precision": "float32", "tune_steps": 2}, "no candidate passes"),
    ]:
        with pytest.raises(EdgekitError, match=reason):
            convert(source, output=tmp_path / "b", **choices)
