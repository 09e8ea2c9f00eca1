"""One rule per IR operation: the constants and the kernel call."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.convert import ir
from edgekit.convert.emit.matrices import PANEL, matrix
from edgekit.convert.emit.syntax import literal
from edgekit.convert.emit.writer import Writer, round_up
from edgekit.convert.ir import Graph, Node, Tensor

_SHALLOW = 8  # a product with fewer inputs than this is no faster in integers
_BLOCK_STEPS = 32  # of a recurrent layer, whose gates are held at once
_BOUNDED = {"tanh", "sigmoid", "hard_sigmoid", "softsign"}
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
    room = before + x.size + after + PANEL
    if precision != "float32":
        scratch = w.scratch("int16", "rounded", room)
    else:
        scratch = w.at(Tensor(f"{y.name}_padded", (room,))) if before or after else "NULL"
    w.line(f"ek_conv({w.struct('ek_conv_layer', y.name, fields)}, {w.at(x)}, {w.at(y)}, {scratch});", "ek_matmul.h")


def _recurrent(w: Writer, node: Node, op: ir.Recurrent, precision_of: Precision) -> None:
    (x,), y = node.inputs, node.output
    units, padded, block = y.width, round_up(y.width, PANEL), min(x.rows, _BLOCK_STEPS)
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
    bounded = op.activation in _BOUNDED and op.gate in ("sigmoid", "hard_sigmoid")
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
        "backwards": op.backwards,
        "first_output": y.size - units if op.realign else 0,
        "output_stride": -stride if op.realign else stride,
    }
    state = w.at(Tensor(f"{y.name}_state", (2 + block * len(order), padded)))
    scratch = "NULL"
    if {precision, precision_of(x.width)} != {"float32"}:
        scratch = w.scratch("int16", "rounded", max(block * x.width, padded) + PANEL)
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


def _pool(w: Writer, node: Node, op: ir.Pool, _: Precision) -> None:
    (x,), y = node.inputs, node.output
    layer = w.struct("ek_pool_layer", y.name, {"inputs": x.rows, "outputs": y.rows, "width": x.width} | vars(op))
    w.line(f"ek_pool({layer}, {w.at(x)}, {w.at(y)});", "ek_layers.h")


def _merge(w: Writer, node: Node, op: ir.Merge, _: Precision) -> None:
    (a, b), y = node.inputs, node.output
    w.line(f"ek_merge(EK_{op.kind.upper()}, {w.at(a)}, {w.at(b)}, {w.at(y)}, {y.size});", "ek_layers.h")


def _concatenate(w: Writer, node: Node, op: ir.Concatenate, _: Precision) -> None:
    y = node.output
    rows, start = math.prod(y.shape[: op.axis]), 0
    for x in node.inputs:
        width = x.size // rows
        w.line(f"ek_copy({w.at(x)}, {width}, {w.at(y)} + {start}, {y.size // rows}, {rows}, {width});", "ek_layers.h")
        start += width


def _shift(w: Writer, node: Node, op: ir.Shift, _: Precision) -> None:
    (x,), y = node.inputs, node.output
    inside = [i for i in range(y.rows) if 0 <= op.start + i * op.stride < x.rows]
    if len(inside) < y.rows:
        w.line(f"memset({w.at(y)}, 0, {y.size} * sizeof(float));")
    if inside:
        source = f"{w.at(x)} + {(op.start + inside[0] * op.stride) * x.width}, {op.stride * x.width}"
        target = f"{w.at(y)} + {inside[0] * y.width}, {y.width}"
        w.line(f"ek_copy({source}, {target}, {len(inside)}, {y.width});", "ek_layers.h")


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
    ir.Reshape: lambda w, node, op, _: w.alias(node.output, node.inputs[0]),
}


def _depths(op: ir.Op) -> list[int]:
    if isinstance(op, ir.Recurrent):
        return [len(op.kernel), len(op.recurrent)]
    return [math.prod(op.kernel.shape[:2])] if isinstance(op, ir.Conv) else []


def emit_network(w: Writer, graph: Graph, precision: str) -> None:
    nodes = graph.nodes or ()
    shallow = min(_SHALLOW, max((depth for node in nodes for depth in _depths(node.op)), default=0))
    for node in nodes:
        w.begin(f"{node.output.name}: {type(node.op).__name__} to {node.output.shape}")
        _RULES[type(node.op)](w, node, node.op, lambda depth: precision if depth >= shallow else "float32")
