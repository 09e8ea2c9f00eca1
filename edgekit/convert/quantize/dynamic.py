"""Round a network's weights to integers. Its activations stay float, and are scaled anew for each sample."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgekit.convert.codegen.matrices import SUM_LIMIT
from edgekit.convert.quantize import gptq
from edgekit.convert.quantize.activity import Patches
from edgekit.convert.quantize.schemes import Scheme
from edgekit.ir import ops
from edgekit.ir.graph import Graph
from edgekit.ir.ops import Node, Op
from edgekit.ir.tensor import Weights

_SHALLOW = 8  # a product with fewer inputs than this is no faster in integers
_DEEP = 24  # with fewer inputs, rounding them to 8 bits gains little and costs most
_SLIGHT = 0.01  # a share of all multiply-adds

Rounding = Callable[[Weights, np.ndarray | None], tuple[Weights, np.ndarray | None]]  # of a kernel and its bias


def schemes_by_matrix(graph: Graph, scheme: Scheme | None, on_arm: bool) -> dict[Weights, Scheme | None]:
    """None is float32. A dense head has no other rows that average its rounding out, so where it is a slight share of
    the work its inputs keep 16 bits."""
    matrices = [weights for node in graph.nodes for weights in ops.weights_of(node.op)]
    shallow = min(_SHALLOW, max((weights.depth for weights in matrices), default=0))
    dense = (node.op.kernel for node in graph.nodes if isinstance(node.op, ops.Conv) and node.output.rows == 1)
    slight = _SLIGHT * graph.multiply_adds
    heads = {weights for weights in dense if weights.values.size < slight}

    def scheme_of(weights: Weights) -> Scheme | None:
        if weights.depth < shallow or weights.values.ndim == 3:  # the depthwise kernel takes floats
            return None
        if not scheme or scheme.input_bits == 16:
            return scheme
        if weights.depth < _DEEP:
            return None if on_arm else Scheme.W8A16  # Arm is no faster in 16 bits than in float
        return Scheme.W8A16 if weights in heads else scheme

    return {weights: scheme_of(weights) for weights in matrices}


def rounded(
    weights: Weights, bias: np.ndarray | None, scheme: Scheme, seen: np.ndarray | None = None
) -> tuple[Weights, np.ndarray | None]:
    """int16 weights share the 31 bits of a sum equally with the inputs, which leaves each about 12."""
    peaks, dtype = gptq.peaks_of(weights.values), np.dtype(f"i{scheme.weight_bytes}")
    totals = np.abs(weights.values.reshape(-1, weights.outputs)).sum(axis=0)
    spread = max((totals / np.where(peaks > 0, peaks, 1)).max(), 1)
    levels = min(scheme.largest_weight, int(math.sqrt(SUM_LIMIT / spread)))
    steps, bias = gptq.round_kernel(weights.values, peaks / levels, levels, bias, seen)
    return Weights(steps.astype(dtype), peaks / levels, scheme.input_bits), bias


def with_rounded(op: Op, rounding: Rounding) -> Op:
    """A recurrent kernel's errors do not go into a bias, which would also act on the first step's empty state."""
    if isinstance(op, ops.Conv):
        kernel, bias = rounding(op.kernel, op.bias)
        return replace(op, kernel=kernel, bias=np.asarray(bias))
    if isinstance(op, ops.Recurrent):
        (kernel, bias), (recurrent, _) = rounding(op.kernel, op.bias[0]), rounding(op.recurrent, None)
        return replace(op, kernel=kernel, recurrent=recurrent, bias=np.stack([np.asarray(bias), op.bias[1]]))
    return op


def dynamic(graph: Graph, scheme: Scheme, patches: Patches, on_arm: bool = False) -> Graph:
    """Kernels that have `patches` get GPTQ rounding. Those that are integers already stay as they are."""
    schemes = schemes_by_matrix(graph, scheme, on_arm)

    def rounding(weights: Weights, bias: np.ndarray | None) -> tuple[Weights, np.ndarray | None]:
        chosen = schemes[weights] if weights.scales is None else None
        return rounded(weights, bias, chosen, patches.get(weights)) if chosen else (weights, bias)

    def quantized(node: Node) -> Op:
        return with_rounded(node.op, rounding)

    return graph.with_ops(quantized)
