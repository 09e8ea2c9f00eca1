"""`edgekit evaluate`: score a bundle on labelled data."""

from pathlib import Path

import click

from edgekit.cli import common


@click.command("evaluate")
@common.bundle_argument
@click.argument("data", type=common.INPUT)
@common.label_option
@common.engine_option
@common.threads_option
@common.json_option
def command(bundle: Path, data: Path, label: str | None, engine: str | None, threads: int, as_json: bool) -> None:
    """Score a bundle on DATA: a labelled table, an .npz file with x and y, or a folder of class folders."""
    from edgekit.edge_runtime.answers import evaluate
    from edgekit.report import tables

    metrics, tally = evaluate(common.load_quietly(bundle, engine, threads), data, label)
    click.echo(tally, err=True)
    if as_json:
        common.print_json(metrics)
        return
    common.print_table(tables.score_table("", {data.name: metrics}))
    if "confusion" in metrics:
        click.echo()
        common.print_table(tables.confusion_table(metrics))
