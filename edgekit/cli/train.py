"""`edgekit train`: run a recipe."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgekit.cli.common import INPUT, PATH, options_from, print_sections
from edgekit.train.options import IdsOptions, MpoxOptions, StressOptions, TrifusionOptions

if TYPE_CHECKING:
    from edgekit.train.runs import Recipe

output_option = click.option("-o", "--output", required=True, type=PATH, metavar="RUN", help="The run folder to write.")


def _show(recipe: "Recipe", metrics: dict[str, Any], output: Path) -> None:
    click.echo(f"Wrote {output}; its report is {output / 'report.html'}", err=True)
    print_sections(recipe.sections(metrics))
    if "models" in metrics or not metrics["test"]:
        click.echo("\n".join(["", *metrics["notes"]]))


@click.group("train")
def command() -> None:
    """Train a published system into a run folder, which `edgekit convert` takes."""


@command.command()
@click.argument("folder", metavar="DIR", type=INPUT)
@click.option("--from", "earlier", type=INPUT, metavar="RUN", help="Fit one newcomer to this run's global model.")
@output_option
@options_from(StressOptions)
def stress(folder: Path, earlier: Path | None, output: Path, **options: Any) -> None:
    """Federated stress detection from wearable signals. DIR holds a table or a PRIDE folder for each user."""
    from edgekit.train.stress.recipe import adopt, train
    from edgekit.train.stress.report import STRESS

    if earlier:
        metrics = adopt(folder, earlier, output, StressOptions(**options))
    else:
        metrics, _ = train(folder, output, StressOptions(**options))
    _show(STRESS, metrics, output)


@command.command()
@click.option("--source", multiple=True, type=INPUT, help="Flows to learn the base on, or an earlier ids run.")
@click.option("--target", multiple=True, required=True, type=INPUT, help="Flows of the network to protect.")
@output_option
@options_from(IdsOptions)
def ids(source: tuple[Path, ...], target: tuple[Path, ...], output: Path, **options: Any) -> None:
    """A 1D-CNN intrusion detector with transfer learning, for BoT-IoT and UNSW-NB15 columns."""
    from edgekit.train.intrusion.ids import train
    from edgekit.train.intrusion.report import IDS

    _show(IDS, train(source, target, output, IdsOptions(**options)), output)


@command.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=INPUT)
@output_option
@options_from(TrifusionOptions)
def trifusion(files: tuple[Path, ...], output: Path, **options: Any) -> None:
    """TriFusion-Net and its rivals, for CICFlowMeter files or any labelled table."""
    from edgekit.train.intrusion.report import TRIFUSION
    from edgekit.train.intrusion.trifusion import train

    _show(TRIFUSION, train(files, output, TrifusionOptions(**options)), output)


@command.command()
@click.argument("folder", metavar="DIR", type=INPUT)
@click.option(
    "--weights",
    multiple=True,
    metavar="[MEMBER=]SOURCE",
    help="A file, a keras-hub preset such as hf://timm/resnet50.a1_in1k, or 'random'. By default Keras' download.",
)
@output_option
@options_from(MpoxOptions)
def mpox(folder: Path, weights: tuple[str, ...], output: Path, **options: Any) -> None:
    """A vote of image classifiers, published for monkeypox. DIR holds a folder of images for each class."""
    from edgekit.train.mpox.recipe import train
    from edgekit.train.mpox.report import MPOX

    _show(MPOX, train(folder, output, MpoxOptions(**options), weights), output)
