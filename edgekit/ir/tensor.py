"""Values that flow through a graph, and constants that its operations hold."""

import functools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgekit.inputs.schema import Shape

DType = Literal["raw", "float32", "float64", "int8"]  # `raw` is the caller's sample, in whichever type it comes


@dataclass(frozen=True)
class Quantization:
    """A value is `scale * (stored - zero)`. What is stored saturates at `low` and `high`, which is how a ReLU fuses."""

    scale: float
    zero: int = 0
    low: int = -128
    high: int = 127

    def stored(self, values: np.ndarray) -> np.ndarray:
        """To the nearest step, with halves away from zero."""
        steps = np.nan_to_num(values / self.scale, nan=1e9, posinf=1e9, neginf=-1e9)
        return np.clip(np.trunc(steps + np.copysign(0.5, steps)) + self.zero, self.low, self.high).astype(np.int8)

    def clamped(self, low: float, high: float) -> "Quantization":
        least, most = self.stored(np.array([low, high], float)).tolist()
        return Quantization(self.scale, self.zero, least, most)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Of one sample, so without a batch axis. Two tensors are the same only if they are the same object."""

    name: str
    shape: Shape
    dtype: DType = "float32"
    quantization: Quantization | None = None  # of int8
    limits: tuple[float, ...] = ()  # where a float enters a calibrated part: a sample beyond them gets no answer

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def rows(self) -> int:
        return self.size // self.width

    @property
    def scale(self) -> float:
        return self.quantization.scale if self.quantization else 1.0

    @property
    def zero(self) -> int:
        return self.quantization.zero if self.quantization else 0


@dataclass(frozen=True, eq=False)
class Weights:
    """Floats, or integers with a scale for each output. The outputs are on the last axis."""

    values: np.ndarray
    scales: np.ndarray | None = None
    input_bits: Literal[7, 8, 16] = 16  # that float inputs are rounded to, sample by sample, to meet integer weights

    @property
    def outputs(self) -> int:
        return self.values.shape[-1]

    @property
    def depth(self) -> int:
        """How many inputs each output sums."""
        return self.values.size // self.outputs

    @functools.cached_property
    def nonzero(self) -> int:
        return int(np.count_nonzero(self.values))

    def columns(self, chosen: slice) -> "Weights":
        return Weights(self.values[..., chosen], None if self.scales is None else self.scales[chosen], self.input_bits)
