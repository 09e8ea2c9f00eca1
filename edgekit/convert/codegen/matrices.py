"""Lay weights and windows out as ek_matmul.h and ek_window.h read them."""

from dataclasses import replace

import numpy as np

from edgekit.convert.codegen.schedule import Fields, Table
from edgekit.convert.codegen.scheduler import Scheduler, round_up
from edgekit.ir.ops import Window
from edgekit.ir.tensor import Tensor, Weights

SUM_LIMIT = 2**31 - 1
_INPUT_LIMITS = {7: 64, 8: 127, 16: 127 * 256 + 127}  # the wider is two signed bytes, as Arm's dot products take it


def weight_type(weights: Weights) -> str:
    """An ek_weight_type, in lower case."""
    if weights.scales is None:
        return "float32"
    return "w8a8" if weights.input_bits < 16 else weights.values.dtype.name


def input_limit(weights: Weights) -> int:
    """The largest integer input with which no sum can overflow."""
    worst = int(np.abs(weights.values.reshape(-1, weights.outputs)).sum(axis=0, dtype=np.int64).max())
    return min(_INPUT_LIMITS[weights.input_bits], SUM_LIMIT // max(worst, 1))


def packed(s: Scheduler, weights: Weights) -> np.ndarray:
    """As ek_panel and the ek_pairs_* or ek_quads_* primitives expect them."""
    kind, values = weight_type(weights), weights.values.reshape(-1, weights.outputs)
    per_step = {"float32": 1, "w8a8": 4}.get(kind, 2)
    panel = 8 // per_step if s.microcontroller else 16
    values = values.astype(np.float32) if kind == "float32" else values
    padded = np.pad(values, ((0, -weights.depth % per_step), (0, -weights.outputs % panel)))
    panels = padded.reshape(-1, per_step, padded.shape[1] // panel, panel).transpose(2, 0, 3, 1)
    return panels.reshape(-1, 2, 2).transpose(0, 2, 1) if s.microcontroller and values.dtype == np.int8 else panels


def _crossed_sums(weights: Weights) -> np.ndarray:
    """As ek_byte_runs explains them."""
    values = weights.values.reshape(-1, weights.outputs)[: weights.depth // 16 * 16].astype(np.int32)
    quads = values.reshape(-1, 2, 4, weights.outputs)
    return (quads[:, 0] * quads[:, 1]).sum(axis=(0, 1), dtype=np.int32)


def matrix(s: Scheduler, name: str, weights: Weights, bias: np.ndarray | None, padded: bool = False) -> Fields:
    """Of an ek_matrix on float rows."""
    width = weights.outputs

    def per_output(part: str, values: np.ndarray, dtype: str = "float32") -> Table:
        return Table(f"{name}_{part}", np.pad(values, (0, round_up(width, s.lanes) - width)).astype(dtype))

    fields: Fields = {"type": f"EK_{weight_type(weights).upper()}", "depth": weights.depth, "width": width}
    if weights.scales is not None:
        fields |= {"scale": per_output("scale", weights.scales), "limit": float(input_limit(weights))}
    if weights.input_bits == 7:
        fields["narrow"] = True
    if weights.input_bits == 7 and s.on_arm and not padded:
        fields["crossed"] = per_output("crossed", _crossed_sums(weights), "int32")
    fields["weights"] = Table(f"{name}_weights", packed(s, weights))
    return fields if bias is None else fields | {"bias": per_output("bias", bias)}


def gates_in_order(values: np.ndarray, order: tuple[int, ...], padded: int) -> np.ndarray:
    """The last axis holds gates side by side. Each is widened to `padded`."""
    gates = values.reshape(*values.shape[:-1], len(order), -1)[..., order, :]
    widths = [(0, 0)] * (gates.ndim - 1) + [(0, padded - gates.shape[-1])]
    return np.pad(gates, widths).reshape(*values.shape[:-1], -1)


def weights_in_order(weights: Weights, order: tuple[int, ...], padded: int) -> Weights:
    scales = None if weights.scales is None else gates_in_order(weights.scales, order, padded)
    return replace(weights, values=gates_in_order(weights.values, order, padded), scales=scales)


def window_fields(window: Window | None, x: Tensor, y: Tensor) -> Fields:
    """Of an ek_window. Without a window, rows of any shape are pixels."""
    window = window or Window()
    height, width = x.shape[:2] if len(x.shape) == 3 else (1, x.rows)
    out_height, out_width = y.shape[:2] if len(x.shape) == len(y.shape) == 3 else (1, y.rows)
    values = (height, width, x.width, out_height, out_width, *window.size, *window.stride, *window.before)
    names = "height width channels out_height out_width size_y size_x stride_y stride_x top left"
    return dict(zip(names.split(), values, strict=True))


def output_steps(y: Tensor, realign: bool) -> Fields:
    """Where a recurrent layer writes its first step, and how far each next one moves."""
    stride = y.width if len(y.shape) == 2 else 0
    return {"first_output": y.size - y.width if realign else 0, "output_stride": -stride if realign else stride}
