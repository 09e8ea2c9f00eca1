"""The kernel call for each operation on float32 tensors. Its weights may be integers."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.convert.codegen import matrices
from edgekit.convert.codegen.matrices import matrix, weight_type, window_fields
from edgekit.convert.codegen.schedule import Fields, Pointer, Struct, Table
from edgekit.convert.codegen.scheduler import Scheduler, round_up
from edgekit.ir import ops
from edgekit.ir.ops import Node
from edgekit.ir.tensor import Tensor, Weights

_BLOCK_STEPS = 32  # of a recurrent layer, whose gates are held at once
_BLOCK_VALUES = 4096  # of an image that one product takes
_WORTH_SHARING = 1024  # weights of a dense layer, among the samples of a batch
_SPARE = 16  # of ek_product's scratch
_GATES = {"sigmoid", "hard_sigmoid", "keras2_hard_sigmoid"}
_BOUNDED = {*_GATES, "tanh", "softsign"}


def _table(y: Tensor, part: str, values: np.ndarray) -> Table:
    return Table(f"{y.name}_{part}", values.astype(np.float32))


def _rounding_room(s: Scheduler, weights: Weights, count: int, rows: int) -> Pointer | None:
    """What ek_product needs for `count` values in `rows` rows."""
    if weights.scales is None:
        return None
    return s.scratch("int16", count + _SPARE + (2 * rows if weights.input_bits == 7 else 0))


def _flags(s: Scheduler, y: Tensor, op: ops.Conv) -> str | int:
    return "EK_THEN_RELU6" if y in s.ends_in_relu6 else "EK_THEN_RELU" if op.relu else 0


def _conv_over_rows(s: Scheduler, x: Tensor, y: Tensor, op: ops.Conv) -> None:
    """A window over a sequence is one stretch of memory, so nothing needs to be gathered."""
    window = op.window or ops.Window()
    taps, stride, before = window.size[1], window.stride[1], window.before[1]
    after = max((y.rows - 1) * stride + taps - before - x.rows, 0)
    fields: Fields = {
        "matrix": matrix(s, y.name, op.kernel, op.bias, padded=bool(before or after)),
        "inputs": x.size,
        "stride": stride * x.width,
        "before": before * x.width,
        "after": after * x.width,
        "steps": y.rows,
        "flags": _flags(s, y, op),
    }
    count = (before + x.rows + after) * x.width
    scratch = _rounding_room(s, op.kernel, count, y.rows)
    if scratch is None and (before or after):
        scratch = s.scratch("float32", count + _SPARE)
    s.call("ek_product.h", "ek_conv", Struct("ek_conv_layer", y.name, fields), s.at(x), s.at(y), scratch)
    if y.rows == 1 and count == x.size == op.kernel.depth and op.kernel.values.size >= _WORTH_SHARING:
        s.offer_together("ek_dense_together")


def _block_of_pixels(y: Tensor, depth: int) -> int:
    """Whole tiles whose inputs fit the first cache. A divisor of all pixels saves the code for a shorter block."""
    most = int(np.clip(_BLOCK_VALUES // depth // 4, 4, 16)) * 4
    return y.rows if y.rows <= most else next((n for n in range(most, most // 2, -4) if y.rows % n == 0), most)


def _conv_over_pixels(s: Scheduler, x: Tensor, y: Tensor, op: ops.Conv) -> None:
    depth, flags, weights = op.kernel.depth, _flags(s, y, op), matrix(s, y.name, op.kernel, op.bias)
    block = s.tile_rows if s.microcontroller else _block_of_pixels(y, depth)
    scratch = _rounding_room(s, op.kernel, block * depth, block)
    if op.window == ops.Window() and not s.microcontroller:
        product, is_clamped = Struct("ek_matrix", y.name, weights), x in s.ends_in_relu6
        s.call("ek_image.h", "ek_pointwise", product, y.rows, block, is_clamped, flags, s.at(x), s.at(y), scratch)
        return
    fields: Fields = {"window": window_fields(op.window, x, y), "matrix": weights, "flags": flags}
    layer = Struct("ek_conv2d_layer", y.name, fields)
    if s.microcontroller:
        patches = s.scratch("float32", block * depth)
        s.call("ek_window.h", f"ek_conv2d_{weight_type(op.kernel)}", layer, s.at(x), s.at(y), patches, scratch)
    else:
        patches = s.scratch("float32", block * depth + s.lanes)
        s.call("ek_image.h", "ek_windowed", layer, block, s.at(x), s.at(y), patches, scratch)


def _depthwise(s: Scheduler, x: Tensor, y: Tensor, op: ops.Conv) -> None:
    window = Struct("ek_window", y.name, window_fields(op.window, x, y))
    weights, bias = _table(y, "kernel", op.kernel.values), _table(y, "bias", op.bias)
    if s.microcontroller:
        s.call("ek_window.h", "ek_depthwise", window, weights, bias, s.at(x), s.at(y))
    else:
        s.call("ek_image.h", "ek_depthwise_strips", window, weights, bias, _flags(s, y, op), s.at(x), s.at(y))


def _conv(s: Scheduler, node: Node, op: ops.Conv) -> None:
    (x,), y = node.inputs, node.output
    if op.depthwise:
        _depthwise(s, x, y, op)
    elif op.window and len(x.shape) == 3:
        _conv_over_pixels(s, x, y, op)
    else:
        _conv_over_rows(s, x, y, op)


def _is_bounded(op: ops.Recurrent) -> bool:
    return op.activation in _BOUNDED and op.gate in _GATES


def _from_state(s: Scheduler, name: str, op: ops.Recurrent, weights: Weights, bias: np.ndarray | None) -> Fields:
    if weights.scales is not None and _is_bounded(op):
        weights = replace(weights, scales=weights.scales / matrices.input_limit(weights))
    return matrix(s, name, weights, bias)


def _recurrent_matrices(s: Scheduler, name: str, op: ops.Recurrent, padded: int) -> Fields:
    order = (0, 1, 3, 2) if op.cell == "lstm" else (0, 1, 2)
    kernel, recurrent = (matrices.weights_in_order(weights, order, padded) for weights in (op.kernel, op.recurrent))
    bias, state_bias = matrices.gates_in_order(op.bias, order, padded)
    fields: Fields = {}
    if op.cell != "lstm":
        gates, candidate = slice(2 * padded), slice(2 * padded, None)
        bias[gates] += state_bias[gates]  # the candidate's share passes through the reset gate
        fields["candidate"] = _from_state(
            s, f"{name}_candidate", op, recurrent.columns(candidate), state_bias[candidate]
        )
        recurrent = recurrent.columns(gates)
    fields["input"] = matrix(s, f"{name}_input", kernel, bias)
    fields["recurrent"] = _from_state(s, f"{name}_recurrent", op, recurrent, None)
    return fields


def _recurrent(s: Scheduler, node: Node, op: ops.Recurrent) -> None:
    (x,), y = node.inputs, node.output
    padded, block = round_up(y.width, s.gate_lanes), min(x.rows, s.tile_rows if s.microcontroller else _BLOCK_STEPS)
    accuracy = "" if op.recurrent.scales is None else "fast_" if op.recurrent.input_bits == 16 else "rough_"
    quick = {"sigmoid": f"{accuracy}gate", "tanh": f"{accuracy}tanh"}
    fields: Fields = {
        "cell": f"EK_{op.cell.upper()}",
        "steps": x.rows,
        "block": block,
        "units": y.width,
        "padded": padded,
        **_recurrent_matrices(s, y.name, op, padded),
        "activation": f"EK_{quick.get(op.activation, op.activation).upper()}",
        "gate": f"EK_{quick.get(op.gate, op.gate).upper()}",
        "bounded": _is_bounded(op),
        "clip": float(op.clip),
        "backwards": op.backwards,
        **matrices.output_steps(y, op.realign),
    }
    state, scratch = s.scratch("float32", (2 + block * op.kernel.outputs // y.width) * padded), None
    if op.kernel.scales is not None or op.recurrent.scales is not None:
        scratch = s.scratch("int16", max(block * x.width, padded) + _SPARE)
    layer = Struct("ek_recurrent_layer", y.name, fields)
    s.call("ek_recurrent.h", "ek_recurrent", layer, s.at(x), s.at(y), state, scratch)
    if op.recurrent.scales is None or _is_bounded(op):
        s.offer_together("ek_recurrent_together")


def _affine(s: Scheduler, node: Node, op: ops.Affine) -> None:
    (x,), y = node.inputs, node.output
    joined = math.gcd(y.rows, s.lanes) if y.width < s.lanes else 1  # narrow rows, such as pixels, fill vectors together
    scale, shift = _table(y, "scale", np.tile(op.scale, joined)), _table(y, "shift", np.tile(op.shift, joined))
    s.call("ek_layers.h", "ek_affine", scale, shift, s.at(x), s.at(y), y.rows // joined, y.width * joined)


def _layer_norm(s: Scheduler, node: Node, op: ops.LayerNorm) -> None:
    (x,), y = node.inputs, node.output
    scale, shift = _table(y, "scale", op.scale), _table(y, "shift", op.shift)
    s.call("ek_layers.h", "ek_layer_norm", scale, shift, float(op.epsilon), s.at(x), s.at(y), y.rows, y.width)


def _activation(s: Scheduler, node: Node, op: ops.Activation) -> None:
    (x,), y = node.inputs, node.output
    s.call("ek_activation.h", "ek_activate", f"EK_{op.kind.upper()}", float(op.alpha), s.at(x), s.at(y), y.size)


def _softmax(s: Scheduler, node: Node, op: ops.Softmax) -> None:
    (x,), y = node.inputs, node.output
    s.call("ek_activation.h", "ek_softmax", s.at(x), s.at(y), y.rows, y.width)


def _pool(s: Scheduler, node: Node, op: ops.Pool) -> None:
    (x,), y = node.inputs, node.output
    window = Struct("ek_window", y.name, window_fields(op.window, x, y))
    s.call("ek_window.h", "ek_pool", window, op.average, s.at(x), s.at(y))


def _mean(s: Scheduler, node: Node, op: ops.Mean) -> None:
    """An average pool over an image whose columns are the axes."""
    (x,), y = node.inputs, node.output
    outer, count = math.prod(x.shape[: op.first]), x.size // y.size
    image, pooled = (Tensor("", (outer, columns, y.size // outer)) for columns in (count, 1))
    window = Struct("ek_window", y.name, window_fields(ops.Window((1, count)), image, pooled))
    s.call("ek_window.h", "ek_pool", window, True, s.at(x), s.at(y))


def _merge(s: Scheduler, node: Node, op: ops.Merge) -> None:
    (a, b), y = node.inputs, node.output
    s.call("ek_layers.h", "ek_merge", f"EK_{op.kind.upper()}", s.at(a), s.at(b), s.at(y), y.size)


def _dequantize(s: Scheduler, node: Node, op: ops.Cast) -> None:
    (x,), y = node.inputs, node.output
    s.call("ek_pipeline.h", "ek_dequantize", s.at(x), x.scale, x.zero, s.at(y), y.size)


RULES: dict[type, Callable[[Scheduler, Node, Any], None]] = {
    ops.Conv: _conv,
    ops.Recurrent: _recurrent,
    ops.Affine: _affine,
    ops.LayerNorm: _layer_norm,
    ops.Activation: _activation,
    ops.Softmax: _softmax,
    ops.Pool: _pool,
    ops.Mean: _mean,
    ops.Merge: _merge,
    ops.Cast: _dequantize,
}
