"""Package a bundle's C for a board, and check it on an emulated core. No model code is generated here."""

import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jinja2

from edgekit import __version__
from edgekit.device_profiles.devices import is_microcontroller
from edgekit.errors import EdgekitError
from edgekit.firmware_export import emulated, micro
from edgekit.formats import migrations
from edgekit.formats.bundle import ANY_NAME, BUNDLE, EXPORT_C, EXPORT_TFLM, Manifest
from edgekit.formats.folder import Folder, Format
from edgekit.toolchain.compiler import write_files

# For each format, the files beside the model's sources, with their templates.
_LAYOUTS = {
    "c": {"CMakeLists.txt": "CMakeLists.txt", "zephyr/module.yml": "module.yml", "example/main.c": "main.c"},
    "arduino": {"library.properties": "library.properties", "examples/{0}_example/{0}_example.ino": "sketch.ino"},
    "tflm": {"src/{0}_tflm.h": "tflm.h", "src/{0}_tflm.cpp": "tflm.cpp", "example/main.cpp": "tflm_main.cpp"},
}
_TAKEN = ("ek", "at", "layer", "step", "operation", "math", "string", "stdint", "stddef", "stdio", "float", "arduino")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)


@dataclass(frozen=True)
class Export:
    layout: str
    name: str


EXPORT = Format("firmware export", "export.json", 1, Export)


def c_name(text: str) -> str:
    name = re.sub(r"[\W_]+", "_", text, flags=re.ASCII).strip("_").lower()[:40]
    return f"model_{name}".rstrip("_") if not name[:1].isalpha() or name.partition("_")[0] in _TAKEN else name


def _sources(bundle: Folder[Manifest], folder: str, name: str) -> dict[str, str]:
    """Every external symbol and file starts with `name`, so that several models link together."""
    files = {}
    for file, text in migrations.export_sources(bundle, folder).items():
        file = file if file.startswith(("ek_", ANY_NAME)) else f"{ANY_NAME}_{file}"
        files[file.replace(ANY_NAME, name)] = text.replace(ANY_NAME, name).replace(ANY_NAME.upper(), name.upper())
    return files


def export(path: Path, output: Path, layout: str = "c", name: str | None = None) -> dict[str, Any]:
    """Write the library and return its measurements. Nothing is written if the check fails."""
    bundle = BUNDLE.open(path)
    manifest, name = bundle.record, c_name(name or path.resolve().name.removesuffix(".edgekit"))
    if not is_microcontroller(manifest.device):
        raise EdgekitError(
            f"{path} was made for {manifest.device.name}. Convert the model for the board first: "
            "edgekit convert MODEL --device BOARD -o BUNDLE (`edgekit devices` lists the boards)"
        )
    EXPORT.check_replaceable(output)
    sources = _sources(bundle, EXPORT_TFLM if layout == "tflm" else EXPORT_C, name)
    values: dict[str, Any] = {"name": name, "NAME": name.upper(), "manifest": manifest, "version": __version__}
    values["sources"] = sorted(file for file in sources if file.endswith(".c"))
    if layout == "tflm":
        measured, more = micro.check(bundle)
        values |= more
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            measured = emulated.check(bundle, sources, name, Path(scratch))
    with EXPORT.create(output) as stage:
        write_files(stage / "src", sources)
        write_files(
            stage,
            {
                file.format(name): _TEMPLATES.get_template(f"{t}.j2").render(values)
                for file, t in _LAYOUTS[layout].items()
            },
        )
        EXPORT.write_index(stage, Export(layout, name))
    return {"name": name, "format": layout, "device": manifest.device.name} | asdict(measured)
