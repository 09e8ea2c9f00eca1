"""Trace a Keras model in a way that TFLite's converter gets right.

Every trace has a batch of one, since a recurrent layer with a free batch axis does not convert.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.importers.keras import models
from edgekit.importers.keras.twins import change, twin_of
from edgekit.inputs.schema import Shape
from edgekit.quiet import import_keras


@dataclass(frozen=True)
class Tracing:
    recurrence: str  # as a Form's
    rewritten: bool  # to keep float operators out of an integer model


def recurrent_layers(model: Any) -> list[Any]:
    return [layer for layer in models.layers_of(model) if isinstance(layer, import_keras().layers.RNN)]


def needs_rewriting(model: Any) -> bool:
    return bool(recurrent_layers(model)) or any(map(_is_plain_layer_norm, models.layers_of(model)))


def _is_plain_layer_norm(layer: Any) -> bool:
    return (
        type(layer) is import_keras().layers.LayerNormalization
        and list(layer.axis) in ([-1], [len(layer._build_shapes_dict["input_shape"]) - 1])
        and not getattr(layer, "rms_scaling", False)
    )


def _layer_norm(layer: Any, x: Any) -> Any:
    """Without SQUARE, which stays float in int8 and stops int16."""
    import tensorflow as tf

    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    y = centred * tf.math.rsqrt(tf.abs(tf.reduce_mean(centred * x, -1, keepdims=True)) + layer.epsilon)
    y = y if layer.gamma is None else y * layer.gamma
    return y if layer.beta is None else y + layer.beta


def _nearly_zero_state(zeros: Any, batch_size: Any) -> list[Any]:
    """A cell state of exactly zero lets the converter fold the first step, which leaves a float SPLIT."""
    h, c = zeros(1)
    return [h, c + 1e-6]


def _in_keras2(layer: Any) -> Any:
    """Only Keras 2 marks its LSTM for the converter to fuse."""
    import tf_keras

    lstm = tf_keras.layers.LSTM(layer.units, return_sequences=layer.return_sequences, go_backwards=layer.go_backwards)
    lstm.build((1, None, layer.cell.kernel.shape[0]))
    lstm.set_weights(layer.get_weights()[:3])
    return lambda sequences, initial_state=None, **_: lstm(sequences, initial_state=initial_state)


def traceable(model: Any, tracing: Tracing) -> Any:
    """A twin of the model with the changes. Names become scopes of the graph, which take few characters."""
    import tensorflow as tf

    numbers = itertools.count()
    twin = twin_of(model, lambda value: tf.Variable(value, name=f"weight_{next(numbers)}"))
    for layer in models.layers_of(twin):
        change(layer, name=re.sub(r"^[\W_]|\W", "x", layer.name, flags=re.ASCII))
        if tracing.rewritten and _is_plain_layer_norm(layer):
            change(layer, call=functools.partial(_layer_norm, layer))
    for layer in recurrent_layers(twin):
        change(layer, unroll=tracing.recurrence == "unrolled")
        if tracing.recurrence == "fused":
            change(layer, call=_in_keras2(layer))
        elif tracing.rewritten and type(layer).__name__ == "LSTM":
            change(layer, get_initial_state=functools.partial(_nearly_zero_state, layer.get_initial_state))
    return twin


def save(model: Any, shapes: Sequence[Shape], tracing: Tracing, folder: Path) -> None:
    """Write a SavedModel whose tensors are called input_0, ... and output_0, ... in the source's order."""
    import tensorflow as tf

    twin = traceable(model, tracing)

    def serve(*inputs: Any) -> dict[str, Any]:
        return {f"output_{i}": y for i, y in enumerate(models.call(twin, inputs))}

    specs = [tf.TensorSpec((1, *shape), name=f"input_{i}") for i, shape in enumerate(shapes)]
    function, module = tf.function(serve).get_concrete_function(*specs), tf.Module()
    module.weights = list(function.variables)
    tf.saved_model.save(module, str(folder), signatures=function)
