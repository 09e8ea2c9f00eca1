"""Prune Keras networks, or train them to bear int8, against their own outputs."""

from dataclasses import replace

from edgekit.convert import keras_layers
from edgekit.convert.compression.tuning import fine_tuned
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.convert.workshop import Workshop
from edgekit.errors import EdgekitError
from edgekit.formats.schema import split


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
            tuned.append(fine_tuned(source, split(rows, shapes), pipeline.schema.image, options))
            graph = keras_layers.lower(tuned[-1], shapes, [y.shape for y in member.graph.outputs])
            member = replace(member, graph=graph)
        members.append(member)
    changes = ", ".join([f"{options.prune:.0%} pruned"] * bool(options.prune) + ["QAT"] * options.qat)
    return replace(subject, pipeline=replace(pipeline, members=tuple(members)), networks=tuned, changes=changes)
