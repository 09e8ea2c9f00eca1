"""Fuse neighbouring nodes that one kernel can do in one pass."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from edgekit.convert.ir import Activation, Affine, Conv, Conv2D, Graph, IntegerConv, Node, Op, Pad2D, Tensor


def _conv_affine(conv: Conv | Conv2D, affine: Affine) -> Op | None:
    if conv.relu:
        return None
    return replace(conv, kernel=conv.kernel * affine.scale, bias=conv.bias * affine.scale + affine.shift)


def _conv_activation(conv: Conv | Conv2D, activation: Activation) -> Op | None:
    depthwise = isinstance(conv, Conv2D) and conv.kernel.ndim == 3
    return replace(conv, relu=True) if activation.kind == "relu" and not depthwise else None


def _pad_conv(pad: Pad2D, conv: Conv2D | IntegerConv) -> Op | None:
    """Only where every window still touches the input."""
    if any(conv.window.before) or any(n >= size for n, size in zip(pad.most, conv.window.size, strict=True)):
        return None
    return replace(conv, window=replace(conv.window, before=pad.before))


_FUSIONS: dict[tuple[type, type], Callable[[Any, Any], Op | None]] = {
    **{(conv, Affine): _conv_affine for conv in (Conv, Conv2D)},
    **{(conv, Activation): _conv_activation for conv in (Conv, Conv2D)},
    **{(Pad2D, conv): _pad_conv for conv in (Conv2D, IntegerConv)},
}


def fuse(graph: Graph) -> Graph:
    if graph.nodes is None:
        return graph
    readers = Counter([*graph.outputs, *(tensor for node in graph.nodes for tensor in node.inputs)])
    nodes: dict[Tensor, Node] = {}
    for node in graph.nodes:
        before = nodes.get(node.inputs[0]) if node.inputs else None
        rule = _FUSIONS.get((type(before.op), type(node.op))) if before else None
        if before and rule and readers[before.output] == 1 and (fused := rule(before.op, node.op)):
            del nodes[before.output]
            node = Node(fused, before.inputs, node.output, node.layer if isinstance(before.op, Pad2D) else before.layer)
        nodes[node.output] = node
    return replace(graph, nodes=tuple(nodes.values()))
