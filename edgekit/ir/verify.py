"""Check that nodes form a graph: each tensor is made once and before it is read, and the types and shapes fit."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from edgekit.ir import activations, ops
from edgekit.ir.ops import Node
from edgekit.ir.tensor import Tensor

Rules = Iterator[tuple[Any, str]]  # what must hold, and the fault if it does not


class InvalidGraph(Exception):
    """A fault of the importer or the pass that made the graph."""


def _same_size(node: Node, _: Any) -> Rules:
    yield [x.size for x in node.inputs] == [node.output.size], "it takes one input of its output's size"


def _conv(node: Node, op: ops.Conv) -> Rules:
    (x,), y, shape = node.inputs, node.output, op.kernel.values.shape
    yield shape[:2] == (op.window.size if op.window else (1, 1)), "its kernel does not fill its window"
    yield shape[2] == x.width and shape[-1] == y.width == len(op.bias), "its weights do not fit the channels"
    yield op.window or x.rows == y.rows, "a dense layer keeps its rows"
    yield not (op.relu and op.depthwise and y.dtype == "float32"), "a depthwise float kernel has no ReLU"


def _recurrent(node: Node, op: ops.Recurrent) -> Rules:
    (x,), y = node.inputs, node.output
    gates = y.width * (4 if op.cell == "lstm" else 3)
    shapes = op.kernel.values.shape, op.recurrent.values.shape, op.bias.shape
    yield shapes == ((x.width, gates), (y.width, gates), (2, gates)), "its weights do not fit its input and units"
    yield y.shape in ((y.width,), (x.rows, y.width)), "it gives its last state, or one for each step"


def _per_channel(node: Node, op: ops.Affine | ops.LayerNorm) -> Rules:
    yield from _same_size(node, op)
    yield len(op.scale) == len(op.shift) == node.output.width, "it needs a scale and a shift for each channel"


def _activation(node: Node, op: ops.Activation) -> Rules:
    yield from _same_size(node, op)
    known = activations.FUNCTIONS if node.output.quantization else activations.IN_FLOAT
    yield op.kind in known, f"there is no {op.kind} for {node.output.dtype}"


def _softmax(node: Node, op: ops.Softmax) -> Rules:
    yield from _same_size(node, op)
    quantization = node.output.quantization
    yield quantization == ops.SOFTMAX_OUTPUT if quantization else op.beta == 1, "its scale has no kernel"


def _same_channels(node: Node, _: Any) -> Rules:
    yield [x.width for x in node.inputs] == [node.output.width], "it takes one input with its output's channels"


def _mean(node: Node, op: ops.Mean) -> Rules:
    (x,) = node.inputs
    yield x.size == node.output.size * math.prod(x.shape[op.first : op.last + 1]), "its axes do not fit its output"


def _merge(node: Node, _: Any) -> Rules:
    y = node.output
    yield len(node.inputs) == 2, "it takes two inputs"
    for x in node.inputs:
        repeats = y.quantization and x.rows in (1, y.rows) and x.width in (1, y.width)
        yield x.size == y.size or repeats, "an input does not fit its output"


def _concatenate(node: Node, _: Any) -> Rules:
    yield sum(x.size for x in node.inputs) == node.output.size, "its inputs do not add up to its output"


def _constant(node: Node, op: ops.Constant) -> Rules:
    yield not node.inputs and op.values.size == node.output.size, "its values do not fit its output"


def _cast(node: Node, op: ops.Cast) -> Rules:
    yield from _same_size(node, op)
    yield {node.inputs[0].dtype, node.output.dtype} == {"float32", "int8"}, "it goes between float32 and int8"


def _columns(node: Node, op: ops.Columns) -> Rules:
    (x,), y, steps = node.inputs, node.output, op.preprocessing
    yield x.size * len(steps.features) == y.size * steps.width, "its features do not fit its input and output"
    yield x.dtype in ("raw", "float32") and y.dtype in ("float32", "float64"), "it takes and gives floats"


def _trees(node: Node, op: ops.Trees) -> Rules:
    (x,), trees = node.inputs, op.ensemble
    yield (x.size, node.output.size) == (trees.features, trees.outputs), "its trees do not fit its input and output"
    yield x.dtype == trees.threshold.dtype.name, "its features and its thresholds differ in type"


def _network(node: Node, op: ops.Network | ops.External) -> Rules:
    outer, inner = node.inputs + node.outputs, op.inputs + op.outputs
    yield [x.size for x in outer] == [x.size for x in inner], "its ends do not fit those of the network"
    yield all(x.dtype == "float32" for x in outer), "it takes and gives float32"


def _vote(node: Node, op: ops.Vote) -> Rules:
    yield len(node.inputs) == len(op.names) > 1, "it needs several members, each with a name"
    yield all(max(x.size, 2) == node.output.size for x in node.inputs), "its members differ in their classes"


def _layer_types(node: Node) -> Rules:
    y = node.output
    yield y.dtype in ("float32", "int8"), "a layer gives float32 or int8"
    yield all(x.dtype == y.dtype for x in node.inputs), "its inputs and its output differ in type"
    for weights in ops.weights_of(node.op):
        yield (weights.scales is None) == (weights.values.dtype.kind == "f"), "integer weights, and no others, scale"
        yield y.dtype != "int8" or weights.values.dtype == "int8", "int8 values need int8 weights"
    if isinstance(node.op, ops.MOVES):
        yield all((x.scale, x.zero) == (y.scale, y.zero) for x in node.inputs), "it cannot change the scale"


_LAYERS: dict[type, Callable[[Node, Any], Rules]] = {
    ops.Conv: _conv,
    ops.Recurrent: _recurrent,
    ops.Affine: _per_channel,
    ops.LayerNorm: _per_channel,
    ops.Activation: _activation,
    ops.Softmax: _softmax,
    ops.Pool: _same_channels,
    ops.Mean: _mean,
    ops.Merge: _merge,
    ops.Concatenate: _concatenate,
    ops.Shift: _same_channels,
    ops.Pad2D: _same_channels,
    ops.Reshape: _same_size,
    ops.Constant: _constant,
}
_OTHERS: dict[type, Callable[[Node, Any], Rules]] = {
    ops.Cast: _cast,
    ops.Columns: _columns,
    ops.Trees: _trees,
    ops.Network: _network,
    ops.External: _network,
    ops.Vote: _vote,
}


def _node(node: Node, made: set[Tensor]) -> Rules:
    yield made.issuperset(node.inputs), "it reads a tensor that nothing before it makes"
    yield made.isdisjoint(node.outputs), "it makes a tensor that exists already"
    for tensor in node.inputs + node.outputs:
        yield (tensor.dtype == "int8") == bool(tensor.quantization), "int8 tensors, and no others, have a quantization"
    if type(node.op) in _OTHERS:
        yield from _OTHERS[type(node.op)](node, node.op)
    else:
        yield from _LAYERS[type(node.op)](node, node.op)
        yield from _layer_types(node)


def verify(inputs: Sequence[Tensor], outputs: Sequence[Tensor], nodes: Sequence[Node]) -> None:
    made = set(inputs)
    for index, node in enumerate(nodes):
        for holds, fault in _node(node, made):
            if not holds:
                raise InvalidGraph(f"node {index}, {type(node.op).__name__} {node.layer}: {fault}")
        made.update(node.outputs)
    if not made.issuperset(outputs):
        raise InvalidGraph("nothing makes one of the graph's outputs")
