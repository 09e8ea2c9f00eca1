"""`edgekit inspect`: show what a bundle holds."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgekit.cli.common import bundle_argument, json_option, print_json, print_manifest
from edgekit.errors import listing

if TYPE_CHECKING:
    from edgekit.formats.bundle import Manifest


def _facts(manifest: "Manifest", sizes: dict[str, int]) -> list[tuple[str, str]]:
    from edgekit.report.text import size

    schema, task, program = manifest.schema, manifest.task, manifest.program
    libraries = ", ".join(f"{lib.platform} {lib.level}" for lib in program.libraries)
    shapes = ", ".join(map(str, schema.shapes))
    facts = [
        ("Device", f"{manifest.device.name} ({libraries})"),
        ("Engines", ", ".join(f"{e} (default)" if e == manifest.engine else e for e in program.engines)),
        ("Input", f"{shapes} pixels from 0 to 255" if schema.image else shapes),
        ("Columns", listing(schema.names, 100)),
        ("Output", f"{', '.join(map(str, task.shapes))} {task.kind}"),
        ("Classes", listing(task.classes)),
    ]
    tflites = {t.path: t for n in program.networks for t in (n.tflite, n.smallest, n.fused) if t}
    for path, tflite in tflites.items():
        caveat = "" if tflite.suits_micro else ", not for TFLite Micro"
        facts.append(("TFLite", f"{path}, {size(sizes[path])}{caveat}"))
    return [*facts, ("On disk", size(sum(sizes.values())))]


@click.command("inspect")
@bundle_argument
@json_option
def command(bundle: Path, as_json: bool) -> None:
    """Show what a bundle holds and verify its checksums, without running its code."""
    from edgekit.formats.bundle import BUNDLE

    opened = BUNDLE.open(bundle)
    sizes = {name: opened.file(name).stat().st_size for name in opened.checksums}
    manifest = opened.record
    if as_json:
        print_json(dataclasses.asdict(manifest) | {"files": sizes})
        return
    click.echo("".join(f"{name:9}{text}\n" for name, text in _facts(manifest, sizes) if text))
    print_manifest(manifest)
