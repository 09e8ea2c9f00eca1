"""Training for int8, and the remedies for a network that stock int8 ruins."""

import numpy as np

import edgekit
from edgekit.convert import convert
from edgekit.convert.quantize import gptq, ranges
from edgekit.convert.tflite.editable import Editable
from edgekit.convert.tflite.remedies import Remedies
from edgekit.train.intrusion import models


def error_of(candidate):
    return next(figure.value for figure in candidate.figures if figure.name == "probability error")


def centred(model, x, gain):
    """An untrained network as a classifier whose classes are all common."""
    last = model.layers[-1]
    inner = np.asarray(type(model)(model.layers[:-1])(x))
    kernel = np.asarray(last.kernel)
    kernel = kernel * gain / (inner @ kernel).std(axis=0)
    last.set_weights([kernel, -inner.mean(axis=0) @ kernel])
    return model


def test_rounding_errors_cancel_on_inputs_that_go_together(rng):
    inputs = (rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 64)) + 3).astype(np.float32)
    kernel, bias = rng.normal(size=(1, 1, 64, 8)).astype(np.float32), np.zeros(8, np.float32)
    exact, scales = inputs @ kernel[0, 0], gptq.int8_scales(kernel)
    nearest = inputs @ (np.rint(kernel[0, 0] / scales) * scales)
    gptq.round_in_place(kernel, bias, inputs[:, None, None])
    np.testing.assert_allclose(steps := kernel[0, 0] / scales, np.rint(steps), atol=1e-3)
    assert np.abs(inputs @ kernel[0, 0] + bias - exact).mean() < 0.3 * np.abs(nearest - exact).mean()


def test_equalizing_rescues_channels_of_very_different_size(keras, rng, tmp_path):
    k, x = keras.layers, rng.normal(size=(3000, 6, 6, 3)).astype(np.float32)
    layers = [k.Conv2D(8, 1, activation="relu"), k.DepthwiseConv2D(3), k.Flatten(), k.Dense(3, "softmax")]
    source = centred(keras.Sequential([keras.Input(x.shape[1:]), *layers]), x, 2)
    gains = np.r_[100, np.ones(7)]
    layers[0].kernel.assign(np.asarray(layers[0].kernel) * gains)
    layers[1].kernel.assign(np.asarray(layers[1].kernel) / gains[:, None])
    manifest = convert(source, data=x, output=tmp_path / "b", precision="int8", engine="litert")
    stock, equalized = (c for c in manifest.candidates if c.variant in ("", "equalized") and c.precision == "int8")
    on_real_samples = [all(f.passed for f in c.figures if not f.probe) for c in (stock, equalized)]
    assert on_real_samples == [False, True]
    assert np.abs(edgekit.load(tmp_path / "b")(x) - source(x)).mean() < 0.01


def test_qat_gives_the_intrusion_network_in_int8_with_less_error_than_stock(keras, rng, tmp_path):
    x = rng.normal(size=(3000, 24, 1)).astype(np.float32)
    x = (np.cumsum(x, axis=1) / np.sqrt(np.arange(1, 25))[:, None]).astype(np.float32)  # features that go together
    source = models.ids_cnn(24)
    source.compile("adam", "binary_crossentropy")
    source.fit(x, x[:, 3] + x[:, 9] > 0, epochs=2, verbose=0)
    manifest = convert(source, data=x, output=tmp_path / "b", qat=True, engine="litert", tune_steps=100)
    stock = next(candidate for candidate in manifest.candidates if candidate.name == "litert int8")
    assert manifest.chosen.name == "litert int8 (QAT)" and error_of(manifest.chosen) < error_of(stock)
    assert np.abs(edgekit.load(tmp_path / "b")(x) - source(x)).mean() < 0.01


def test_a_normalization_that_was_folded_into_a_dense_layer_is_taken_out_again(keras, rng, tmp_path, monkeypatch):
    k, spreads = keras.layers, np.r_[np.full(4, 0.01), np.ones(28)]
    x = (rng.normal(size=(900, 32)) * spreads).astype(np.float32)
    dense = k.Dense(3, "softmax")
    source = keras.Sequential([keras.Input((32,)), dense])
    dense.kernel.assign(0.4 * rng.normal(size=(32, 3)) / spreads[:, None])
    manifest = convert(source, data=x, output=tmp_path / "b", precision="int8", engine="litert")
    assert next(c for c in manifest.candidates if c.name == "litert int8").rejected
    assert np.abs(edgekit.load(tmp_path / "b")(x) - source(x)).mean() < 0.003

    floats = convert(source, output=tmp_path / "b").program.networks[0].tflite.path
    samples = [[row] for row in x[:300, None]]
    monkeypatch.setattr(ranges, "_NOISE_KEPT", -1)  # every layer stays float, which the quantizer folds again
    mixed = Remedies((tmp_path / "b" / floats).read_bytes(), samples).mixed()
    assert np.abs(Editable(mixed).outputs(samples) - source(x[:300])).mean() < 0.005
