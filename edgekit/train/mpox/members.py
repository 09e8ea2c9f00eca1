"""Train one member: the paper's head on a frozen backbone and then, if asked, the whole network."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.importers.keras.models import answers, layers_of
from edgekit.quiet import import_keras
from edgekit.train import core
from edgekit.train.mpox.features import features
from edgekit.train.mpox.photos import Division, Photos
from edgekit.train.options import MpoxOptions

_HEAD_BATCH = 64
_HEAD_RATE = 1e-3
_DECAY = 1500  # of the weights, summed over all steps, so that it does not depend on the amount of data
_TUNING_BATCH = 32
_TUNING_RATE = 5e-5
_SMOOTHING = 1e-3  # of a validation label, so that it can be softened too


@dataclass(frozen=True)
class Member:
    network: Any
    history: core.History
    outputs: dict[str, np.ndarray]  # on each part of the division


def _head(width: int, classes: int) -> Any:
    keras = import_keras()
    k = keras.layers
    layers = [k.Dense(256, "relu"), k.BatchNormalization(momentum=0.9), k.Dropout(0.5), k.Dense(classes, "softmax")]
    return keras.Sequential([keras.Input((width,)), k.Dropout(0.3), *layers], name="head")


def _unfrozen(network: Any) -> Any:
    """Batch statistics stay as they are, since a few hundred photographs would skew them."""
    keras = import_keras()
    copy = keras.models.clone_model(network, recursive=True)
    copy.set_weights(network.get_weights())
    for layer in layers_of(copy):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    return copy


def train_member(
    name: str,
    backbone: Any,
    photos: Photos,
    division: Division,
    targets: np.ndarray,
    options: MpoxOptions,
    checkpoints: Path,
    temperature: float = 1,
) -> Member:
    """`targets` has a row of probabilities for each training item, softened by `temperature`."""
    keras = import_keras()
    classes = len(photos.classes)
    extracted = {part: features(backbone, photos, items, checkpoints) for part, items in vars(division).items()}
    validation_targets = (np.eye(classes)[photos.labels(division.validation)] + _SMOOTHING) ** (1 / temperature)
    validation_targets /= validation_targets.sum(axis=1, keepdims=True)
    mean, deviation = extracted["train"].mean(axis=0), extracted["train"].std(axis=0)
    # A floor, so that a feature that hardly fires is not blown up.
    deviation += 0.01 * np.median(deviation) + 1e-3 * deviation.mean() + 1e-12
    scaled = {part: (x - mean) / deviation for part, x in extracted.items()}
    steps = options.epochs * math.ceil(len(targets) / _HEAD_BATCH)
    decay = min(_DECAY / steps, 10)
    head, history = core.fit(
        name,
        lambda: _head(len(mean), classes),
        core.Examples.unweighted(scaled["train"], targets),
        core.Examples.unweighted(scaled["validation"], validation_targets),
        core.Schedule(
            options.epochs, _HEAD_BATCH, _HEAD_RATE, patience=None, seed=options.seed, anneal=True, weight_decay=decay
        ),
        checkpoints,
    )
    kernel, bias = head.layers[1].get_weights()  # the scaling becomes part of the first layer
    head.layers[1].set_weights([kernel / deviation[:, None], bias - (mean / deviation) @ kernel])
    network = keras.Model(backbone.input, head(backbone.output), name=name)
    if options.fine_tune:
        tuned, later = core.fit(
            f"{name}, whole",
            lambda: _unfrozen(network),
            core.Examples.unweighted(photos.prepared(division.train), targets),
            core.Examples.unweighted(photos.prepared(division.validation), validation_targets),
            core.Schedule(options.fine_tune, _TUNING_BATCH, _TUNING_RATE, seed=options.seed, anneal=True),
            checkpoints,
        )
        network = tuned if min(later["val_loss"]) < history["val_loss"][-1] else network
        history = {key: values + later[key] for key, values in history.items()}
    last = network.layers[-1].layers[-1]
    last.set_weights([temperature * array for array in last.get_weights()])
    if network.layers[-1] is head:
        outputs = {part: answers(head, [x])[0] for part, x in extracted.items()}
    else:
        outputs = {part: answers(network, [photos.prepared(items)])[0] for part, items in vars(division).items()}
    return Member(network, history, outputs)
