"""What the two detectors share: the split, the schedule, the threshold and the run folder."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edgekit.errors import InputError
from edgekit.formats.run_folder import RUN
from edgekit.importers.chain import Chain
from edgekit.inputs.schema import Schema, Task
from edgekit.report.metrics import curves, scores, wilson
from edgekit.train import core, runs, splitting
from edgekit.train.intrusion.flows import BENIGN, Flows
from edgekit.train.options import DetectorOptions
from edgekit.train.runs import Trained
from edgekit.train.splitting import Part, Side, Splits

CLASSES = (BENIGN, "malicious")
_VALIDATION_SHARE = 0.15
_SMALL_DATA_RATE = 2e-3
_MIN_STEPS = 4000
_MAX_EPOCHS = 150
_PATIENCE = 5


@dataclass(frozen=True)
class Paper:
    """A paper's settings, and the rows that it had to train on."""

    rows: int
    epochs: int
    batch_size: int
    learning_rate: float


@dataclass(frozen=True)
class Prepared:
    """One data set, split, with the preprocessing fitted on its training part."""

    schema: Schema
    front: list[Any]
    splits: Splits
    notes: list[str]
    unknown: frozenset[str] = frozenset()  # families that only the test set has

    def examples(self, part: Part) -> core.Examples:
        front = Chain(self.front, coded=True)
        x = np.concatenate([front.features(rows, self.schema) for rows in part.pieces()])
        return core.Examples.balanced(x[..., None], part.y)


@dataclass(frozen=True)
class Detector:
    trained: Trained
    data: Prepared
    validation_auc: float
    metrics: dict[str, Any] = field(repr=False)


def without_repeats(flows: Flows) -> Flows:
    rows = pd.DataFrame({"features": flows.fingerprints(), "family": pd.factorize(flows.families)[0]})
    return flows.without(rows.duplicated().to_numpy(), "exact repeats")


def sides(flows: Flows, test_share: float, options: DetectorOptions) -> np.ndarray:
    """The Side of each row, in proportion within each family.

    Rows with equal features stay together, except under the paper's protocol.
    """
    group = np.arange(len(flows.y)) if options.protocol == "paper" else pd.factorize(flows.fingerprints())[0]
    family = pd.Series(pd.factorize(flows.families)[0]).groupby(group).first()
    return splitting.by_share(family.to_numpy(), options.seed, _VALIDATION_SHARE, test_share)[group]


def split(x: np.ndarray, flows: Flows, row_sides: np.ndarray) -> Splits:
    whole = Part(x, flows.y, flows.families)
    parts = [whole.take(row_sides == side) for side in Side]
    if any(len(np.unique(part.y)) < 2 for part in parts):
        raise InputError(
            "too few different flows: the training, validation and test parts each need harmless flows and attacks"
        )
    return Splits(*parts)


def repairs(rows: np.ndarray, fill: str) -> list[Any]:
    """Steps that bring any value, an infinite or a missing one too, into the range seen in training."""
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import FunctionTransformer

    finite = np.isfinite(rows)
    low, high = rows.min(axis=0, where=finite, initial=0), rows.max(axis=0, where=finite, initial=0)
    clip = FunctionTransformer(np.clip, kw_args={"a_min": low, "a_max": high})
    return [clip, SimpleImputer(strategy=fill, keep_empty_features=True)]


