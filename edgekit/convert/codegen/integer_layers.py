"""One rule per operation in TFLite's integer form."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.convert import ir
from edgekit.convert.codegen.matrices import packed
from edgekit.convert.codegen.writer import Writer, round_up
from edgekit.convert.ir import Node, Tensor
from edgekit.errors import UnsupportedError

_GATE_SCALE = 2**-12
_PART = 256  # EK_PART
_HEADROOM = 2**20  # of ek_int8_merge


def window_fields(window: ir.Window, x: Tensor, y: Tensor) -> dict[str, int]:
    """Of an ek_window. Without a window, rows of any shape are pixels."""
    height, width = (1, x.rows) if len(x.shape) != 3 else x.shape[:2]
    out_height, out_width = (1, y.rows) if len(x.shape) != 3 or len(y.shape) != 3 else y.shape[:2]
    values = (height, width, x.width, out_height, out_width, *window.size, *window.stride, *window.before)
    names = "height width channels out_height out_width size_y size_x stride_y stride_x top left"
    return dict(zip(names.split(), values, strict=True))


def _factor(real: float) -> dict[str, int]:
    """Of an ek_factor."""
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    multiplier, exponent = (multiplier // 2, exponent + 1) if multiplier == 2**31 else (multiplier, exponent)
    if exponent > 30 or not real >= 0:
        raise UnsupportedError(f"a rescaling by {real:g} has no integer form")
    return {"multiplier": multiplier, "shift": -exponent} if exponent > -31 else {"multiplier": 0, "shift": 1}


def _scale(tensor: Tensor) -> float:
    assert tensor.scale
    return tensor.scale


def _range(y: Tensor, limits: tuple[int, int] = (-128, 127)) -> dict[str, int]:
    return {"zero": y.zero, "low": limits[0], "high": limits[1]}


def _layer(w: Writer, op: ir.IntegerConv, x: Tensor, y: Tensor, result: str) -> dict[str, Any]:
    """Of an ek_int8_layer."""
    weights = op.kernel.reshape(-1, y.width)
    factors = [_factor(_scale(x) * scale / _scale(y)) for scale in np.broadcast_to(op.scales, y.width).tolist()]
    rows = [
        f"{{{bias}, {{{f['multiplier']}, {f['shift']}}}}}" for bias, f in zip(op.bias.tolist(), factors, strict=True)
    ]
    table = w.table(f"{y.name}_weights", weights if op.kernel.ndim == 3 else packed(w, weights))
    return {
        "window": window_fields(op.window, x, y),
        "matrix": {"type": "EK_INT8", "depth": len(weights), "width": y.width, "weights": table},
        "channels": w.rows(f"{y.name}_channels", "ek_channel", rows, 12, "ek_int8.h"),
        "input_zero": x.zero,
        "range": _range(y, op.limits),
        "result": result,
        "large_sums": bool(
            (np.abs(op.bias.astype(float)) + 255 * np.abs(weights.astype(float)).sum(axis=0)).max() >= 2**30
        ),
    }


def _conv(w: Writer, node: Node, op: ir.IntegerConv, _: Any) -> None:
    (x,), y = node.inputs, node.output
    layer = w.struct("ek_int8_layer", y.name, _layer(w, op, x, y, "EK_TO_INT8_ONCE" if op.dense else "EK_TO_INT8"))
    if op.kernel.ndim == 3:
        w.line(f"ek_int8_depthwise({layer}, {w.at(x)}, {w.at(y)});", "ek_int8.h")
    elif op.dense and y.rows == 1 and x.size > 4 * _PART:
        w.line(f"ek_int8_long_dense({layer}, {w.at(x)}, {w.at(y)}, {w.scratch('int16', _PART)});", "ek_int8.h")
    else:
        patches = w.scratch("int16", min(w.tile_rows, y.rows) * round_up(op.kernel.size // y.width, 2))
        w.line(f"ek_int8_conv({layer}, {w.at(x)}, {w.at(y)}, {patches});", "ek_int8.h")


def _lstm(w: Writer, node: Node, op: ir.IntegerLstm, _: Any) -> None:
    (x,), y = node.inputs, node.output
    gates = Tensor(y.name, (4 * y.width,), _GATE_SCALE)
    fields = {
        "steps": x.rows,
        "units": y.width,
        "input": _layer(w, op.input, Tensor("", (x.width,), x.scale, x.zero), gates, "EK_TO_INT16"),
        "recurrent": _layer(w, op.recurrent, op.state, gates, "EK_TO_INT16"),
        "cell_bits": 15 + round(math.log2(op.cell_scale)),
        "clip": min(int(op.clip / op.cell_scale), 32767),
        "factor": _factor(float(np.float32(2**-30 / _scale(op.hidden)))),
        "range": _range(op.hidden),
    }
    scratch = f"{w.scratch('int16', 9 * y.width)}, {w.scratch('int16', max(x.width, y.width) + 1)}"
    w.line(
        f"ek_int8_lstm({w.struct('ek_int8_lstm_layer', y.name, fields)}, {w.at(x)}, {w.at(y)}, {scratch});",
        "ek_int8_lstm.h",
    )


def _merge(w: Writer, node: Node, op: ir.IntegerMerge, _: Any) -> None:
    (a, b), y = node.inputs, node.output
    common = 2 * max(_scale(a), _scale(b))

    def operand(x: Tensor) -> dict[str, Any]:
        strides = {"row_stride": x.width * (x.rows > 1), "stride": int(x.width > 1)}
        return strides | {"zero": x.zero, "factor": _factor(_scale(x) / common)}

    product = float(np.float32(_scale(a)) * np.float32(_scale(b)) / np.float32(_scale(y)))
    fields = {
        "sign": {"add": 1, "subtract": -1, "multiply": 0}[op.kind],
        "rows": y.rows,
        "width": y.width,
        "a": operand(a),
        "b": operand(b),
        "factor": _factor(product if op.kind == "multiply" else common / (_HEADROOM * _scale(y))),
        "range": _range(y, op.limits),
    }
    w.line(
        f"ek_int8_merge({w.struct('ek_int8_merge_layer', y.name, fields)}, {w.at(a)}, {w.at(b)}, {w.at(y)});",
        "ek_int8.h",
    )


def _mean(w: Writer, node: Node, op: ir.IntegerMean, _: Any) -> None:
    (x,), y = node.inputs, node.output
    outer, count, inner = map(math.prod, (x.shape[: op.first], x.shape[op.first : op.last + 1], x.shape[op.last + 1 :]))
    factor, extra = _factor(_scale(x) / _scale(y)), count.bit_length() - 1  # the division, as the reference folds it in
    factor = {"multiplier": (factor["multiplier"] << extra) // count, "shift": min(factor["shift"] + extra, 30)}
    channel = w.struct("ek_channel", y.name, {"bias": -x.zero * count, "factor": factor})
    limits = w.struct("ek_range", y.name, _range(y))
    w.line(f"ek_int8_mean({channel}, {limits}, {w.at(x)}, {w.at(y)}, {outer}, {count}, {inner});", "ek_int8.h")


def _softmax(w: Writer, node: Node, op: ir.IntegerSoftmax, _: Any) -> None:
    (x,), y = node.inputs, node.output
    falloff = w.table(y.name, np.rint(65535 * np.exp(-op.beta * _scale(x) * np.arange(256))).astype(np.uint16))
    w.line(f"ek_int8_softmax({falloff}, {w.at(x)}, {w.at(y)}, {y.rows}, {y.width});", "ek_int8.h")


def _lookup(w: Writer, node: Node, op: ir.Lookup, _: Any) -> None:
    (x,), y = node.inputs, node.output
    w.line(f"ek_int8_lookup({w.table(y.name, op.table)}, {w.at(x)}, {w.at(y)}, {y.size});", "ek_int8.h")


RULES: dict[type, Callable[[Writer, Node, Any, Any], None]] = {
    ir.IntegerConv: _conv,
    ir.IntegerLstm: _lstm,
    ir.IntegerMerge: _merge,
    ir.IntegerMean: _mean,
    ir.IntegerSoftmax: _softmax,
    ir.Lookup: _lookup,
}
