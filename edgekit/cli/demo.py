"""`edgekit demo`: train, convert and time an example."""

from pathlib import Path

import click

from edgekit.cli.common import PATH, print_manifest


@click.command("demo")
@click.option("-o", "--output", type=PATH, default="edgekit-demo", metavar="DIR", help="The folder to write.")
def command(output: Path) -> None:
    """Train, convert, run and time a stress detector on simulated signals."""
    from edgekit import demo
    from edgekit.report.text import duration

    result = demo.run(output)
    click.echo("\nA stress detector for one simulated wearer:")
    print_manifest(result.manifest)
    click.echo(
        f"\nRan {output / demo.BUNDLE_NAME} into {output / demo.ANSWERS_NAME}: {result.tally}\n"
        f"One window from Python, measured here on the simulated signals ({result.agreement:.1%} equal labels):\n"
        f"  stock LiteRT + stock m2cgen  {duration(result.stock_us)}\n"
        f"  edgekit                      {duration(result.edgekit_us)}\n"
        f"Speed-up: {result.stock_us / result.edgekit_us:.1f}x"
    )
