"""The ways in which a network is quantized for the native engine."""

import enum


class Scheme(enum.Enum):
    """The first three give the bits of the weights, and of the activations, which are scaled sample by sample."""

    W16A16 = "w16a16"
    W8A16 = "w8a16"
    W8A8 = "w8a8"
    INTEGER = "integer"  # int8 throughout, with calibrated scales; for cores that lack an FPU or the RAM for floats

    @property
    def weight_bytes(self) -> int:
        return 2 if self is Scheme.W16A16 else 1
