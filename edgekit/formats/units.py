"""Read amounts such as 2ms and 256KB."""

import re
from collections.abc import Mapping

from edgekit.errors import EdgekitError, listing

_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "\u03bcs": 1.0, "ms": 1e3, "s": 1e6}
# Data sheets count memory in powers of two.
_BYTES = {"": 1, "b": 1} | {f"{p}{s}": 1024**n for n, p in enumerate("kmg", 1) for s in ("", "b", "ib")}


def _amount(text: str, units: Mapping[str, float], example: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(\D*)", text.strip().casefold())
    if not found or found[2] not in units:
        raise EdgekitError(f"{text!r} is not an amount such as {example}; the units are {listing(filter(None, units))}")
    return float(found[1]) * units[found[2]]


def microseconds(text: str) -> float:
    return _amount(text, _MICROSECONDS, "2ms")


def byte_count(text: str | int) -> int:
    return int(_amount(str(text), _BYTES, "256KB"))
