"""Train one member: the paper's head on a frozen backbone and then, if asked, the whole network."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.importers.networks import answers, layers_of
from edgekit.quiet import import_keras
from edgekit.train import core
from edgekit.train.mpox.features import features
from edgekit.train.mpox.photos import Division, Photos
from edgekit.train.options import MpoxOptions

_HEAD_BATCH, _HEAD_RATE = 64, 1e-3
_DECAY = 1500  # of the weights, summed over all steps, so that it does not depend on the amount of data
_BATCH, _RATE = 32, 5e-5
_DOUBT = 1e-3  # in a validation label, so that it can be softened too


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


def _thawed(network: Any) -> Any:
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
    keras, classes = import_keras(), len(photos.classes)
    found = {part: features(backbone, photos, items, checkpoints) for part, items in vars(division).items()}
    held = (np.eye(classes)[photos.labels(division.validation)] + _DOUBT) ** (1 / temperature)
    held /= held.sum(axis=1, keepdims=True)
    mean, deviation = found["train"].mean(axis=0), found["train"].std(axis=0)
    deviation += (
        0.01 * np.median(deviation) + 1e-3 * deviation.mean() + 1e-12
    )  # so that a feature that hardly fires is not blown up
    scaled = {part: (x - mean) / deviation for part, x in found.items()}
    steps = options.epochs * math.ceil(len(targets) / _HEAD_BATCH)
    head, history = core.fit(
        name,
        lambda: _head(len(mean), classes),
        core.Examples.unweighted(scaled["train"], targets),
        core.Examples.unweighted(scaled["validation"], held),
        core.Schedule(options.epochs, _HEAD_BATCH, _HEAD_RATE, None, options.seed, True, min(_DECAY / steps, 10)),
        checkpoints,
    )
    kernel, bias = head.layers[1].get_weights()  # the scaling becomes part of the first layer
    head.layers[1].set_weights([kernel / deviation[:, None], bias - (mean / deviation) @ kernel])
    network = keras.Model(backbone.input, head(backbone.output), name=name)
    if options.fine_tune:
        tuned, later = core.fit(
            f"{name}, whole",
            lambda: _thawed(network),
            core.Examples.unweighted(photos.prepared(division.train), targets),
            core.Examples.unweighted(photos.prepared(division.validation), held),
            core.Schedule(options.fine_tune, _BATCH, _RATE, seed=options.seed, anneal=True),
            checkpoints,
        )
        network = tuned if min(later["val_loss"]) < history["val_loss"][-1] else network
        history = {key: values + later[key] for key, values in history.items()}
    last = network.layers[-1].layers[-1]
    last.set_weights([temperature * array for array in last.get_weights()])
    if network.layers[-1] is head:
        return Member(network, history, {part: answers(head, [x])[0] for part, x in found.items()})
    return Member(
        network, history, {part: answers(network, [photos.prepared(own)])[0] for part, own in vars(division).items()}
    )
