"""The quantizing passes, compiled, against Keras."""

import numpy as np
import pytest

from edgekit.convert import convert
from edgekit.convert.quantize.activity import Activity
from edgekit.convert.quantize.calibrate import Calibration
from edgekit.convert.quantize.dynamic import schemes_by_matrix
from edgekit.convert.quantize.network import Care, quantize
from edgekit.convert.quantize.schemes import Scheme
from edgekit.device_profiles.targets import levels_of
from edgekit.firmware_export import export
from edgekit.ir import ops
from edgekit.toolchain.emulator import Core, Image
from tests.convert.test_kernels import branches, convolutions, plumbing, recurrences
from tests.helpers import emitted, firmware_answers, lowered, needs, relative_error, shaken, trained


def quantized(workspace, source, x, scheme=Scheme.INTEGER, care=Care.PLAIN):
    pipeline, calibration = lowered(source), Calibration([x], ((float(x.min()), float(x.max())),))
    graph = pipeline.networks[0].body
    body = quantize(graph, scheme, care, lambda: Activity(graph, calibration, workspace), workspace)
    return pipeline.with_networks([ops.Network(body)])


def answers(workspace, pipeline, x, board=None):
    return workspace.open(pipeline, workspace.build(emitted(pipeline, target=board)), "native")(x)


def float_layers(pipeline):
    layers = (node for node in pipeline.networks[0].body.nodes if not isinstance(node.op, ops.Cast))
    return [node for node in layers if not node.output.quantization]


def images(keras):
    k = keras.layers
    return branches(
        keras,
        (9, 8, 3),
        lambda x: k.ReLU(6)(k.BatchNormalization()(k.Conv2D(7, 3, 2, "same")(k.Rescaling(3, -1)(x)))),
        lambda x: k.Conv2D(4, 1)(k.ReLU()(k.DepthwiseConv2D(3)(k.ZeroPadding2D(1)(x)))),
        lambda x: k.GlobalAveragePooling2D()(k.SeparableConv2D(5, 3, depth_multiplier=2, activation="relu")(x)),
        lambda x: k.Concatenate()([k.MaxPooling2D()(x), k.AveragePooling2D(2)(k.Dense(2, "relu")(x))]),
    )


def functions(keras):
    kinds = ["elu", "selu", "gelu", "silu", "mish", "softplus", "softsign", "hard_sigmoid", "hard_silu", "sigmoid"]
    return branches(keras, (21,), *map(keras.layers.Activation, [*kinds, "tanh", "leaky_relu", "exponential"]))


def plain_recurrences(keras):
    """Apart from those that stay float, which would keep the input float too."""
    k = keras.layers
    return branches(
        keras,
        (37, 9),
        k.LSTM(19),
        k.LSTM(7, return_sequences=True, go_backwards=True, use_bias=False),
        k.GRU(33, return_sequences=True),
        k.GRU(9, reset_after=False),
        k.Bidirectional(k.GRU(5, return_sequences=True, reset_after=False), merge_mode="sum"),
    )


@pytest.mark.parametrize("care", [Care.PLAIN, Care.GPTQ], ids=lambda care: care.name)
@pytest.mark.parametrize(
    ("build", "floats"),
    [(convolutions, 0), (plain_recurrences, 0), (images, 0), (functions, 0), (recurrences, 3), (plumbing, 3)],
)
def test_integer_layers_match_keras_and_only_those_without_a_kernel_stay_float(
    workspace, keras, rng, build, floats, care
):
    source = shaken(build(keras), rng)
    x = rng.normal(size=(100, *source.input_shape[1:])).astype(np.float32)
    pipeline = quantized(workspace, source, x, care=care)
    assert len(float_layers(pipeline)) == floats
    for board in (None, levels_of("cortex-m0plus")[0]):
        for i, (found, expected) in enumerate(zip(answers(workspace, pipeline, x, board), source(x), strict=True)):
            rms = np.sqrt(np.mean((found - expected) ** 2)) / np.ptp(expected)
            assert rms < 0.012 and (care or relative_error(found, expected) < 0.06), f"output {i}"


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_long_memory_survives_in_integers(workspace, keras, rng, kind):
    """The first reading decides the answer 200 steps later, and an LSTM's cell grows far beyond 8."""
    layer = getattr(keras.layers, kind)(4)
    source, x = keras.Sequential([keras.Input((200, 2)), layer]), rng.uniform(-1, 1, (40, 200, 2)).astype(np.float32)
    kernel, recurrent, bias = layer.get_weights()
    bias.reshape(-1, kernel.shape[1])[0, slice(4, 8) if kind == "LSTM" else slice(4)] = 6
    x[:, :100] = x[:, :1]
    layer.set_weights([kernel, 0.1 * recurrent, bias])
    assert relative_error(answers(workspace, quantized(workspace, source, x), x), source(x)) < 0.02


