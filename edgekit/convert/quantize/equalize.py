"""Scale channels so that each fills its tensor's int8 range, and undo that in the next layer."""

from dataclasses import replace

from edgekit.convert.quantize.ranges import Spread
from edgekit.ir import ops
from edgekit.ir.graph import Graph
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
