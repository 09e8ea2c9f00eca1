"""Emit a whole pipeline as one C program."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.convert import folding
from edgekit.convert.codegen import memory
from edgekit.convert.codegen.m2cgen_trees import emit_m2cgen
from edgekit.convert.codegen.network import emit_network
from edgekit.convert.codegen.packed_trees import emit_packed
from edgekit.convert.codegen.preprocessing import emit_function, emit_mixed_function
from edgekit.convert.codegen.syntax import C_TYPES, kernel_headers, literal, render
from edgekit.convert.codegen.writer import Writer
from edgekit.convert.ir import Graph, Member, Pipeline, Tensor
from edgekit.convert.row_types import RowTypes
from edgekit.device_profiles.targets import Level
from edgekit.formats.program import Network, Operation, Program, Slot
from edgekit.importers.steps import Head
from edgekit.inputs.schema import Vote
from edgekit.ir.columns import Preprocessing

EMITTERS = {"packed": emit_packed, "m2cgen": emit_m2cgen}
_BLOCK_SCORES = 64  # at most, since a block keeps its sums on the stack
_ROUNDING = 1e-5  # of all votes: more than float32 sums can be off by


@dataclass(frozen=True)
class Source:
    files: dict[str, str]
    program: Program  # without libraries as yet
    stages: tuple[str, ...]
    live_bytes: int  # the most that its tensors need at once


def _prepare_raw(
    w: Writer, pipeline: Pipeline, preprocessing: Preprocessing, start: int, size: int, y: str, feeds: Tensor | None
) -> None:
    """Read the caller's sample in the type that it came in, since the source computes in that type."""
    rows = size // preprocessing.width

    def call(dtype: str) -> str:
        return f"{emit_function(w, preprocessing, rows, dtype, feeds)}((const {C_TYPES[dtype]} *)x + {start}, {y})"

    if w.compact:
        w.line(f"if ({call('float32')}) return 1;")
        return
    choice = f"mode & MODEL_WIDE ? {call('float64')}\n    : {call('float32')}"
    if mixed := emit_mixed_function(w, preprocessing, rows, pipeline.type_rules, feeds):
        doubles = "(const double *)x"
        choice = f"mode & MODEL_MIXED ? {mixed}({doubles} + {start}, {y}, {doubles} + MODEL_INPUTS)\n    : {choice}"
    w.line(f"if ({choice}) return 1;")


def _network(w: Writer, pipeline: Pipeline, member: Member, graph: Graph, precision: str | None) -> tuple[Tensor, ...]:
    """Returns the outputs as floats."""
    w.begin("preprocessing", "preprocessing")
    start = 0
    for shape, tensor in zip(pipeline.schema.shapes, graph.inputs, strict=True):
        preprocessing = (member.preprocessing or Preprocessing.identity(1)).then("to_float32")
        _prepare_raw(w, pipeline, preprocessing, start, math.prod(shape), w.at(tensor), tensor)
        start += math.prod(shape)
    w.step += 1
    if precision:
        emit_network(w, graph, precision)
    w.step += 1
    w.begin("the network's outputs", "head and output")
    outputs = tuple(Tensor("output", y.shape) if y.scale else y for y in graph.outputs)
    for y, real in zip(graph.outputs, outputs, strict=True):
        if y.scale:
            w.line(f"ek_dequantize({w.at(y)}, {literal(y.scale)}, {y.zero}, {w.at(real)}, {y.size});")
        else:  # an overflow inside the network must not become an answer
            w.line(f"if (ek_any_not_finite({w.at(y)}, {y.size})) return 1;")
    return outputs


def _gather(w: Writer, tensors: tuple[Tensor, ...], y: str) -> None:
    start = 0
    for tensor in tensors:
        w.line(f"memcpy({y} + {start}, {w.at(tensor)}, {tensor.size} * sizeof(float));")
        start += tensor.size


