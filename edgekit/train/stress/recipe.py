"""Train the shared encoder, then each user's scaler and forest."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import InputError
from edgekit.formats.run_folder import RUN
from edgekit.formats.schema import Task, match_labels
from edgekit.quiet import import_keras
from edgekit.sources.original import Original
from edgekit.train import core, runs
from edgekit.train.options import StressOptions
from edgekit.train.runs import Part, Splits, Trained
from edgekit.train.stress.recordings import Recording, block_folds, read_recording, two_classes, user_files

log = logging.getLogger(__name__)
_STRIDE = 5  # neighbouring windows are nearly equal, so the encoder learns from every fifth


@dataclass(frozen=True)
class User:
    recording: Recording
    front: list[Any]
    splits: Splits

    def scaled(self, part: Part) -> np.ndarray:
        schema = self.recording.schema
        return Original(self.front).features(part.x, schema).reshape(-1, *schema.shapes[0])


def _user(recording: Recording, task: Task, seed: int) -> User:
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import StandardScaler

    y = np.maximum(match_labels(recording.labels.tolist(), task.classes), 0)
    folds = block_folds(y, recording.schema.window or 1, seed)
    train, validation, test = (recording.part(rows, y) for rows in (folds >= 2, folds == 1, folds == 0))
    if len(set(train.y)) < 2 or not len(validation.y) or not len(test.y):
        raise InputError(
            f"{recording.name} has too little data: it needs both classes, and about "
            f"{20 * (recording.schema.window or 1)} rows without gaps"
        )
    rows = recording.values[recording.usable & (folds >= 2)]
    imputer = SimpleImputer(strategy="median", keep_empty_features=True).fit(rows)
    return User(recording, [imputer, StandardScaler().fit(imputer.transform(rows))], Splits(train, validation, test))


def _pooled(users: list[User], which: str) -> core.Examples:
    parts = [getattr(user.splits, which).take(slice(None, None, _STRIDE)) for user in users]
    x = np.concatenate([user.scaled(part) for user, part in zip(users, parts, strict=True)])
    return core.Examples.balanced(x, np.concatenate([part.y for part in parts]))


def _encoder(users: list[User], options: StressOptions, checkpoints: Path) -> Any:
    keras = import_keras()
    shape, k = users[0].recording.schema.shapes[0], keras.layers

    def build() -> Any:
        return keras.Sequential(
            [keras.Input(shape), k.LSTM(64), k.Dropout(0.5), k.Dense(1, "sigmoid", dtype="float32")]
        )

    schedule = core.Schedule(options.epochs, 32, 1e-3, patience=3, seed=options.seed)
    model, _ = core.fit("LSTM", build, _pooled(users, "train"), _pooled(users, "validation"), schedule, checkpoints)
    return keras.Sequential([keras.Input(shape), model.layers[0]], name="encoder")


def _personal(user: User, encoder: Any, task: Task, seed: int) -> Trained:
    from sklearn.ensemble import RandomForestClassifier

    embedding = Original(user.front, encoder).trace(user.splits.train.x, user.recording.schema).outputs
    forest = RandomForestClassifier(class_weight="balanced", n_jobs=-1, random_state=seed).fit(
        embedding, user.splits.train.y
    )
    return Trained(user.recording.schema, task, Original(user.front, encoder, [forest.set_params(n_jobs=None)]))


def train(folder: Path, output: Path, options: StressOptions) -> tuple[dict[str, Any], dict[str, Trained]]:
    """The metrics, and each user's pipeline."""
    RUN.check_replaceable(output)
    recordings: list[Recording] = []
    for name, path in user_files(folder).items():
        columns = recordings[0].schema.names if recordings else None
        recordings.append(read_recording(name, path, options.label, options.window, columns))
    task = Task("probabilities", ((2,),), two_classes(recordings))
    users = [_user(recording, task, options.seed) for recording in recordings]
    with core.checkpoints_for(output) as checkpoints, RUN.create(output) as stage:
        encoder = _encoder(users, options, checkpoints)
        pipelines, tests = {}, {}
        for user in users:
            name, own = user.recording.name, stage / "users" / user.recording.name
            pipelines[name] = _personal(user, encoder, task, options.seed)
            tests[name] = pipelines[name].score(user.splits.test)
            runs.write_run(own, name, "stress", {"test": tests[name]}, pipelines[name], user.splits)
            log.info(f"{name}: test accuracy {tests[name]['accuracy']:.3f}")
        known = {key: [t[key] for t in tests.values() if t[key] is not None] for key in ("accuracy", "f1", "roc_auc")}
        means = {key: float(np.mean(own)) if own else None for key, own in known.items()}
        metrics = {"test": means | {"samples": sum(test["samples"] for test in tests.values())}, "users": tests}
        runs.write_run(stage, output.name, "stress", metrics)
    return metrics, pipelines
