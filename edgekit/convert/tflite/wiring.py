"""Follow the channels of a Keras model from layer to layer. Those around a layer that has no rule here must stay."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.convert.passes.channels import Ties
from edgekit.importers.keras.layers import IDLE_AT_INFERENCE, MERGES, calls, class_name
from edgekit.importers.keras.models import functional
from edgekit.ir import activations
from edgekit.quiet import import_keras

_RANKS = ("1D", "2D", "3D")
_RECURRENT = ("LSTM", "GRU", "SimpleRNN")
_PRODUCTS = {"Dense", *(f"{kind}{rank}" for kind in ("Conv", "SeparableConv") for rank in _RANKS), *_RECURRENT}
_WRAPPED = {"TimeDistributed": ("Dense",), "Bidirectional": _RECURRENT}
_DEPTHWISE = ("DepthwiseConv1D", "DepthwiseConv2D")
_NORMALIZATIONS = ("BatchNormalization", "LayerNormalization")
_PER_CHANNEL = {
    *("Activation", "ReLU", "LeakyReLU", "ELU", "Flatten", "Reshape", "RepeatVector"),
    *(f"{kind}{rank}" for kind in ("ZeroPadding", "Cropping", "UpSampling") for rank in _RANKS),
    *(f"{scope}{kind}Pooling{rank}" for scope in ("", "Global") for kind in ("Max", "Average") for rank in _RANKS),
    *IDLE_AT_INFERENCE,
    *_NORMALIZATIONS,
}
_JOINS = (*MERGES, "Concatenate")
_KNOWN = {*_PRODUCTS, *_WRAPPED, *_DEPTHWISE, *_PER_CHANNEL, *_JOINS}


@dataclass(frozen=True)
class Ends:
    """The channels that a layer takes, and those that it gives."""

    inputs: np.ndarray
    outputs: np.ndarray


Wiring = dict[Any, Ends]  # by layer


def core_of(layer: Any) -> Any:
    """The layer inside a wrapper, or else the layer itself."""
    name = class_name(layer)
    return layer.forward_layer if name == "Bidirectional" else layer.layer if name == "TimeDistributed" else layer


def is_product(layer: Any) -> bool:
    """Whether it makes channels of its own, each from all that it takes."""
    return class_name(core_of(layer)) in _PRODUCTS


def _data_inputs(node: Any) -> list[Any]:
    """A mask has no channels."""
    masks = {id(mask) for mask in import_keras().tree.flatten(node.arguments.kwargs.get("mask"))}
    return [x for x in node.input_tensors if id(x) not in masks]


def _width(symbol: Any) -> int | None:
    return symbol.shape[-1] if len(symbol.shape) > 1 else None


def _is_last_axis(layer: Any, symbol: Any) -> bool:
    return np.ravel(layer.axis).tolist() in ([-1], [len(symbol.shape) - 1])


def _has_rule(node: Any) -> bool:
    """Whether the layer is of a known class, with no setting that treats channels in a way of its own."""
    layer, inputs = node.operation, _data_inputs(node)
    name, core = class_name(layer), core_of(layer)
    operands = import_keras().tree.flatten(node.arguments.args)
    return (
        name in _KNOWN
        and len(node.outputs) == 1
        and (len(inputs) == len(operands) if name in _JOINS else len(inputs) == 1)  # no constant, no initial state
        and all(map(_width, [*inputs, *node.outputs]))
        and (name not in _WRAPPED or class_name(core) in _WRAPPED[name])
        and (name not in _NORMALIZATIONS or _is_last_axis(layer, inputs[0]))
        and (name != "Bidirectional" or layer.backward_layer.units == core.units)
        and getattr(core, "data_format", "channels_last") == "channels_last"
        and getattr(core, "groups", 1) == 1
        and not getattr(core, "quantization_mode", None)
        and not getattr(core, "lora_enabled", False)
    )


def _outputs(ties: Ties, node: Any, inputs: list[np.ndarray]) -> np.ndarray:
    """The channels of a layer that has a rule."""
    layer, (symbol,) = node.operation, node.outputs
    name, width = class_name(layer), symbol.shape[-1]
    if is_product(layer):
        return np.resize(ties.new(getattr(core_of(layer), "units", width)), width)  # both directions lose as many
    if name in _DEPTHWISE:
        return np.repeat(inputs[0], layer.depth_multiplier)
    if name == "Concatenate" and _is_last_axis(layer, symbol):
        return np.concatenate(inputs)
    outputs = ties.new(width)
    for each in inputs:
        if len(each) > 1 or name not in MERGES:  # a single channel is broadcast to however many there are
            ties.tie(each, outputs)
    return outputs


def _follow_call(ties: Ties, wiring: Wiring, node: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
    layer = node.operation
    if inner := functional(layer):
        outputs = _follow(ties, wiring, inner, inputs)
    elif _has_rule(node):
        outputs = [_outputs(ties, node, inputs)]
        activation = getattr(core_of(layer), "activation", None)
        if activation and getattr(activation, "__name__", "") not in activations.IN_FLOAT:  # such as a softmax
            ties.fix(outputs[0])
    else:
        outputs = [ties.new(_width(symbol) or 1) for symbol in node.outputs]
        ties.fix(np.concatenate([*inputs, *outputs]))
    ends = Ends(np.concatenate(inputs or outputs), np.concatenate(outputs))
    first = wiring.setdefault(layer, ends)
    if inner or getattr(layer, "weights", None) or class_name(layer) == "Reshape":  # all calls must fit one copy
        ties.tie(first.inputs, ends.inputs)
        ties.tie(first.outputs, ends.outputs)
    return outputs


def _follow(ties: Ties, wiring: Wiring, model: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    known = {id(symbol): channels for symbol, channels in zip(model.inputs, inputs, strict=False)}
    for node in calls(model):
        outputs = _follow_call(ties, wiring, node, [known[id(symbol)] for symbol in _data_inputs(node)])
        known.update(zip(map(id, node.outputs), outputs, strict=True))
    return [known[id(symbol)] for symbol in model.outputs]


def wiring_of(model: Any) -> Wiring:
    """In the order of the calls, with each channel given as its group. A subclassed model shows none."""
    graph, ties, wiring = functional(model), Ties(), Wiring()
    if graph:
        inputs = [ties.new(_width(symbol) or 1) for symbol in graph.inputs]
        ties.fix(np.concatenate([*inputs, *_follow(ties, wiring, graph, inputs)]))
    groups = ties.groups()
    return {layer: Ends(groups[ends.inputs], groups[ends.outputs]) for layer, ends in wiring.items()}
