"""The training loop that the recipes share: seeded, stopped early, resumable, on GPUs where there are any."""

import contextlib
import hashlib
import json
import logging
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import EdgekitError
from edgekit.formats.atomic import staged_file
from edgekit.quiet import import_keras

log = logging.getLogger(__name__)
History = dict[str, list[float]]
_PROGRESS_LINES = 10
_VALIDATION_VALUES = 1 << 22


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    patience: int | None = 5  # None trains to the end and keeps the last weights
    seed: int = 0
    anneal: bool = False  # let the rate fall to zero along a cosine
    weight_decay: float | None = None


@dataclass(frozen=True)
class Examples:
    x: np.ndarray
    y: np.ndarray  # 0 or 1, or a row of probabilities
    weights: np.ndarray

    @staticmethod
    def unweighted(x: np.ndarray, y: np.ndarray) -> "Examples":
        return Examples(x, y, np.ones(len(y), np.float32))

    @staticmethod
    def balanced(x: np.ndarray, y: np.ndarray) -> "Examples":
        """Each class weighs the same in all."""
        counts = np.bincount(y)
        return Examples(x, y, (len(y) / np.count_nonzero(counts) / counts[y]).astype(np.float32))

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x = self.x if self.x.dtype == np.uint8 else self.x.astype(np.float32, copy=False)  # pixels stay small
        return x, self.y.astype(np.float32).reshape(len(x), -1), self.weights


@contextlib.contextmanager
def checkpoints_for(output: Path) -> Iterator[Path]:
    """A folder beside the run that outlives an interruption and goes once the run is written."""
    folder = output.resolve().with_name(f".{output.resolve().name}.resume")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


def compiled(model: Any, learning_rate: Any, weight_decay: float | None = None) -> Any:
    keras = import_keras()
    loss = "binary_crossentropy" if model.outputs[0].shape[-1] == 1 else "categorical_crossentropy"
    model.compile(keras.optimizers.Adam(learning_rate, weight_decay=weight_decay), loss, jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    return model


def _batches(examples: Examples, schedule: Schedule, first_epoch: int) -> tuple[Any, int]:
    """An epoch's order depends on its number alone, so a resumed run sees what an unbroken one would."""
    import tensorflow as tf

    arrays = [tf.constant(array) for array in examples.arrays()]
    count = len(examples.y)

    def epoch(number: Any) -> Any:
        order = tf.argsort(tf.random.stateless_uniform([count], tf.stack([tf.cast(schedule.seed, tf.int64), number])))
        return tf.data.Dataset.from_tensor_slices(order).batch(schedule.batch_size)

    indices = tf.data.Dataset.range(first_epoch, schedule.epochs).flat_map(epoch)
    batches = indices.map(lambda rows: tuple(tf.gather(array, rows) for array in arrays))
    return batches.prefetch(2), math.ceil(count / schedule.batch_size)


class _Progress:
    """The history and the best weights so far, saved with the optimizer's state after every epoch."""

    def __init__(self, name: str, model: Any, schedule: Schedule, file: Path | None) -> None:
        self.name = name
        self.model = model
        self.schedule = schedule
        self.file = file
        self.history: History = {"loss": [], "val_loss": []}
        self.best = model.get_weights()
        self.state = [*model.variables, *model.optimizer.variables]
        if file and file.exists():
            with np.load(file) as saved:
                self.history = json.loads(str(saved["history"]))
                arrays = [saved[n] for n in saved.files[1:]]
            for variable, array in zip(self.state, arrays, strict=False):
                variable.assign(array)
            self.best = arrays[len(self.state) :]
            log.info(f"{name}: resuming after epoch {self.epochs}")

    @property
    def epochs(self) -> int:
        return len(self.history["loss"])

    @property
    def finished(self) -> bool:
        stale = self.epochs - 1 - int(np.argmin(self.history["val_loss"])) if self.epochs else 0
        return self.epochs >= self.schedule.epochs or stale >= (self.schedule.patience or math.inf)

    def after_epoch(self, _: int, logs: dict[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            raise EdgekitError(f"training {self.name} diverged; lower --learning-rate")
        if self.schedule.patience is None or logs["val_loss"] < min(self.history["val_loss"], default=math.inf):
            self.best = self.model.get_weights()
        for key, values in self.history.items():
            values.append(float(logs[key]))
        self.model.stop_training = self.finished
        if self.file:
            with staged_file(self.file) as stage, stage.open("wb") as sink:
                np.savez(sink, *map(np.asarray, self.state), *self.best, history=json.dumps(self.history))
        if self.finished or self.epochs % math.ceil(self.schedule.epochs / _PROGRESS_LINES) == 0:
            losses = f"loss {logs['loss']:.4f}, validation loss {logs['val_loss']:.4f}"
            log.info(f"{self.name}: epoch {self.epochs} of at most {self.schedule.epochs}, {losses}")


def _fingerprint(name: str, model: Any, schedule: Schedule, *data: Examples) -> str:
    digest = hashlib.sha256(f"{name}{schedule}".encode())
    for array in (*model.get_weights(), *(array for examples in data for array in vars(examples).values())):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:24]


def fit(
    name: str,
    build: Callable[[], Any],
    train: Examples,
    validation: Examples,
    schedule: Schedule,
    checkpoints: Path | None = None,
    devices: Sequence[str] | None = None,
    mixed: bool = False,
) -> tuple[Any, History]:
    """A float32 model with the weights of the epoch of least validation loss. `devices` default to all GPUs,
    and a GPU turns `mixed` precision on."""
    keras = import_keras()
    import tensorflow as tf

    gpus = [device.name for device in tf.config.list_logical_devices("GPU")]
    devices = gpus if devices is None else devices
    strategy = tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()
    rate: Any = schedule.learning_rate
    if schedule.anneal:
        total_steps = schedule.epochs * math.ceil(len(train.y) / schedule.batch_size)
        rate = keras.optimizers.schedules.CosineDecay(rate, total_steps)
    keras.utils.set_random_seed(schedule.seed)
    keras.config.set_dtype_policy("mixed_float16" if mixed or set(devices) & set(gpus) else "float32")
    try:
        with strategy.scope():
            model = compiled(build(), rate, schedule.weight_decay)
    finally:
        keras.config.set_dtype_policy("float32")
    file = checkpoints and checkpoints / f"{_fingerprint(name, model, schedule, train, validation)}.npz"
    progress = _Progress(name, model, schedule, file)
    if not progress.finished:
        batches, steps = _batches(train, schedule, progress.epochs)
        model.fit(
            batches,
            initial_epoch=progress.epochs,
            epochs=schedule.epochs,
            steps_per_epoch=steps,
            validation_data=validation.arrays(),
            validation_batch_size=min(2048, 1 + _VALIDATION_VALUES // validation.x[0].size),
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=progress.after_epoch)],
            shuffle=False,
            verbose=0,
        )
    trained = build()
    trained.set_weights(progress.best)
    return trained, progress.history
