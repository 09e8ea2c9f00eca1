"""Write a trained pipeline, with its report and the samples that converting it needs, as a run folder."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.formats.run_folder import DATA_FILE, RUN, CheckData, Run, StoredPipeline
from edgekit.importers.chain import Chain
from edgekit.importers.stored import store
from edgekit.inputs.schema import Schema, Task, Vote
from edgekit.report import training
from edgekit.report.charts import Chart
from edgekit.report.metrics import scores
from edgekit.report.tables import Section
from edgekit.train.splitting import Part, Splits

_CALIBRATION_SAMPLES = 300
_CALIBRATION_VALUES = 200_000  # small samples come in greater number, for fine-tuning
_CHECK_SAMPLES = 20_000


@dataclass(frozen=True)
class Recipe:
    name: str
    sections: Callable[[dict[str, Any]], list[Section]]  # the tables of a run's metrics, for its page and the command


@dataclass(frozen=True)
class Trained:
    schema: Schema
    task: Task
    members: Sequence[Chain]
    vote: Vote = field(default_factory=Vote)

    def outputs(self, part: Part) -> np.ndarray:
        outputs = [[member.trace(rows, self.schema).outputs for rows in part.pieces()] for member in self.members]
        return self.vote.shares([np.concatenate(pieces) for pieces in outputs])

    def score(self, part: Part) -> dict[str, Any]:
        return scores(self.task, self.outputs(part), part.y)


def write_pipeline(
    folder: Path,
    trained: Trained,
    splits: Splits,
    labelled: bool = True,
    check_data: str = "held-back samples",
    check_groups: int | None = None,
) -> StoredPipeline:
    """Calibration samples come from training and check samples from validation; the test set is neither."""
    folder.mkdir(parents=True, exist_ok=True)
    schema, members = trained.schema, trained.members
    check = splits.validation if trained.task.max_fpr is not None else splits.validation.draw(_CHECK_SAMPLES)
    traces = tuple(member.trace(check.x, schema) for member in members)
    calibration = splits.train.draw(max(_CALIBRATION_SAMPLES, _CALIBRATION_VALUES // schema.size))
    families = None if check.families is None else check.families.astype(str)
    CheckData(calibration.x, check.x, check.y if labelled else None, traces, families).save(folder / DATA_FILE)
    if labelled:
        np.savez_compressed(folder / "test.npz", x=splits.test.x.reshape(-1, *schema.shapes[0]), y=splits.test.y)
    stored = (store(m, schema.width, folder, f"_{i}" if len(members) > 1 else "") for i, m in enumerate(members))
    return StoredPipeline(schema, trained.task, tuple(stored), trained.vote, check_data, check_groups)


def write_index(
    folder: Path,
    name: str,
    recipe: Recipe,
    metrics: dict[str, Any],
    pipeline: StoredPipeline | None = None,
    charts: Sequence[Chart] = (),
) -> None:
    """Call last. Run folders that are already inside `folder` become its parts."""
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=1) + "\n", encoding="utf-8")
    page = training.page(name, metrics, recipe.sections(metrics), charts)
    (folder / "report.html").write_text(page, encoding="utf-8")
    parts = sorted(path.parent.relative_to(folder).as_posix() for path in folder.glob(f"*/*/{RUN.index}"))
    RUN.write_index(folder, Run(recipe.name, pipeline, tuple(parts)))


def write_run(
    folder: Path, name: str, recipe: Recipe, metrics: dict[str, Any], trained: Trained, splits: Splits
) -> None:
    """Of a model of two classes."""
    pipeline = write_pipeline(folder, trained, splits, labelled=bool(metrics["test"]))
    charts = training.binary_curves(trained.outputs(splits.test)[:, -1], splits.test.y)
    write_index(folder, name, recipe, metrics, pipeline, charts)
