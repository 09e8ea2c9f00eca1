"""Fuse neighbouring nodes that one kernel can do in one pass."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from edgekit.convert.ir import Activation, Affine, Conv, Graph, Node, Op, Tensor


def _conv_affine(conv: Conv, affine: Affine) -> Op | None:
    if conv.relu:
        return None
    return replace(conv, kernel=conv.kernel * affine.scale, bias=conv.bias * affine.scale + affine.shift)


def _conv_activation(conv: Conv, activation: Activation) -> Op | None:
    return replace(conv, relu=True) if activation.kind == "relu" else None


_FUSIONS: dict[tuple[type, type], Callable[[Any, Any], Op | None]] = {
    (Conv, Affine): _conv_affine,
    (Conv, Activation): _conv_activation,
}


def fuse(graph: Graph) -> Graph:
    if graph.nodes is None:
        return graph
    readers = Counter([*graph.outputs, *(tensor for node in graph.nodes for tensor in node.inputs)])
    nodes: dict[Tensor, Node] = {}
    for node in graph.nodes:
        before = nodes.get(node.inputs[0])
        rule = _FUSIONS.get((type(before.op), type(node.op))) if before else None
        if before and rule and readers[before.output] == 1 and (fused := rule(before.op, node.op)):
            del nodes[before.output]
            node = Node(fused, before.inputs, node.output)
        nodes[node.output] = node
    return replace(graph, nodes=tuple(nodes.values()))
