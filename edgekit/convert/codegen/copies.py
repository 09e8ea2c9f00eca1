"""The calls for operations that only move values, whatever their type."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.convert.codegen.scheduler import Scheduler
from edgekit.ir import ops
from edgekit.ir.ops import Node
from edgekit.ir.tensor import Tensor


def _copy(
    s: Scheduler, x: Tensor, y: Tensor, rows: int, width: int, source: tuple[int, int], target: tuple[int, int]
) -> None:
    """`source` and `target` are (start, stride), counted in values."""
    size = np.dtype(y.dtype).itemsize
    ends = (s.at(x) + source[0], source[1] * size, s.at(y) + target[0], target[1] * size)
    s.call("ek_layers.h", "ek_copy", *ends, rows, width * size)


def _clear(s: Scheduler, y: Tensor) -> None:
    s.call("ek_pipeline.h", "memset", s.at(y), y.zero, y.size * np.dtype(y.dtype).itemsize)


def _concatenate(s: Scheduler, node: Node, op: ops.Concatenate) -> None:
    y = node.output
    rows, start = math.prod(y.shape[: op.axis]), 0
    for x in node.inputs:
        _copy(s, x, y, rows, x.size // rows, (0, x.size // rows), (start, y.size // rows))
        start += x.size // rows


def _shift(s: Scheduler, node: Node, op: ops.Shift) -> None:
    (x,), y = node.inputs, node.output
    inside = [i for i in range(y.rows) if 0 <= op.start + i * op.stride < x.rows]
    if len(inside) < y.rows:
        _clear(s, y)
    if inside:
        source = ((op.start + inside[0] * op.stride) * x.width, op.stride * x.width)
        _copy(s, x, y, len(inside), y.width, source, (inside[0] * y.width, y.width))


def _pad2d(s: Scheduler, node: Node, op: ops.Pad2D) -> None:
    (x,), y = node.inputs, node.output
    _clear(s, y)
    row, padded_row = x.size // x.shape[0], y.size // y.shape[0]
    _copy(s, x, y, x.shape[0], row, (0, row), (op.before[0] * padded_row + op.before[1] * y.width, padded_row))


RULES: dict[type, Callable[[Scheduler, Node, Any], None]] = {
    ops.Concatenate: _concatenate,
    ops.Shift: _shift,
    ops.Pad2D: _pad2d,
}