@pytest.mark.parametrize("scheme", list(Scheme))
@pytest.mark.parametrize("kind", ["Dense", "Conv1D", "GRU"])
def test_gptq_rounding_lowers_the_error_of_every_scheme(workspace, keras, rng, scheme, kind):
    """On fresh samples whose columns go together. The float network with the rounded weights shows their share."""
    layer = keras.layers.Conv1D(16, 2) if kind == "Conv1D" else getattr(keras.layers, kind)(16)
    source = keras.Sequential([keras.Input((4, 96)), layer])
    x = (rng.normal(size=(400, 4, 3)) @ rng.normal(size=(3, 96)) / 4).astype(np.float32)
    errors = []
    for care in (Care.PLAIN, Care.GPTQ):
        (node,) = quantized(workspace, source, x[:300], scheme, care).networks[0].body.nodes
        weights = [each.values * each.scales for each in ops.weights_of(node.op)] + [node.op.bias]
        rounded = keras.models.clone_model(source)
        rounded.set_weights([new.reshape(old.shape) for new, old in zip(weights, source.get_weights(), strict=True)])
        errors.append(np.abs(rounded(x[300:]) - source(x[300:])).mean())
    assert errors[1] < 0.5 * errors[0]


def test_equalizing_the_graph_rescues_channels_of_very_different_size(workspace, keras, rng):
    k, x = keras.layers, rng.normal(size=(300, 6, 6, 3)).astype(np.float32)
    layers = [k.Conv2D(8, 1, activation="relu"), k.MaxPooling2D(), k.DepthwiseConv2D(2)]
    source, gains = keras.Sequential([keras.Input(x.shape[1:]), *layers]), np.r_[100, np.ones(7)]
    layers[0].kernel.assign(np.asarray(layers[0].kernel) * gains)
    layers[2].kernel.assign(np.asarray(layers[2].kernel) / gains[:, None])
    found = (answers(workspace, quantized(workspace, source, x, care=care), x) for care in (Care.PLAIN, Care.GPTQ))
    plain, equalized = (np.abs(y - source(x)).mean() for y in found)
    assert equalized < 0.4 * plain


@needs("gcc")
def test_balancing_keeps_the_small_weights_of_a_dense_layer_with_a_normalization_in_it(workspace, keras, rng):
    network = keras.Sequential([keras.Input((64,)), keras.layers.Dense(16)])
    sizes = np.where(np.arange(64) < 2, 0.01, 1)  # two inputs are tiny, and so their weights are huge
    network.set_weights([rng.normal(size=(64, 16)) / sizes[:, None], np.zeros(16)])
    x = (rng.normal(size=(200, 64)) * sizes).astype(np.float32)
    plain, balanced = (
        relative_error(answers(workspace, quantized(workspace, network, x, Scheme.W8A16, care), x), network(x).numpy())
        for care in (Care.PLAIN, Care.GPTQ)
    )
    assert balanced < 0.02 < plain / 5


