"""Call a Keras model on flat lists of tensors, and read what its outputs mean."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from edgekit.errors import EdgekitError, UnsupportedError, gist
from edgekit.quiet import import_keras

_BATCH_VALUES = 1 << 21


def is_keras2(model: Any) -> bool:
    return any(kind.__module__.startswith("tf_keras.") for kind in type(model).__mro__)


def functional(model: Any) -> Any:
    """The graph behind a Sequential or Functional model; None for anything else."""
    if not type(model).__module__.startswith("keras."):
        return None
    inner = getattr(model, "_functional", model)
    return inner if hasattr(inner, "_nodes_by_depth") else None


def layers_of(model: Any) -> list[Any]:
    """Every layer, those inside nested models and wrappers included."""
    return list(model._flatten_layers())


def mixed_precision_layers(model: Any) -> list[Any]:
    return [layer for layer in layers_of(model) if layer.dtype_policy.name.startswith("mixed")]


def check_convertible(model: Any) -> None:
    if mixed := mixed_precision_layers(model):
        raise UnsupportedError(
            f"layer {mixed[-1].name!r} computes in mixed precision, which TFLite lacks; "
            "save the model and convert the file, which is read as float32"
        )
    for layer in layers_of(model):
        if getattr(layer, "stateful", False):
            raise UnsupportedError(
                f"layer {layer.name!r} is stateful, so its answer depends on earlier calls; "
                "rebuild it with stateful=False and copy the weights"
            )


def call(model: Any, inputs: Sequence[Any]) -> list[Any]:
    """float32 in and out, in the order of `model.inputs` and `model.outputs`."""
    keras = import_keras()
    if graph := functional(model):
        cast = [keras.ops.cast(x, symbol.dtype) for x, symbol in zip(inputs, graph.inputs, strict=True)]
        x = keras.tree.pack_sequence_as(graph._inputs_struct, cast)
    elif is_keras2(model):
        x = keras.tree.pack_sequence_as(model.input, list(inputs))
    else:
        x = inputs[0] if len(inputs) == 1 else list(inputs)
    with warnings.catch_warnings(action="ignore"):  # about the model's design, which is not ours to change
        return [keras.ops.cast(y, "float32") for y in keras.tree.flatten(model(x, training=False))]


@contextlib.contextmanager
def _in_full_float32() -> Iterator[None]:
    """By default a recent GPU multiplies float32 with only 10 bits of each factor."""
    import_keras()
    from tensorflow import config

    before = config.experimental.tensor_float_32_execution_enabled()
    config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        config.experimental.enable_tensor_float_32_execution(before)


def answers(model: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    step = max(1, _BATCH_VALUES // sum(x[0].size for x in inputs))
    batches = []
    for start in range(0, len(inputs[0]), step):
        try:
            with _in_full_float32():
                batches.append(call(model, [x[start : start + step].astype(np.float32) for x in inputs]))
        except Exception as error:
            cause = error.__context__ or error
            raise EdgekitError(f"Keras cannot run {model.name!r} on this data: {gist(cause)}") from error
    return [np.concatenate([np.asarray(y) for y in parts]) for parts in zip(*batches, strict=True)]


def ends_in_sigmoid(model: Any) -> bool:
    graph = functional(model)
    last = graph.outputs[0]._keras_history.operation if graph else model.layers[-1] if model.layers else None
    if functional(last):
        return ends_in_sigmoid(last)
    return "sigmoid" in getattr(getattr(last, "activation", None), "__name__", type(last).__name__.lower())
