"""Spell values and users' names in C."""

import re
from importlib import resources
from typing import Any

import jinja2
import numpy as np

C_TYPES = {
    "float32": "float",
    "float64": "double",
    **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32")},
}
_LINE, _STRING_LINE = 112, 1000
_SPELLED = np.array([bytes([byte]) if bytes([byte]).isalnum() else b"\\%03o" % byte for byte in range(256)])


def comment(text: str) -> str:
    """Text that cannot end a comment, continue a line or form a trigraph."""
    return re.sub(r"[^\w ,.:;()+=<>'\[\]-]", "_", text, flags=re.ASCII)


def identifier(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text, flags=re.ASCII).strip("_")[:40].lower()


def literals(values: np.ndarray) -> list[str]:
    """The shortest text that reads back as exactly each value."""
    flat = np.ravel(values)
    if flat.dtype.kind != "f":
        return list(map(str, flat.tolist()))
    special = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}
    suffix = "f" if flat.dtype == np.float32 else ""
    return [special.get(text) or text + suffix for text in flat.astype(str).tolist()]


def literal(value: float) -> str:
    return literals(np.array(value, np.float32))[0]


def wrapped(items: list[str]) -> str:
    """The lines of an array's initializer."""
    per_line = max(1, _LINE // (2 + max(map(len, items[:1000]))))
    return ",\n".join("    " + ", ".join(items[i : i + per_line]) for i in range(0, len(items), per_line))


def string_of(values: np.ndarray) -> str:
    """The bytes of an array as a string literal of many lines. Every target is little-endian, as NumPy is here."""
    content = values.reshape(-1).view(np.uint8)
    lines = (_SPELLED[content[i : i + _STRING_LINE]].tobytes() for i in range(0, len(content), _STRING_LINE))
    return "\n".join('"' + line.translate(None, b"\0").decode() + '"' for line in lines)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("edgekit.convert.codegen"), trim_blocks=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters.update(comment=comment, literal=literal)


def render(template: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.j2").render(values)


def macros(template: str) -> Any:
    return _TEMPLATES.get_template(f"{template}.j2").module


def kernel_headers(sources: list[str]) -> dict[str, str]:
    """The kernel headers that `sources` include, directly or not."""
    found: dict[str, str] = {}
    pending = list(sources)
    while pending:
        for name in re.findall(r'#include "(ek_\w+\.h)"', pending.pop()):
            if name not in found:
                found[name] = (resources.files("edgekit.convert.codegen") / "kernels" / name).read_text("utf-8")
                pending.append(found[name])
    return found
