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


def wrapped(items: list[str], per_line: int) -> str:
    return ",\n".join("    " + ", ".join(items[i : i + per_line]) for i in range(0, len(items), per_line))


def initializer(fields: dict[str, Any], indent: str = "") -> str:
    """A struct's designated initializer; a dict among the values is a nested struct."""
    inner = indent + "    "
    lines = (
        f"{inner}.{name} = {initializer(v, inner) if isinstance(v, dict) else int(v) if isinstance(v, bool) else v},\n"
        for name, v in fields.items()
    )
    return "{\n" + "".join(lines) + indent + "}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("edgekit.convert.codegen"), trim_blocks=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters.update(comment=comment, literal=literal)


def render(template: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.j2").render(values)


def kernel_headers(sources: list[str]) -> dict[str, str]:
    """The kernel headers that `sources` include, directly or not."""
    found: dict[str, str] = {}
    pending = list(sources)
    while pending:
        for name in re.findall(r'^#include "(ek_\w+\.h)"', pending.pop(), re.MULTILINE):
            if name not in found:
                found[name] = (resources.files("edgekit.convert.codegen") / "kernels" / name).read_text("utf-8")
                pending.append(found[name])
    return found
