"""One rule per IR operation: the constants and the kernel call."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.convert import ir
from edgekit.convert.codegen import integer_layers
from edgekit.convert.codegen.integer_layers import window_fields
from edgekit.convert.codegen.matrices import matrix
from edgekit.convert.codegen.syntax import literal
from edgekit.convert.codegen.writer import Writer, round_up
from edgekit.convert.ir import Graph, Node, Tensor

_SHALLOW = 8  # a product with fewer inputs than this is no faster in integers
_DEEP = 24  # with fewer inputs, rounding them to bytes gains little and costs most
_BLOCK_STEPS = 32  # of a recurrent layer, whose gates are held at once
_SPARE = 16  # of ek_product's scratch
_GATES = {"sigmoid", "hard_sigmoid", "keras2_hard_sigmoid"}
_BOUNDED = {*_GATES, "tanh", "softsign"}
Precision = Callable[[int], str]  # of a matrix, by its depth


def _conv(w: Writer, node: Node, op: ir.Conv, precision_of: Precision) -> None:
    (x,), y = node.inputs, node.output
    taps, channels, outputs = op.kernel.shape
    precision = precision_of(taps * channels)
    before = op.before * channels
    after = max((y.rows - 1) * op.stride + taps - op.before - x.rows, 0) * channels
    fields = {
        "matrix": matrix(w, y.name, op.kernel.reshape(-1, outputs), op.bias, precision),
        "inputs": x.size,
        "stride": op.stride * channels,
        "before": before,
        "after": after,
        "steps": y.rows,
        "flags": "EK_THEN_RELU" if op.relu else 0,
    }
    room = before + x.size + after + _SPARE
    if precision != "float32":
        scratch = w.scratch("int16", room)
    else:
        scratch = w.scratch("float32", room) if before or after else "NULL"
    w.line(f"ek_conv({w.struct('ek_conv_layer', y.name, fields)}, {w.at(x)}, {w.at(y)}, {scratch});", "ek_product.h")


def _recurrent(w: Writer, node: Node, op: ir.Recurrent, precision_of: Precision) -> None:
    (x,), y = node.inputs, node.output
    units, padded, block = y.width, round_up(y.width, w.lanes), min(x.rows, w.tile_rows if w.compact else _BLOCK_STEPS)
    order = (0, 1, 3, 2) if op.cell == "lstm" else (0, 1, 2)

    def gates(weights: np.ndarray) -> np.ndarray:
        split = weights.reshape(len(weights), len(order), units)[:, order]
        return np.pad(split, ((0, 0), (0, 0), (0, padded - units))).reshape(len(weights), -1)

    recurrent, (bias, state_bias) = gates(op.recurrent), gates(op.bias)
    precision = precision_of(units)
    matrices = {}
    if op.cell != "lstm":
        recurrent, candidate = np.split(recurrent, [2 * padded], axis=1)
        bias[: 2 * padded] += state_bias[: 2 * padded]  # the candidate's share passes through the reset gate
        matrices["candidate"] = matrix(w, f"{y.name}_candidate", candidate, state_bias[2 * padded :], precision)
    matrices["input"] = matrix(w, f"{y.name}_input", gates(op.kernel), bias, precision_of(x.width))
    matrices["recurrent"] = matrix(w, f"{y.name}_recurrent", recurrent, None, precision)

    quick = {"sigmoid": "gate"} if precision == "float32" else {"sigmoid": "fast_gate", "tanh": "fast_tanh"}
    stride = units if len(y.shape) == 2 else 0
    bounded = op.activation in _BOUNDED and op.gate in _GATES
    fields = {
        "cell": f"EK_{op.cell.upper()}",
        "steps": x.rows,
        "block": block,
        "units": units,
        "padded": padded,
        **matrices,
        "activation": f"EK_{quick.get(op.activation, op.activation).upper()}",
        "gate": f"EK_{quick.get(op.gate, op.gate).upper()}",
        "bound": literal(bounded),
        "clip": literal(op.clip),
        "backwards": op.backwards,
        "first_output": y.size - units if op.realign else 0,
        "output_stride": -stride if op.realign else stride,
    }
    state = w.scratch("float32", (2 + block * len(order)) * padded)
    scratch = "NULL"
    if {precision, precision_of(x.width)} != {"float32"}:
        scratch = w.scratch("int16", max(block * x.width, padded) + _SPARE)
    layer = w.struct("ek_recurrent_layer", y.name, fields)
    w.line(f"ek_recurrent({layer}, {w.at(x)}, {w.at(y)}, {state}, {scratch});", "ek_recurrent.h")


def _normalize(w: Writer, node: Node, op: ir.Affine | ir.LayerNorm, _: Precision) -> None:
    (x,), y = node.inputs, node.output
    scale, shift = (w.table(f"{y.name}_{part}", getattr(op, part).astype(np.float32)) for part in ("scale", "shift"))
    call = f"ek_affine({scale}, {shift}"
    if isinstance(op, ir.LayerNorm):
        call = f"ek_layer_norm({scale}, {shift}, {literal(op.epsilon)}"
    w.line(f"{call}, {w.at(x)}, {w.at(y)}, {y.rows}, {y.width});", "ek_layers.h")


def _activation(w: Writer, node: Node, op: ir.Activation, _: Precision) -> None:
    (x,), y = node.inputs, node.output
    if op.kind == "softmax":
        w.line(f"ek_softmax({w.at(x)}, {w.at(y)}, {y.rows}, {y.width});", "ek_activation.h")
    else:
        call = f"ek_activate(EK_{op.kind.upper()}, {literal(op.alpha)}, {w.at(x)}, {w.at(y)}, {y.size});"
        w.line(call, "ek_activation.h")


def _conv2d(w: Writer, node: Node, op: ir.Conv2D, precision_of: Precision) -> None:
    (x,), y = node.inputs, node.output
    if op.kernel.ndim == 3:
        weights, bias = (
            w.table(f"{y.name}_{part}", getattr(op, part).astype(np.float32)) for part in ("kernel", "bias")
        )
        window = w.struct("ek_window", y.name, window_fields(op.window, x, y))
        w.line(f"ek_depthwise({window}, {weights}, {bias}, {w.at(x)}, {w.at(y)});", "ek_window.h")
        return
    weights2d = op.kernel.reshape(-1, y.width)
    precision, room = precision_of(len(weights2d)), w.tile_rows * len(weights2d)
    fields = {
        "window": window_fields(op.window, x, y),
        "matrix": matrix(w, y.name, weights2d, op.bias, precision),
        "flags": "EK_THEN_RELU" if op.relu else 0,
    }
    scratch = f"{w.scratch('float32', room)}, {'NULL' if precision == 'float32' else w.scratch('int16', room + _SPARE)}"
    w.line(
        f"ek_conv2d_{precision}({w.struct('ek_conv2d_layer', y.name, fields)}, {w.at(x)}, {w.at(y)}, {scratch});",
        "ek_window.h",
    )


def _pool(w: Writer, node: Node, op: ir.Pool, _: Precision) -> None:
    (x,), y = node.inputs, node.output
    head = f"{w.struct('ek_window', y.name, window_fields(op.window, x, y))}, {int(op.average)}"
    if y.scale:
        limits = w.struct("ek_range", y.name, {"zero": 0, "low": op.limits[0], "high": op.limits[1]})
        w.line(f"ek_int8_pool({head}, {limits}, {w.at(x)}, {w.at(y)});", "ek_int8.h")
    else:
        w.line(f"ek_pool({head}, {w.at(x)}, {w.at(y)});", "ek_window.h")


def _merge(w: Writer, node: Node, op: ir.Merge, _: Precision) -> None:
    (a, b), y = node.inputs, node.output
    w.line(f"ek_merge(EK_{op.kind.upper()}, {w.at(a)}, {w.at(b)}, {w.at(y)}, {y.size});", "ek_layers.h")


def _copy(
    w: Writer, x: Tensor, y: Tensor, rows: int, width: int, source: tuple[int, int], target: tuple[int, int]
) -> None:
    """`source` and `target` are (start, stride), counted in values."""
    size = np.dtype(y.dtype).itemsize
    ends = (f"{w.at(tensor)} + {start}, {stride * size}" for tensor, (start, stride) in ((x, source), (y, target)))
    w.line(f"ek_copy({', '.join(ends)}, {rows}, {width * size});", "ek_layers.h")


def _clear(w: Writer, y: Tensor) -> None:
    w.line(f"memset({w.at(y)}, {y.zero}, {y.size * np.dtype(y.dtype).itemsize});")


def _concatenate(w: Writer, node: Node, op: ir.Concatenate, _: Precision) -> None:
    y = node.output
    rows, start = math.prod(y.shape[: op.axis]), 0
    for x in node.inputs:
        _copy(w, x, y, rows, x.size // rows, (0, x.size // rows), (start, y.size // rows))
        start += x.size // rows


def _shift(w: Writer, node: Node, op: ir.Shift, _: Precision) -> None:
    (x,), y = node.inputs, node.output
    inside = [i for i in range(y.rows) if 0 <= op.start + i * op.stride < x.rows]
    if len(inside) < y.rows:
        _clear(w, y)
    if inside:
        source = ((op.start + inside[0] * op.stride) * x.width, op.stride * x.width)
        _copy(w, x, y, len(inside), y.width, source, (inside[0] * y.width, y.width))


def _pad2d(w: Writer, node: Node, op: ir.Pad2D, _: Precision) -> None:
    (x,), y = node.inputs, node.output
    _clear(w, y)
    row, padded_row = x.size // x.shape[0], y.size // y.shape[0]
    _copy(w, x, y, x.shape[0], row, (0, row), (op.before[0] * padded_row + op.before[1] * y.width, padded_row))


_RULES: dict[type, Callable[[Writer, Node, Any, Precision], None]] = {
    ir.Conv: _conv,
    ir.Recurrent: _recurrent,
    ir.Affine: _normalize,
    ir.LayerNorm: _normalize,
    ir.Activation: _activation,
    ir.Pool: _pool,
    ir.Merge: _merge,
    ir.Concatenate: _concatenate,
    ir.Shift: _shift,
    ir.Conv2D: _conv2d,
    ir.Pad2D: _pad2d,
    **integer_layers.RULES,
}
_IN_PLACE = (ir.Activation, ir.Affine, ir.LayerNorm, ir.Merge, ir.Lookup)


def _depths(op: ir.Op) -> list[int]:
    if isinstance(op, ir.Recurrent):
        return [len(op.kernel), len(op.recurrent)]
    return [math.prod(op.kernel.shape[:-1])] if isinstance(op, ir.Conv | ir.Conv2D) else []


def precisions_for(graph: Graph, precision: str) -> Precision:
    deepest = max((depth for node in graph.nodes or () for depth in _depths(node.op)), default=0)

    def precision_of(depth: int) -> str:
        if depth < min(_SHALLOW, deepest):
            return "float32"
        return "int8" if precision == "bytes" and depth < _DEEP else precision

    return precision_of


def emit_network(w: Writer, graph: Graph, precision: str) -> None:
    nodes, precision_of = graph.nodes or (), precisions_for(graph, precision)
    origin: dict[Tensor, Tensor] = {}  # behind any reshapes
    readers: Counter[Tensor] = Counter()
    for node in nodes:
        if isinstance(node.op, ir.Reshape):
            origin[node.output] = origin.get(node.inputs[0], node.inputs[0])
        else:
            readers.update(origin.get(x, x) for x in node.inputs)
    readers.update(origin.get(y, y) for y in graph.outputs)
    for node in nodes:
        op, y = node.op, node.output
        if isinstance(op, ir.Constant):
            w.constant(y, op.values)
        elif isinstance(op, ir.Reshape):
            w.alias(y, node.inputs[0])
        else:
            w.begin(f"{node.layer}: {type(op).__name__} to {y.shape}", "network")
            if isinstance(op, _IN_PLACE) and readers[origin.get(node.inputs[0], node.inputs[0])] == 1:
                w.alias(y, node.inputs[0])
            _RULES[type(op)](w, node, op, precision_of)
