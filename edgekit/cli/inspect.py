"""edgekit inspect"""

import dataclasses
from pathlib import Path

import click

from edgekit.cli.common import bundle_argument, json_option, print_json, print_manifest
from edgekit.errors import listing


@click.command("inspect")
@bundle_argument
@json_option
def command(bundle: Path, as_json: bool) -> None:
    """Show what a bundle holds and verify its checksums, without running its code."""
    from edgekit.formats.bundle import BUNDLE
    from edgekit.report.text import size

    opened = BUNDLE.open(bundle)
    sizes = {name: opened.file(name).stat().st_size for name in opened.checksums}
    manifest = opened.record
    if as_json:
        print_json(dataclasses.asdict(manifest) | {"files": sizes})
        return
    schema, task, program = manifest.schema, manifest.task, manifest.program
    tflites = {
        t.path: t for network in program.networks for t in (network.tflite, network.smallest, network.fused) if t
    }
    lines = [
        ("Device", f"{manifest.device.name} ({', '.join(f'{lib.platform} {lib.level}' for lib in program.libraries)})"),
        ("Engines", ", ".join(e + " (default)" * (e == manifest.engine) for e in program.engines)),
        ("Input", ", ".join(map(str, schema.shapes)) + " pixels from 0 to 255" * schema.image),
        ("Columns", listing(schema.names, 100)),
        ("Output", f"{', '.join(map(str, task.shapes))} {task.kind}"),
        ("Classes", listing(task.classes)),
        *(
            ("TFLite", f"{p}, {size(sizes[p])}" + ", not for TFLite Micro" * (not t.suits_micro))
            for p, t in tflites.items()
        ),
        ("On disk", size(sum(sizes.values()))),
    ]
    click.echo("".join(f"{name:9}{text}\n" for name, text in lines if text))
    print_manifest(manifest)
