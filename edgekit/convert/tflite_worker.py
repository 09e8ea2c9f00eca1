"""The child process that runs TensorFlow's converter, which can take a whole process down with it.

It reads one pickled job after another from its parent and answers each with one JSON line.
"""

import json
import os
import pickle
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.convert.refining.stages import Stages
from edgekit.edge_runtime.litert import open_interpreter
from edgekit.errors import gist


def _configure(tf: Any, converter: Any, precision: str, calibration: list[np.ndarray]) -> None:
    sets = tf.lite.OpsSet
    if precision != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if precision == "dynamic":  # per channel is FULLY_CONNECTED version 12, which tflite-runtime 2.14 rejects
        converter._experimental_disable_per_channel_quantization_for_dense_layers = True
    if precision in ("int8", "int16"):
        wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS_INT8 if precision == "int8" else wide]
        converter.target_spec.supported_ops.append(sets.TFLITE_BUILTINS)  # for operators that exist only in float
        converter.representative_dataset = lambda: (
            {f"input_{i}": x[None] for i, x in enumerate(sample)} for sample in zip(*calibration, strict=True)
        )


def _written(content: bytes, samples: list[np.ndarray], target: str) -> dict[str, Any]:
    signature = open_interpreter(content).get_signature_runner()
    signature(**{f"input_{i}": x[:1] for i, x in enumerate(samples)})  # LiteRT may crash too
    Path(target).write_bytes(content)
    ends = {"input": signature.get_input_details(), "output": signature.get_output_details()}
    return {f"{end}s": [int(own[f"{end}_{i}"]["index"]) for i in range(len(own))] for end, own in ends.items()}


def _convert(tf: Any, source: str, method: str, samples: list[np.ndarray]) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(source)
    _configure(tf, converter, method, samples)
    return converter.convert()


def _stages(source: str, samples: list[np.ndarray]) -> Stages:
    content = Path(source).read_bytes()
    interpreter = open_interpreter(content)
    named = interpreter.get_signature_runner().get_input_details()
    by_index = {named[f"input_{i}"]["index"]: x[:, None] for i, x in enumerate(samples)}
    return Stages(content, list(zip(*(by_index[end["index"]] for end in interpreter.get_input_details()), strict=True)))


def _answer(
    tf: Any, refining: dict[str, Stages], source: str, method: str, samples: list[np.ndarray], target: str
) -> dict[str, Any]:
    """A SavedModel takes a precision as its `method`, and a float .tflite file one of the refining stages."""
    if not source.endswith(".tflite"):
        return _written(_convert(tf, source, method, samples), samples, target)
    if source not in refining:
        refining[source] = _stages(source, samples)
    return _written(getattr(refining[source], method)(), samples, target)


def _reason(error: Exception) -> str:
    if operators := re.findall(r"(?:TF Select ops|Custom ops): (.+)", str(error)):
        return f"TFLite has no builtin operator for {', '.join(operators)}"
    return gist(error)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # TensorFlow prints
    import tensorflow as tf

    refining: dict[str, Stages] = {}  # each stage builds on the one before
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            reply = _answer(tf, refining, **pickle.load(sys.stdin.buffer))
        except Exception as error:
            reply = {"error": _reason(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
