"""Quantize and pack a weight matrix as ek_matmul.h reads it."""

from typing import Any

import numpy as np

from edgekit.convert.emit.syntax import literal
from edgekit.convert.emit.writer import Writer, round_up

PANEL = 16  # EK_PANEL
_SUM_LIMIT = 2**31 - 1


def quantize(weights: np.ndarray, precision: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Integers with a scale per output, and the largest input with which no sum can overflow.

    int16 weights share the 31 bits of a sum equally with the inputs, which leaves each about 12.
    """
    peak = np.abs(weights).max(axis=0)
    unit = weights / np.where(peak > 0, peak, 1)
    spread = max(np.abs(unit).sum(axis=0).max(), 1)
    levels = min(np.iinfo(precision).max, int(np.sqrt(_SUM_LIMIT / spread)))
    integers = np.rint(unit * levels).astype(precision)
    worst = int(np.abs(integers.astype(np.int64)).sum(axis=0).max())
    return integers, peak / levels, min(32767, _SUM_LIMIT // max(worst, 1))


def _panels(weights: np.ndarray, per_step: int) -> np.ndarray:
    depth, width = weights.shape
    padded = np.pad(weights, ((0, -depth % per_step), (0, -width % PANEL)))
    return padded.reshape(-1, per_step, padded.shape[1] // PANEL, PANEL).transpose(2, 0, 3, 1)


def matrix(w: Writer, name: str, weights: np.ndarray, bias: np.ndarray | None, precision: str) -> dict[str, Any]:
    """The fields of an ek_matrix."""
    depth, width = weights.shape

    def per_output(part: str, values: np.ndarray) -> str:
        return w.table(f"{name}_{part}", np.pad(values, (0, round_up(width, PANEL) - width)).astype(np.float32))

    fields: dict[str, Any] = {"type": f"EK_{precision.upper()}", "depth": depth, "width": width}
    if precision == "float32":
        packed = _panels(weights.astype(np.float32), 1)
    else:
        integers, scale, limit = quantize(weights, precision)
        packed = _panels(integers, 2)
        fields |= {"scale": per_output("scale", scale), "limit": literal(limit)}
    fields["weights"] = w.table(f"{name}_weights", packed)
    return fields if bias is None else fields | {"bias": per_output("bias", bias)}
