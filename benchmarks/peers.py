"""A Keras network on LiteRT and onnxruntime, in each form that they offer."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import left_out, session
from edgekit.convert.gate.judge import Gate, rejection
from edgekit.convert.options import Options
from edgekit.convert.search.result import Result
from edgekit.convert.source import Source, from_run_folder
from edgekit.convert.tflite.tracing import Tracing, traceable
from edgekit.convert.workspace import Workspace
from edgekit.edge_runtime import litert
from edgekit.formats.program import Tflite
from edgekit.inputs.schema import split
from edgekit.quiet import muted

Call = Callable[[np.ndarray], np.ndarray]


def source_of(run: Path) -> Source:
    with tempfile.TemporaryDirectory() as folder:
        return from_run_folder(run, Workspace(Path(folder)))


def litert_call(result: Result, workspace: Workspace) -> Call:
    tflite = result.program.networks[0].tflite
    with muted():
        return litert.bare_call(tflite, (workspace.folder / tflite.path).read_bytes())


def call_of(content: bytes) -> Call:
    with muted():
        opened = litert.open_interpreter(content)
        ends = ((end["index"],) for (end,) in (opened.get_input_details(), opened.get_output_details()))
        return litert.bare_call(Tflite("", "", "", *ends), content)


def litert_batch_files(model: Any, x: np.ndarray, size: int) -> dict[str, bytes]:
    """Unrolled, at a fixed batch size."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    twin = traceable(model, Tracing("unrolled", rewritten=False))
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
    return {name: call_of(content) for name, content in litert_batch_files(model, x, size).items()}


def _fusable(model: Any) -> Any:
    """tf2onnx finds its LSTM and GRU operators only in Keras 2's graphs, so recurrent models go as twins."""
    import tf_keras

    if not any(hasattr(layer, "cell") for layer in model.layers):
        return model
    twins = []
    for layer in model.layers:
        kind, config = getattr(tf_keras.layers, type(layer).__name__), layer.get_config()
        known = ("units", "filters", "kernel_size", "padding", "activation", "pool_size", "epsilon")
        twins.append(kind(**{key: config[key] for key in known if key in config}))
    twin = tf_keras.Sequential([tf_keras.Input(model.input_shape[1:]), *twins])
    twin.set_weights(model.get_weights())
    return twin


def onnx_calls(model: Any, x: np.ndarray, folder: Path) -> dict[str, Call]:
    import tensorflow as tf
    import tf2onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)
    twin, plain = _fusable(model), folder / "float32.onnx"
    with muted():
        function, signature = tf.function(lambda batch: twin(batch)), [tf.TensorSpec((None, *x.shape[1:]))]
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
    return {f"onnxruntime {file.stem}": session(file.read_bytes()) for file in sorted(folder.glob("*.onnx"))}


def objection(source: Source, found: np.ndarray) -> str:
    """A peer is held to the gate's limits on the check samples, but spared its probes and its rule against luck."""
    return rejection(Gate(source, Options(), on_board=False, candidates=0).real_figures(found, exact=False))


def passing(
    work: str, calls: dict[str, Call], source: Source, size: int = 1, x: np.ndarray | None = None
) -> dict[str, Call]:
    """Those within the gate on the source's check samples, or on `x`, their preprocessed form."""
    kept = {}
    (x,) = split(source.data.check, source.pipeline.schema.shapes) if x is None else [x]
    batches = np.resize(x, (-(-len(x) // size), size, *x.shape[1:]))
    for name, call in calls.items():
        found = np.concatenate([call(batch) for batch in batches])[: len(x)]
        if why := objection(source, found):
            left_out(work, name, why)
        else:
            kept[name] = call
    return kept
