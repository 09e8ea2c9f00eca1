"""Round weights to int8 so that the errors cancel on real inputs, and move what is left into the bias.

Each weight's error is made up for by those that are not rounded yet, as in GPTQ (arXiv:2210.17323).
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgekit.convert.refining.network import Layer, Network, Samples

_PATCHES = 8000
_BLOCK = 1152  # weights that make up for each other; the work grows with its square
_DAMPING = 0.003


def _patches(layer: Layer, x: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """What the kernel sees at random places: (count, rows, columns, channels)."""
    if layer.kind == "FULLY_CONNECTED":
        rows = x.reshape(-1, 1, 1, x.shape[-1])
        return rows[generator.permutation(len(rows))[:count]]
    options = layer.operator.builtinOptions
    dilation = (options.dilationHFactor, options.dilationWFactor)
    span = [(n - 1) * step + 1 for n, step in zip(layer.kernel.shape[1:3], dilation, strict=True)]
    same = options.padding == 0
    x = np.pad(x[0], [*(((n - 1) // 2, n // 2) for n in span), (0, 0)]) if same and max(span) > 1 else x[0]
    windows = sliding_window_view(x, span, (0, 1))[..., :: dilation[0], :: dilation[1]]
    places = np.divmod(generator.permutation(math.prod(windows.shape[:2]))[:count], windows.shape[1])
    return windows[places].transpose(0, 2, 3, 1)


def _rounded(steps: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """`steps` is (groups, depth, outputs), and `inputs` is (groups, depth, patches)."""
    products = (inputs @ inputs.transpose(0, 2, 1)).astype(float)
    depth, scale = steps.shape[1], np.einsum("gii->g", products)[:, None, None]
    products += (_DAMPING * scale / depth + 1e-20) * np.eye(depth)
    spread = np.linalg.cholesky(np.linalg.inv(products))
    spread = (spread / np.einsum("gii->gi", spread)[:, None]).astype(np.float32)
    rounded, errors = np.rint(steps), np.zeros_like(steps)
    for i in range(depth):
        wanted = steps[:, i] - (spread[:, i, None, :i] @ errors[:, :i])[:, 0]
        # The largest weight stays put, so that the converter finds the same scale.
        rounded[:, i] = np.where(np.abs(rounded[:, i]) == 127, rounded[:, i], np.clip(np.rint(wanted), -127, 127))
        errors[:, i] = wanted - rounded[:, i]
    return rounded


def scales_of(layer: Layer) -> np.ndarray:
    """For each output."""
    return np.maximum(np.abs(layer.kernel).max(axis=(1, 2, 3)), 1e-30) / 127


def _round_layer(layer: Layer, patches: np.ndarray) -> None:
    scales, outputs = scales_of(layer)[:, None], len(layer.kernel)
    flat = layer.kernel.reshape(outputs, -1)
    if layer.depthwise:
        steps, inputs = (flat / scales)[..., None], patches.reshape(len(patches), -1, outputs).T
    else:
        steps, inputs = (flat / scales).T[None], patches.reshape(len(patches), -1).T[None]
    mean = inputs.mean(axis=2, keepdims=True) * (layer.bias is not None)
    rounded = np.empty_like(steps)
    loudest = np.argsort(-inputs.var(axis=2).sum(axis=0))  # first, while others can still make up for them
    blocks = math.ceil(len(loudest) / _BLOCK)
    for own in (loudest[i::blocks] for i in range(blocks)):
        rounded[:, own] = _rounded(steps[:, own], inputs[:, own] - mean[:, own])
    if layer.bias is not None:
        layer.bias[...] += ((steps - rounded) * mean).sum(axis=1).ravel() * scales[:, 0]
    layer.kernel[...] = ((rounded[..., 0] if layer.depthwise else rounded[0].T) * scales).reshape(layer.kernel.shape)


def round_weights(network: Network, samples: Samples) -> None:
    generator, count = np.random.default_rng(0), math.ceil(_PATCHES / len(samples))
    patches: list[list[np.ndarray]] = [[] for _ in network.layers]
    for seen in network.watch([layer.input for layer in network.layers], samples):
        for layer, own in zip(network.layers, patches, strict=True):
            own.append(_patches(layer, seen[layer.input], count, generator))
    for layer, own in zip(network.layers, patches, strict=True):
        _round_layer(layer, np.concatenate(own))
