"""`edgekit profile`: measure a bundle on this machine."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from edgekit.cli import common
from edgekit.errors import EdgekitError
from edgekit.formats import units


def _amount(read: Callable[[str], float]) -> Callable[..., float | None]:
    def callback(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
        try:
            return None if text is None else read(text)
        except EdgekitError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _tune(bundle: Path, results: list[dict[str, Any]]) -> None:
    from edgekit.edge_runtime import tuning

    fastest = min(results, key=lambda result: result["p50_us"])
    tuning.record(bundle, fastest["engine"])
    for result in results:
        result["default"] = result is fastest
    click.echo(f"{bundle} now runs on the {fastest['engine']} engine on this kind of machine", err=True)


@click.command("profile")
@click.argument("bundles", metavar="BUNDLE...", nargs=-1, required=True, type=common.PATH)
@click.option("--data", type=common.INPUT, help="Time on these samples instead of synthetic ones.")
@click.option("--seconds", type=click.FloatRange(0.01), default=1.0, help="Of warm calls, for each engine.")
@click.option("--tune", is_flag=True, help="Make the faster engine the default on this kind of machine.")
@common.json_option
@click.option("--html", type=common.PATH, metavar="FILE", help="Also write a report.")
@click.option("--baseline", type=common.INPUT, metavar="FILE", help="Fail if slower than this earlier --json.")
@click.option("--tolerance", type=click.FloatRange(0), default=0.15, help="The share by which p50 may exceed it.")
@click.option(
    "--max-latency", "p50_us", metavar="TIME", callback=_amount(units.microseconds), help="Of p50, such as 2ms."
)
@click.option("--max-p99", "p99_us", metavar="TIME", callback=_amount(units.microseconds), help="Of p99.")
@click.option(
    "--max-memory", "peak_memory_bytes", metavar="SIZE", callback=_amount(units.byte_count), help="Such as 64MB."
)
@click.option("--max-size", "size_bytes", metavar="SIZE", callback=_amount(units.byte_count), help="On disk.")
def command(
    bundles: tuple[Path, ...],
    data: Path | None,
    seconds: float,
    tune: bool,
    as_json: bool,
    html: Path | None,
    baseline: Path | None,
    tolerance: float,
    **limits: float | None,
) -> None:
    """Measure latency, throughput and memory on this machine. Exits 1 if a budget or the baseline is exceeded."""
    from edgekit.edge_runtime import budgets, profiler
    from edgekit.quiet import muted
    from edgekit.report import pages, speed

    earlier = budgets.read_baseline(baseline) if baseline else None
    with muted():
        results = profiler.profile(bundles, data, seconds)
    if tune:
        for bundle in bundles:
            _tune(bundle, [result for result in results if result["path"] == str(bundle)])
    if as_json:
        common.print_json(results)
    else:
        click.echo("\n".join(speed.conditions(results)))
        common.print_sections(speed.sections(results))
    if html:
        pages.write(html, speed.page(results))
    faults = budgets.over_budget(results, limits)
    if earlier is not None:
        faults += budgets.slower_than(results, earlier, tolerance)
    if faults:
        raise EdgekitError("\n  ".join(["over budget:", *faults]))
