"""How each peer is called from Python. The emulated Pi imports this too, so it needs only what a bundle needs."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import numpy as np

import edgekit
from edgekit.edge_runtime import litert
from edgekit.edge_runtime.libraries import load_library
from edgekit.formats.program import Tflite
from edgekit.quiet import muted

Call = Callable[[np.ndarray], np.ndarray]
# A `functools.partial` of a function such as those below. Unlike the call that it opens, it can be pickled.
Opener = Callable[[], Call]


def on_litert(content: bytes, form: str = "") -> Call:
    """A .tflite file on one thread. `form` is that of its recurrent layers."""
    with muted():
        opened = litert.open_interpreter(content)
        (feed,), (result,) = opened.get_input_details(), opened.get_output_details()
        return litert.bare_call(Tflite("", "", form, (feed["index"],), (result["index"],)), content)


def on_onnxruntime(content: bytes) -> Call:
    """An .onnx file on one thread, giving its last output."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    opened = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    run, feed, wanted = opened.run, opened.get_inputs()[0].name, [opened.get_outputs()[-1].name]
    return lambda x: run(wanted, {feed: x})[0]


def on_rows_driver(library: bytes, dtype: str, shape: tuple[int, int]) -> Call:
    """Trees compiled with rows.c, on batches of one shape. It gives the last class's probability."""
    x, y = np.empty(shape, dtype), np.empty(shape[0])
    function = load_library(library, "rows.so").rows
    arguments = x.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(x.strides[0]), ctypes.c_size_t(len(x))
    result = y.ctypes.data_as(ctypes.c_void_p)

    def call(rows: np.ndarray) -> np.ndarray:
        x[...] = rows
        function(*arguments, result)
        return y

    return call


def chained(fill: np.ndarray, mean: np.ndarray, scale: np.ndarray, open_network: Opener, open_trees: Opener) -> Call:
    """An imputer and a scaler in NumPy, then a network, then trees on its outputs."""
    network, trees = open_network(), open_trees()
    return lambda x: trees(network(((np.where(np.isnan(x), fill, x) - mean) / scale).astype(np.float32)))


def on_prepared_images(bundle: Path) -> Call:
    """edgekit without the steps on pixels that come before its C, which take OpenCV."""
    run = edgekit.load(bundle).runner.run
    return lambda x: run(x.reshape(len(x), -1))[0]
