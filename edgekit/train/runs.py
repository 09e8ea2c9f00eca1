"""Write a trained pipeline, with the evidence that converting it needs, as a run folder."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.formats.run_folder import DATA_FILE, RUN, Evidence, Run, StoredMember, StoredPipeline
from edgekit.formats.schema import Schema, Task
from edgekit.report.metrics import scores
from edgekit.sources import chain
from edgekit.sources.original import Original

_CALIBRATION_SAMPLES = 300
_CHECK_SAMPLES = 20_000


@dataclass(frozen=True)
class Part:
    """Raw, flat samples and their class indices."""

    x: np.ndarray
    y: np.ndarray

    def take(self, rows: Any) -> "Part":
        return Part(self.x[rows], self.y[rows])

    def draw(self, most: int) -> "Part":
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.y))[:most]))


@dataclass(frozen=True)
class Trained:
    schema: Schema
    task: Task
    original: Original

    def outputs(self, part: Part) -> np.ndarray:
        return self.original.trace(part.x, self.schema).outputs

    def score(self, part: Part) -> dict[str, Any]:
        return scores(self.task, self.outputs(part), part.y)


def _store(trained: Trained, folder: Path) -> StoredMember:
    original, width = trained.original, trained.schema.width
    fields: dict[str, Any] = {}
    if original.network is not None:
        original.network.save(folder / "network.keras")
        fields |= {"network": "network.keras", "preprocessing": chain.lower_preprocessing(original.front, width)}
        width = original.network.outputs[0].shape[-1]
    if original.head:
        head, _ = chain.lower_head(original.head, width)
        head.trees.save(folder / "trees.npz")
        fields |= {"trees": "trees.npz", "head_preprocessing": head.preprocessing}
    return StoredMember(**fields)


def write_pipeline(folder: Path, trained: Trained, train: Part, validation: Part) -> StoredPipeline:
    """Calibration samples come from training and check samples from validation; the test set is neither."""
    folder.mkdir(parents=True, exist_ok=True)
    check = validation.draw(_CHECK_SAMPLES)
    trace = trained.original.trace(check.x, trained.schema)
    Evidence(train.draw(_CALIBRATION_SAMPLES).x, check.x, check.y, (trace,)).save(folder / DATA_FILE)
    return StoredPipeline(trained.schema, trained.task, (_store(trained, folder),))


def finish(
    folder: Path, recipe: str, metrics: dict[str, Any], pipeline: StoredPipeline | None, parts: Sequence[str] = ()
) -> None:
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=1) + "\n", encoding="utf-8")
    RUN.write_index(folder, Run(recipe, pipeline, tuple(parts)))
