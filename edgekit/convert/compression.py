"""Prune a Keras network, or train it to bear int8, against its own outputs.

The pruning and the quantizers are tensorflow-model-optimization's. Its layer wrappers take only Keras 2 models,
and only some layers, so they are left out: its parts act on the values that Keras 3 layers are called with.
"""

import contextlib
import functools
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from edgekit.convert import keras_layers
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.convert.workshop import Workshop
from edgekit.errors import EdgekitError, UnsupportedError, gist
from edgekit.formats.schema import split
from edgekit.quiet import import_keras, muted
from edgekit.sources import networks

log = logging.getLogger(__name__)
_BATCH = 16
_PRUNING_RATE, _QAT_RATE = 1e-2, 3e-4  # of Adam, as shares of each weight tensor's own size
_PRUNING_SHARE = 0.6  # of the steps; the rest recover
_LEAST_PRUNED = 1024  # weights in a kernel; smaller ones save nothing and are the most sensitive
_PRODUCTS = ("Dense", "Conv1D", "Conv2D", "DepthwiseConv1D", "DepthwiseConv2D")
_FUSED = ("BatchNormalization", "ReLU", "Activation")  # TFLite keeps no tensor between a product and these
_ROUNDED = (*_PRODUCTS, *_FUSED, "SeparableConv2D", "LayerNormalization", "Add", "Multiply")


@functools.cache
def _tfmot() -> Any:
    import_keras()
    with patch.dict(os.environ), muted():  # it sets TF_USE_LEGACY_KERAS, which child processes would inherit
        import tensorflow_model_optimization
    return tensorflow_model_optimization


def _copy(network: Any, sample: Sequence[np.ndarray]) -> Any:
    """The network may be the caller's."""
    keras = import_keras()
    try:
        copy = keras.models.clone_model(network, recursive=bool(networks.functional(network)))
        networks.call(copy, sample)
        copy.set_weights(network.get_weights())
    except Exception as error:  # a user's layer may raise anything
        raise UnsupportedError(f"{network.name!r} cannot be copied to fine-tune it: {gist(error)}") from error
    copy.trainable = True
    return copy


def _rounded_kernel(kernel: Any, depthwise: bool) -> Any:
    """With a scale for each output, as the converter will store it."""
    import tensorflow as tf

    columns = tf.reshape(kernel, (-1, math.prod(kernel.shape[-2 if depthwise else -1 :])))
    peak = tf.stop_gradient(tf.reduce_max(tf.abs(columns), axis=0)) + 1e-20
    quantizer = _tfmot().quantization.keras.quantizers.LastValueQuantizer(8, False, True, True)
    unit = quantizer(columns / peak, False, {"min_var": tf.constant(-1.0), "max_var": tf.constant(1.0)})
    return tf.reshape(unit * peak, kernel.shape)


@contextlib.contextmanager
def _rounded_activations(network: Any) -> Iterator[None]:
    """Each range grows to hold all values so far, as calibration's will."""
    import tensorflow as tf

    quantizer = _tfmot().quantization.keras.quantizers.AllValuesQuantizer(8, False, False, False)

    def rounding(call: Callable[..., Any]) -> Callable[..., Any]:
        limits = {"min_var": tf.Variable(0.0, trainable=False), "max_var": tf.Variable(0.0, trainable=False)}
        return functools.wraps(call)(lambda *args, **kwargs: quantizer(call(*args, **kwargs), True, limits))

    with contextlib.ExitStack() as stack:
        for layer in networks.layers_of(network):
            readers = {type(node.operation).__name__ for node in layer._outbound_nodes}
            if type(layer).__name__ in _ROUNDED and readers and not readers <= set(_FUSED):
                stack.enter_context(patch.dict(vars(layer), call=rounding(layer.call)))
        yield


