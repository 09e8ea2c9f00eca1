"""Emit a whole pipeline as one C program."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.convert.emit.m2cgen_trees import emit_m2cgen
from edgekit.convert.emit.network import emit_network
from edgekit.convert.emit.packed_trees import emit_packed
from edgekit.convert.emit.preprocessing import emit_function
from edgekit.convert.emit.syntax import C_TYPES, kernel_headers, render
from edgekit.convert.emit.writer import Writer
from edgekit.convert.ir import Graph, Member, Pipeline, Tensor
from edgekit.formats.bundle import Network, Slot
from edgekit.formats.preprocessing import Preprocessing
from edgekit.sources.chain import Head

EMITTERS = {"packed": emit_packed, "m2cgen": emit_m2cgen}


@dataclass(frozen=True)
class Source:
    files: dict[str, str]
    context_bytes: int
    networks: tuple[Network, ...]
    native: bool


def _prepare_raw(w: Writer, preprocessing: Preprocessing, start: int, size: int, y: str) -> None:
    """Read the caller's sample in the type that it came in, since the source computes in that type."""
    wide, narrow = (
        f"{emit_function(w, preprocessing, size // preprocessing.width, dtype)}"
        f"((const {C_TYPES[dtype]} *)x + {start}, {y})"
        for dtype in ("float64", "float32")
    )
    w.line(f"if (wide ? {wide}\n         : {narrow}) return 1;")


def _network(w: Writer, pipeline: Pipeline, member: Member, graph: Graph, precision: str | None) -> None:
    w.begin("preprocessing")
    start = 0
    for shape, tensor in zip(pipeline.schema.shapes, graph.inputs, strict=True):
        size = math.prod(shape)
        preprocessing = member.preprocessing or Preprocessing.identity(1)
        _prepare_raw(w, preprocessing.then("to_float32"), start, size, w.at(tensor))
        w.line(f"if (ek_any_not_finite({w.at(tensor)}, {tensor.size})) return 1;")
        start += size
    w.steps.append([])
    if precision:
        emit_network(w, graph, precision)
    w.steps.append([])
    w.begin("an overflow inside the network must not become an answer")
    for tensor in graph.outputs:
        w.line(f"if (ek_any_not_finite({w.at(tensor)}, {tensor.size})) return 1;")


def _gather(w: Writer, tensors: tuple[Tensor, ...], y: str) -> None:
    start = 0
    for tensor in tensors:
        w.line(f"memcpy({y} + {start}, {w.at(tensor)}, {tensor.size} * sizeof(float));")
        start += tensor.size


def _head(w: Writer, pipeline: Pipeline, head: Head, embedding: tuple[Tensor, ...], emitter: str) -> Tensor:
    trees, preprocessing = head.trees, head.preprocessing
    w.begin(f"{len(trees.roots)} trees")
    if trees.threshold.dtype == np.float64:
        features = w.scratch("float64", "features", trees.features)
    else:
        features = w.at(Tensor("features", (trees.features,)))
    if not embedding:
        _prepare_raw(w, preprocessing, 0, pipeline.schema.size, features)
    else:
        joined = embedding[0]
        if len(embedding) > 1:
            joined = Tensor("embedding", (preprocessing.width,))
            _gather(w, embedding, w.at(joined))
        w.line(f"if ({emit_function(w, preprocessing, 1, 'float32')}({w.at(joined)}, {features})) return 1;")
    scores = Tensor("scores", (trees.outputs,))
    shared, w.unit = w.unit, w.name("trees", "")
    EMITTERS[emitter](w, trees, bool(pipeline.task.classes), features, w.at(scores))
    w.unit = shared
    return scores


def emit(pipeline: Pipeline, precision: str | None, emitter: str) -> Source:
    """`precision` is that of the native networks; None leaves the networks to LiteRT."""
    w, task, voters = Writer(), pipeline.task, len(pipeline.members)
    w.headers.add("ek_pipeline.h")
    if voters > 1:
        w.line("memset(y, 0, MODEL_OUTPUTS * sizeof *y);")
    for member in pipeline.members:
        outputs: tuple[Tensor, ...] = ()
        if member.graph:
            _network(w, pipeline, member, member.graph, precision)
            outputs = member.graph.outputs
        if member.head:
            outputs = (_head(w, pipeline, member.head, outputs, emitter),)
        if voters > 1:
            w.line(f"ek_vote({w.at(outputs[0])}, {outputs[0].size}, y);")
        else:
            _gather(w, outputs, "y")
    if voters > 1:
        w.line(f"for (int i = 0; i < MODEL_OUTPUTS; i++) y[i] /= {voters};")

    offsets, context = w.plan(), w.context()
    native = precision is not None or not pipeline.graphs
    values = {
        "stages": pipeline.describe(),
        "native": native,
        "inputs": pipeline.schema.size,
        "outputs": task.size,
        "input_shapes": ", ".join(map(str, pipeline.schema.shapes)),
        "output_shapes": ", ".join(map(str, task.shapes)),
        "context": [(C_TYPES[dtype], name, count) for dtype, name, count in context],
        "headers": sorted(w.headers),
        "offsets": offsets,
        "definitions": w.definitions,
        "steps": w.steps,
    }
    files = {name: render(name, **values) for name in ("model.h", "model.c", "library.c")} | w.files
    files = {name: text.rstrip() + "\n" for name, text in files.items()}

    def slots(tensors: tuple[Tensor, ...]) -> tuple[Slot, ...]:
        return tuple(Slot(w.offset(tensor), tensor.shape) for tensor in tensors)

    return Source(
        files=files | kernel_headers(list(files.values())),
        context_bytes=sum(np.dtype(dtype).itemsize * count for dtype, _, count in context),
        networks=tuple(Network(slots(graph.inputs), slots(graph.outputs)) for graph in pipeline.graphs),
        native=native,
    )
