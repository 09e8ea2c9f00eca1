"""Channels that no output depends on are dropped, and the compiled code still gives the source's answers."""

import numpy as np
import pytest

from edgekit import InputError
from edgekit.importers.tflite.model import TfliteModel
from edgekit.ir import ops
from tests.helpers import compiled, lowered, relative_error, shaken, stock_tflite


def silence(layer, channels, bias):
    """Gives these filters no weights."""
    kernel, biases = layer.get_weights()
    kernel[..., channels], biases[channels] = 0, bias
    layer.set_weights([kernel, biases])


def ignore(kernel, inputs):
    values = np.array(kernel)
    values[..., inputs, :] = 0
    kernel.assign(values)


def widths(source):
    return [node.output.width for node in lowered(source).graph.layers if ops.weights_of(node.op)]


@pytest.fixture
def assert_same(workspace, rng):
    def assert_same(source):
        x = rng.normal(0, 3, size=(20, *source.input_shape[1:])).astype(np.float32)
        assert relative_error(compiled(workspace, source)(x), source(x)) < 1e-5

    return assert_same


@pytest.mark.parametrize(
    "padding, stride, left", [("valid", 1, 6), ("same", 1, 7), ("causal", 1, 7), ("same", 2, 7)], ids=str
)
def test_beside_padding_only_a_constant_of_zero_is_dropped(keras, rng, assert_same, padding, stride, left):
    k = keras.layers
    first, second = k.Conv1D(8, 3, activation="relu"), k.Conv1D(4, 3, stride, padding)
    source = shaken(keras.Sequential([keras.Input((10, 2)), first, second]), rng)
    silence(first, [1, 5], [-1, 2])
    assert widths(source) == [left, 4]
    assert_same(source)


@pytest.mark.parametrize("padded, left", [(False, 5), (True, 6)])
def test_channels_are_followed_through_batch_norm_depthwise_pooling_and_flatten(keras, rng, assert_same, padded, left):
    k = keras.layers
    first, depthwise, last = k.Conv2D(8, 3, activation="elu"), k.DepthwiseConv2D(2), k.Dense(3)
    middle = [k.BatchNormalization(), *[k.ZeroPadding2D(2)] * padded, depthwise, k.AveragePooling2D(2, padding="same")]
    source = shaken(keras.Sequential([keras.Input((8, 8, 2)), first, *middle, k.Flatten(), last]), rng)
    silence(first, [0], [0.7])
    ignore(depthwise.kernel, [3])
    ignore(last.kernel, slice(6, None, 8))
    ignore(last.kernel, [7])  # one pixel alone
    assert widths(source) == [left, left, 3]
    assert_same(source)


def test_a_residual_channel_goes_only_if_no_branch_needs_it(keras, rng, assert_same):
    k, x = keras.layers, keras.Input((5,))
    first, inner, back, side, last = k.Dense(8, "relu"), k.Dense(6, "tanh"), k.Dense(8), k.Dense(4), k.Dense(3)
    trunk = first(x)
    source = shaken(keras.Model(x, last(k.Concatenate()([side(x), trunk + back(inner(trunk))]))), rng)
    ignore(last.kernel, [0, 4 + 1, 4 + 2])
    ignore(inner.kernel, [2, 3])
    silence(first, [4], [1])
    silence(back, [4, 5], [2, 3])
    assert sorted(widths(source)) == [3, 3, 6, 6, 6]
    assert_same(source)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_unit_goes_only_if_no_other_unit_reads_it_either(keras, rng, assert_same, kind):
    k = keras.layers
    first, recurrent, last = k.Dense(6, "sigmoid"), getattr(k, kind)(8), k.Dense(3)
    source = shaken(keras.Sequential([keras.Input((7, 2)), first, recurrent, last]), rng)
    silence(first, [2], [0.5])
    ignore(last.kernel, [0, 1])
    ignore(recurrent.cell.recurrent_kernel, [1, 2])
    weights = recurrent.get_weights()
    for values in weights:
        values[..., 2 * 8 + 5] = 0  # the candidate of unit 5
    recurrent.set_weights(weights)
    assert widths(source) == [5, 6, 3]
    assert_same(source)


@pytest.mark.parametrize("mixing", ["LayerNormalization", "Softmax"])
def test_channels_that_are_normalized_together_all_stay(keras, rng, assert_same, mixing):
    k = keras.layers
    first, last = k.Dense(8), k.Dense(3)
    source = shaken(keras.Sequential([keras.Input((5,)), first, getattr(k, mixing)(), last]), rng)
    silence(first, [1], [0])
    ignore(last.kernel, [1, 2])
    assert widths(source) == [8, 3]
    assert_same(source)


def test_a_layer_that_is_all_dead_keeps_one_channel_and_the_model_its_refusals(keras, rng, workspace):
    first = keras.layers.Dense(8, "tanh")
    source = shaken(keras.Sequential([keras.Input((5,)), first, keras.layers.Dense(3)]), rng)
    silence(first, slice(None), rng.normal(size=8))
    model, x = compiled(workspace, source), rng.normal(size=(4, 5)).astype(np.float32)
    assert widths(source) == [1, 3] and relative_error(model(x), source(x)) < 1e-5
    for bad in (np.nan, np.inf):
        with pytest.raises(InputError, match="no answer"):
            model(np.array([0, 0, 0, 0, bad]))


def test_an_overflow_in_a_channel_that_nothing_reads_is_still_refused(keras, workspace):
    first, last = keras.layers.Dense(2, "exponential"), keras.layers.Dense(1)
    source = keras.Sequential([keras.Input((2,)), first, last])
    first.kernel.assign(np.eye(2))
    ignore(last.kernel, [1])
    x = np.array([[0, 200]], np.float32)
    assert np.isnan(source(x)).all()
    with pytest.raises(InputError, match="no answer"):
        compiled(workspace, source)(x)


def test_an_int8_file_keeps_every_bit(keras, rng, workspace, tmp_path):
    k = keras.layers
    convs = [k.Conv2D(16, size, activation=kind) for size, kind in ((3, "relu"), (1, "relu6"), (2, None))]
    padded, pool, dense = k.DepthwiseConv2D(3, padding="same"), k.MaxPooling2D(2), k.Dense(16, "relu")
    layers = [convs[0], padded, convs[1], pool, convs[2], k.Flatten(), dense, k.Dense(20)]
    model = shaken(keras.Sequential([keras.Input((10, 10, 2)), *layers]), rng)
    for layer in (*convs, dense):
        silence(layer, slice(8), np.r_[-0.1, -0.2, rng.uniform(0.1, 0.5, 6)])
    x = rng.normal(size=(200, 10, 10, 2)).astype(np.float32)
    source = TfliteModel.read(stock_tflite(model, x, tmp_path / "int8.tflite"))
    assert widths(source) == [14, 14, 8, 8, 8, 20]
    x[100:] *= 3  # beyond the calibrated range too
    np.testing.assert_array_equal(compiled(workspace, source)(x), source.answers([x])[0])
