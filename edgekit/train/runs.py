"""Write a trained pipeline, with its report and the evidence that converting it needs, as a run folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.formats.run_folder import DATA_FILE, RUN, Evidence, Run, StoredMember, StoredPipeline
from edgekit.formats.schema import Schema, Task
from edgekit.report import training
from edgekit.report.metrics import scores
from edgekit.sources import chain
from edgekit.sources.original import Original

_CALIBRATION_SAMPLES = 300
_CHECK_SAMPLES = 20_000
_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Part:
    """Raw, flat samples and their class indices."""

    x: np.ndarray
    y: np.ndarray
    families: np.ndarray | None = None  # of str objects

    def take(self, rows: Any) -> "Part":
        return Part(self.x[rows], self.y[rows], None if self.families is None else self.families[rows])

    def draw(self, most: int) -> "Part":
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.y))[:most]))

    def pieces(self) -> list[np.ndarray]:
        """Of `x`, small enough that the frameworks' copies of one do not matter."""
        return np.array_split(self.x, 1 + len(self.x) // _ROWS_AT_ONCE)


@dataclass(frozen=True)
class Splits:
    train: Part
    validation: Part
    test: Part


@dataclass(frozen=True)
class Trained:
    schema: Schema
    task: Task
    original: Original

    def outputs(self, part: Part) -> np.ndarray:
        return np.concatenate([self.original.trace(rows, self.schema).outputs for rows in part.pieces()])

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


def _write_data(folder: Path, trained: Trained, splits: Splits, labelled: bool) -> None:
    """Calibration samples come from training and check samples from validation; the test set is neither."""
    check = splits.validation if trained.task.max_fpr is not None else splits.validation.draw(_CHECK_SAMPLES)
    trace, calibration = trained.original.trace(check.x, trained.schema), splits.train.draw(_CALIBRATION_SAMPLES)
    families = None if check.families is None else check.families.astype(str)
    Evidence(calibration.x, check.x, check.y if labelled else None, (trace,), families).save(folder / DATA_FILE)
    if labelled:
        np.savez_compressed(
            folder / "test.npz", x=splits.test.x.reshape(-1, *trained.schema.shapes[0]), y=splits.test.y
        )


def write_run(
    folder: Path,
    name: str,
    recipe: str,
    metrics: dict[str, Any],
    trained: Trained | None = None,
    splits: Splits | None = None,
) -> None:
    """Run folders that are already inside `folder` become its parts."""
    folder.mkdir(parents=True, exist_ok=True)
    pipeline = score = truth = None
    if trained and splits:
        _write_data(folder, trained, splits, labelled=bool(metrics["test"]))
        pipeline = StoredPipeline(trained.schema, trained.task, (_store(trained, folder),))
        score, truth = trained.outputs(splits.test)[:, -1], splits.test.y
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=1) + "\n", encoding="utf-8")
    (folder / "report.html").write_text(training.page(name, metrics, score, truth), encoding="utf-8")
    parts = sorted(path.parent.relative_to(folder).as_posix() for path in folder.glob(f"*/*/{RUN.index}"))
    RUN.write_index(folder, Run(recipe, pipeline, tuple(parts)))
