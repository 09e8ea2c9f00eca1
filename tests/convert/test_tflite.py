"""The traps of TFLite's converter, each on a real conversion."""

import contextlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as flat

from edgekit.convert.tflite import tracing
from edgekit.convert.tflite.converter import Converter, Job
from edgekit.convert.tflite.forms import PRECISIONS, Form, forms_of
from edgekit.edge_runtime import litert
from edgekit.errors import EdgekitError
from edgekit.formats.program import Tflite
from tests.helpers import relative_error, shaken

# The converter gives one product of an int16 GRU too small a range, so int16 is held to no more than int8.
TOLERANCE = {"float32": 1e-5, "float16": 3e-3, "dynamic": 4e-2, "int8": 0.12, "int16": 0.12}
OPERATORS = {code: name for name, code in vars(flat.BuiltinOperator).items()}


@pytest.fixture(scope="module")
def converter():
    with contextlib.closing(Converter()) as converter:
        yield converter


@pytest.fixture
def to_tflite(converter, tmp_path):
    def to_tflite(model, inputs, form):
        how = tracing.Tracing(form.recurrence, form.calibrated and tracing.needs_rewriting(model))
        saved, target = tmp_path / f"{how.recurrence}{how.rewritten}", tmp_path / "model.tflite"
        if not saved.exists():
            tracing.save(model, [x.shape[1:] for x in inputs], how, saved)
        ends = converter.convert(Job(saved, target, inputs, form.precision))
        return Tflite(target.name, form.precision, form.recurrence, *ends), target.read_bytes()

    return to_tflite


def assert_matches(model, inputs, tflite, content):
    """Over many calls of one interpreter, so that state left behind by one would spoil the next."""
    expected = model(inputs if len(inputs) > 1 else inputs[0])
    expected = [np.asarray(y) for y in (expected if isinstance(expected, list) else [expected])]
    feeds, results, found = [x[:1].copy() for x in inputs], [y[:1].copy() for y in expected], []
    invoke = litert.bind(tflite, content, feeds, results, threads=1)
    for sample in zip(*inputs, strict=True):
        for feed, x in zip(feeds, sample, strict=True):
            feed[0] = x
        invoke()
        found.append([y[0].copy() for y in results])
    for ours, theirs in zip(zip(*found, strict=True), expected, strict=True):
        assert relative_error(np.array(ours), theirs) < TOLERANCE[tflite.precision], tflite


def operators(content):
    """(name, version, type of the first output) of each."""
    model = flat.ModelT.InitFromPackedBuf(content, 0)
    return [
        (OPERATORS[code.builtinCode], code.version, graph.tensors[op.outputs[0]].type)
        for graph in model.subgraphs
        for op in graph.operators
        for code in [model.operatorCodes[op.opcodeIndex]]
    ]


def float_operators(content):
    return {name for name, _, kind in operators(content) if kind == flat.TensorType.FLOAT32} - {"DEQUANTIZE"}


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "Bidirectional"])
def test_recurrent_layers_convert_in_every_precision_with_builtin_operators(keras, rng, to_tflite, kind):
    k = keras.layers
    layer = k.Bidirectional(k.LSTM(9)) if kind == "Bidirectional" else getattr(k, kind)(20)
    model = shaken(keras.Sequential([keras.Input((5, 3)), layer, k.Dense(2)]), rng)
    x = [rng.normal(size=(60, 5, 3)).astype(np.float32)]
    variants = forms_of(model, [(5, 3)], PRECISIONS, may_fuse=True)
    assert {form.precision for form in variants} == set(TOLERANCE)
    for form in variants:
        precision = form.precision
        tflite, content = to_tflite(model, x, form)
        assert_matches(model, x, tflite, content)
        names = {name for name, _, _ in operators(content)}
        assert "CUSTOM" not in names
        assert ("UNIDIRECTIONAL_SEQUENCE_LSTM" in names) == (form.recurrence == "fused")
        assert tflite.suits_micro == (precision not in ("float16", "dynamic"))
        if precision == "int8":
            assert not float_operators(content)
    assert not {"call", "get_initial_state"} & set(vars(layer)) and not getattr(layer, "unroll", False)


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_layer_norm_leaves_no_float_operator(keras, rng, to_tflite, precision):
    k = keras.layers
    model = shaken(keras.Sequential([keras.Input((6, 2)), k.Conv1D(16, 3), k.LayerNormalization(), k.Dense(3)]), rng)
    x = [rng.normal(size=(100, 6, 2)).astype(np.float32)]
    (form,) = forms_of(model, [(6, 2)], [precision])
    tflite, content = to_tflite(model, x, form)
    assert_matches(model, x, tflite, content)
    assert not float_operators(content)


def test_dynamic_range_keeps_to_the_operator_versions_of_the_old_runtime(keras, rng, to_tflite):
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64)])
    _, content = to_tflite(model, [rng.normal(size=(2, 64)).astype(np.float32)], Form("dynamic"))
    ((name, version, _),) = operators(content)
    assert name == "FULLY_CONNECTED" and 1 < version < 12 and len(content) < 64 * 64 * 2


def test_many_inputs_and_outputs_keep_their_order(keras, rng, to_tflite):
    inputs = [keras.Input((2,), name=f"{name}_in") for name in "zyxwvutsrqpa"]
    model = keras.Model(inputs, [keras.layers.Dense(2)(x) for x in inputs])
    x = [rng.normal(size=(4, 2)).astype(np.float32) for _ in inputs]
    assert_matches(model, x, *to_tflite(model, x, Form("float32")))


def test_a_crash_of_the_converter_costs_one_job(keras, rng, to_tflite, converter):
    model = keras.Sequential([keras.Input((4, 2)), keras.layers.LSTM(3)])
    x = [rng.normal(size=(9, 4, 2)).astype(np.float32)]
    converter.start().kill()
    with pytest.raises(EdgekitError, match="crashed"):
        to_tflite(model, x, Form("float32", "loop"))
    assert_matches(model, x, *to_tflite(model, x, Form("float32", "loop")))


def test_a_loop_is_never_calibrated_and_a_long_window_is_unrolled_only_on_demand(keras):
    model = keras.Sequential([keras.Input((500, 2)), keras.layers.GRU(3)])
    offered = forms_of(model, [(500, 2)], PRECISIONS)
    assert offered == [Form(precision, "loop") for precision in ("float32", "float16", "dynamic")]
    assert forms_of(model, [(500, 2)], ["int8"]) == [Form("int8", "unrolled")]


def test_an_operator_that_tflite_lacks_is_named(keras, rng, to_tflite):
    model = keras.Sequential([keras.Input((3, 3)), keras.layers.Lambda(keras.ops.det)])
    with pytest.raises(EdgekitError, match="no builtin operator for MatrixDeterminant"):
        to_tflite(model, [rng.normal(size=(2, 3, 3)).astype(np.float32)], Form("float32"))