def _pruner(network: Any, sparsity: float, steps: int, step: Any) -> Any:
    import tensorflow as tf
    from tensorflow_model_optimization.python.core.sparsity.keras.pruning_impl import Pruning

    kernels = [w.value for w in network.weights if "kernel" in w.name and math.prod(w.shape) >= _LEAST_PRUNED]
    if not kernels:
        raise EdgekitError(f"{network.name!r} has no kernel of {_LEAST_PRUNED:,} weights or more to prune")
    every = max(1, int(steps * _PRUNING_SHARE) // 20)
    end = every * max(1, int(steps * _PRUNING_SHARE) // every)
    schedule = _tfmot().sparsity.keras.PolynomialDecay(0.0, sparsity, 0, end, frequency=every)
    triples = [(kernel, tf.Variable(tf.ones_like(kernel)), tf.Variable(0.0)) for kernel in kernels]
    return Pruning(lambda: step, triples, schedule, (1, 1), "AVG")


def _batches(samples: Sequence[np.ndarray], blends: bool, image: bool) -> Iterator[list[np.ndarray]]:
    """The source labels whatever it is shown, so a few samples make many: mirrored, shifted and blended."""
    generator = np.random.default_rng(0)
    while True:
        first, second = generator.integers(len(samples[0]), size=(2, _BATCH))
        share = (generator.beta(0.3, 0.3, _BATCH) * blends).astype(np.float32)
        batch = [(x[first].T * (1 - share) + x[second].T * share).T for x in samples]
        if image:
            shift = generator.integers(-1, 2, 2) * generator.integers(1 + batch[0].shape[1] // 8)
            batch = [np.roll(batch[0][:, :, :: generator.choice([-1, 1])], shift, (1, 2))]
        yield batch


def _loss(expected: Any, found: Any, is_probability: bool) -> Any:
    import tensorflow as tf

    if not is_probability:
        return tf.reduce_mean((found - expected) ** 2) / (tf.math.reduce_variance(expected) + 1e-12)
    if expected.shape[-1] == 1:
        expected, found = (tf.concat([1 - y, y], -1) for y in (expected, found))
    return tf.reduce_mean((tf.sqrt(found + 1e-6) - tf.sqrt(expected + 1e-6)) ** 2)


def _fine_tuned(source: Any, samples: list[np.ndarray], image: bool, options: Options) -> Any:
    import tensorflow as tf

    keras, steps, first = import_keras(), options.tune_steps, [x[:_BATCH] for x in samples]
    network, step = _copy(source, first), tf.Variable(0, dtype=tf.int64)
    weights = network.trainable_variables
    products = [layer for layer in networks.layers_of(network) if type(layer).__name__ in _PRODUCTS]
    kernels = [(layer.weights[0], "Depthwise" in type(layer).__name__) for layer in products if options.qat]
    pruner = _pruner(network, options.prune, steps, step) if options.prune else None
    bounded = [0 <= y.min() <= y.max() <= 1 for y in networks.answers(source, first)]
    rate = keras.optimizers.schedules.CosineDecay(_PRUNING_RATE if pruner else _QAT_RATE, steps)
    optimizer = keras.optimizers.Adam(rate, epsilon=1e-12)
    # Layers differ in size by orders of magnitude, so Adam moves stand-ins that are scaled to each.
    sizes = [float(np.abs(w).mean()) for w in weights]
    moves = [keras.Variable(np.zeros(w.shape, np.float32)) for w in weights]
    optimizer.build(moves)

    @tf.function(autograph=False)
    def learn(batch: list[Any], expected: list[Any]) -> Any:
        with tf.GradientTape() as tape:
            rounded = [(kernel, _rounded_kernel(kernel.value, depthwise)) for kernel, depthwise in kernels]
            with keras.StatelessScope(rounded):
                found = networks.call(network, batch)
            loss = tf.add_n(list(map(_loss, expected, found, bounded)))
        optimizer.apply(tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero"), moves)
        for weight, move, size in zip(weights, moves, sizes, strict=True):
            weight.assign_add(size * move)
            move.assign(tf.zeros_like(move))
        step.assign_add(1)
        return loss

    teach = tf.function(lambda batch: networks.call(source, batch), autograph=False)
    blends = all(x.dtype == "float32" for x in getattr(networks.functional(source), "inputs", ()))
    with _rounded_activations(network) if options.qat else contextlib.nullcontext():
        for done, batch in zip(range(1, steps + 1), _batches(samples, blends, image), strict=False):
            loss = learn(batch, teach(batch))
            if pruner:
                pruner.conditional_mask_update()
                pruner.weight_mask_op()
            if done % math.ceil(steps / 10) == 0:
                log.info(f"Fine-tuning {source.name}: step {done} of {steps}, loss {float(loss):.2g}")
    for kernel, depthwise in kernels:
        kernel.assign(_rounded_kernel(kernel.value, depthwise))
    return network


def compressed(subject: Subject, options: Options, shop: Workshop) -> Subject:
    """With other networks, and still the source's answers as what they must give."""
    if not subject.networks or subject.is_tflite:
        raise EdgekitError("--prune and --qat fine-tune Keras networks, and this model has none")
    if options.prune >= 1:
        raise EdgekitError(f"--prune takes the share of weights to remove, such as 0.5, not {options.prune:g}")
    pipeline = subject.pipeline
    program = shop.build(shop.emit(pipeline, None, "packed"))
    traced = shop.open(pipeline, program, None).runner.trace(subject.evidence.calibration)
    sources, members, tuned = iter(zip(subject.networks, traced, strict=True)), [], []
    for member in pipeline.members:
        if member.graph:
            (source, (rows, _)), shapes = next(sources), [x.shape for x in member.graph.inputs]
            tuned.append(_fine_tuned(source, split(rows, shapes), pipeline.schema.image, options))
            graph = keras_layers.lower(tuned[-1], shapes, [y.shape for y in member.graph.outputs])
            member = replace(member, graph=graph)
        members.append(member)
    changes = ", ".join([f"{options.prune:.0%} pruned"] * bool(options.prune) + ["QAT"] * options.qat)
    return replace(subject, pipeline=replace(pipeline, members=tuple(members)), networks=tuned, changes=changes)
