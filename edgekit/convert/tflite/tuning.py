"""Prune Keras networks, or train them to bear int8: a copy learns the source's outputs and inner values."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.convert.options import Options
from edgekit.convert.passes.dead_channels import drop_dead_channels
from edgekit.convert.passes.fuse import fuse_networks
from edgekit.convert.quantize.calibrate import network_inputs
from edgekit.convert.source import Source
from edgekit.convert.tflite import constraints, examples
from edgekit.convert.tflite.pruning import Pruner
from edgekit.errors import EdgekitError, UnsupportedError, gist
from edgekit.importers.keras import in_keras3, is_keras, layers, models
from edgekit.inputs.schema import split
from edgekit.quiet import import_keras

log = logging.getLogger(__name__)
_BATCH, _PRUNING_BATCH = 16, 64  # images always come in the smaller
_RANKING_BATCHES = 8  # on which channels are compared
_PRUNING_RATE, _QAT_RATE = 3e-2, 5e-4  # of Adam, as shares of each weight tensor's own size
_FAINT = 0.02  # a probability below which differences count less
_KERNELS_MOVE = 0.7  # of the steps of QAT; then the other weights adapt to the final rounding


def _copy(network: Any, sample: Sequence[np.ndarray]) -> Any:
    """The network may be the caller's."""
    keras = import_keras()
    try:
        copy = keras.models.clone_model(network, recursive=bool(models.functional(network)))
        models.call(copy, sample)
        copy.set_weights(network.get_weights())
        for layer in models.layers_of(copy):
            if hasattr(layer, "finalize_state"):  # a Normalization computes with copies of its weights
                layer.finalize_state()
    except Exception as error:  # a user's layer may raise anything
        raise UnsupportedError(f"{network.name!r} cannot be copied to fine-tune it: {gist(error)}") from error
    copy.trainable = True
    return copy


def _value_loss(expected: Any, found: Any) -> Any:
    import tensorflow as tf

    return tf.reduce_mean((found - expected) ** 2) / (tf.math.reduce_variance(expected) + 1e-12)


def _output_loss(expected: Any, found: Any, is_probability: bool, pruned: bool) -> Any:
    import tensorflow as tf

    if not is_probability:
        return _value_loss(expected, found)
    if expected.shape[-1] == 1:
        expected, found = (tf.concat([1 - y, y], -1) for y in (expected, found))
    if pruned:  # it has far more to learn, and logarithms let the confident answers teach it too
        return _value_loss(tf.asinh(expected / _FAINT), tf.asinh(found / _FAINT))
    return tf.reduce_mean((tf.sqrt(found + 1e-6) - tf.sqrt(expected + 1e-6)) ** 2)


