"""Arguments and output that several commands share."""

import dataclasses
import json
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from edgekit.edge_runtime.model import Model
    from edgekit.formats.bundle import Manifest
    from edgekit.report.tables import Section

PATH = click.Path(path_type=Path)
INPUT = click.Path(path_type=Path, exists=True, allow_dash=True)
bundle_argument = click.argument("bundle", type=PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
label_option = click.option("--label", metavar="COLUMN", help="The table's label column.")
engine_option = click.option("--engine", type=click.Choice(["native", "litert"]), help="Override the bundle's choice.")
threads_option = click.option("--threads", type=click.IntRange(1), default=1, help="CPU threads to use.")


def _option_type(kind: Any, least: Any) -> Any:
    if typing.get_origin(kind) is typing.Literal:
        return click.Choice(typing.get_args(kind))
    kind = (typing.get_args(kind) or [kind])[0]  # of `int | None`
    return {int: click.IntRange(least), float: click.FloatRange(least)}.get(kind, kind)


def options_from(settings: Any) -> Callable[[Any], Any]:
    """An option for each field of a dataclass, so that the command and the function cannot drift apart."""

    def decorate(function: Any) -> Any:
        for field in reversed(dataclasses.fields(settings)):
            function = click.option(
                "--" + field.name.replace("_", "-"),
                type=_option_type(field.type, field.metadata["least"]),
                default=field.default,
                is_flag=field.type is bool,
                help=field.metadata["help"],
            )(function)
        return function

    return decorate


def load_quietly(bundle: Path, engine: str | None, threads: int) -> "Model":
    from edgekit import load
    from edgekit.quiet import muted

    with muted():
        return load(bundle, engine, threads)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the heading. Only the last column wraps, and only on a terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, heading in enumerate(rows[0], 1):
        table.add_column(Text(heading), no_wrap=i < len(rows[0]), overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(Text, row), style="bold green" if row[-1] == "chosen" else None)
    console = Console()
    if console.is_terminal:
        console.print(table)
        return
    console = Console(width=1000)
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_sections(sections: Sequence["Section"]) -> None:
    for title, rows in sections:
        click.echo(f"\n{title}")
        print_table(rows)


def print_manifest(manifest: "Manifest") -> None:
    from edgekit.report import tables, text

    checked = f"Checked against the source on {text.checked_on(manifest)}."
    click.echo("\n".join([*manifest.stages, checked, *text.findings(manifest), *manifest.notes, ""]))
    print_table(tables.candidate_table(manifest))
