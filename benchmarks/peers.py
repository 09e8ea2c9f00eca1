"""A Keras network on LiteRT and onnxruntime, in each form that they offer."""

import logging
import tempfile
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.calls import Call, Opener, on_litert, on_onnxruntime
from benchmarks.common import digest, left_out
from edgekit.convert.gate.judge import Gate, rejection
from edgekit.convert.options import Options
from edgekit.convert.search.search import Search
from edgekit.convert.source import Source, from_run_folder
from edgekit.convert.tflite import tracing
from edgekit.convert.workspace import Workspace
from edgekit.inputs.schema import split
from edgekit.quiet import import_keras, muted

_CONVERTERS = ("tensorflow", "keras", "ai-edge-litert", "tf2onnx", "onnxruntime")


@dataclass(frozen=True)
class Form:
    """One file of one peer."""

    open: Opener
    outputs: np.ndarray  # on the source's check samples


def source_of(run: Path) -> Source:
    with tempfile.TemporaryDirectory() as folder:
        return from_run_folder(run, Workspace(Path(folder)))


def litert_forms(search: Search) -> dict[str, Form]:
    """Every .tflite file that a finished search could run."""
    forms = {}
    for result in search.of("litert"):
        if result.program and result.verdict and result.verdict.answers:
            tflite = result.program.networks[0].tflite
            opener = partial(on_litert, search.workspace.read(tflite.path), tflite.form)
            forms[result.candidate.name] = Form(opener, result.verdict.answers[0].outputs)
    return forms


def litert_batch_files(model: Any, x: np.ndarray, size: int) -> dict[str, bytes]:
    """Unrolled, at a fixed batch size."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    twin = tracing.traceable(model, tracing.Tracing("unrolled", rewritten=False))
    function = tf.function(lambda batch: twin(batch)).get_concrete_function(tf.TensorSpec((size, *x.shape[1:])))
    files = {}
    for precision in ("float32", "dynamic", "int8"):
        converter = tf.lite.TFLiteConverter.from_concrete_functions([convert_variables_to_constants_v2(function)])
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * (precision != "float32")
        if precision == "int8":
            converter.representative_dataset = lambda: ([batch] for batch in np.split(x[:256], 256 // size))
        with muted():
            files[f"litert {precision}"] = converter.convert()
    return files


def litert_batch_calls(model: Any, x: np.ndarray, size: int) -> dict[str, Call]:
    return {name: on_litert(content) for name, content in litert_batch_files(model, x, size).items()}


def is_recurrent(model: Any) -> bool:
    return any(hasattr(layer, "cell") for layer in model.layers)


def _in_keras_2(layer: Any) -> Any:
    """A layer with weights, as a Lambda that calls its twin."""
    import tf_keras

    if not layer.weights:
        return layer
    known = ("units", "filters", "kernel_size", "padding", "activation", "epsilon", "return_sequences")
    config = {key: value for key, value in layer.get_config().items() if key in known}
    twin = getattr(tf_keras.layers, type(layer).__name__)(**config)
    twin.build(layer.input.shape)
    twin.set_weights(layer.get_weights())
    return import_keras().layers.Lambda(lambda x: twin(x), layer.output.shape[1:])


def _fusable(model: Any) -> Any:
    """tf2onnx finds its LSTM and GRU operators only in Keras 2's graphs, so recurrent models go as twins."""
    return import_keras().models.clone_model(model, clone_function=_in_keras_2) if is_recurrent(model) else model


def _write_onnx_files(model: Any, folder: Path) -> None:
    import tensorflow as tf
    import tf2onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)
    twin, plain = _fusable(model), folder / "float32.onnx"
    with muted():
        function, signature = tf.function(lambda batch: twin(batch)), [tf.TensorSpec(model.input_shape)]
        onnx, _ = tf2onnx.convert.from_function(function, signature, opset=17, output_path=str(plain))
        assert "Loop" not in {node.op_type for node in onnx.graph.node}, "the peer's recurrent layer is not fused"
        quantize_dynamic(
            plain,
            folder / "dynamic.onnx",
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
            op_types_to_quantize=["MatMul", "Gemm", "LSTM"],
        )
        quantize_dynamic(plain, folder / "uint8.onnx", weight_type=QuantType.QUInt8)


def onnx_openers(model: Any) -> dict[str, Opener]:
    with tempfile.TemporaryDirectory() as folder:
        _write_onnx_files(model, Path(folder))
        files = sorted(Path(folder).glob("*.onnx"))
        return {f"onnxruntime {file.stem}": partial(on_onnxruntime, file.read_bytes()) for file in files}


def _outputs(call: Call, x: np.ndarray, size: int = 1) -> np.ndarray:
    batches = np.resize(x, (-(-len(x) // size), size, *x.shape[1:]))
    return np.concatenate([call(batch) for batch in batches])[: len(x)]


def check_samples(source: Source) -> np.ndarray:
    (x,) = split(source.data.check, source.pipeline.schema.shapes)
    return x


def network_inputs(source: Source) -> np.ndarray:
    """The check samples as the source's network gets them."""
    x, (trace,) = check_samples(source), source.data.traces
    return x if trace.network_inputs is None else trace.network_inputs.reshape(x.shape)


def onnx_forms(source: Source, head: Call = lambda outputs: outputs) -> dict[str, Form]:
    """Of a source with one network. `head` is what follows that."""
    (model,), x = source.networks, network_inputs(source)
    return {name: Form(opener, head(_outputs(opener(), x))) for name, opener in onnx_openers(model).items()}


def key_of(source: Source) -> str:
    """A digest of all that the peers' forms of a source are made from and made by."""
    (model,) = source.networks
    layers = [type(layer).__name__ for layer in model.layers]
    versions = [metadata.version(package) for package in _CONVERTERS]
    code = [Path(__file__), *sorted(Path(tracing.__file__).parent.glob("*.py"))]
    return digest(layers, *model.get_weights(), source.data.calibration, source.data.check, versions, *code)


def objection(source: Source, found: np.ndarray) -> str:
    """A peer is held to the gate's limits on the check samples, but spared its probes and its rule against luck."""
    return rejection(Gate(source, Options(), on_board=False, candidates=0).real_figures(found, exact=False))


def _passes(work: str, name: str, source: Source, found: np.ndarray) -> bool:
    if why := objection(source, found):
        left_out(work, name, why)
    return not why


def passing_forms(work: str, forms: dict[str, Form], source: Source) -> dict[str, Opener]:
    return {name: form.open for name, form in forms.items() if _passes(work, name, source, form.outputs)}


def passing(
    work: str, calls: dict[str, Call], source: Source, size: int = 1, x: np.ndarray | None = None
) -> dict[str, Call]:
    """Those within the gate on the source's check samples, or on `x`, their preprocessed form."""
    x = check_samples(source) if x is None else x
    return {name: call for name, call in calls.items() if _passes(work, name, source, _outputs(call, x, size))}