def test_a_small_dense_head_keeps_16_bits_behind_products_of_bytes(keras):
    k = keras.layers
    pipeline = lowered(keras.Sequential([keras.Input((200, 32)), k.Dense(32), k.GlobalAveragePooling1D(), k.Dense(3)]))
    schemes = schemes_by_matrix(pipeline.networks[0].body, Scheme.W8A8, on_arm=True)
    assert list(schemes.values()) == [Scheme.W8A8, Scheme.W8A16]


def test_one_sensitive_layer_does_not_cost_a_board_the_integer_form(keras, rng, tmp_path):
    """The columns differ in size by far more than int8 can hold, until the first layer has normalized them."""
    k, sizes = keras.layers, np.geomspace(0.01, 100, 12)
    y = rng.integers(2, size=2000)
    x = ((rng.normal(size=(2000, 12)) + 1.5 * (2 * y[:, None] - 1) * (sizes < 1)) * sizes).astype(np.float32)
    layers = [k.Normalization(mean=np.zeros(12), variance=sizes**2), k.Dense(48, "tanh"), k.Dense(48, "tanh")]
    source = trained(keras, (12,), [*layers, k.Dense(1, "sigmoid")], "binary_crossentropy", x, y, epochs=2)
    manifest = convert(source, data=x, device="pico", output=tmp_path / "b")
    results = {candidate.variant: candidate for candidate in manifest.candidates if candidate.engine == "native"}
    assert results["integer"].rejected and manifest.chosen is results["integer, mixed"]
    assert manifest.chosen.cost < 0.5 * results["w8a16"].cost
    np.testing.assert_allclose(firmware_answers(tmp_path / "b", x), source(x), atol=0.05)
    x[:5, 0] = 100  # within the input's limits, but far beyond those of the first int8 tensor
    assert np.isnan(firmware_answers(tmp_path / "b", x[:10])[:, 0]).tolist() == [True] * 5 + [False] * 5


def test_an_int8_gru_runs_on_an_emulated_cortex_m0plus(workspace, keras, rng, tmp_path):
    k, y = keras.layers, rng.integers(3, size=1500)
    x = np.sin(np.arange(16)[:, None] * (0.3 + 0.4 * y[:, None, None]) + rng.uniform(0, 6, (1500, 1, 3)))
    x = (x + rng.normal(0, 0.2, x.shape)).astype(np.float32)
    source = trained(keras, (16, 3), [k.GRU(15), k.Dense(3, "softmax")], "sparse_categorical_crossentropy", x, y, 15)
    manifest = convert(source, data=(x[:1400], y[:1400]), device="pico", output=tmp_path / "b")
    assert manifest.chosen.name == "native int8 (integer)"
    export(tmp_path / "b", tmp_path / "firmware", name="net")
    files, (level,) = (
        {path.name: path.read_text() for path in tmp_path.glob("firmware/src/*")},
        levels_of("cortex-m0plus"),
    )
    image = Image.read(workspace.compiler.image(files, level, "net_run"))
    core = Core(image, level, manifest.program.context_bytes, x[0].size, 3)
    statuses, found = zip(*map(core.call, x[1400:]), strict=True)
    expected = np.asarray(source(x[1400:]))
    assert not any(statuses) and (np.argmax(found, 1) == expected.argmax(1)).all()
    assert np.abs(found - expected).max(axis=1).mean() < 0.01


def test_a_table_too_large_for_literals_holds_every_byte(workspace, keras, rng, monkeypatch):
    monkeypatch.setattr("edgekit.convert.codegen.symbols._MOST_LITERALS", 1000)
    source, x = keras.Sequential([keras.Input((70,)), keras.layers.Dense(90)]), rng.normal(size=(9, 70))
    for scheme, tolerance in (("float32", 1e-6), ("w8a16", 0.02)):
        code = emitted(pipeline := lowered(source), scheme)
        assert "union" in code.files["constants_large.c"]
        assert relative_error(workspace.open(pipeline, workspace.build(code), "native")(x), source(x)) < tolerance
