"""`edgekit convert`: turn a trained model into a bundle."""

from pathlib import Path
from typing import Any

import click

from edgekit.cli.common import PATH, label_option, options_from, print_manifest
from edgekit.convert import Options, convert


@click.command("convert")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, metavar="BUNDLE", help="The bundle folder to write.")
@click.option("--preprocess", type=PATH, help="A fitted scikit-learn transformer that comes before the model.")
@click.option("--head", type=PATH, help="Trees that take the network's output.")
@click.option("--data", type=PATH, help="Raw samples: .npz (x, y), .npy, a table or an image folder.")
@label_option
@click.option("--classes", metavar="A,B,...", help="Names for the model's classes, in its order.")
@click.option("--trust-pickle", is_flag=True, help="Load files that hold code: pickles and Lambda layers.")
@options_from(Options)
def command(models: tuple[Path, ...], output: Path, classes: str | None, **options: Any) -> None:
    """Turn a trained model into a verified bundle.

    MODEL is a run folder, or a .keras, .h5, .tflite, .skops, .json or .ubj file. Several make a majority vote.
    """
    names = [name.strip() for name in classes.split(",")] if classes else None
    manifest = convert(*models, output=output, classes=names, **options)
    click.echo(f"Wrote {output}; its report is {output / 'report.html'}\n", err=True)
    print_manifest(manifest)
