"""`edgekit devices`: list the device profiles."""

import dataclasses

import click

from edgekit.cli.common import json_option, print_json, print_table


def _memory(count: int | None) -> str:
    """In powers of two, as data sheets give it."""
    if not count:
        return ""
    return f"{count >> 20} MB" if count % 2**20 == 0 else f"{count >> 10} KB"


@click.command("devices")
@json_option
def command(as_json: bool) -> None:
    """List the devices that `convert --device` knows."""
    from edgekit.device_profiles.devices import built_in

    if as_json:
        print_json([dataclasses.asdict(device) for device in built_in()])
        return
    rows = [
        (d.name, d.core, f"{d.mhz:g}" if d.mhz else "", _memory(d.ram_bytes), _memory(d.flash_bytes), d.description)
        for d in built_in()
    ]
    print_table([("Name", "Core", "MHz", "RAM", "Flash", "Description"), *rows])