def _head(w: Writer, pipeline: Pipeline, head: Head, embedding: tuple[Tensor, ...], emitter: str) -> Tensor:
    width = head.preprocessing.width
    if embedding:
        head = folding.for_float32(head, RowTypes(np.ones(width, bool)))
    elif w.compact:
        head = folding.for_float32(head, pipeline.row_types or RowTypes(np.zeros(width, bool)))
    else:
        head = folding.with_ranks(head)
    trees, preprocessing, dtype = head.trees, head.preprocessing, head.trees.threshold.dtype
    w.begin("the trees' features", "head and output" if embedding else "preprocessing")
    room = Tensor("features", (trees.features * dtype.itemsize // 4,))
    features = w.at(room) if dtype == np.float32 else f"(double *)({w.at(room)})"
    if not embedding:
        _prepare_raw(w, pipeline, preprocessing, 0, pipeline.schema.size, features, None)
    else:
        joined = embedding[0]
        if len(embedding) > 1:
            joined = Tensor("embedding", (preprocessing.width,))
            _gather(w, embedding, w.at(joined))
        w.line(f"if ({emit_function(w, preprocessing, 1, 'float32')}({w.at(joined)}, {features})) return 1;")
    w.begin(f"{len(trees.roots)} trees", "head and output")
    w.at(room)
    scores = Tensor("scores", (trees.outputs,))
    shared, w.unit = w.unit, w.name("trees", "")
    EMITTERS[emitter](w, trees, bool(pipeline.task.classes), features, w.at(scores))
    w.unit = shared
    return scores


def _cast_vote(w: Writer, pipeline: Pipeline, index: int, scores: Tensor) -> None:
    vote = pipeline.vote
    weights = vote.weights or (1.0,) * len(pipeline.members)
    if index == 0:
        w.line("memset(y, 0, MODEL_OUTPUTS * sizeof *y);")
    firm, spread = (literal(weights[index] * share) for share in (1 - vote.softness, vote.softness))
    w.line(f"ek_vote({w.at(scores)}, {scores.size}, {firm}, {spread}, y);")
    if index + 1 == len(weights):
        w.line(f"for (int i = 0; i < MODEL_OUTPUTS; i++) y[i] /= {literal(sum(weights))};")
        return
    rest = sum(weights[index + 1 :]) + _ROUNDING * sum(weights) * (vote != Vote())  # whole votes add up exactly
    settled = f"mode & MODEL_EARLY && ek_settled(y, MODEL_OUTPUTS, {literal(rest)})"
    w.line(f"if ({settled} &&\n    ek_sample_is_finite(x, mode & MODEL_WIDE, MODEL_INPUTS)) return MODEL_SETTLED;")


def _members(w: Writer, pipeline: Pipeline, precision: str | None, emitter: str) -> None:
    for i, member in enumerate(pipeline.members):
        outputs = _network(w, pipeline, member, member.graph, precision) if member.graph else ()
        if member.head:
            outputs = (_head(w, pipeline, member.head, outputs, emitter),)
        if len(pipeline.members) == 1:
            _gather(w, outputs, "y")
        else:
            _cast_vote(w, pipeline, i, outputs[0])


def emit(pipeline: Pipeline, precision: str | None, emitter: str, board: Level | None = None) -> Source:
    """`precision` is that of the native networks; None leaves them to the caller. `board` is a microcontroller."""
    w = Writer(compact=board is not None)
    w.headers.add("ek_pipeline.h")
    _members(w, pipeline, precision, emitter)
    offsets = memory.plan(w.buffers)

    def slots(tensors: tuple[Tensor, ...]) -> tuple[Slot, ...]:
        return tuple(Slot(offsets[w.buffer(t)], t.shape, t.dtype, t.scale, t.zero, t.limits) for t in tensors)

    program = Program(
        context_bytes=4 * memory.extent(offsets),
        libraries=(),
        networks=tuple(Network(slots(graph.inputs), slots(graph.outputs)) for graph in pipeline.graphs),
        native=precision is not None or not pipeline.graphs,
        operations=tuple(Operation(op.title, op.stage, op.bytes) for op in w.operations),
        members=len(pipeline.members),
        voters=tuple(member.name for member in pipeline.members if len(pipeline.members) > 1),
        takes_float64=not board,
        type_rules=() if board else pipeline.type_rules,
    )
    values = {"w": w, "offsets": offsets, "program": program, "schema": pipeline.schema, "task": pipeline.task}
    values |= {"stages": pipeline.describe(), "c_types": C_TYPES, "fused": board and board.has_fpu}
    only_trees = not (board or pipeline.graphs or program.voters)
    values["walk"] = only_trees and w.walk and w.walk.scores <= _BLOCK_SCORES and w.walk
    files = {name: render(name, **values) for name in ("model.h", "model.c", "library.c")} | w.files
    files = {name: text.rstrip() + "\n" for name, text in files.items()}
    return Source(
        files | kernel_headers(list(files.values())), program, pipeline.describe(), 4 * memory.live_peak(w.buffers)
    )
