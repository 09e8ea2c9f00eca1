"""Prune Keras networks, or train them to bear int8, against their own outputs."""

from dataclasses import replace
from typing import Any

from edgekit.convert import keras_layers
from edgekit.convert.calibration import network_inputs
from edgekit.convert.compression.tuning import fine_tuned
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.errors import EdgekitError
from edgekit.inputs.schema import split


def compressed(subject: Subject, options: Options) -> Subject:
    """With other networks, and still the source's answers to the check samples."""
    if not subject.networks or subject.is_tflite:
        raise EdgekitError("--prune and --qat fine-tune Keras networks, and this model has none")
    if options.prune >= 1:
        raise EdgekitError(f"--prune takes the share of weights to remove, such as 0.5, not {options.prune:g}")
    pipeline = subject.pipeline
    traced = network_inputs(subject, subject.evidence.calibration)
    inputs, members, oracles = iter(traced), [], list(subject.oracles)
    tuned: list[Any] = []
    for i, member in enumerate(pipeline.members):
        if member.graph:
            source, shapes = subject.networks[len(tuned)], [x.shape for x in member.graph.inputs]
            tuned.append(fine_tuned(source, split(next(inputs), shapes), pipeline.schema.image, options))
            graph = keras_layers.lower(tuned[-1], shapes, [y.shape for y in member.graph.outputs])
            member, oracles[i] = replace(member, graph=graph), oracles[i].with_network(tuned[-1])
        members.append(member)
    changes = ", ".join([f"{options.prune:.0%} pruned"] * bool(options.prune) + ["QAT"] * options.qat)
    pipeline = replace(pipeline, members=tuple(members))
    return replace(subject, pipeline=pipeline, networks=tuned, oracles=oracles, changes=changes)
