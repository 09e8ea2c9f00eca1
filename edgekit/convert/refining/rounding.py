"""Round weights to int8 so that the errors cancel on real inputs, and move what is left into the bias.

Each weight's error is made up for by those that are not rounded yet, as in GPTQ (arXiv:2210.17323).
"""

import math
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgekit.convert.refining.network import Layer, Network, Samples

_PATCHES = 8000
_BLOCK = 1152  # weights that make up for each other; the work grows with its square
_DAMPING = 0.003


def patches(x: np.ndarray, size: Sequence[int], dilation: Sequence[int], same: bool, samples: int) -> np.ndarray:
    """What a kernel sees at random places of one of `samples` images: (count, rows, columns, channels)."""
    span = [(n - 1) * step + 1 for n, step in zip(size, dilation, strict=True)]
    x = np.pad(x, [*(((n - 1) // 2, n // 2) for n in span), (0, 0)]) if same and max(span) > 1 else x
    windows = sliding_window_view(x, tuple(span), (0, 1))[..., :: dilation[0], :: dilation[1]]
    generator = np.random.default_rng(zlib.crc32(x[0].tobytes()))
    places = generator.permutation(math.prod(windows.shape[:2]))[: math.ceil(_PATCHES / samples)]
    return windows[np.divmod(places, windows.shape[1])].transpose(0, 2, 3, 1)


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


def scales_of(kernel: np.ndarray) -> np.ndarray:
    """For each output."""
    return np.maximum(np.abs(kernel).max(axis=(1, 2, 3)), 1e-30) / 127


def round_kernel(kernel: np.ndarray, bias: np.ndarray | None, seen: np.ndarray) -> None:
    """In place. The kernel is shaped as a Layer's, and `seen` are its patches."""
    scales, outputs, depthwise = scales_of(kernel)[:, None], len(kernel), kernel.shape[-1] != seen.shape[-1]
    flat = kernel.reshape(outputs, -1)
    if depthwise:
        steps, inputs = (flat / scales)[..., None], seen.reshape(len(seen), -1, outputs).T
    else:
        steps, inputs = (flat / scales).T[None], seen.reshape(len(seen), -1).T[None]
    mean = inputs.mean(axis=2, keepdims=True) * (bias is not None)
    rounded = np.empty_like(steps)
    loudest = np.argsort(-inputs.var(axis=2).sum(axis=0))  # first, while others can still make up for them
    blocks = math.ceil(len(loudest) / _BLOCK)
    for own in (loudest[i::blocks] for i in range(blocks)):
        rounded[:, own] = _rounded(steps[:, own], inputs[:, own] - mean[:, own])
    if bias is not None:
        bias[...] += ((steps - rounded) * mean).sum(axis=1).ravel() * scales[:, 0]
    kernel[...] = ((rounded[..., 0] if depthwise else rounded[0].T) * scales).reshape(kernel.shape)


def _layer_patches(layer: Layer, x: np.ndarray, samples: int) -> np.ndarray:
    if layer.kind == "FULLY_CONNECTED":
        return patches(x.reshape(1, -1, x.shape[-1]), (1, 1), (1, 1), False, samples)
    options = layer.operator.builtinOptions
    dilation, same = (options.dilationHFactor, options.dilationWFactor), options.padding == 0
    return patches(x[0], layer.kernel.shape[1:3], dilation, same, samples)


def round_weights(network: Network, samples: Samples) -> None:
    found: list[list[np.ndarray]] = [[] for _ in network.layers]
    for seen in network.watch([layer.input for layer in network.layers], samples):
        for layer, own in zip(network.layers, found, strict=True):
            own.append(_layer_patches(layer, seen[layer.input], len(samples)))
    for layer, own in zip(network.layers, found, strict=True):
        round_kernel(layer.kernel, layer.bias, np.concatenate(own))
