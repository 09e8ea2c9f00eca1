"""How fast each kind of core runs each kind of work.

The AVX2 rates are fitted to timings on a Zen 3 and the AVX-512 ones to a Zen 5. Those of 64-bit Arm are fitted to the
modelled cycles of the Raspberry Pi benchmarks, and 32-bit Arm is taken to be a Cortex-A72.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgekit.convert.quantize.schemes import Scheme
from edgekit.convert.workspace import host_levels
from edgekit.device_profiles.devices import levels_for
from edgekit.formats.bundle import Device

_WITH_DOT_PRODUCT = re.compile(r"(?i)a(5[15]|7[5-9]|7\d\d)|apple|neoverse")
_IN_ORDER = re.compile(r"(?i)a[35][35]\b")


@dataclass(frozen=True)
class Rates:
    """Multiply-adds a cycle, by the type of the weights."""

    peak: float  # of float32
    tiles: dict[Scheme | None, float]  # native, where rows share the weights
    rows: dict[Scheme | None, float]  # native, one row at a time
    litert: dict[str, float]
    value: float  # cycles for one activation, or one value that another layer writes
    rescaling: float = 0  # cycles for each output of an integer product, where the rates leave it out
    is_arm: bool = False

    @property
    def lanes(self) -> int:
        """Outputs are computed in whole vectors."""
        return 4 if self.is_arm else 16

    @property
    def byte_schemes(self) -> list[Scheme]:
        """Those with rounded inputs of a byte or less that this core gains from."""
        return [scheme for scheme in self.rows if scheme and scheme.input_bits < 16]


def _by_scheme(*rates: float) -> dict[Scheme | None, float]:
    return dict(zip((None, Scheme.W16A16, Scheme.W8A16, Scheme.W8A8, Scheme.W7A7), rates, strict=False))


def _rates(peak: float, tiles: Sequence[float], rows: Sequence[float], litert: Sequence[float], value: float) -> Rates:
    by_precision = dict(zip(("float32", "dynamic", "int8"), litert, strict=True))
    return Rates(peak, _by_scheme(*tiles), _by_scheme(*rows), by_precision, value)


def _arm(rates: Rates, rescaling: float) -> Rates:
    return replace(rates, rescaling=rescaling, is_arm=True)


_RATES = {
    "avx512": _rates(32, (30, 56, 56, 100), (24, 56, 48, 96), (30, 80, 100), 0.5),
    "avx2": _rates(16, (15, 23, 23, 19, 38), (12, 32, 24, 24, 34), (14, 16, 13), 1.2),
    "cortex-a76": _arm(_rates(8, (7.4, 3.9, 10, 29), (6.5, 3.9, 8.5, 28), (6, 16, 16), 2.2), 0.9),
    "cortex-a72": _arm(_rates(4, (3.9, 4, 4, 7.8, 11.5), (3.5, 4, 4, 7.8, 10), (3.4, 5, 5), 3.5), 1),
    "cortex-a53": _arm(_rates(4, (3.9, 3.3, 2.9, 5.1, 5.8), (3.4, 2.8, 2.1, 5.1, 5.8), (3, 3.4, 3.4), 3.8), 1),
    "32-bit neon": _arm(_rates(4, (3.8, 3.9, 3.9, 7), (3, 3.2, 3, 6), (3.4, 5, 5), 4), 1),
    "plain": _rates(2, (1.5, 1, 1, 1), (1.2, 1, 1, 1), (3, 3, 3), 8),
}


def rates_of(device: Device) -> Rates:
    """A profile names its core. The host has no clock in its profile, and is told by what it can run."""
    levels = levels_for(device) if device.mhz else host_levels()
    best = levels[0]
    if best.platform.endswith("x86_64"):
        return _RATES.get("avx2" if device.mhz else best.name, _RATES["plain"])
    if best.platform.endswith("-arm"):
        return _RATES["32-bit neon" if best.name == "neon" else "plain"]
    has_dot_product = _WITH_DOT_PRODUCT.search(device.core) if device.mhz else best.name == "dotprod"
    if has_dot_product or best.platform.startswith("darwin"):
        return _RATES["cortex-a76"]
    return _RATES["cortex-a53" if _IN_ORDER.search(device.core) else "cortex-a72"]
