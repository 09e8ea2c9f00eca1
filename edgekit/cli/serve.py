"""`edgekit serve`: put a bundle behind HTTP."""

import logging
from pathlib import Path

import click

from edgekit.cli import common
from edgekit.formats.units import byte_count


@click.command("serve")
@common.bundle_argument
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", help="The address to listen on. Any but loopback needs a token.")
@click.option("--token", envvar="EDGEKIT_TOKEN", show_envvar=True, help="Asked of every request.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another name that clients reach this server by.")
@click.option("--max-request", default="32MB", metavar="SIZE", help="The largest request.")
@common.engine_option
def command(
    bundle: Path,
    port: int,
    host: str,
    token: str | None,
    allow_host: tuple[str, ...],
    max_request: str,
    engine: str | None,
) -> None:
    """Serve a web page for a bundle, with POST /predict and GET /health for programs."""
    from edgekit.edge_runtime import machine, server

    model = common.load_quietly(bundle, engine, 1)
    app = server.create_app(model, bundle.resolve().name, byte_count(max_request), host, token, allow_host)
    listening = server.listen(app, host, port, threads=max(2, machine.cores()))
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a queue is normal under load
    port = getattr(listening, "effective_port", None) or listening.effective_listen[0][1]
    address = f"[{host}]" if ":" in host else host
    click.echo(f"Serving {bundle} at http://{address}:{port}/", err=True)
    listening.run()