def _learner(
    teacher: Any, network: Any, pruner: Pruner | None, bounded: list[bool], step: Any, options: Options
) -> Callable[[Any], Any]:
    """One step of training on a batch, which returns the loss on the outputs."""
    import tensorflow as tf

    keras, weights = import_keras(), network.trainable_variables
    rounded = constraints.products(network) if options.qat else []
    rate = keras.optimizers.schedules.CosineDecay(_PRUNING_RATE if pruner else _QAT_RATE, options.tune_steps)
    optimizer = keras.optimizers.Adam(lambda: rate(step), epsilon=1e-12)  # each cut brings a new one
    # Layers differ in size by orders of magnitude, so Adam moves stand-ins that are scaled to each.
    sizes = [float(np.abs(w).mean()) for w in weights]
    moves = [keras.Variable(np.zeros(w.shape, np.float32)) for w in weights]
    optimizer.build(moves)

    def learn(batch: list[Any]) -> Any:
        expected, theirs = constraints.watched_call(teacher, batch, rounded=False)
        with tf.GradientTape() as tape:
            with keras.StatelessScope([(layer.weights[0], constraints.rounded_kernel(layer)) for layer in rounded]):
                found, ours = constraints.watched_call(network, batch, rounded=options.qat)
            outer = tf.add_n([_output_loss(*each, bool(pruner)) for each in zip(expected, found, bounded, strict=True)])
            if pruner:
                inner = list(pruner.comparable(theirs, ours))
            else:
                inner = [(a, b) for (_, a), (_, b) in zip(theirs, ours, strict=True)]
            loss = outer + sum(_value_loss(a, b) / len(inner) for a, b in inner)
        optimizer.apply(tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero"), moves)
        settled = step > int(_KERNELS_MOVE * options.tune_steps)
        for weight, move, size in zip(weights, moves, sizes, strict=True):
            is_rounded = any(weight is layer.weights[0] for layer in rounded)
            weight.assign_add(tf.where(settled & is_rounded, 0.0, size) * move)
            move.assign(tf.zeros_like(move))
        step.assign_add(1)
        return outer

    return tf.function(learn, autograph=False)


def _takes_floats(network: Any) -> bool:
    """Samples of any other type, such as indices, cannot be blended."""
    return all(x.dtype == "float32" for x in getattr(models.functional(network), "inputs", ()))


def _fine_tuned(source: Any, samples: list[np.ndarray], image: bool, varied: bool, options: Options) -> Any:
    """`varied` samples hold blends already."""
    import tensorflow as tf

    steps, first, step = options.tune_steps, [x[:_BATCH] for x in samples], tf.Variable(0, dtype=tf.int64)
    teacher, network = _copy(source, first), _copy(source, first)
    bounded = [bool(0 <= y.min() <= y.max() <= 1) for y in models.answers(teacher, first)]
    pruner = Pruner(network, options.prune) if options.prune else None
    cuts = constraints.pruning_schedule(options.prune, steps) if pruner else {}
    if not pruner:
        constraints.round_kernels(network, samples)
    if varied:
        samples = examples.jittered(samples)
        samples = examples.by_doubt(samples, models.answers(teacher, samples)[0]) if bounded[0] else samples
    size = _PRUNING_BATCH if pruner and not image else _BATCH
    batches = examples.batches(samples, size, _takes_floats(source) and not varied, image)
    for done in range(steps):
        if pruner and done in cuts:
            pruner.cut(cuts[done], next(examples.batches(samples, _RANKING_BATCHES * size, False, False)))
            network = pruner.network
        if done == 0 or done in cuts:
            learn = _learner(teacher, network, pruner, bounded, step, options)
        loss = learn(next(batches))
        if (done + 1) % math.ceil(steps / 10) == 0:
            log.info(f"Fine-tuning {source.name}: step {done + 1} of {steps}, loss {float(loss):.2g}")
    for layer in constraints.products(network) if options.qat else ():
        layer.weights[0].assign(constraints.rounded_kernel(layer))
    return network


def tuned(source: Source, options: Options) -> Source:
    """With other networks, and still the source's answers to the check samples."""
    if not source.networks or not all(map(is_keras, source.networks)):
        raise EdgekitError("--prune and --qat fine-tune Keras networks, and this model has none")
    if options.prune >= 1:
        raise EdgekitError(f"--prune takes the share of channels to remove, such as 0.5, not {options.prune:g}")
    pipeline, oracles, networks = source.pipeline, list(source.oracles), []
    members = [i for i, oracle in enumerate(oracles) if oracle.network is not None]
    originals, image = list(map(in_keras3, source.networks)), pipeline.schema.image
    varied = bool(options.prune) and not image and all(map(_takes_floats, originals))  # images are too large to keep
    inputs = network_inputs(source, examples.with_copies(source) if varied else source.data.calibration)
    for i, original, before, rows in zip(members, originals, pipeline.networks, inputs, strict=True):
        shapes = [x.shape for x in before.inputs]
        model = _fine_tuned(original, split(rows, shapes), image, varied, options)
        networks.append(layers.lower(model, shapes, [y.shape for y in before.outputs]))
        oracles[i] = oracles[i].with_network(model)
    pipeline = drop_dead_channels(fuse_networks(pipeline.with_networks(networks)))
    return replace(source, pipeline=pipeline, oracles=oracles)
