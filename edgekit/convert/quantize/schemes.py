"""The ways in which a network is quantized for the native engine."""

import enum
from typing import Literal


class Scheme(enum.Enum):
    """The first four give the bits of the weights, and of the activations, which are scaled sample by sample."""

    W16A16 = "w16a16"
    W8A16 = "w8a16"
    W8A8 = "w8a8"
    W7A7 = "w7a7"  # the spare bit saves instructions on a CPU without dot products of bytes
    INTEGER = "integer"  # int8 throughout, with calibrated scales; for cores that lack an FPU or the RAM for floats

    @property
    def weight_bytes(self) -> int:
        return 2 if self is Scheme.W16A16 else 1

    @property
    def input_bits(self) -> Literal[7, 8, 16]:
        return 7 if self is Scheme.W7A7 else 8 if self is Scheme.W8A8 else 16

    @property
    def largest_weight(self) -> int:
        return 63 if self is Scheme.W7A7 else 2 ** (8 * self.weight_bytes - 1) - 1
