"""What a network is trained under: int8 rounding, and a schedule of pruning.

The quantizers and the schedule are tensorflow-model-optimization's. Its layer wrappers take only Keras 2 models,
and only some layers, so they are left out: its parts act on the values that Keras 3 layers are called with.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from edgekit.convert.quantize import gptq
from edgekit.importers.keras import models
from edgekit.importers.keras.twins import change, twin_of, watching
from edgekit.quiet import import_keras, muted

_CUTS, _PRUNING_SHARE = 3, 0.2  # the last cut comes after this share of the steps; the rest recover
_ROUNDING_SAMPLES = 300
_LEGACY = "TF_USE_LEGACY_KERAS"  # the library sets it on import, and child processes would inherit it
_PRODUCTS = ("Dense", "Conv1D", "Conv2D", "DepthwiseConv1D", "DepthwiseConv2D")
_FUSED = ("BatchNormalization", "ReLU", "Activation")  # TFLite keeps no tensor between a product and these
_ROUNDED = (*_PRODUCTS, *_FUSED, "SeparableConv2D", "LayerNormalization", "Add", "Multiply")


@functools.cache
def _tfmot() -> Any:
    import_keras()
    legacy = os.environ.get(_LEGACY)
    with muted():
        import tensorflow_model_optimization as tfmot
    os.environ.pop(_LEGACY, None)
    os.environ.update({} if legacy is None else {_LEGACY: legacy})
    return SimpleNamespace(
        Quantizer=tfmot.quantization.keras.quantizers.LastValueQuantizer,
        PolynomialDecay=tfmot.sparsity.keras.PolynomialDecay,
    )


def products(network: Any) -> list[Any]:
    return [layer for layer in models.layers_of(network) if type(layer).__name__ in _PRODUCTS]


def rounded_kernel(layer: Any) -> Any:
    """With a scale for each output, as the converter will store it."""
    import tensorflow as tf

    kernel, depthwise = layer.weights[0].value, "Depthwise" in type(layer).__name__
    columns = tf.reshape(kernel, (-1, math.prod(kernel.shape[-2 if depthwise else -1 :])))
    peak = tf.stop_gradient(tf.reduce_max(tf.abs(columns), axis=0)) + 1e-20
    quantizer = _tfmot().Quantizer(8, False, True, True)
    unit = quantizer(columns / peak, False, {"min_var": tf.constant(-1.0), "max_var": tf.constant(1.0)})
    return tf.reshape(unit * peak, kernel.shape)


def _is_kept_by_tflite(layer: Any) -> bool:
    readers = {type(node.operation).__name__ for node in layer._outbound_nodes}
    return type(layer).__name__ in _ROUNDED and not readers <= set(_FUSED)


def watched_call(network: Any, batch: Sequence[Any], rounded: bool) -> tuple[list[Any], list[tuple[Any, Any]]]:
    """The outputs, and the inner tensors that TFLite would keep, each after its layer.

    Those may be `rounded` over their batch's range.
    """
    import tensorflow as tf

    quantizer, seen = _tfmot().Quantizer(8, False, False, False), []

    def watch(layer: Any, _: Any, y: Any) -> Any:
        if rounded:
            limits = {"min_var": tf.minimum(tf.reduce_min(y), 0), "max_var": tf.maximum(tf.reduce_max(y), 1e-20)}
            y = quantizer(y, False, tf.nest.map_structure(tf.stop_gradient, limits))
        seen.append((layer, y))
        return y

    return models.call(watching(network, _is_kept_by_tflite, watch), batch), seen


def pruning_schedule(share: float, steps: int) -> dict[int, float]:
    """The steps before which channels go, and the share that is gone after each. The cuts get smaller."""
    schedule = _tfmot().PolynomialDecay(0.0, share, 0, _CUTS, power=2, frequency=1)
    apart = _PRUNING_SHARE * steps / (_CUTS - 1)
    return {int(cut * apart): float(schedule(cut + 1)[1]) for cut in range(_CUTS)}


def round_kernels(network: Any, samples: Sequence[np.ndarray]) -> None:
    """Start from weights whose rounding errors cancel, which gradients alone would take very long to find."""

    def plain(layer: Any) -> bool:
        return (
            getattr(layer, "groups", 1) == getattr(layer, "depth_multiplier", 1) == 1
            and getattr(layer, "data_format", "") != "channels_first"
        )

    twin = twin_of(network)  # with the same weights
    found: dict[Any, list[np.ndarray]] = {layer: [] for layer in products(twin) if plain(layer)}
    samples = [x[:_ROUNDING_SAMPLES] for x in samples]

    def noting(layer: Any, call: Callable[[Any], Any], x: Any, **_: Any) -> Any:
        size, dilation = ((1, 1, *getattr(layer, name, ()))[-2:] for name in ("kernel_size", "dilation_rate"))
        for sample in np.asarray(x):
            image = sample if sample.ndim == 3 else sample.reshape(1, -1, sample.shape[-1])
            same = getattr(layer, "padding", "valid") != "valid"
            found[layer].append(gptq.patches(image, size, dilation, same, len(samples[0])))
        return call(x)

    for layer in found:
        change(layer, call=functools.partial(noting, layer, layer.call))
    models.answers(twin, samples)
    for layer, seen in found.items():
        if seen:
            kernel, *bias = layer.get_weights()
            view = kernel.reshape(*(1,) * (4 - kernel.ndim), *kernel.shape)
            view = view[..., 0] if "Depthwise" in type(layer).__name__ else view
            gptq.round_in_place(view, bias[0] if bias else None, np.concatenate(seen))
            layer.set_weights([kernel, *bias])
