"""A .tflite file as a source. LiteRT's reference kernels are its oracle."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit import child
from edgekit.edge_runtime.litert import open_interpreter
from edgekit.errors import EdgekitError, UnsupportedError
from edgekit.formats import tflite_file

_VERIFY = """
import sys
from ai_edge_litert.interpreter import Interpreter, OpResolverType
content = sys.stdin.buffer.read()
try:
    for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_REF):
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        interpreter.invoke()
        interpreter.get_input_details(), interpreter.get_output_details()
except Exception as error:
    print(error)
    sys.exit(1)
"""


@dataclass(frozen=True, eq=False)
class TfliteModel:
    name: str
    content: bytes

    @staticmethod
    def read(path: Path) -> "TfliteModel":
        """LiteRT verifies the file and runs it once, in a child process, before anything here parses it."""
        model = TfliteModel(path.name, path.read_bytes())
        done = child.run("-c", _VERIFY, stdin=model.content)
        if done.returncode:
            why = done.stdout.decode(errors="replace").strip()[:300] or "it crashes LiteRT"
            raise EdgekitError(f"{path} is not a .tflite model that LiteRT can run: {why}")
        interpreter = model.reference()
        if not interpreter.get_input_details() or not interpreter.get_output_details():
            raise EdgekitError(f"{path} has no inputs or no outputs")
        for end in interpreter.get_input_details() + interpreter.get_output_details():
            if end["dtype"] != (np.int8 if end["quantization"][0] else np.float32) or list(end["shape"][:1]) != [1]:
                raise UnsupportedError(
                    f"{path}: tensor {end['name']!r} is {end['dtype'].__name__} of shape {end['shape'].tolist()}; "
                    "inputs and outputs must be float32 or quantized int8, with a batch of 1"
                )
        model.answers([np.zeros((1, *shape)) for shape in model.shapes])  # LiteRT finds some damage only now
        return model

    def reference(self) -> Any:
        return open_interpreter(self.content, reference=True)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(end["shape"][1:].tolist()) for end in self.reference().get_input_details()]

    @functools.cached_property
    def precision(self) -> str:
        model = tflite_file.parse(self.content)
        constant: dict[bool, set[str]] = {False: set(), True: set()}
        for tensor in model.subgraphs[0].tensors:
            constant[model.buffers[tensor.buffer].data is not None].add(
                tflite_file.enum_name("TensorType", tensor.type)
            )
        if "INT8" in constant[False]:
            return "int8"
        if "INT16" in constant[False]:
            return "int16"
        return "dynamic" if "INT8" in constant[True] else "float16" if "FLOAT16" in constant[True] else "float32"

    @property
    def last_operator(self) -> str:
        model = tflite_file.parse(self.content)
        names = [tflite_file.operator_name(model, op) for op in model.subgraphs[0].operators or ()]
        return next((name for name in reversed(names) if name not in ("DEQUANTIZE", "QUANTIZE", "RESHAPE")), "")

    def answers(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Real values in and out, whatever the file stores."""
        interpreter = self.reference()
        feeds, results, found = interpreter.get_input_details(), interpreter.get_output_details(), []
        for sample in zip(*inputs, strict=True):
            interpreter.reset_all_variables()
            for end, x in zip(feeds, sample, strict=True):
                x, (scale, zero) = x[None].astype(np.float32), end["quantization"]
                if scale:
                    steps = x / np.float32(scale)
                    x = np.clip(np.trunc(steps + np.copysign(np.float32(0.5), steps)) + zero, -128, 127).astype(np.int8)
                interpreter.set_tensor(end["index"], x)
            interpreter.invoke()
            found.append([interpreter.get_tensor(end["index"])[0].astype(np.float32) for end in results])
        scaled = zip(zip(*found, strict=True), (end["quantization"] for end in results), strict=True)
        return [(np.array(y) - zero) * np.float32(scale or 1) for y, (scale, zero) in scaled]
