"""The child process that runs TensorFlow's converter, which can take a whole process down with it.

It reads one pickled job after another from its parent and answers each with one JSON line.
"""

import json
import os
import pickle
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.convert.tflite.converter import Job
from edgekit.convert.tflite.remedies import Remedies
from edgekit.edge_runtime.litert import open_interpreter
from edgekit.errors import gist
from edgekit.quiet import without_collection


def _feed(samples: Sequence[np.ndarray], index: int) -> dict[str, np.ndarray]:
    return {f"input_{i}": x[index : index + 1].astype(np.float32) for i, x in enumerate(samples)}


def _configure(tf: Any, converter: Any, precision: str, calibration: Sequence[np.ndarray]) -> None:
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
        converter.representative_dataset = lambda: (_feed(calibration, i) for i in range(len(calibration[0])))


def _converted(tf: Any, job: Job) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(job.source))
    _configure(tf, converter, job.precision, job.samples)
    return converter.convert()


def _remedies(job: Job) -> Remedies:
    content = job.source.read_bytes()
    interpreter = open_interpreter(content)
    named = interpreter.get_signature_runner().get_input_details()
    by_index = {named[f"input_{i}"]["index"]: x[:, None] for i, x in enumerate(job.samples)}
    in_order = (by_index[end["index"]] for end in interpreter.get_input_details())
    return Remedies(content, list(zip(*in_order, strict=True)))


def _answer(tf: Any, remedies: dict[Path, Remedies], job: Job) -> dict[str, Any]:
    if job.remedy and job.source not in remedies:
        remedies[job.source] = _remedies(job)
    content = getattr(remedies[job.source], job.remedy)() if job.remedy else _converted(tf, job)
    signature = open_interpreter(content).get_signature_runner()
    signature(**_feed(job.samples, 0))  # LiteRT may crash too
    job.target.write_bytes(content)
    ends = {"input": signature.get_input_details(), "output": signature.get_output_details()}
    return {f"{end}s": [int(named[f"{end}_{i}"]["index"]) for i in range(len(named))] for end, named in ends.items()}


def _reason(error: Exception) -> str:
    if operators := re.findall(r"(?:TF Select ops|Custom ops): (.+)", str(error)):
        return f"TFLite has no builtin operator for {', '.join(operators)}"
    return gist(error)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # TensorFlow prints
    sys.modules["keras"] = None  # type: ignore[assignment]  # TensorFlow would import it, which takes a second
    with without_collection():
        import tensorflow as tf

    remedies: dict[Path, Remedies] = {}  # each builds on the one before
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            reply = _answer(tf, remedies, pickle.load(sys.stdin.buffer))
        except Exception as error:
            reply = {"error": _reason(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
