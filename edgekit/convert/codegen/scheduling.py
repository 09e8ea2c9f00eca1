"""Walk a pipeline's graph and decide what is called, in which order and on which memory."""

from collections import Counter
from dataclasses import replace
from typing import Literal

from edgekit.convert.codegen import copies, float_layers, integer_layers, memory, packed_trees
from edgekit.convert.codegen.schedule import Ballot, Branches, Call, Prepare, Results, Schedule, Table
from edgekit.convert.codegen.scheduler import Scheduler
from edgekit.device_profiles.targets import Level
from edgekit.formats.program import Network, Slot
from edgekit.inputs.schema import Vote
from edgekit.ir import ops
from edgekit.ir.graph import Graph
from edgekit.ir.ops import Node
from edgekit.ir.pipeline import Pipeline
from edgekit.ir.tensor import Tensor

TreeCode = Literal["packed", "m2cgen"]
_BEFORE, _NETWORK, _AFTER = "preprocessing", "network", "head and output"  # the stages that a profile shows
_ROUNDING = 1e-5  # of all votes: more than float32 sums can be off by
_IN_PLACE = {
    "float32": (ops.Activation, ops.Softmax, ops.Affine, ops.LayerNorm, ops.Merge),
    "int8": (ops.Activation, ops.Affine, ops.LayerNorm),
}


def _overwritable(graph: Graph) -> set[Tensor]:
    """Tensors whose memory only one node reads, under whichever shape."""
    origin: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Reshape):
            origin[node.output] = origin.get(node.inputs[0], node.inputs[0])
    read = [*graph.outputs, *(x for node in graph.nodes if not isinstance(node.op, ops.Reshape) for x in node.inputs)]
    readers = Counter(origin.get(x, x) for x in read)
    return {x for x in read if readers[origin.get(x, x)] == 1}


def _layer(s: Scheduler, node: Node, overwritable: set[Tensor], stage: str) -> None:
    op, y = node.op, node.output
    if isinstance(op, ops.Constant):
        s.places[y] = Table(y.name, op.values)
    elif isinstance(op, ops.Reshape):
        s.alias(y, node.inputs[0])
    else:
        s.begin(f"{node.layer}: {type(op).__name__} to {y.shape}", stage)
        x = node.inputs[0]
        if isinstance(op, _IN_PLACE[y.dtype]) and x in overwritable and not isinstance(s.places.get(x), Table):
            s.alias(y, x)
        rules = copies.RULES | (integer_layers if y.quantization else float_layers).RULES
        rules[type(op)](s, node, op)


