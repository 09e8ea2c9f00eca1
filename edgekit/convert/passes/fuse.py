"""Fuse neighbouring nodes that one kernel can do in one pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from edgekit.ir.graph import Graph
from edgekit.ir.ops import Activation, Affine, Conv, Network, Node, Op, Pad2D
from edgekit.ir.pipeline import Pipeline
from edgekit.ir.tensor import Tensor, Weights


def _conv_affine(conv: Conv, affine: Affine) -> Op | None:
    if conv.relu or conv.kernel.scales is not None:
        return None
    kernel = Weights(conv.kernel.values * affine.scale)
    return replace(conv, kernel=kernel, bias=conv.bias * affine.scale + affine.shift)


def _conv_activation(conv: Conv, activation: Activation) -> Op | None:
    fits = activation.kind == "relu" and not conv.depthwise and conv.kernel.scales is None
    return replace(conv, relu=True) if fits else None


def _pad_conv(pad: Pad2D, conv: Conv) -> Op | None:
    """Only where every window still touches the input."""
    window = conv.window
    if not window or any(window.before) or any(n >= size for n, size in zip(pad.most, window.size, strict=True)):
        return None
    return replace(conv, window=replace(window, before=pad.before))


_FUSIONS: dict[tuple[type, type], Callable[[Any, Any], Op | None]] = {
    (Conv, Affine): _conv_affine,
    (Conv, Activation): _conv_activation,
    (Pad2D, Conv): _pad_conv,
}


def fuse(graph: Graph) -> Graph:
    nodes: dict[Tensor, Node] = {}
    for node in graph.nodes:
        before = nodes.get(node.inputs[0]) if node.inputs else None
        rule = _FUSIONS.get((type(before.op), type(node.op))) if before else None
        if before and rule and graph.reads[before.output] == 1 and (fused := rule(before.op, node.op)):
            del nodes[before.output]
            node = Node(
                fused, before.inputs, node.outputs, node.layer if isinstance(before.op, Pad2D) else before.layer
            )
        nodes[node.output] = node
    return replace(graph, nodes=tuple(nodes.values()))


def fuse_networks(pipeline: Pipeline) -> Pipeline:
    return pipeline.with_networks(
        [Network(fuse(op.body)) if isinstance(op, Network) else op for op in pipeline.networks]
    )
