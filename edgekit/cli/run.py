"""`edgekit run`: write a bundle's answers as CSV."""

import contextlib
import os
import sys
from pathlib import Path

import click

from edgekit.cli import common
from edgekit.errors import EdgekitError


def _print(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def _is_input(output: Path, source: Path) -> bool:
    with contextlib.suppress(OSError):  # a new output, or a standard input that is no file
        return os.path.samestat(output.stat(), os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat())
    return False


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
    from edgekit.edge_runtime.answers import read, write_csv
    from edgekit.formats import output_file
    from edgekit.inputs.table import is_live

    model = common.load_quietly(bundle, engine, threads)
    batches = read(model, source, label)
    if output is None or str(output) == "-":
        tally = write_csv(model, batches, source, _print)
    elif _is_input(output, source):
        raise EdgekitError(f"{output} is the input; choose another name for the answers")
    else:
        with output_file.growing(output) if is_live(source) else output_file.whole(output) as write:
            tally = write_csv(model, batches, source, write)
    click.echo(f"{tally}\n{model.task.notice}".rstrip(), err=True)