def _prepare(s: Scheduler, graph: Graph, node: Node, y: Tensor, feeds: Tensor | None = None) -> None:
    (x,), op = node.inputs, node.op
    assert isinstance(op, ops.Columns)
    source = sum(earlier.size for earlier in graph.inputs[: graph.inputs.index(x)]) if x.dtype == "raw" else s.at(x)
    s.add(Prepare(op.preprocessing, x.size // op.preprocessing.width, source, s.at(y), feeds))


def fused_relu6(body: Graph) -> dict[Node, Node]:
    """The ReLU6 that a float convolution applies itself on a computer. In the graph it stays a node, for quantizing."""
    convs = (node for node in body.nodes if isinstance(node.op, ops.Conv) and not node.output.quantization)
    readers = {node: body.only_reader(node.output) for node in convs}
    return {node: reader for node, reader in readers.items() if reader and reader.op == ops.Activation("relu6")}


def _body(s: Scheduler, body: Graph) -> Tensor | None:
    """A network itself refuses nothing. If it checks limits inside, this tensor tells afterwards what it found."""
    overwritable, beyond = _overwritable(body), None
    fused = {} if s.microcontroller else fused_relu6(body)
    s.ends_in_relu6.update(relu6.output for relu6 in fused.values())
    for node in (node for node in body.nodes if node not in fused.values()):
        _layer(s, replace(node, outputs=fused.get(node, node).outputs), overwritable, _NETWORK)
        if isinstance(node.op, ops.Cast) and node.output.limits:
            (x,), is_first, beyond = node.inputs, not beyond, beyond or Tensor("beyond_limits", ())
            s.call("ek_pipeline.h", "ek_note_beyond", s.at(x), x.size, *node.output.limits, is_first, s.at(beyond))
    return beyond


def _network(s: Scheduler, graph: Graph, node: Node, op: ops.Network | ops.External) -> None:
    """The steps in front write straight into its inputs, in their type."""
    s.begin("preprocessing", _BEFORE)
    for outer, inner in zip(node.inputs, op.inputs, strict=True):
        _prepare(s, graph, graph.producers[outer], inner, feeds=inner)
    s.step += 1
    beyond = _body(s, op.body) if isinstance(op, ops.Network) else None
    s.step += 1
    s.begin("the network's outputs", _AFTER)
    if beyond:
        s.add(Call("ek_word_at", (s.at(beyond),), refuses=True))
    for inner, outer in zip(op.outputs, node.outputs, strict=True):
        if inner.quantization:
            float_layers.RULES[ops.Cast](s, Node(ops.Cast(), (inner,), (outer,)), None)
        else:  # an overflow inside the network must not become an answer
            s.add(Call("ek_any_not_finite", (s.at(inner), inner.size), refuses=True))
            s.alias(outer, inner)


def _trees(s: Scheduler, pipeline: Pipeline, node: Node, op: ops.Trees, code: TreeCode) -> None:
    trees, classifier = op.ensemble, bool(pipeline.task.classes)
    index = pipeline.graph.ops_of(ops.Trees).index(op)
    unit = f"trees_{index + 1}" if index else "trees"
    s.begin(f"{len(trees.roots)} trees", _AFTER)
    x, y = s.at(node.inputs[0]), s.at(node.output)
    if code == "m2cgen":
        s.add(Branches(unit, trees, packed_trees.link_call(trees, classifier, Results()), x, y))
    else:
        s.add(packed_trees.walk(s, unit, trees, x, packed_trees.link_call(trees, classifier, y)))


def _ballot(s: Scheduler, vote: Vote, members: int, index: int, scores: Tensor) -> None:
    weights = vote.weights or (1.0,) * members
    firm, spread = (float(weights[index] * share) for share in (1 - vote.softness, vote.softness))
    margin = 0 if vote == Vote() else _ROUNDING * sum(weights)  # whole votes add up exactly
    outstanding = sum(weights[index + 1 :]) + margin if index + 1 < members else None
    cast = Call("ek_vote", (s.at(scores), scores.size, firm, spread, Results()))
    s.add(Ballot(cast, index == 0, outstanding, sum(weights)))


def _member(s: Scheduler, pipeline: Pipeline, graph: Graph, code: TreeCode) -> None:
    overwritable = _overwritable(graph)
    for node in graph.nodes:
        if isinstance(node.op, ops.Network | ops.External):
            _network(s, graph, node, node.op)
        elif isinstance(node.op, ops.Trees):
            _trees(s, pipeline, node, node.op, code)
        elif not isinstance(node.op, ops.Columns):
            _layer(s, node, overwritable, _AFTER)
        elif not isinstance(getattr(graph.only_reader(node.output), "op", None), ops.Network | ops.External):
            s.begin("the features", _BEFORE if node.inputs[0].dtype == "raw" else _AFTER)
            _prepare(s, graph, node, node.output)


def schedule(pipeline: Pipeline, trees: TreeCode = "packed", target: Level | None = None) -> Schedule:
    """The layout suits the `target`, and by default x86. Any computer can run it.

    Each member casts its vote as soon as it has run, so that the others may be skipped.
    """
    s, members = Scheduler(target), pipeline.members
    for index, member in enumerate(members):
        _member(s, pipeline, member, trees)
        if len(members) > 1:
            _ballot(s, pipeline.vote, len(members), index, member.outputs[0])
    start = 0
    for y in pipeline.graph.outputs if len(members) == 1 else ():
        s.add(Call("memcpy", (Results(start), s.at(y), 4 * y.size)))
        start += y.size
    offsets = memory.plan(s.buffers)

    def slot(x: Tensor) -> Slot:
        place = s.places[x]
        assert isinstance(place, memory.Buffer)
        if x.quantization:
            return Slot(offsets[place], x.shape, "int8", x.scale, x.zero, x.limits)
        return Slot(offsets[place], x.shape, limits=x.limits)

    networks = tuple(Network(tuple(map(slot, op.inputs)), tuple(map(slot, op.outputs))) for op in pipeline.networks)
    board = target if s.microcontroller else None
    return Schedule(
        pipeline, board, s.operations, s.headers, {buffer: offsets[buffer] for buffer in s.buffers}, networks
    )
