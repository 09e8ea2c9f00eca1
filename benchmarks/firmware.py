"""Microcontroller targets on an emulated Cortex-M4F, for the .tflite models in EDGEKIT_DATA and others.

python -m benchmarks.firmware
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

from benchmarks.common import lowered
from edgekit.convert import convert
from edgekit.convert.codegen import memory
from edgekit.convert.codegen.emitter import Code
from edgekit.convert.codegen.matrices import window_fields
from edgekit.convert.passes.fuse import fuse
from edgekit.convert.workspace import Workspace
from edgekit.firmware_export.micro import arena_bytes
from edgekit.importers.tflite import operators
from edgekit.importers.tflite.model import TfliteModel
from edgekit.ir import ops
from edgekit.ir.graph import Graph
from edgekit.ir.pipeline import Pipeline, around
from edgekit.quiet import import_keras
from edgekit.toolchain.emulator import Core, Image
from edgekit.train.intrusion.models import ids_cnn

TARGETS = {
    "ad01_int8": 2,
    "kws_ref_model": 3,
    "vww_96_int8": 3,
    "intrusion 1D-CNN, int8": 2,
    "dense 256-128-10, float32": 2.5,
}


def multiply_adds(node: ops.Node) -> int:
    """Padding is not counted."""
    op = node.op
    if isinstance(op, ops.Conv):
        w = window_fields(op.window, node.inputs[0], node.output)
        taps = 1
        for extent, count, size, stride, before in [
            ("height", "out_height", "size_y", "stride_y", "top"),
            ("width", "out_width", "size_x", "stride_x", "left"),
        ]:
            starts = np.arange(w[count]) * w[stride] - w[before]
            taps *= int((np.minimum(starts + w[size], w[extent]) - np.maximum(starts, 0)).sum())
        return taps * op.kernel.values[0, 0].size
    return sum(weights.values.size for weights in ops.weights_of(op)) * node.inputs[0].rows if node.inputs else 0


def graphs(folder: Path) -> Iterator[tuple[str, Graph, bytes | None]]:
    for path in sorted((Path(os.environ["EDGEKIT_DATA"]) / "tflite").glob("*.tflite")):
        content = TfliteModel.read(path).content
        yield path.stem, fuse(operators.lower(content).body), content
    keras = import_keras()
    dense = keras.Sequential([keras.Input((256,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(10)])
    yield "dense 256-128-10, float32", lowered(dense).networks[0].body, None
    # Untrained, since only its shape matters here; the gate is therefore opened.
    open_gate = {"min_check_samples": 0, "min_agreement": 0.0, "max_probability_error": 1.0}
    x = np.random.default_rng(0).normal(size=(100, 24, 1))
    manifest = convert(ids_cnn(24), data=x, precision="int8", engine="litert", output=folder / "b", **open_gate)
    tflite = manifest.program.networks[0].smallest
    content = (folder / "b" / tflite.path).read_bytes()
    yield "intrusion 1D-CNN, int8", fuse(operators.lower(content, tflite).body), content


def image_of(workspace: Workspace, pipeline: Pipeline, emitter: str = "packed") -> tuple[Image, Code]:
    source = workspace.code(pipeline, emitter)
    return Image.read(workspace.compiler.image(source.files, workspace.levels[0], "model_run")), source


missed = False
print(
    "| Model | Instructions | Per multiply-add (target) | Code | Arena / live peak | All RAM | TFLite Micro's arena |\n"
    + "|---" * 7
    + "|"
)
with tempfile.TemporaryDirectory() as scratch:
    workspace = Workspace(Path(scratch), "stm32f411")
    for name, graph, content in graphs(Path(scratch)):
        (x,), (y,) = graph.inputs, graph.outputs
        image, source = image_of(workspace, around(graph))
        arena, code = source.program.context_bytes, image.size(".text")
        live = 4 * memory.live_peak(list(source.schedule.offsets))
        core = Core(image, workspace.levels[0], arena, x.size, y.size)
        count = core.instructions(np.random.default_rng(0).random(x.size), workspace.compiler)
        each, ram, theirs = (
            count / sum(map(multiply_adds, graph.nodes)),
            arena + core.stack_bytes,
            content and arena_bytes(content),
        )
        missed |= each > TARGETS.get(name, each) or code >= 16384 or arena > 1.1 * live or ram >= (theirs or np.inf)
        target = f" ({TARGETS[name]})" if name in TARGETS else ""
        sizes = f"{code:,} | {arena / live:.2f} | {ram:,} | {f'{theirs:,}' if theirs else ''}"
        print(f"| {name} | {count:,} | {each:.2f}{target} | {sizes} |")
    forest = RandomForestClassifier(20, random_state=0).fit(
        *make_classification(2000, 20, n_informative=10, random_state=0)
    )
    pipeline = lowered(forest)
    packed, branches = (image_of(workspace, pipeline, emitter)[0].flash_bytes for emitter in ("packed", "m2cgen"))
    print(f"\nA forest of {pipeline.ensembles[0].nodes:,} nodes: {packed:,} bytes packed, {branches:,} as m2cgen")
sys.exit(missed or packed > branches / 2)
