"""Trace a Keras model in the forms that TFLite's converter gets right.

Every form has a batch of one, since a recurrent layer with a free batch axis does not convert. Recurrent layers
are then `unrolled` (fastest), a `loop` (compact, but int8 calibration crashes on it) or one `fused` LSTM
operator (smallest in int8).
"""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from edgekit.importers import networks
from edgekit.inputs.schema import Shape
from edgekit.quiet import import_keras

PRECISIONS = ("float32", "float16", "dynamic", "int8", "int16")
INTEGER = ("int8", "int16")
_MAX_UNROLLED_STEPS = 200  # over all layers; conversion time and file size grow with each


@dataclass(frozen=True)
class Form:
    recurrence: str  # empty for a model without recurrent layers
    integer: bool  # with the rewrites that keep float operators out of an integer model


def _recurrent_layers(model: Any) -> list[Any]:
    return [layer for layer in networks.layers_of(model) if isinstance(layer, import_keras().layers.RNN)]


def _can_fuse(model: Any) -> bool:
    keras = import_keras()
    masked = any(
        type(layer).__name__ == "Masking" or getattr(layer, "mask_zero", False) for layer in networks.layers_of(model)
    )
    return not masked and all(
        type(layer) is keras.layers.LSTM
        and (layer.activation, layer.recurrent_activation) == (keras.activations.tanh, keras.activations.sigmoid)
        and layer.use_bias
        and not layer.return_state
        for layer in _recurrent_layers(model)
    )


def _steps(layer: Any, otherwise: int) -> int:
    shape = (layer._build_shapes_dict or {}).get("sequences_shape", (None, None))
    return shape[1] or otherwise


def variants(
    model: Any, shapes: Sequence[Shape], precisions: Sequence[str], may_fuse: bool = False
) -> list[tuple[str, Form]]:
    """The (precision, form) pairs that are worth converting. A fused LSTM keeps its state from call to call."""
    layers = _recurrent_layers(model)
    recurrences: dict[str, Sequence[str]] = {"": PRECISIONS}
    if layers:
        short = sum(_steps(layer, shapes[0][0]) for layer in layers) <= _MAX_UNROLLED_STEPS
        fused = ("float32", "int8") if may_fuse and _can_fuse(model) else ()
        only_way = [p for p in INTEGER if list(precisions) == [p] and p not in fused]
        recurrences = {"unrolled": PRECISIONS if short else only_way, "loop": PRECISIONS[:3], "fused": fused}
    rewritten = bool(layers) or any(map(_is_plain_layer_norm, networks.layers_of(model)))
    return [
        (precision, Form(recurrence, rewritten and precision in INTEGER))
        for recurrence, offered in recurrences.items()
        for precision in offered
        if precision in precisions
    ]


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


def _fused_twin(layer: Any) -> Any:
    """Only Keras 2 marks its LSTM for the converter to fuse."""
    import tf_keras

    twin = tf_keras.layers.LSTM(layer.units, return_sequences=layer.return_sequences, go_backwards=layer.go_backwards)
    twin.build((1, None, layer.cell.kernel.shape[0]))
    twin.set_weights(layer.get_weights()[:3])
    return lambda sequences, initial_state=None, **_: twin(sequences, initial_state=initial_state)


@contextlib.contextmanager
def in_form(model: Any, form: Form) -> Iterator[None]:
    """Swap attributes on the layers, behind Keras' tracking, and put them back: the model may be the caller's."""
    with contextlib.ExitStack() as stack:
        for layer in networks.layers_of(model):  # a name becomes a scope of the graph, which takes few characters
            stack.enter_context(patch.dict(vars(layer), name=re.sub(r"^[\W_]|\W", "x", layer.name, flags=re.ASCII)))
        for layer in _recurrent_layers(model):
            changes: dict[str, Any] = {"unroll": form.recurrence == "unrolled"}
            if form.recurrence == "fused":
                changes["call"] = _fused_twin(layer)
            elif form.integer and type(layer).__name__ == "LSTM":
                changes["get_initial_state"] = functools.partial(_nearly_zero_state, layer.get_initial_state)
            stack.enter_context(patch.dict(vars(layer), changes))
        for layer in filter(_is_plain_layer_norm, networks.layers_of(model) if form.integer else ()):
            stack.enter_context(patch.dict(vars(layer), call=functools.partial(_layer_norm, layer)))
        yield


def save(model: Any, shapes: Sequence[Shape], form: Form, folder: Path) -> None:
    """Write a SavedModel whose tensors are called input_0, ... and output_0, ... in the source's order."""
    import tensorflow as tf

    def serve(*inputs: Any) -> dict[str, Any]:
        return {f"output_{i}": y for i, y in enumerate(networks.call(model, inputs))}

    specs = [tf.TensorSpec((1, *shape), name=f"input_{i}") for i, shape in enumerate(shapes)]
    with in_form(model, form), contextlib.ExitStack() as stack:
        function = tf.function(serve).get_concrete_function(*specs)
        module = tf.Module()
        module.weights = list(function.variables)
        for i, variable in enumerate(module.weights):  # they are named after their layers
            stack.enter_context(patch.dict(vars(variable), _handle_name=f"weight_{i}:0", _name=f"weight_{i}:0"))
        tf.saved_model.save(module, str(folder), signatures=function)
