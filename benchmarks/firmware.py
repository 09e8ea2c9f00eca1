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

from edgekit.convert import convert, importing, ir, tflite_layers
from edgekit.convert.codegen.integer_layers import window_fields
from edgekit.convert.workshop import Workshop
from edgekit.firmware_export.micro import arena_bytes
from edgekit.importers.tflite_model import TfliteModel
from edgekit.inputs.schema import Schema, Task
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


def multiply_adds(node: ir.Node) -> int:
    """Padding is not counted."""
    op = node.op
    if isinstance(op, ir.IntegerConv | ir.Conv2D):
        w = window_fields(op.window, node.inputs[0], node.output)
        taps = 1
        for extent, count, size, stride, before in [
            ("height", "out_height", "size_y", "stride_y", "top"),
            ("width", "out_width", "size_x", "stride_x", "left"),
        ]:
            starts = np.arange(w[count]) * w[stride] - w[before]
            taps *= int((np.minimum(starts + w[size], w[extent]) - np.maximum(starts, 0)).sum())
        return taps * op.kernel[0, 0].size
    if isinstance(op, ir.IntegerLstm):
        return (op.input.kernel.size + op.recurrent.kernel.size) * node.inputs[0].rows
    if isinstance(op, ir.Recurrent):
        return (op.kernel.size + op.recurrent.size) * node.inputs[0].rows
    return op.kernel.size * node.output.rows if isinstance(op, ir.Conv) else 0


def graphs(folder: Path) -> Iterator[tuple[str, ir.Graph, bytes | None]]:
    for path in sorted((Path(os.environ["EDGEKIT_DATA"]) / "tflite").glob("*.tflite")):
        content = TfliteModel.read(path).content
        yield path.stem, tflite_layers.lower(content), content
    keras = import_keras()
    dense = keras.Sequential([keras.Input((256,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(10)])
    yield "dense 256-128-10, float32", importing.lower(importing.originals([dense], None, None), None).graphs[0], None
    # Untrained, since only its shape matters here; the gate is therefore opened.
    open_gate = {"min_check_samples": 0, "min_agreement": 0.0, "max_probability_error": 1.0}
    x = np.random.default_rng(0).normal(size=(100, 24, 1))
    manifest = convert(ids_cnn(24), data=x, precision="int8", engine="litert", output=folder / "b", **open_gate)
    tflite = manifest.program.networks[0].smallest
    content = (folder / "b" / tflite.path).read_bytes()
    yield "intrusion 1D-CNN, int8", tflite_layers.lower(content, tflite), content


def image_of(shop: Workshop, pipeline: ir.Pipeline, emitter: str = "packed") -> tuple[Image, object]:
    source = shop.emit(pipeline, "float32", emitter)
    return Image.read(shop.compiler.image(source.files, shop.levels[0], "model_run")), source


missed = False
print(
    "| Model | Instructions | Per multiply-add (target) | Code | Arena / live peak | All RAM | TFLite Micro's arena |\n"
    + "|---" * 7
    + "|"
)
with tempfile.TemporaryDirectory() as scratch:
    shop = Workshop.at(Path(scratch), "stm32f411")
    for name, graph, content in graphs(Path(scratch)):
        (x,), (y,) = graph.inputs, graph.outputs
        image, source = image_of(
            shop, ir.Pipeline(Schema((x.shape,)), Task("values", (y.shape,)), (ir.Member(graph=graph),))
        )
        arena, code = source.program.context_bytes, image.size(".text")
        core = Core(image, shop.levels[0], arena, x.size, y.size)
        count = core.instructions(np.random.default_rng(0).random(x.size), shop.compiler)
        each, ram, theirs = (
            count / sum(map(multiply_adds, graph.nodes)),
            arena + core.stack_bytes,
            content and arena_bytes(content),
        )
        missed |= (
            each > TARGETS.get(name, each)
            or code >= 16384
            or arena > 1.1 * source.live_bytes
            or ram >= (theirs or np.inf)
        )
        target = f" ({TARGETS[name]})" if name in TARGETS else ""
        sizes = f"{code:,} | {arena / source.live_bytes:.2f} | {ram:,} | {f'{theirs:,}' if theirs else ''}"
        print(f"| {name} | {count:,} | {each:.2f}{target} | {sizes} |")
    forest = RandomForestClassifier(20, random_state=0).fit(
        *make_classification(2000, 20, n_informative=10, random_state=0)
    )
    pipeline = importing.lower(importing.originals([forest], None, None), None)
    packed, branches = (image_of(shop, pipeline, emitter)[0].flash_bytes for emitter in ("packed", "m2cgen"))
    print(f"\nA forest of {pipeline.heads[0].trees.nodes:,} nodes: {packed:,} bytes packed, {branches:,} as m2cgen")
sys.exit(missed or packed > branches / 2)
