"""Quantize and pack a weight matrix as ek_matmul.h reads it."""

from typing import Any

import numpy as np

from edgekit.convert.codegen.syntax import literal
from edgekit.convert.codegen.writer import Writer, round_up

_SUM_LIMIT = 2**31 - 1
_INPUT_LIMIT = 127 * 256 + 127  # two signed bytes, as Arm's dot products take it


def quantize(weights: np.ndarray, precision: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Integers with a scale per output, and the largest input with which no sum can overflow.

    int16 weights share the 31 bits of a sum equally with the inputs, which leaves each about 12.
    """
    peak = np.abs(weights).max(axis=0)
    unit = weights / np.where(peak > 0, peak, 1)
    spread = max(np.abs(unit).sum(axis=0).max(), 1)
    dtype, limit = ("int8", 127) if precision == "bytes" else (precision, _INPUT_LIMIT)
    levels = min(np.iinfo(dtype).max, int(np.sqrt(_SUM_LIMIT / spread)))
    integers = np.rint(unit * levels).astype(dtype)
    worst = int(np.abs(integers.astype(np.int64)).sum(axis=0).max())
    return integers, peak / levels, min(limit, _SUM_LIMIT // max(worst, 1))


def packed(w: Writer, weights: np.ndarray, quads: bool = False) -> np.ndarray:
    """As ek_panel and the ek_pairs_* or ek_quads_* primitives expect them."""
    depth, width = weights.shape
    per_step = 1 if weights.dtype == np.float32 else 4 if quads else 2
    panel = 8 // per_step if w.compact else 16
    padded = np.pad(weights, ((0, -depth % per_step), (0, -width % panel)))
    panels = padded.reshape(-1, per_step, padded.shape[1] // panel, panel).transpose(2, 0, 3, 1)
    return panels.reshape(-1, 2, 2).transpose(0, 2, 1) if w.compact and weights.dtype == np.int8 else panels


def matrix(w: Writer, name: str, weights: np.ndarray, bias: np.ndarray | None, precision: str) -> dict[str, Any]:
    """The fields of an ek_matrix."""
    depth, width = weights.shape

    def per_output(part: str, values: np.ndarray) -> str:
        return w.table(f"{name}_{part}", np.pad(values, (0, round_up(width, w.lanes) - width)).astype(np.float32))

    fields: dict[str, Any] = {
        "type": f"EK_{precision.upper()}".replace("BYTES", "W8A8"),
        "depth": depth,
        "width": width,
    }
    if precision == "float32":
        stored = weights.astype(np.float32)
    else:
        stored, scale, limit = quantize(weights, precision)
        fields |= {"scale": per_output("scale", scale), "limit": literal(limit)}
    fields["weights"] = w.table(f"{name}_weights", packed(w, stored, precision == "bytes"))
    return fields if bias is None else fields | {"bias": per_output("bias", bias)}
