"""Rescale and round the weights of a float .tflite network, so that quantizing it costs fewer answers."""

import numpy as np

from edgekit.convert.quantize import gptq, ranges
from edgekit.convert.tflite.editable import Editable, Layer, Samples
from edgekit.formats import tflite_file

_SCALE_FREE = ("PAD", "MAX_POOL_2D", "AVERAGE_POOL_2D", "MEAN")


def measure(network: Editable, samples: Samples) -> dict[int, ranges.Spread]:
    return ranges.spreads(network.watch(network.activations, samples), len(samples))


def _next_layer(network: Editable, layer: Layer) -> Layer | None:
    """The only reader of a layer's channels, if nothing between the two minds their scale."""
    tensor, channels = layer.output, layer.kernel.shape[-1]
    while network.readers[tensor] == 1 and network.graph.tensors[tensor].shape[-1] == channels:
        if found := next((other for other in network.layers if other.input == tensor), None):
            return found
        reader = next((op for op in network.graph.operators if op.inputs[0] == tensor), None)
        if reader is None or network.name(reader) not in _SCALE_FREE:
            break
        tensor = int(reader.outputs[0])
    return None


def equalize(network: Editable, spreads: dict[int, ranges.Spread]) -> None:
    for layer in network.layers:
        if layer.activation in ("NONE", "RELU", "RELU6") and (after := _next_layer(network, layer)):
            gains = spreads[layer.output].gains()
            layer.kernel[...] *= gains
            if layer.bias is not None:
                layer.bias[...] *= gains
            after.kernel[...] /= gains if after.depthwise else gains[:, None]


def balanced(content: bytes) -> bytes:
    """Dense layers get their `input_gains` as a product of its own."""
    network, schema = Editable(content), tflite_file.schema()
    for layer in (layer for layer in network.layers if layer.kind == "FULLY_CONNECTED"):
        if (gains := ranges.input_gains(layer.kernel[0, 0])) is not None:
            layer.kernel[...] /= gains[:, None]
            scaled = network.add_tensor(network.graph.tensors[layer.input].shape)
            at, factors = network.graph.operators.index(layer.operator), network.add_constant(gains)
            product = network.add_operator(at, "MUL", 1, [layer.input, factors], scaled)
            product.builtinOptionsType, product.builtinOptions = schema.BuiltinOptions.MulOptions, schema.MulOptionsT()
            layer.operator.inputs[0] = scaled
    return network.content()


def _patches(layer: Layer, x: np.ndarray, samples: int) -> np.ndarray:
    if layer.kind == "FULLY_CONNECTED":
        return gptq.patches(x.reshape(1, -1, x.shape[-1]), (1, 1), (1, 1), False, samples)
    options = layer.operator.builtinOptions
    dilation, same = (options.dilationHFactor, options.dilationWFactor), options.padding == 0
    return gptq.patches(x[0], layer.kernel.shape[:2], dilation, same, samples)


def round_weights(network: Editable, samples: Samples) -> None:
    found: list[list[np.ndarray]] = [[] for _ in network.layers]
    for seen in network.watch([layer.input for layer in network.layers], samples):
        for layer, patches in zip(network.layers, found, strict=True):
            patches.append(_patches(layer, seen[layer.input], len(samples)))
    for layer, patches in zip(network.layers, found, strict=True):
        gptq.round_in_place(layer.kernel, layer.bias, np.concatenate(patches))
