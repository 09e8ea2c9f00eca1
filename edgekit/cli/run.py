"""edgekit run"""

import sys
from pathlib import Path

import click

from edgekit.cli import common


@click.command("run")
@common.bundle_argument
@click.argument("source", metavar="INPUT", type=common.INPUT)
@click.option("-o", "--output", type=common.PATH, metavar="FILE", help="Write the CSV here instead of to stdout.")
@common.label_option
@common.engine_option
@common.threads_option
def command(
    bundle: Path, source: Path, output: Path | None, label: str | None, engine: str | None, threads: int
) -> None:
    """Write a CSV row for every row of INPUT: a table, - for a pipe, .npy, .npz or images.

    Each is marked ok, repaired (an empty cell or a new category, handled as in training), invalid (no answer)
    or waiting (its window is not full yet).
    """
    from edgekit.edge_runtime.answers import CSV_SIGNATURE, read, write_csv
    from edgekit.formats.atomic import staged_file

    model = common.load_quietly(bundle, engine, threads)
    batches = read(model, source, label)
    if output is None or str(output) == "-":
        tally = write_csv(model, batches, source, sys.stdout)
    else:
        with staged_file(output, CSV_SIGNATURE) as stage, stage.open("w", encoding="utf-8", newline="") as sink:
            tally = write_csv(model, batches, source, sink)
    click.echo(f"{tally}\n{model.task.notice}".rstrip(), err=True)
