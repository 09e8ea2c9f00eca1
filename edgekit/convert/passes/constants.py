"""Move channels that have the same value for every input into the biases of the layers that read them.

Their weights become zero, which leaves it to `dead_channels` to remove them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.ir import activations, ops
from edgekit.ir.graph import Graph
from edgekit.ir.ops import Node
from edgekit.ir.tensor import Tensor, Weights

Values = np.ndarray  # the real value of each channel of a tensor, or NaN where that is not one constant
_LEAST_FACTOR = 2.0**-31  # TFLite rounds a smaller rescaling to zero
_MERGES = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def _unknown(y: Tensor) -> Values:
    return np.full(y.width, np.nan)


def _only_zeros(values: Values) -> Values:
    """Beside zero padding, no other value is the same everywhere."""
    return np.where(values == 0, 0.0, np.nan)


def _reshaped(values: Values, y: Tensor) -> Values:
    rows = np.resize(values, math.lcm(len(values), y.width)).reshape(-1, y.width)
    return np.where((rows == rows[0]).all(axis=0), rows[0], np.nan)


def _rounded(values: Values, y: Tensor, doubt: np.ndarray | float = 0.0) -> Values:
    """As `y` stores them. Integer kernels are off by up to `doubt`, so a value that near to a tie is unknown."""
    if not y.quantization:
        return values
    low, high = (y.quantization.stored(values + sign * doubt).astype(float) for sign in (-1, 1))
    return np.where((low == high) & ~np.isnan(values), (low - y.zero) * y.scale, np.nan)


def _reads_padding(node: Node, window: ops.Window) -> bool:
    given, made = (x.shape[:2] if len(x.shape) == 3 else (1, x.rows) for x in (*node.inputs, node.output))
    ends = (np.array(made) - 1) * window.stride + window.size
    return any(window.before) or bool((ends > given).any())


def _without(weights: Weights, values: Values, depthwise: bool = False) -> tuple[Weights, np.ndarray]:
    """The weights less those on constant inputs, and what those added to each output."""
    constant, by_input = ~np.isnan(values), np.nan_to_num(values)
    if not depthwise:
        constant, by_input = constant[:, None], by_input[:, None]
    added = (weights.values * by_input).reshape(-1, weights.outputs).sum(axis=0)
    rest = replace(weights, values=weights.values * ~constant)
    return rest, added if weights.scales is None else added * weights.scales


def _folded(node: Node, values: Values) -> ops.Op:
    op = node.op
    if np.isnan(values).all():
        return op
    if isinstance(op, ops.Conv):
        padded = op.window and _reads_padding(node, op.window)
        kernel, added = _without(op.kernel, _only_zeros(values) if padded else values, op.depthwise)
        return replace(op, kernel=kernel, bias=op.bias + added)
    if isinstance(op, ops.Recurrent):
        kernel, added = _without(op.kernel, values)
        return replace(op, kernel=kernel, bias=np.stack([op.bias[0] + added, op.bias[1]]))
    return op


def _conv(node: Node, op: ops.Conv, _: Values) -> Values:
    (x,), y = node.inputs, node.output
    values = np.where(op.kernel.values.reshape(-1, y.width).any(axis=0), np.nan, op.bias)
    values = np.maximum(values, 0) if op.relu else values
    if not y.quantization or op.kernel.scales is None:
        return values
    unit = x.scale * op.kernel.scales  # of the integer sum
    share = np.where(unit / y.scale < _LEAST_FACTOR, 1.0, 1e-6)  # the factor has the digits of a float32
    return _rounded(values, y, unit + share * np.abs(values))


def _recurrent(node: Node, op: ops.Recurrent, _: Values) -> Values:
    """A state starts at zero, and stays there if its candidate is always zero."""
    y = node.output
    if y.quantization or activations.FUNCTIONS[op.activation](np.zeros(1), 0.0).any():
        return _unknown(y)
    candidates = np.concatenate([op.kernel.values, op.recurrent.values, op.bias])[:, 2 * y.width : 3 * y.width]
    return np.where(candidates.any(axis=0), np.nan, 0.0)


def _activation(node: Node, op: ops.Activation, values: Values) -> Values:
    return _rounded(_reshaped(activations.FUNCTIONS[op.kind](values, op.alpha), node.output), node.output)


def _affine(node: Node, op: ops.Affine, values: Values) -> Values:
    y = node.output
    return _unknown(y) if y.quantization else np.where(op.scale == 0, 0, _reshaped(values, y) * op.scale) + op.shift


def _mean(node: Node, op: ops.Mean, values: Values) -> Values:
    (x,), y = node.inputs, node.output
    if op.last == len(x.shape) - 1:
        return _unknown(y)
    return _rounded(values, y, x.scale * y.size / x.size + 1e-6 * np.abs(values))


def _merge(node: Node, op: ops.Merge, *inputs: Values) -> Values:
    y = node.output
    return _unknown(y) if y.quantization else _MERGES[op.kind](*(_reshaped(values, y) for values in inputs))


def _concatenate(node: Node, op: ops.Concatenate, *inputs: Values) -> Values:
    y = node.output
    return np.concatenate(inputs) if op.axis == len(y.shape) - 1 else _reshaped(np.concatenate(inputs), y)


def _shift(node: Node, op: ops.Shift, values: Values) -> Values:
    last = op.start + (node.output.rows - 1) * op.stride
    inside = all(0 <= step < node.inputs[0].rows for step in (op.start, last))
    return values if inside else _only_zeros(values)


_RULES: dict[type, Callable[..., Values]] = {
    ops.Conv: _conv,
    ops.Recurrent: _recurrent,
    ops.Activation: _activation,
    ops.Affine: _affine,
    ops.Mean: _mean,
    ops.Merge: _merge,
    ops.Concatenate: _concatenate,
    ops.Shift: _shift,
    ops.Pad2D: lambda node, op, values: _only_zeros(values),
    ops.Pool: lambda node, op, values: _rounded(values, node.output),  # padding takes no part in it
    ops.Reshape: lambda node, op, values: _reshaped(values, node.output),
}


def fold_constants(graph: Graph) -> Graph:
    known = {x: _unknown(x) for x in graph.inputs}

    def folded(node: Node) -> ops.Op:
        inputs = [known[x] for x in node.inputs]
        op: Any = _folded(node, inputs[0]) if inputs else node.op
        with np.errstate(all="ignore"):
            values = _RULES[type(op)](node, op, *inputs) if type(op) in _RULES else _unknown(node.output)
            known[node.output] = np.where(np.isfinite(values.astype(np.float32)), values, np.nan)
        if isinstance(op, ops.Recurrent):  # it reads its own output
            return replace(op, recurrent=_without(op.recurrent, known[node.output])[0])
        return op

    return graph.with_ops(folded)
