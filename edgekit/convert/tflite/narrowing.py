"""Rebuild a Keras model without some of its channels."""

from typing import Any

import numpy as np

from edgekit.convert.tflite.wiring import Wiring, core_of
from edgekit.importers.keras.layers import class_name
from edgekit.importers.keras.models import functional
from edgekit.quiet import import_keras


def _narrow_layer(layer: Any, outputs: np.ndarray) -> Any:
    """Without weights yet. `outputs` is a mask of the channels that stay."""
    name, width = class_name(layer), int(outputs.sum())
    if name == "TimeDistributed":
        return type(layer)(_narrow_layer(layer.layer, outputs), name=layer.name)
    if name == "Bidirectional":
        ways = (layer.forward_layer, layer.backward_layer)
        forward, backward = (_narrow_layer(way, outputs[: way.units]) for way in ways)
        return type(layer)(forward, layer.merge_mode, backward_layer=backward, name=layer.name)
    config = layer.get_config()
    config |= {key: width for key in ("units", "filters") if key in config}
    if name == "Reshape":
        config["target_shape"] = (*layer.target_shape[:-1], width)
    for key in [key for key in config if key.endswith("_initializer")]:  # a constant one has the old shape
        config[key] = "zeros"
    return type(layer).from_config(config)


def _narrow_weight(layer: Any, weight: Any, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The outputs are on the last axis, once for each gate, and the inputs on the one before."""
    values, core = np.asarray(weight), core_of(layer)
    if weight.name == "depthwise_kernel" or (weight.name == "kernel" and "Depthwise" in class_name(layer)):
        return values[..., inputs, :]
    outputs = outputs[: getattr(core, "units", None)]  # of one direction
    values = values[..., np.resize(outputs, values.shape[-1])]
    if weight.name == "recurrent_kernel":
        return values[outputs]
    if "kernel" in weight.name:
        return values[..., np.repeat(inputs, getattr(core, "depth_multiplier", 1)), :]
    return values


def narrowed(model: Any, wiring: Wiring, kept: np.ndarray) -> tuple[Any, dict[Any, Any]]:
    """With the groups that `kept` marks, and the new layer for each that had to change. The others are shared."""
    keras, copies = import_keras(), dict[Any, Any]()

    def rebuilt(model: Any, given: list[Any]) -> Any:
        graph = functional(model)
        pairs = zip(graph.inputs, given, strict=False)
        inputs = [keras.Input(batch_shape=x.shape, dtype=own.dtype, name=own.name) for own, x in pairs]
        inputs = keras.tree.pack_sequence_as(graph.input, inputs)
        copy = keras.models.clone_model(graph, inputs, clone_function=lambda layer: layer, call_function=call)
        copy.name = model.name
        return copy

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        inputs, outputs = kept[wiring[layer].inputs], kept[wiring[layer].outputs]
        if layer in copies:
            return copies[layer](*args, **kwargs)
        if functional(layer):
            copies[layer] = rebuilt(layer, keras.tree.flatten([args, kwargs.get("inputs")]))
        elif not isinstance(layer, keras.layers.Layer) or (inputs.all() and outputs.all()):
            return layer(*args, **kwargs)
        else:
            copies[layer] = _narrow_layer(layer, outputs)
        result = copies[layer](*args, **kwargs)  # which builds it
        if not functional(layer):
            copies[layer].set_weights([_narrow_weight(layer, weight, inputs, outputs) for weight in layer.weights])
        return result

    return rebuilt(model, functional(model).inputs), copies
