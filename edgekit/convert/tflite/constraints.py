"""What a network is trained under: int8 rounding, and pruning masks.

The quantizers and the pruning are tensorflow-model-optimization's. Its layer wrappers take only Keras 2 models,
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
from edgekit.errors import EdgekitError
from edgekit.importers.keras import models
from edgekit.importers.keras.twins import change, twin_of
from edgekit.quiet import import_keras, muted

_PRUNING_SHARE = 0.6  # of the steps; the rest recover
_ROUNDING_SAMPLES = 300
_LEGACY = "TF_USE_LEGACY_KERAS"  # the library sets it on import, and child processes would inherit it
_LEAST_PRUNED = 1024  # weights in a kernel; smaller ones save nothing and are the most sensitive
_PRODUCTS = ("Dense", "Conv1D", "Conv2D", "DepthwiseConv1D", "DepthwiseConv2D")
_FUSED = ("BatchNormalization", "ReLU", "Activation")  # TFLite keeps no tensor between a product and these
_ROUNDED = (*_PRODUCTS, *_FUSED, "SeparableConv2D", "LayerNormalization", "Add", "Multiply")


@functools.cache
def _tfmot() -> Any:
    import_keras()
    legacy = os.environ.get(_LEGACY)
    with muted():
        import tensorflow_model_optimization as tfmot
        from tensorflow_model_optimization.python.core.sparsity.keras.pruning_impl import Pruning
    os.environ.pop(_LEGACY, None)
    os.environ.update({} if legacy is None else {_LEGACY: legacy})
    return SimpleNamespace(
        Quantizer=tfmot.quantization.keras.quantizers.LastValueQuantizer,
        PolynomialDecay=tfmot.sparsity.keras.PolynomialDecay,
        Pruning=Pruning,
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


def watched_call(network: Any, batch: Sequence[Any], rounded: bool) -> tuple[list[Any], list[Any]]:
    """The outputs, and the inner tensors that TFLite would keep. Those may be `rounded` over their batch's range."""
    import tensorflow as tf

    quantizer, seen = _tfmot().Quantizer(8, False, False, False), []

    def watching(call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def watch(*args: Any, **kwargs: Any) -> Any:
            y = call(*args, **kwargs)
            limits = {"min_var": tf.minimum(tf.reduce_min(y), 0), "max_var": tf.maximum(tf.reduce_max(y), 1e-20)}
            seen.append(quantizer(y, False, tf.nest.map_structure(tf.stop_gradient, limits)) if rounded else y)
            return seen[-1]

        return watch

    twin = twin_of(network)
    for layer in models.layers_of(twin):
        readers = {type(node.operation).__name__ for node in layer._outbound_nodes}
        if type(layer).__name__ in _ROUNDED and readers and not readers <= set(_FUSED):
            change(layer, call=watching(layer.call))
    return models.call(twin, batch), seen


def pruner(network: Any, sparsity: float, steps: int, step: Any) -> Any:
    import tensorflow as tf

    kernels = [w.value for w in network.weights if "kernel" in w.name and math.prod(w.shape) >= _LEAST_PRUNED]
    if not kernels:
        raise EdgekitError(f"{network.name!r} has no kernel of {_LEAST_PRUNED:,} weights or more to prune")
    every = max(1, int(steps * _PRUNING_SHARE) // 20)
    end = every * max(1, int(steps * _PRUNING_SHARE) // every)
    schedule = _tfmot().PolynomialDecay(0.0, sparsity, 0, end, frequency=every)
    triples = [(kernel, tf.Variable(tf.ones_like(kernel)), tf.Variable(0.0)) for kernel in kernels]
    return _tfmot().Pruning(lambda: step, triples, schedule, (1, 1), "AVG")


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
