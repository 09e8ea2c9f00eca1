"""Run one network from its .tflite file, between buffers that the C code fills and reads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgekit.errors import EdgekitError, InputError, gist
from edgekit.formats.program import Tflite


def open_interpreter(content: bytes, threads: int = 1, reference: bool = False) -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except ImportError:
        try:
            from tflite_runtime.interpreter import Interpreter, OpResolverType  # type: ignore[no-redef]
        except ImportError:
            raise EdgekitError("the litert engine needs the package ai-edge-litert, which is not installed") from None
    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    try:
        interpreter = Interpreter(model_content=content, num_threads=threads, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
    except (RuntimeError, ValueError) as error:
        raise EdgekitError(f"LiteRT cannot load the network: {gist(error)}") from None
    return interpreter


def bind(
    tflite: Tflite, content: bytes, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], threads: int
) -> Callable[[], None]:
    interpreter = open_interpreter(content, threads, tflite.reference)
    feeds = list(zip(tflite.inputs, inputs, strict=True))
    results = list(zip(tflite.outputs, outputs, strict=True))
    keeps_state = tflite.form == "fused"

    def invoke() -> None:
        if keeps_state:
            interpreter.reset_all_variables()
        for index, values in feeds:
            interpreter.set_tensor(index, values)
        try:
            interpreter.invoke()
        except RuntimeError as error:
            raise InputError(f"LiteRT has no answer for this input: {gist(error)}") from None
        for index, values in results:
            values[...] = interpreter.get_tensor(index)

    return invoke


def bare_call(tflite: Tflite, content: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """A network of one input and one output as LiteRT's own users call it, to measure edgekit against."""
    interpreter = open_interpreter(content)
    (feed,), (result,), keeps_state = tflite.inputs, tflite.outputs, tflite.form == "fused"

    def call(x: np.ndarray) -> np.ndarray:
        if keeps_state:
            interpreter.reset_all_variables()
        interpreter.set_tensor(feed, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return call
