"""The `edgekit` command. Each subcommand is a module that is imported only when it runs."""

import atexit
import gc
import importlib
import logging
import os
import signal
import sys
import threading
from typing import Any

import click

from edgekit import __version__
from edgekit.errors import EdgekitError, gist

_COMMANDS = {
    "demo": "Train, convert and time a stress detector on simulated signals.",
    "train": "Train a published system into a run folder.",
    "convert": "Turn a trained model into a verified bundle.",
    "inspect": "Show what a bundle holds, without running its code.",
    "run": "Write a bundle's answer for every row of an input.",
    "evaluate": "Score a bundle on labelled data.",
    "profile": "Measure latency, throughput and memory on this machine.",
    "serve": "Serve a web page and a JSON endpoint for a bundle.",
    "export": "Package a bundle's C for a microcontroller, and check it on an emulated core.",
    "devices": "List the devices that a bundle can be made for.",
}
_EXTRAS = {
    "cv2": "vision",
    **dict.fromkeys(("keras_hub", "huggingface_hub", "safetensors"), "hub"),
    **dict.fromkeys(("flwr", "imblearn"), "train"),
    **dict.fromkeys(("flask", "werkzeug", "waitress"), "serve"),
    **dict.fromkeys(("tensorflow", "keras", "tf_keras", "sklearn", "scipy", "joblib", "xgboost"), "convert"),
    **dict.fromkeys(("m2cgen", "skops", "ziglang", "unicorn", "elftools", "tensorflow_model_optimization"), "convert"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"edgekit.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EdgekitError as error:
            raise click.ClickException(str(error)) from None
        except ModuleNotFoundError as error:
            extra = _EXTRAS.get((error.name or "").partition(".")[0])
            if extra is None:
                raise
            if extra == "convert" and ctx.invoked_subcommand in ("train", "demo"):
                extra = "train"  # which includes it
            raise click.ClickException(
                f"this needs edgekit's [{extra}] extra ({error.name} is missing). "
                f'In the edgekit checkout, run: pip install ".[{extra}]"'
            ) from None
        except BrokenPipeError:  # the reader has had enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except MemoryError as error:
            raise click.ClickException(f"there is not enough memory: {gist(error)}") from None
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(message) from None


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="edgekit")
def main() -> None:
    """Take a trained model to a small device, and check that it still gives the same answers."""
    log = logging.getLogger("edgekit")
    log.handlers = [_Progress()]
    log.propagate = False
    log.setLevel(logging.INFO)
    atexit.register(gc.freeze)  # or the last garbage collection takes a second, once TensorFlow is loaded
    if threading.current_thread() is threading.main_thread():  # so that `kill` leaves no scratch files either
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
