"""Prune Keras networks, or train them to bear int8: a copy learns the source's outputs and inner values."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.convert.options import Options
from edgekit.convert.passes.fuse import fuse_networks
from edgekit.convert.quantize.calibrate import network_inputs
from edgekit.convert.source import Source
from edgekit.convert.tflite import constraints
from edgekit.errors import EdgekitError, UnsupportedError, gist
from edgekit.importers.keras import in_keras3, is_keras, layers, models
from edgekit.inputs.schema import split
from edgekit.quiet import import_keras

log = logging.getLogger(__name__)
_BATCH = 16
_PRUNING_RATE, _QAT_RATE = 1e-2, 5e-4  # of Adam, as shares of each weight tensor's own size
_KERNELS_MOVE = 0.7  # of the steps of QAT; then the other weights adapt to the final rounding


def _copy(network: Any, sample: Sequence[np.ndarray]) -> Any:
    """The network may be the caller's."""
    keras = import_keras()
    try:
        copy = keras.models.clone_model(network, recursive=bool(models.functional(network)))
        models.call(copy, sample)
        copy.set_weights(network.get_weights())
    except Exception as error:  # a user's layer may raise anything
        raise UnsupportedError(f"{network.name!r} cannot be copied to fine-tune it: {gist(error)}") from error
    copy.trainable = True
    return copy


def _batches(samples: Sequence[np.ndarray], blends: bool, image: bool) -> Iterator[list[np.ndarray]]:
    """The source labels whatever it is shown, so a few samples make many: mirrored, shifted and blended."""
    generator = np.random.default_rng(0)
    while True:
        first, second = generator.integers(len(samples[0]), size=(2, _BATCH))
        share = np.where(blends, generator.beta(0.3, 0.3, _BATCH), 0).astype(np.float32)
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


def _learner(teacher: Any, network: Any, first: list[np.ndarray], step: Any, options: Options) -> Callable[[Any], Any]:
    """One step of training on a batch, which returns the loss on the outputs."""
    import tensorflow as tf

    keras, weights = import_keras(), network.trainable_variables
    rounded = constraints.products(network) if options.qat else []
    bounded = [0 <= y.min() <= y.max() <= 1 for y in models.answers(teacher, first)]
    rate = _PRUNING_RATE if options.prune else _QAT_RATE
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, options.tune_steps), epsilon=1e-12)
    # Layers differ in size by orders of magnitude, so Adam moves stand-ins that are scaled to each.
    sizes = [float(np.abs(w).mean()) for w in weights]
    moves = [keras.Variable(np.zeros(w.shape, np.float32)) for w in weights]
    optimizer.build(moves)

    def learn(batch: list[Any]) -> Any:
        expected, theirs = constraints.watched_call(teacher, batch, rounded=False)
        with tf.GradientTape() as tape:
            with keras.StatelessScope([(layer.weights[0], constraints.rounded_kernel(layer)) for layer in rounded]):
                found, ours = constraints.watched_call(network, batch, rounded=options.qat)
            outer = tf.add_n(list(map(_loss, expected, found, bounded)))
            loss = outer + sum(_loss(a, b, False) / len(ours) for a, b in zip(theirs, ours, strict=True))
        optimizer.apply(tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero"), moves)
        settled = step > int(_KERNELS_MOVE * options.tune_steps)
        for weight, move, size in zip(weights, moves, sizes, strict=True):
            is_rounded = any(weight is layer.weights[0] for layer in rounded)
            weight.assign_add(tf.where(settled & is_rounded, 0.0, size) * move)
            move.assign(tf.zeros_like(move))
        step.assign_add(1)
        return outer

    return tf.function(learn, autograph=False)


def _fine_tuned(source: Any, samples: list[np.ndarray], image: bool, options: Options) -> Any:
    import tensorflow as tf

    steps, first, step = options.tune_steps, [x[:_BATCH] for x in samples], tf.Variable(0, dtype=tf.int64)
    teacher, network = _copy(source, first), _copy(source, first)
    pruner = constraints.pruner(network, options.prune, steps, step) if options.prune else None
    if not pruner:
        constraints.round_kernels(network, samples)
    learn = _learner(teacher, network, first, step, options)
    blends = all(x.dtype == "float32" for x in getattr(models.functional(source), "inputs", ()))
    for done, batch in zip(range(1, steps + 1), _batches(samples, blends, image), strict=False):
        loss = learn(batch)
        if pruner:
            pruner.conditional_mask_update()
            pruner.weight_mask_op()
        if done % math.ceil(steps / 10) == 0:
            log.info(f"Fine-tuning {source.name}: step {done} of {steps}, loss {float(loss):.2g}")
    for layer in constraints.products(network) if options.qat else ():
        layer.weights[0].assign(constraints.rounded_kernel(layer))
    return network


def tuned(source: Source, options: Options) -> Source:
    """With other networks, and still the source's answers to the check samples."""
    if not source.networks or not all(map(is_keras, source.networks)):
        raise EdgekitError("--prune and --qat fine-tune Keras networks, and this model has none")
    if options.prune >= 1:
        raise EdgekitError(f"--prune takes the share of weights to remove, such as 0.5, not {options.prune:g}")
    pipeline, oracles, networks = source.pipeline, list(source.oracles), []
    members = [i for i, oracle in enumerate(oracles) if oracle.network is not None]
    for i, before, rows in zip(
        members, pipeline.networks, network_inputs(source, source.data.calibration), strict=True
    ):
        shapes = [x.shape for x in before.inputs]
        model = _fine_tuned(in_keras3(oracles[i].network), split(rows, shapes), pipeline.schema.image, options)
        networks.append(layers.lower(model, shapes, [y.shape for y in before.outputs]))
        oracles[i] = oracles[i].with_network(model)
    return replace(source, pipeline=fuse_networks(pipeline.with_networks(networks)), oracles=oracles)
