"""What is being converted: the pipeline, its networks, and the source's answers on check data."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.convert import importing, keras_layers
from edgekit.convert.class_names import name_classes
from edgekit.convert.data import Data, divide
from edgekit.convert.ir import Member, Pipeline
from edgekit.convert.loading import load_object
from edgekit.convert.options import Options
from edgekit.convert.probes import probe_rows
from edgekit.convert.workshop import Workshop
from edgekit.errors import EdgekitError, InputError, gist
from edgekit.formats.run_folder import DATA_FILE, RUN, Evidence, Trace
from edgekit.formats.schema import Label, join
from edgekit.formats.trees import Ensemble
from edgekit.sources.chain import Head
from edgekit.sources.networks import declared_shapes
from edgekit.sources.original import Original
from edgekit.sources.tflite_model import TfliteModel

log = logging.getLogger(__name__)
_RANDOM_VALUES = 5_000_000
_TREE_COST = 400  # multiply-adds that take as long as walking one tree


@dataclass(frozen=True)
class Subject:
    pipeline: Pipeline
    networks: Sequence[Any]  # the Keras model of each graph
    evidence: Evidence
    check_data: str  # what the check samples are
    synthetic: bool = False
    originals: Sequence[Original] = ()  # a run folder has only their recorded answers
    changes: str = ""  # how the networks were fine-tuned away from the source

    @property
    def is_tflite(self) -> bool:
        return any(isinstance(network, TfliteModel) for network in self.networks)

    @property
    def given_precision(self) -> str:
        """Of .tflite sources."""
        return max((network.precision for network in self.networks), key=lambda precision: precision != "float32")

    @property
    def expected(self) -> np.ndarray:
        return self.pipeline.vote.shares([trace.outputs for trace in self.evidence.traces])


def _cheapest_first(subject: Subject) -> Subject:
    """The order in which a vote is most likely to stop soon. A network of unknown cost goes last."""
    pipeline, networks = subject.pipeline, iter(subject.networks)
    own = [next(networks) if member.graph else None for member in pipeline.members]
    costs = [
        (m.graph.multiply_adds or math.inf if m.graph else 0) + (_TREE_COST * len(m.head.trees.roots) if m.head else 0)
        for m in pipeline.members
    ]

    def ordered(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[i] for i in np.argsort(costs, kind="stable")) if items else ()

    vote = replace(pipeline.vote, weights=ordered(pipeline.vote.weights))
    return replace(
        subject,
        pipeline=replace(pipeline, members=ordered(pipeline.members), vote=vote),
        networks=[network for network in ordered(own) if network is not None],
        evidence=replace(subject.evidence, traces=ordered(subject.evidence.traces)),
        originals=ordered(subject.originals),
    )


def from_run_folder(path: Path) -> Subject:
    run = RUN.open(path)
    stored = run.record.pipeline
    if stored is None:
        parts = "\n  ".join(str(path / part) for part in run.record.parts)
        if not parts:
            raise EdgekitError(
                f"{path} holds only a global model; fit it to a user: edgekit train stress FILE --from {path}"
            )
        raise EdgekitError(f"{path} holds several pipelines; convert one of them:\n  {parts}")
    members, networks = [], []
    for own in stored.members:
        graph = head = None
        if own.network:
            networks.append(load_object(run.file(own.network), trusted=False))
            shapes: Any = declared_shapes(networks[-1])
            graph = keras_layers.lower(networks[-1], shapes, [y.shape[1:] for y in networks[-1].outputs])
        if own.trees and own.head_preprocessing:
            head = Head(own.head_preprocessing, Ensemble.load(run.file(own.trees)))
        members.append(Member(own.preprocessing, graph, head, own.name))
    evidence = Evidence.load(run.file(DATA_FILE), len(members))
    pipeline = Pipeline(stored.schema, stored.task, tuple(members), stored.vote)
    return _cheapest_first(Subject(pipeline, networks, evidence, stored.check_data))


def synthetic_samples(pipeline: Pipeline) -> np.ndarray:
    schema, first = pipeline.schema, pipeline.members[0]
    count = max(8, min(1000, _RANDOM_VALUES // schema.size))
    if first.head and not first.graph:
        return probe_rows(first.head.preprocessing, first.head.trees, count)
    if first.preprocessing:
        rows = count * schema.size // first.preprocessing.width
        return probe_rows(first.preprocessing, None, rows).reshape(count, -1)
    generator = np.random.default_rng(0)
    if schema.image:
        return generator.uniform(0, 255, (count, schema.size)).astype(np.float32)
    if schema.quantization:  # from faint to loud, since loud inputs alone would saturate the outputs
        noise = [
            generator.normal(size=(count, math.prod(shape))) * generator.uniform(2, 50, (count, 1))
            for shape in schema.shapes
        ]
        scaled = zip(noise, schema.quantization, strict=True)
        return join(
            [(np.clip(np.rint(x) + zero / 2, -128, 127).round() - zero) * scale for x, (scale, zero) in scaled]
        ).astype(np.float32)
    return generator.standard_normal((count, schema.size), np.float32)


def _accepted(pipeline: Pipeline, x: np.ndarray, shop: Workshop, report: bool) -> np.ndarray:
    """The source raises on, or the converter crashes on, a sample with an infinity; such samples are left out."""
    model = shop.open(pipeline, shop.build(shop.emit(pipeline, None, "packed")), None if pipeline.graphs else "native")
    _, refused = model.runner.run(x)
    if refused.any():
        why = model.refusal(x[refused.argmax()])
        if refused.all():
            raise InputError(f"the model has no answer for any sample of the data: {why}")
        if report:
            log.warning(f"Left out {refused.sum():,} sample(s) that the model has no answer for, such as: {why}")
    return ~refused


def _traces(sources: Sequence[Original], pipeline: Pipeline, rows: np.ndarray) -> tuple[Trace, ...]:
    try:
        shapes = ([tensor.shape for tensor in m.graph.inputs] if m.graph else [] for m in pipeline.members)
        return tuple(s.trace(rows, pipeline.schema, own) for s, own in zip(sources, shapes, strict=True))
    except (ValueError, TypeError) as error:
        raise InputError(f"the source model cannot run on the data: {gist(error)}") from error


def from_objects(
    sources: Sequence[Original], data: Data | None, classes: Sequence[Label] | None, options: Options, shop: Workshop
) -> Subject:
    pipeline = importing.lower(sources, data)
    x, y = data.read(pipeline.schema) if data else (synthetic_samples(pipeline), None)
    accepted = _accepted(pipeline, x, shop, report=bool(data))
    if not accepted.all():
        x, y = x[accepted], None if y is None else y[accepted]
    needed = options.min_check_samples
    cut = divide(len(x), needed, tuning=bool(options.prune or options.qat)) if pipeline.graphs else 0
    calibration, check, y = x[:cut], x[cut:] if len(x) > cut else x, y if y is None or len(x) == cut else y[cut:]
    check_data = "samples of the given data" if data else "synthetic samples"
    if data and data.is_images and len(check) < needed <= 2 * len(check):
        mirrored = check[: needed - len(check)].reshape(-1, *pipeline.schema.shapes[0])[:, :, ::-1]
        check_data = f"images, {len(mirrored)} of them mirrored copies"
        y = None if y is None else np.concatenate([y, y[: len(mirrored)]])
        check = np.concatenate([check, mirrored.reshape(len(mirrored), -1)])

    traces, task = _traces(sources, pipeline, check), pipeline.task
    if classes or not pipeline.heads:
        task = name_classes(task, pipeline.vote.shares([trace.outputs for trace in traces]), y, classes)
    truth = task.truth(y) if y is not None and task.classes else None
    networks = [source.network for source in sources if source.network is not None]
    evidence = Evidence(calibration, check, truth, traces)
    return _cheapest_first(Subject(replace(pipeline, task=task), networks, evidence, check_data, not data, sources))
