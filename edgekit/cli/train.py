"""edgekit train"""

from pathlib import Path
from typing import Any

import click

from edgekit.cli.common import INPUT, PATH, options_from, print_table
from edgekit.train.options import StressOptions

output_option = click.option("-o", "--output", required=True, type=PATH, metavar="RUN", help="The run folder to write.")
_SHOWN = {"accuracy": "Accuracy", "f1": "F1", "roc_auc": "ROC-AUC"}


def _print_scores(heading: str, tests: dict[str, dict[str, Any]]) -> None:
    rows = [
        (name, *("" if test[key] is None else f"{test[key]:.3f}" for key in _SHOWN)) for name, test in tests.items()
    ]
    print_table([(heading, *_SHOWN.values()), *rows])


@click.group("train")
def command() -> None:
    """Train a published system into a run folder, which `edgekit convert` takes."""


@command.command()
@click.argument("folder", metavar="DIR", type=INPUT)
@output_option
@options_from(StressOptions)
def stress(folder: Path, output: Path, **options: Any) -> None:
    """Stress detection from wearable signals. DIR holds one table per user."""
    from edgekit.train.stress import recipe

    metrics, _ = recipe.train(folder, output, StressOptions(**options))
    _print_scores("Test blocks of", metrics["users"] | {"mean of users": metrics["test"]})
