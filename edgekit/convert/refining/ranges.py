"""Choose each activation's int8 range, and scale channels so that each fills it."""

from dataclasses import dataclass

import numpy as np

from edgekit.convert.refining.network import Layer, Network, Samples
from edgekit.formats import tflite_file

_DRAWN = 100_000
_HEADROOM = 1.25  # for samples that calibration has not seen
_MOST_GAIN = 16
_UNEVEN = 3
_SCALE_FREE = ("PAD", "MAX_POOL_2D", "AVERAGE_POOL_2D", "MEAN")


@dataclass(frozen=True)
class Spread:
    low: np.ndarray  # of each channel
    high: np.ndarray
    drawn: np.ndarray

    def limits(self) -> tuple[float, float]:
        """Those with the least squared error, which clip a rare outlier to keep the common values fine."""
        low, high = float(self.low.min()), float(self.high.max())

        def error(share: float) -> float:
            step = share * (high - low) / 255 + 1e-20
            stored = np.clip(np.rint(self.drawn / step) * step, share * low, share * high)
            return float(np.mean((stored - self.drawn) ** 2))

        share = min(np.geomspace(1, 0.1, 25).tolist(), key=error)
        return share * low, share * high


def measure(network: Network, samples: Samples) -> dict[int, Spread]:
    generator, count = np.random.default_rng(0), _DRAWN // len(samples)
    found: dict[int, list[tuple[np.ndarray, ...]]] = {i: [] for i in network.activations}
    for seen in network.watch(list(found), samples):
        for i, x in seen.items():
            rows = x.reshape(-1, x.shape[-1] if x.ndim else 1)
            drawn = rows.ravel() if x.size <= count else generator.choice(rows.ravel(), count)
            found[i].append((rows.min(axis=0, initial=0), rows.max(axis=0, initial=0), drawn))
    columns = {i: list(zip(*own, strict=True)) for i, own in found.items()}
    return {i: Spread(np.min(low, 0), np.max(high, 0), np.concatenate(x)) for i, (low, high, x) in columns.items()}


def _next_layer(network: Network, layer: Layer) -> Layer | None:
    """The only reader of a layer's channels, if nothing between the two minds their scale."""
    tensor, channels = layer.output, len(layer.kernel)
    while network.readers[tensor] == 1 and network.graph.tensors[tensor].shape[-1] == channels:
        if found := next((other for other in network.layers if other.input == tensor), None):
            return found
        reader = next((op for op in network.graph.operators if op.inputs[0] == tensor), None)
        if reader is None or network.name(reader) not in _SCALE_FREE:
            break
        tensor = int(reader.outputs[0])
    return None


def equalize(network: Network, spreads: dict[int, Spread]) -> None:
    """Cross-layer equalization: one layer amplifies its faint channels and the next undoes it.

    None grows past the loudest, so a ReLU6 clips only what lies well beyond the calibration data.
    """
    for layer in network.layers:
        if layer.activation in ("NONE", "RELU", "RELU6") and (after := _next_layer(network, layer)):
            reach = np.maximum(spreads[layer.output].high, -spreads[layer.output].low)
            gain = np.clip(reach.max() / (_HEADROOM * reach + 1e-20), 1, _MOST_GAIN)
            layer.kernel[...] *= gain[:, None, None, None]
            if layer.bias is not None:
                layer.bias[...] *= gain
            after.kernel[...] /= gain[:, None, None, None] if after.depthwise else gain


def balanced(content: bytes) -> bytes:
    """The converter folds a normalization into the dense layer behind it, and int8 then loses the small weights.
    Where a layer's inputs weigh very differently, this takes that scale out again, as a product of its own."""
    network, schema = Network(content), tflite_file.schema()
    for layer in (layer for layer in network.layers if layer.kind == "FULLY_CONNECTED"):
        sizes = np.sqrt(np.mean(layer.kernel[:, 0, 0] ** 2, axis=0))
        if sizes.max() > _UNEVEN * np.median(sizes):
            gains = np.ceil(255 * sizes / sizes.max()).clip(1, 255)  # whole numbers, which int8 holds exactly
            layer.kernel[...] /= gains
            scaled = network.add_tensor(network.graph.tensors[layer.input].shape)
            at, factors = network.graph.operators.index(layer.operator), network.add_constant(gains)
            product = network.add_operator(at, "MUL", 1, [layer.input, factors], scaled)
            product.builtinOptionsType, product.builtinOptions = schema.BuiltinOptions.MulOptions, schema.MulOptionsT()
            layer.operator.inputs[0] = scaled
    return network.content()
