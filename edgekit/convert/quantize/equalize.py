"""Scale channels so that each fills its tensor's int8 range, and undo that in the next layer."""

from dataclasses import replace

import numpy as np

from edgekit.convert.quantize.activity import Patches
from edgekit.convert.quantize.ranges import Spread, input_gains
from edgekit.ir import ops
from edgekit.ir.graph import Builder, Graph
from edgekit.ir.ops import Node
from edgekit.ir.tensor import Tensor, Weights


def _passes_scale(node: Node) -> bool:
    if isinstance(node.op, ops.Activation):
        return node.op.kind in ("relu", "relu6", "leaky_relu")
    if isinstance(node.op, ops.Mean):
        return node.op.last < len(node.inputs[0].shape) - 1
    return isinstance(node.op, ops.Pad2D | ops.Shift | ops.Pool | ops.Reshape)


def _next_conv(graph: Graph, tensor: Tensor) -> Node | None:
    """The only reader of these channels, if nothing on the way minds their scale."""
    reader = graph.only_reader(tensor)
    while reader and _passes_scale(reader) and reader.output.width == tensor.width:
        reader = graph.only_reader(reader.output)
    return reader if reader and isinstance(reader.op, ops.Conv) else None


def equalize(graph: Graph, spreads: dict[Tensor, Spread]) -> Graph:
    convs = {node: node.op for node in graph.nodes if isinstance(node.op, ops.Conv)}
    for node in convs:
        if node.output in spreads and (after := _next_conv(graph, node.output)):
            reader = graph.only_reader(node.output)
            activated = reader.output if reader and isinstance(reader.op, ops.Activation) else node.output
            first, second, gains = convs[node], convs[after], spreads[activated].gains()
            convs[node] = replace(first, kernel=Weights(first.kernel.values * gains), bias=first.bias * gains)
            undone = second.kernel.values / (gains if second.depthwise else gains[:, None])
            convs[after] = replace(second, kernel=Weights(undone))
    return graph.with_ops(lambda node: convs.get(node, node.op))


def balance(graph: Graph, patches: Patches) -> tuple[Graph, Patches]:
    """Dense layers get their `input_gains` as a node of its own. Also returns what the new kernels see."""
    builder, patches = Builder(graph.inputs), dict(patches)
    for node in graph.nodes:
        op, inputs = node.op, node.inputs
        builder.name, builder.layer = node.output.name, node.layer
        is_dense = isinstance(op, ops.Conv) and not op.window and op.kernel in patches
        if isinstance(op, ops.Conv) and is_dense and (gains := input_gains(op.kernel.values[0, 0])) is not None:
            gains = gains / gains.max()  # so that no value grows, and none can overflow
            kernel = Weights(op.kernel.values / gains[:, None])
            patches[kernel] = patches[op.kernel] * gains
            op, inputs = replace(op, kernel=kernel), (builder.add(ops.Affine(gains, np.zeros_like(gains)), inputs),)
        builder.add(op, inputs, node.output)
    return builder.graph(graph.outputs), patches
