"""Check a bundle's network on TFLite Micro, through the `tflite-micro` wheel."""

import importlib.util
import math
from typing import Any

import numpy as np

from edgekit import child
from edgekit.edge_runtime.litert import open_interpreter
from edgekit.errors import EdgekitError
from edgekit.firmware_export import micro_arena
from edgekit.firmware_export.emulated import Measured
from edgekit.formats import tflite_file
from edgekit.formats.bundle import Manifest
from edgekit.formats.folder import Folder

_ODD_NAMES = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "BATCH_MATMUL": "BatchMatMul",
    "PADV2": "PadV2",
}
# Of the outputs' size. The two round integers differently, so those are held to the gate's mean error.
_FLOAT_TOLERANCE, _INTEGER_TOLERANCE = 1e-4, 0.01


def arena_bytes(content: bytes) -> int:
    """The smallest that works. The wheel has 64-bit pointers, so a board needs a little less."""
    if not importlib.util.find_spec("tflite_micro"):
        raise EdgekitError("--format tflm measures the arena with the tflite-micro wheel, which is for x86-64 Linux")
    done = child.run(micro_arena.__file__, stdin=content)
    if done.returncode or not int(done.stdout):
        raise EdgekitError("TFLite Micro cannot run this network; use --format c")
    return int(done.stdout)


def _compare(content: bytes, arena: int, is_float: bool) -> None:
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    micro = Interpreter.from_bytes(content, arena_size=arena)
    reference = open_interpreter(content, reference=True)
    generator = np.random.default_rng(0)
    found, expected = [], []
    for _ in range(4):
        micro.reset()
        reference.reset_all_variables()
        for i, tensor in enumerate(reference.get_input_details()):
            scale = 100 if tensor["dtype"] == np.int8 else 1
            x = (scale * generator.uniform(-1, 1, tensor["shape"])).astype(tensor["dtype"])
            micro.set_input(x, i)
            reference.set_tensor(tensor["index"], x)
        micro.invoke()
        reference.invoke()
        for i, tensor in enumerate(reference.get_output_details()):
            found.append(micro.get_output(i).ravel().astype(float))
            expected.append(reference.get_tensor(tensor["index"]).ravel().astype(float))
    errors = np.abs(np.hstack(found) - np.hstack(expected))
    size = np.abs(np.hstack(expected)).max()
    error, tolerance = (errors.max(), _FLOAT_TOLERANCE) if is_float else (errors.mean(), _INTEGER_TOLERANCE)
    if not error <= tolerance * size:
        raise EdgekitError(f"TFLite Micro differs from LiteRT by {error:.3g} on this network; use --format c")


def check(bundle: Folder[Manifest]) -> tuple[Measured, dict[str, Any]]:
    """The measurements, and the values for the templates."""
    program, device = bundle.record.program, bundle.record.device
    network = program.networks[0] if program.members == 1 and program.networks else None
    tflite = (network.fused or network.smallest) if network else None
    if network is None or tflite is None or not tflite.suits_micro:
        raise EdgekitError("--format tflm needs one network with a float32, int8 or int16 .tflite file; use --format c")
    content = bundle.file(tflite.path).read_bytes()
    arena = arena_bytes(content)
    for memory, needed, available in (("flash", len(content), device.flash_bytes), ("RAM", arena, device.ram_bytes)):
        if needed > (available or 0):
            raise EdgekitError(
                f"on TFLite Micro this needs {needed:,} bytes of {memory} with {available:,} available; use --format c"
            )
    _compare(content, arena, tflite.precision == "float32")
    graph = tflite_file.parse(content).subgraphs[0]
    values = {
        "lines": [", ".join(f"{byte:#04x}" for byte in content[i : i + 16]) for i in range(0, len(content), 16)],
        "operators": [
            _ODD_NAMES.get(name) or name.title().replace("_", "") for name in tflite_file.operator_names(content)
        ],
        "arena": arena,
        "limits": [(math.prod(slot.shape), *ends) for slot, ends in zip(network.inputs, tflite.limits, strict=False)],
        "inputs": [list(graph.inputs).index(index) for index in tflite.inputs],
        "outputs": [list(graph.outputs).index(index) for index in tflite.outputs],
    }
    note = "The tflite-micro wheel matches LiteRT here. Sizes are the model and its arena, without the interpreter."
    return Measured(len(content), arena, None, None, verified=True, note=note, arena_bytes=arena), values
