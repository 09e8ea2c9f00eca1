"""The kernel call for each operation that gives int8. Scales become fixed-point factors here."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.convert.codegen.matrices import output_steps, packed, window_fields
from edgekit.convert.codegen.schedule import Fields, Record, Struct, Table
from edgekit.convert.codegen.scheduler import Scheduler, round_up
from edgekit.errors import UnsupportedError
from edgekit.ir import activations, ops
from edgekit.ir.ops import Node
from edgekit.ir.tensor import Quantization, Tensor, Weights

STATE = Quantization(2**-14)  # of ek_int8_recurrent, in 16 bits
MOST_UNITS = 512  # with more, the sums of such a state could overflow
_GATES = Quantization(2**-11, 0, -32768, 32767)
_TFLITE_GATES = Quantization(2**-12, 0, -32768, 32767)
_SIGMOID_AT = np.arange(193) / 16  # EK_SIGMOID_STEPS
_PART = 256  # EK_PART
_HEADROOM = 2**20  # of ek_int8_merge
_CHANNEL = Record("ek_channel", "ek_int8.h", "{%d, {%d, %d}}")


def _fixed_point(real: float) -> tuple[int, int]:
    """The multiplier and the shift of an ek_factor."""
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = multiplier // 2, exponent + 1
    if exponent > 30 or not real >= 0:
        raise UnsupportedError(f"a rescaling by {real:g} has no integer form")
    return (multiplier, -exponent) if exponent > -31 else (0, 1)


def _factor(real: float) -> Fields:
    return dict(zip(("multiplier", "shift"), _fixed_point(real), strict=True))


def _range(y: Quantization | None) -> Fields:
    assert y
    return {"zero": y.zero, "low": y.low, "high": y.high}


def _product(
    s: Scheduler, name: str, kernel: Weights, bias: np.ndarray, x: Quantization | None, y: Quantization | None
) -> Fields:
    """Of an ek_int8_layer, but for its window and its kind of result."""
    assert x and y and kernel.scales is not None
    with np.errstate(all="ignore"):
        stored_bias = np.nan_to_num(np.rint(bias / (x.scale * kernel.scales))).clip(-(2**31), 2**31 - 1)
    factors = [_fixed_point(x.scale * scale / y.scale) for scale in kernel.scales.tolist()]
    reach = np.abs(stored_bias) + 255 * np.abs(kernel.values.reshape(-1, kernel.outputs).astype(int)).sum(axis=0)
    weights = Table(f"{name}_weights", kernel.values if kernel.values.ndim == 3 else packed(s, kernel))
    return {
        "matrix": {"type": "EK_INT8", "depth": kernel.depth, "width": kernel.outputs, "weights": weights},
        "channels": Table(f"{name}_channels", np.c_[stored_bias, factors].astype(np.int32), record=_CHANNEL),
        "input_zero": x.zero,
        "range": _range(y),
        "large_sums": bool(reach.max() >= 2**30),
    }


def _conv(s: Scheduler, node: Node, op: ops.Conv) -> None:
    (x,), y = node.inputs, node.output
    fields: Fields = {
        "window": window_fields(op.window, x, y),
        **_product(s, y.name, op.kernel, op.bias, x.quantization, y.quantization),
        "result": "EK_TO_INT8" if op.window else "EK_TO_INT8_ONCE",  # as TFLite rounds
    }
    layer = Struct("ek_int8_layer", y.name, fields)
    if op.depthwise:
        s.call("ek_int8.h", "ek_int8_depthwise", layer, s.at(x), s.at(y))
    elif not op.window and y.rows == 1 and x.size > 4 * _PART:
        s.call("ek_int8.h", "ek_int8_long_dense", layer, s.at(x), s.at(y), s.scratch("int16", _PART))
    else:
        patches = s.scratch("int16", min(s.tile_rows, y.rows) * round_up(op.kernel.depth, 2))
        s.call("ek_int8.h", "ek_int8_conv", layer, s.at(x), s.at(y), patches)


def _to_gates(
    s: Scheduler, name: str, kernel: Weights, bias: np.ndarray, x: Quantization | None, gates: Quantization
) -> Fields:
    window = window_fields(None, Tensor("", (kernel.depth,)), Tensor("", (kernel.outputs,)))
    return {"window": window, **_product(s, name, kernel, bias, x, gates), "result": "EK_TO_INT16"}


def _tflite_lstm(s: Scheduler, x: Tensor, y: Tensor, op: ops.Recurrent, inner: ops.TfliteLstm) -> None:
    fields: Fields = {
        "steps": x.rows,
        "units": y.width,
        "input": _to_gates(s, y.name, op.kernel, op.bias[0], x.quantization, _TFLITE_GATES),
        "recurrent": _to_gates(s, y.name, op.recurrent, op.bias[1], inner.state, _TFLITE_GATES),
        "cell_bits": 15 + round(math.log2(inner.cell_scale)),
        "clip": min(int(op.clip / inner.cell_scale), 32767),
        "factor": _factor(float(np.float32(2**-30 / inner.hidden.scale))),
        "range": _range(inner.hidden),
    }
    state, patch = s.scratch("int16", 9 * y.width), s.scratch("int16", max(x.width, y.width) + 1)
    layer = Struct("ek_int8_lstm_layer", y.name, fields)
    s.call("ek_int8_lstm.h", "ek_int8_lstm", layer, s.at(x), s.at(y), state, patch)


def _recurrent(s: Scheduler, node: Node, op: ops.Recurrent) -> None:
    (x,), y = node.inputs, node.output
    if op.tflite:
        _tflite_lstm(s, x, y, op, op.tflite)
        return

    def from_state(part: str, chosen: slice) -> Fields:
        return _to_gates(s, f"{y.name}_{part}", op.recurrent.columns(chosen), op.bias[1, chosen], STATE, _GATES)

    sigmoid = np.rint(activations.FUNCTIONS["sigmoid"](_SIGMOID_AT, 0) / STATE.scale).astype(np.int16)
    resets_first = op.cell == "gru_reset_before"
    fields: Fields = {
        "steps": x.rows,
        "units": y.width,
        "input": _to_gates(s, f"{y.name}_input", op.kernel, op.bias[0], x.quantization, _GATES),
        "recurrent": from_state("recurrent", slice(2 * y.width if resets_first else None)),
        "sigmoid": Table("sigmoid", sigmoid),
        "backwards": op.backwards,
        **output_steps(y, op.realign),
        "factor": _factor(STATE.scale / y.scale),
        "range": _range(y.quantization),
    }
    if resets_first:
        fields["candidate"] = Struct("ek_int8_layer", y.name, from_state("candidate", slice(2 * y.width, None)))
    state = s.scratch("int16", round_up(y.width, 2) + 2 * op.kernel.outputs)
    row, layer = s.scratch("int16", max(x.width, y.width) + 1), Struct("ek_int8_recurrent_layer", y.name, fields)
    cell = s.scratch("int32", y.width) if op.cell == "lstm" else None
    s.call("ek_int8_recurrent.h", "ek_int8_recurrent", layer, s.at(x), s.at(y), state, row, cell)


def _line(y: Tensor, gains: np.ndarray, offsets: np.ndarray, reach: float) -> Struct:
    """For `gains * n + offsets` in steps of `y`, with as many bits as any n up to `reach` leaves."""
    bits = min(29 - math.ceil(math.log2((np.abs(gains) * reach + np.abs(offsets)).max() + 1)), 24)
    if bits < 1:
        raise UnsupportedError(f"the scale of {y.name!r} has no integer form")
    pairs = np.rint(np.column_stack([gains, offsets + 0.5]) * 2**bits).astype(np.int32)
    fields: Fields = {"pairs": Table(f"{y.name}_line", pairs), "bits": bits, "range": _range(y.quantization)}
    return Struct("ek_int8_line", y.name, fields)


def _affine(s: Scheduler, node: Node, op: ops.Affine) -> None:
    (x,), y = node.inputs, node.output
    gains = op.scale * x.scale / y.scale
    line = _line(y, gains, op.shift / y.scale - gains * x.zero, 128)
    s.call("ek_int8_norm.h", "ek_int8_affine", line, s.at(x), s.at(y), y.rows, y.width)


def _layer_norm(s: Scheduler, node: Node, op: ops.LayerNorm) -> None:
    (x,), y = node.inputs, node.output
    line = _line(y, op.scale / 256 / y.scale, op.shift / y.scale, 256 * math.sqrt(y.width))
    epsilon = int(np.clip(round(op.epsilon / x.scale**2 * 2**14), 1, 2**30))
    s.call("ek_int8_norm.h", "ek_int8_layer_norm", line, epsilon, s.at(x), s.at(y), y.rows, y.width)


def _merge(s: Scheduler, node: Node, op: ops.Merge) -> None:
    (a, b), y = node.inputs, node.output
    common = 2 * max(a.scale, b.scale)

    def operand(x: Tensor) -> Fields:
        row_stride = x.width if x.rows > 1 else 0
        return {"row_stride": row_stride, "stride": x.width > 1, "zero": x.zero, "factor": _factor(x.scale / common)}

    product = float(np.float32(a.scale) * np.float32(b.scale) / np.float32(y.scale))
    fields: Fields = {
        "sign": {"add": 1, "subtract": -1, "multiply": 0}[op.kind],
        "rows": y.rows,
        "width": y.width,
        "a": operand(a),
        "b": operand(b),
        "factor": _factor(product if op.kind == "multiply" else common / (_HEADROOM * y.scale)),
        "range": _range(y.quantization),
    }
    s.call("ek_int8.h", "ek_int8_merge", Struct("ek_int8_merge_layer", y.name, fields), s.at(a), s.at(b), s.at(y))


def _pool(s: Scheduler, node: Node, op: ops.Pool) -> None:
    (x,), y = node.inputs, node.output
    window = Struct("ek_window", y.name, window_fields(op.window, x, y))
    limits = Struct("ek_range", y.name, _range(y.quantization) | {"zero": 0})  # the input has the same one
    s.call("ek_int8.h", "ek_int8_pool", window, op.average, limits, s.at(x), s.at(y))


def _mean(s: Scheduler, node: Node, op: ops.Mean) -> None:
    (x,), y = node.inputs, node.output
    outer, count = math.prod(x.shape[: op.first]), x.size // y.size
    multiplier, shift = _fixed_point(x.scale / y.scale)
    extra = count.bit_length() - 1  # the division, as the reference folds it in
    factor: Fields = {"multiplier": (multiplier << extra) // count, "shift": min(shift + extra, 30)}
    channel = Struct("ek_channel", y.name, {"bias": -x.zero * count, "factor": factor})
    limits = Struct("ek_range", y.name, _range(y.quantization))
    s.call("ek_int8.h", "ek_int8_mean", channel, limits, s.at(x), s.at(y), outer, count, y.size // outer)


def _softmax(s: Scheduler, node: Node, op: ops.Softmax) -> None:
    (x,), y = node.inputs, node.output
    falloff = Table(y.name, np.rint(65535 * np.exp(-op.beta * x.scale * np.arange(256))).astype(np.uint16))
    s.call("ek_int8.h", "ek_int8_softmax", falloff, s.at(x), s.at(y), y.rows, y.width)


def _activation(s: Scheduler, node: Node, op: ops.Activation) -> None:
    (x,), y = node.inputs, node.output
    assert y.quantization
    with np.errstate(all="ignore"):
        table = y.quantization.stored(
            activations.FUNCTIONS[op.kind]((np.arange(-128, 128) - x.zero) * x.scale, op.alpha)
        )
    s.call("ek_int8.h", "ek_int8_lookup", Table(y.name, table), s.at(x), s.at(y), y.size)


def _quantize(s: Scheduler, node: Node, op: ops.Cast) -> None:
    (x,), y = node.inputs, node.output
    s.call("ek_pipeline.h", "ek_quantize_all", s.at(x), 1 / y.scale, y.zero, s.at(y), y.size)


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
    ops.Cast: _quantize,
}