def schedule(paper: Paper, rows: int, options: DetectorOptions) -> core.Schedule:
    """The paper's settings at the paper's size. With under a tenth of its rows they stop long before the loss
    does, so batches shrink, the rate rises and is annealed, and the epochs add up to enough steps."""
    if rows >= paper.rows / 10:
        epochs = options.epochs or paper.epochs
        batch = options.batch_size or paper.batch_size
        return core.Schedule(epochs, batch, options.learning_rate or paper.learning_rate, _PATIENCE, options.seed)
    batch = options.batch_size or min(paper.batch_size, 128)
    enough = min(math.ceil(_MIN_STEPS / math.ceil(rows / batch)), _MAX_EPOCHS)
    epochs = options.epochs or max(paper.epochs, enough)
    rate = options.learning_rate or _SMALL_DATA_RATE
    return core.Schedule(epochs, batch, rate, max(_PATIENCE, epochs // 2), options.seed, anneal=True)


def threshold_for(harmless: np.ndarray, max_fpr: float) -> float:
    """The lowest threshold at which the 95% interval of the false-positive rate stays below `max_fpr`, so that
    the rate also holds on new flows. It lies midway between two scores, which leaves room for rounding."""
    ranked = np.sort(harmless)[::-1].astype(float)
    alarms = min(int(max_fpr * len(ranked)), len(ranked) - 1)
    while alarms and wilson(alarms, len(ranked))[1] > max_fpr:
        alarms -= 1
    above = ranked[ranked > ranked[alarms]]
    return float(min((ranked[alarms] + (above[-1] if len(above) else 1)) / 2, 1 - 1e-9))


def _metrics(task: Task, outputs: np.ndarray, data: Prepared) -> dict[str, Any]:
    test = data.splits.test
    assert test.families is not None
    metrics: dict[str, Any] = {"test": scores(task, outputs, test.y), "threshold": task.threshold}
    unknown = pd.Series(test.families).isin(data.unknown).to_numpy()
    if unknown.any():
        sets = {"known": ~unknown, "unknown": unknown | (test.y == 0)}
        metrics["test_sets"] = {name: scores(task, outputs[rows], test.y[rows]) for name, rows in sets.items()}
        metrics["test_sets"]["all"] = metrics["test"]
        fpr, recall, _ = curves(outputs[sets["unknown"], -1], test.y[sets["unknown"]] == 1)
        metrics["unknown_recall_at_2_percent_fpr"] = float(recall[fpr <= 0.02].max(initial=0))
    by_family = pd.Series(task.decide(outputs)[test.y == 1]).groupby(test.families[test.y == 1])
    metrics["families"] = {
        name: {"samples": len(detected), "detected": float(detected.mean()), "unknown": name in data.unknown}
        for name, detected in by_family
    }
    return metrics


def _detector(source: Chain, data: Prepared, options: DetectorOptions, history: core.History | None = None) -> Detector:
    """Choose the threshold on validation data, then look at the test set."""
    task = Task("probabilities", ((2,),), CLASSES) if source.network is None else Task("sigmoid", ((1,),), CLASSES)
    task = replace(task, max_fpr=options.max_fpr, negatives=tuple(dict.fromkeys([BENIGN, "0", *options.harmless])))
    trained = Trained(data.schema, task, [source])
    validation = data.splits.validation
    outputs = trained.outputs(validation)
    if options.max_fpr is not None:
        task = replace(task, threshold=threshold_for(outputs[validation.y == 0, -1], options.max_fpr))
    checked = scores(task, outputs, validation.y)
    metrics = _metrics(task, trained.outputs(data.splits.test), data) | {"validation": checked, "history": history}
    notes = list(data.notes)
    if options.protocol == "paper":
        notes.insert(0, "Under the paper's protocol: duplicates and other shortcuts can reach the test set.")
    metrics |= {"protocol": options.protocol, "notes": notes}
    return Detector(replace(trained, task=task), data, checked["roc_auc"], metrics)


def train_network(
    name: str, build: Callable[[int], Any], paper: Paper, data: Prepared, options: DetectorOptions, checkpoints: Path
) -> Detector:
    """`build` takes the number of features."""
    train, validation = data.examples(data.splits.train), data.examples(data.splits.validation)
    plan = schedule(paper, len(train.y), options)
    model, history = core.fit(name, lambda: build(train.x.shape[1]), train, validation, plan, checkpoints)
    return _detector(Chain(data.front, model, coded=True), data, options, history)


def train_xgboost(data: Prepared, options: DetectorOptions) -> Detector:
    from xgboost import XGBClassifier

    train, validation = data.examples(data.splits.train), data.examples(data.splits.validation)
    model = XGBClassifier(n_estimators=300, early_stopping_rounds=20, random_state=options.seed).fit(
        train.x[..., 0],
        train.y,
        sample_weight=train.weights,
        eval_set=[(validation.x[..., 0], validation.y)],
        sample_weight_eval_set=[validation.weights],
        verbose=False,
    )
    return _detector(Chain(head=[*data.front, model], coded=True), data, options)


def write(output: Path, recipe: runs.Recipe, detectors: dict[str, Detector], main: str) -> dict[str, Any]:
    """The run folder converts as `main`. With several detectors, each also has its own part under models/."""
    metrics = {"model": main} | detectors[main].metrics
    with RUN.create(output) as stage:
        if len(detectors) > 1:
            metrics["models"] = {name: detector.metrics for name, detector in detectors.items()}
            metrics["notes"] = [f"This run converts as the {main} model; the others are in models/.", *metrics["notes"]]
            for name, detector in detectors.items():
                folder = stage / "models" / name
                runs.write_run(folder, name, recipe, detector.metrics, detector.trained, detector.data.splits)
        runs.write_run(stage, output.name, recipe, metrics, detectors[main].trained, detectors[main].data.splits)
    return metrics
