"""Drop the channels and units that no output depends on. That holds for every input, so it needs no data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgekit.convert.passes.channels import FIXED, Ties
from edgekit.convert.passes.constants import fold_constants
from edgekit.ir import ops
from edgekit.ir.graph import Graph
from edgekit.ir.ops import Node
from edgekit.ir.pipeline import Pipeline
from edgekit.ir.tensor import Tensor, Weights

_PER_CHANNEL = (ops.Affine, ops.Activation, ops.Merge, *ops.MOVES)
_BOUNDED = {"tanh", "softsign", "sigmoid", "hard_sigmoid", "keras2_hard_sigmoid"}


def _may_overflow(op: ops.Op) -> bool:
    """On inputs of an ordinary size."""
    if isinstance(op, ops.Recurrent):
        return not {op.activation, op.gate} <= _BOUNDED
    return isinstance(op, ops.Activation) and op.kind == "exponential"


def _is_product(op: ops.Op) -> bool:
    """Whether each of its outputs has a weight on each input channel."""
    return isinstance(op, ops.Recurrent) or (isinstance(op, ops.Conv) and not op.depthwise)


def _keeps_channels_apart(node: Node) -> bool:
    if isinstance(node.op, ops.Mean):
        return node.op.last < len(node.inputs[0].shape) - 1
    return isinstance(node.op, _PER_CHANNEL) or (isinstance(node.op, ops.Conv) and node.op.depthwise)


def _groups(graph: Graph) -> dict[Tensor, np.ndarray]:
    """Of the channels of each tensor."""
    ties = Ties()
    channels = {x: ties.new(x.width) for x in (*graph.inputs, *graph.producers)}
    for x in (*graph.inputs, *graph.outputs):
        ties.fix(channels[x])
    for node in graph.nodes:
        inputs, output = [channels[x] for x in node.inputs], channels[node.output]
        if isinstance(node.op, ops.Concatenate) and node.op.axis == len(node.output.shape) - 1:
            ties.tie(np.concatenate(inputs), output)
        elif _keeps_channels_apart(node):
            for each in inputs:
                ties.tie(each, output)
        elif not _is_product(node.op):
            ties.fix(np.concatenate([*inputs, output]))
    groups = ties.groups()
    return {x: groups[numbers] for x, numbers in channels.items()}


def _links(graph: Graph) -> Iterator[tuple[Tensor, Tensor, np.ndarray]]:
    """Of each matrix, from the last: its input, its output, and which channel of the one has a weight on the other."""
    for node in reversed(graph.nodes):
        y = node.output
        for x, weights in zip((*node.inputs, y), ops.weights_of(node.op) if _is_product(node.op) else (), strict=False):
            by_gate = weights.values.reshape(-1, x.width, weights.outputs // y.width, y.width)
            yield x, y, by_gate.any(axis=(0, 2))


def _kept(graph: Graph) -> dict[Tensor, np.ndarray]:
    """A mask for the channels of each tensor."""
    groups, links = _groups(graph), list(_links(graph))
    live = np.zeros(1 + max(each.max() for each in groups.values()), bool)
    live[FIXED], count = True, 0
    while count < live.sum():  # states and residual sums lead back to channels that were passed already
        count = live.sum()
        for x, y, linked in links:
            live[groups[x][linked[:, live[groups[y]]].any(axis=1)]] = True
    for each in groups.values():
        if not live[each].any():  # no kernel takes an empty tensor
            live[each[0]] = True
    return {x: live[each] for x, each in groups.items()}


def _narrow_weights(weights: Weights, inputs: np.ndarray | None, outputs: np.ndarray) -> Weights:
    values = weights.values if inputs is None else weights.values[..., inputs, :]
    scales = None if weights.scales is None else weights.scales[outputs]
    return replace(weights, values=np.ascontiguousarray(values[..., outputs]), scales=scales)


def _narrow_op(node: Node, kept: dict[Tensor, np.ndarray]) -> ops.Op:
    op, outputs = node.op, kept[node.output]
    if isinstance(op, ops.Conv):
        inputs = None if op.depthwise else kept[node.inputs[0]]
        return replace(op, kernel=_narrow_weights(op.kernel, inputs, outputs), bias=op.bias[outputs])
    if isinstance(op, ops.Recurrent):
        gates = np.resize(outputs, op.kernel.outputs)
        kernel = _narrow_weights(op.kernel, kept[node.inputs[0]], gates)
        return replace(
            op, kernel=kernel, recurrent=_narrow_weights(op.recurrent, outputs, gates), bias=op.bias[:, gates]
        )
    if isinstance(op, ops.Affine):
        return ops.Affine(op.scale[outputs], op.shift[outputs])
    return op


def without_dead_channels(graph: Graph) -> Graph:
    """Even a weight of zero turns an infinity into NaN, and so a refusal. A graph that may hold one stays whole."""
    if any(_may_overflow(node.op) for node in graph.nodes):
        return graph
    folded = fold_constants(graph)
    kept = _kept(folded)
    narrow = {x: replace(x, shape=(*x.shape[:-1], int(mask.sum()))) for x, mask in kept.items() if not mask.all()}
    if not narrow:
        return graph

    def narrowed(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(narrow.get(x, x) for x in tensors)

    nodes = (Node(_narrow_op(n, kept), narrowed(n.inputs), narrowed(n.outputs), n.layer) for n in folded.nodes)
    return replace(graph, nodes=tuple(nodes))


def drop_dead_channels(pipeline: Pipeline) -> Pipeline:
    return pipeline.with_networks(
        [ops.Network(without_dead_channels(op.body)) if isinstance(op, ops.Network) else op for op in pipeline.networks]
    )
