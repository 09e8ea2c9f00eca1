"""Make a network int8 throughout. A layer that has no int8 kernel, or is asked to, keeps float activations."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from edgekit.convert.codegen.integer_layers import MOST_UNITS, RULES, STATE
from edgekit.convert.quantize import gptq
from edgekit.convert.quantize.activity import Patches
from edgekit.convert.quantize.dynamic import dynamic, with_rounded
from edgekit.convert.quantize.schemes import Scheme
from edgekit.errors import UnsupportedError
from edgekit.ir import ops
from edgekit.ir.graph import Builder, Graph
from edgekit.ir.ops import Node, Op
from edgekit.ir.tensor import Quantization, Tensor, Weights

Ranges = Mapping[Tensor, tuple[float, ...]]  # the lowest and the highest value
_CLAMPS = {"relu": (0, np.inf), "relu6": (0, 6)}
_MOST_BIAS = 2**29  # in the units of a sum
_MOST_NORMALIZED = 8192  # channels; ek_int8_layer_norm holds the root of their number in 7 bits


def sharing_groups(graph: Graph) -> dict[Tensor, set[Tensor]]:
    """For each tensor, those that must have its scale because values move between them unchanged."""
    groups = {tensor: {tensor} for tensor in (*graph.inputs, *graph.producers)}
    for node in graph.nodes:
        if isinstance(node.op, ops.MOVES):
            group = set().union(*(groups[tensor] for tensor in (*node.inputs, node.output)))
            groups |= dict.fromkeys(group, group)
    return groups


def fused_clamps(graph: Graph) -> dict[Node, Node]:
    """The ReLU behind a node, where that becomes the saturation of its output."""
    clamping = (node for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Merge | ops.Affine | ops.LayerNorm))
    readers = {node: graph.only_reader(node.output) for node in clamping}
    return {
        node: reader
        for node, reader in readers.items()
        if reader and isinstance(reader.op, ops.Activation) and reader.op.kind in _CLAMPS
    }


def quantizations(graph: Graph, ranges: Ranges) -> dict[Tensor, Quantization]:
    """Ranges hold zero, which padding needs exactly."""
    found, softmaxes = {}, {node.output for node in graph.nodes if isinstance(node.op, ops.Softmax)}
    for tensor, group in sharing_groups(graph).items():
        if group <= ranges.keys():
            low, high = min(ranges[x][0] for x in group), max(ranges[x][1] for x in group)
            scale = float(np.float32((high - low) / 255)) or 1.0
            are_shares = group & softmaxes and 0 <= low <= high <= 1
            found[tensor] = ops.SOFTMAX_OUTPUT if are_shares else Quantization(scale, round(-128 - low / scale))
    return found


def _has_kernel(op: Op, y: Tensor, quantization: Quantization) -> bool:
    if isinstance(op, ops.Recurrent):
        return (op.activation, op.gate, op.clip) == ("tanh", "sigmoid", 0) and y.width <= MOST_UNITS
    if isinstance(op, ops.Merge):
        return op.kind not in ("maximum", "minimum")
    if isinstance(op, ops.LayerNorm):
        return y.width <= _MOST_NORMALIZED
    if isinstance(op, ops.Softmax):
        return quantization == ops.SOFTMAX_OUTPUT
    return type(op) in RULES or isinstance(op, ops.MOVES)


def _with_int8_weights(op: Op, x: Tensor, patches: Patches) -> Op:
    def rounding(weights: Weights, bias: np.ndarray | None) -> tuple[Weights, np.ndarray | None]:
        # The scale of a dead channel's tiny weights must still hold its bias.
        if bias is None and isinstance(op, ops.Recurrent):
            least = np.abs(op.bias[1]) / STATE.scale / _MOST_BIAS
        else:
            least = np.abs(np.asarray(bias)) / x.scale / _MOST_BIAS
        scales = np.maximum(gptq.int8_scales(weights.values), least)
        steps, bias = gptq.round_kernel(weights.values, scales, 127, bias, patches.get(weights))
        return Weights(steps.astype(np.int8), scales), bias

    return with_rounded(op, rounding)


class _Rewriter:
    """Holds each tensor of the float graph in the types that have been asked for."""

    def __init__(self, chosen: Mapping[Tensor, Quantization], limits: Ranges) -> None:
        self.builder, self.chosen, self.limits = Builder(), chosen, limits
        self.versions: dict[Tensor, list[Tensor]] = {}

    def typed(self, tensor: Tensor, integer: bool) -> Tensor:
        if not integer:
            return replace(tensor)
        return replace(tensor, dtype="int8", quantization=self.chosen[tensor], limits=self.limits[tensor])

    def read(self, tensor: Tensor, integer: bool) -> Tensor:
        versions = self.versions[tensor]
        if found := next((x for x in versions if bool(x.quantization) == integer), None):
            return found
        versions.append(self.builder.add(ops.Cast(), versions[:1], self.typed(tensor, integer)))
        return versions[-1]

    def add_float(self, node: Node) -> None:
        inputs = [self.read(x, integer=False) for x in node.inputs]
        self.versions[node.output] = [self.builder.add(node.op, inputs, node.output)]

    def add_integer(self, node: Node, clamp: Node | None, patches: Patches) -> None:
        inputs, result = [self.read(x, integer=True) for x in node.inputs], (clamp or node).output
        quantization = self.chosen[result]
        if clamp and isinstance(clamp.op, ops.Activation):
            quantization = quantization.clamped(*_CLAMPS[clamp.op.kind])
        if isinstance(node.op, ops.Conv) and node.op.relu:
            quantization = quantization.clamped(*_CLAMPS["relu"])
        output = replace(result, dtype="int8", quantization=quantization)
        self.versions[result] = [self.builder.add(_with_int8_weights(node.op, inputs[0], patches), inputs, output)]


def _in_int8(graph: Graph, chosen: Mapping[Tensor, Quantization], floats: Collection[Tensor]) -> set[Node]:
    clamps, usable = fused_clamps(graph), chosen.keys() - set(floats)
    results = {node: clamps.get(node, node).output for node in graph.nodes}
    nodes = {
        node
        for node, y in results.items()
        if usable.issuperset([*node.inputs, y]) and _has_kernel(node.op, y, chosen[y])
    }
    return nodes | {clamp for node, clamp in clamps.items() if node in nodes}


def integer(graph: Graph, ranges: Ranges, limits: Ranges, patches: Patches, floats: Collection[Tensor] = ()) -> Graph:
    """Layers that read or write one of the `floats` become w8a16.

    Inputs, and floats on their way to int8, do not saturate: they get the whole of their `limits`, and beyond those
    the sample gets no answer.
    """
    in_int8 = _in_int8(graph, quantizations(graph, ranges), floats)
    entries = [*graph.inputs, *(node.output for node in graph.nodes if node not in in_int8)]
    chosen = quantizations(graph, {**ranges, **{x: limits[x] for x in entries if x in limits}})
    in_int8, clamps = _in_int8(graph, chosen, floats), fused_clamps(graph)
    rewriter = _Rewriter(chosen, limits)
    for x in graph.inputs:
        is_int8 = all(node in in_int8 for node in graph.nodes if x in node.inputs)
        rewriter.versions[x] = [replace(rewriter.typed(x, is_int8), limits=limits[x])]
        rewriter.builder.inputs += rewriter.versions[x]
    for node in (node for node in graph.nodes if node.output not in rewriter.versions):  # or it was fused
        rewriter.builder.layer = node.layer
        if node in in_int8:
            rewriter.add_integer(node, clamps.get(node), patches)
        else:
            rewriter.add_float(node)
    result = rewriter.builder.graph([rewriter.versions[y][0] for y in graph.outputs])
    if not any(node.output.quantization for node in result.nodes):
        raise UnsupportedError("no layer can be int8")
    return dynamic(result, Scheme.W8A16, patches)
