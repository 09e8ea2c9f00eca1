"""`edgekit export`: package a bundle's C."""

from pathlib import Path

import click

from edgekit.cli import common

_COUNTS = {
    "flash_bytes": "Flash, bytes",
    "ram_bytes": "RAM, bytes",
    "stack_bytes": "of which stack",
    "instructions": "Instructions",
}


@click.command("export")
@common.bundle_argument
@click.option("-o", "--output", required=True, type=common.PATH, metavar="DIR", help="The folder to write.")
@click.option("--format", "layout", type=click.Choice(["c", "arduino", "tflm"]), default="c", help="Of the library.")
@click.option("--name", help="The prefix of its symbols and files. By default the bundle's name.")
@common.json_option
def command(bundle: Path, output: Path, layout: str, name: str | None, as_json: bool) -> None:
    """Package a bundle that was converted for a microcontroller, and check it on an emulated core."""
    from edgekit.firmware_export import export
    from edgekit.report.text import duration

    result = export(bundle, output, layout, name)
    click.echo(f"Wrote {output}; start at src/{result['name']}.h", err=True)
    if as_json:
        common.print_json(result)
        return
    rows = [(label, f"{result[key]:,}") for key, label in _COUNTS.items() if result[key] is not None]
    if result["estimated_latency_us"]:
        rows.append(("Latency, an estimate", duration(result["estimated_latency_us"])))
    common.print_table([("One inference on", result["device"]), *rows])
    click.echo(f"\n{'Verified' if result['verified'] else 'Not verified'}. {result['note']}")
