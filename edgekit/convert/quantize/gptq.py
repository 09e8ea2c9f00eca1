"""Round weights to integers so that the errors cancel on real inputs, and move what is left into the bias.

Each weight's error is made up for by those that are not rounded yet, as in GPTQ (arXiv:2210.17323).
"""

import math
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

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


def _round_block(steps: np.ndarray, inputs: np.ndarray, levels: int) -> np.ndarray:
    """`steps` is (groups, depth, outputs), and `inputs` is (groups, depth, patches)."""
    products = (inputs @ inputs.transpose(0, 2, 1)).astype(float)
    depth, scale = steps.shape[1], np.einsum("gii->g", products)[:, None, None]
    products += (_DAMPING * scale / depth + 1e-20) * np.eye(depth)
    spread = np.linalg.cholesky(np.linalg.inv(products))
    spread = (spread / np.einsum("gii->gi", spread)[:, None]).astype(np.float32)
    rounded, errors = np.rint(steps), np.zeros_like(steps)
    for i in range(depth):
        wanted = steps[:, i] - (spread[:, i, None, :i] @ errors[:, :i])[:, 0]
        # The largest weight stays put, so that TensorFlow's converter finds the same scale.
        is_largest = np.abs(rounded[:, i]) == levels
        rounded[:, i] = np.where(is_largest, rounded[:, i], np.clip(np.rint(wanted), -levels, levels))
        errors[:, i] = wanted - rounded[:, i]
    return rounded


def _compensated(kernel: np.ndarray, levels: int, seen: np.ndarray, has_bias: bool) -> tuple[np.ndarray, np.ndarray]:
    """From a kernel in steps of its scales to whole steps, and what each output then lacks on average."""
    outputs, depthwise = kernel.shape[-1], kernel.ndim == 3
    flat = kernel.reshape(-1, outputs).astype(np.float32)
    if depthwise:
        steps, inputs = flat.T[..., None], seen.reshape(len(seen), -1, outputs).T
    else:
        steps, inputs = flat[None], seen.reshape(len(seen), -1).T[None]
    mean = inputs.mean(axis=2, keepdims=True) if has_bias else np.zeros_like(inputs[..., :1])
    rounded = np.empty_like(steps)
    loudest = np.argsort(-inputs.var(axis=2).sum(axis=0))  # first, while others can still make up for them
    blocks = math.ceil(len(loudest) / _BLOCK)
    for block in (loudest[i::blocks] for i in range(blocks)):
        rounded[:, block] = _round_block(steps[:, block], inputs[:, block] - mean[:, block], levels)
    lacking = ((steps - rounded) * mean).sum(axis=1).ravel()
    return (rounded[..., 0].T if depthwise else rounded[0]).reshape(kernel.shape), lacking


def peaks_of(kernel: np.ndarray) -> np.ndarray:
    """For each output, which is the last axis."""
    flat = kernel.reshape(-1, kernel.shape[-1])
    return np.maximum(flat.max(axis=0), -flat.min(axis=0))


def int8_scales(kernel: np.ndarray) -> np.ndarray:
    return np.maximum(peaks_of(kernel), 1e-30) / 127


def round_kernel(
    kernel: np.ndarray, scales: np.ndarray, levels: int, bias: np.ndarray | None, seen: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """A Conv's kernel in whole steps from -`levels` to `levels`, and its bias.

    With patches that it has `seen`, the errors cancel. Without, each weight goes to its nearest step.
    """
    steps = kernel / np.where(scales > 0, scales, 1)
    if seen is None:
        return np.rint(steps, out=steps), bias
    steps, lacking = _compensated(steps, levels, seen, bias is not None)
    return steps, None if bias is None else bias + lacking * scales


def round_in_place(kernel: np.ndarray, bias: np.ndarray | None, seen: np.ndarray) -> None:
    """Leave floats that are whole int8 steps, for TensorFlow's converter to store."""
    scales = int8_scales(kernel)
    steps, corrected = round_kernel(kernel, scales, 127, bias, seen)
    kernel[...] = steps * scales
    if bias is not None:
        bias[...] = corrected
