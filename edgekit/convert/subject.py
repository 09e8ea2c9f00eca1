"""What is being converted: the pipeline, its networks, and the source's answers on check data."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.convert import importing, keras_layers, tasks
from edgekit.convert.data import Data, Drawn, divide
from edgekit.convert.gate.evidence import disjoint_windows, distinct
from edgekit.convert.ir import Member, Pipeline
from edgekit.convert.loading import load_object
from edgekit.convert.options import Options
from edgekit.convert.row_types import RowTypes, likely_types
from edgekit.convert.synthetic import synthetic_samples
from edgekit.convert.workshop import Workshop
from edgekit.edge_runtime.model import Model
from edgekit.errors import EdgekitError, InputError, gist
from edgekit.formats.run_folder import DATA_FILE, RUN, CheckData, Trace
from edgekit.importers.chain import Chain, Oracle, Samples
from edgekit.importers.networks import declared_shapes
from edgekit.importers.steps import Head
from edgekit.importers.stored import Stored
from edgekit.importers.tflite_model import TfliteModel
from edgekit.inputs.arrays import narrow_columns
from edgekit.inputs.schema import Label
from edgekit.ir.trees import Ensemble

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    pipeline: Pipeline
    networks: Sequence[Any]  # the Keras model of each graph
    evidence: CheckData
    samples: Samples  # the check samples, in the user's own form
    oracles: Sequence[Oracle]  # of each member
    screen: Model  # the pipeline without its networks, which tells what it refuses
    check_data: str  # what the check samples are
    photographs: int | None = None  # behind check samples that are images
    synthetic: bool = False
    changes: str = ""  # how the networks were fine-tuned away from the source
    notes: tuple[str, ...] = ()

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

    @functools.cached_property
    def distinct(self) -> np.ndarray:
        """Which check samples are evidence of their own: no repeat of another, nor of one that calibrates."""
        return distinct(self.evidence.check, self.evidence.calibration if self.networks else None)

    @property
    def groups(self) -> int | None:
        """How many independent ones are behind the distinct check samples, where that is another number."""
        schema = self.pipeline.schema
        windowed = (schema.window or 1) > 1 and not self.synthetic
        return disjoint_windows(self.evidence.check[self.distinct], schema) if windowed else self.photographs

    def refuses(self, rows: np.ndarray) -> np.ndarray:
        return self.screen.runner.run(rows, narrow=self.samples.narrow)[1]

    def traces(self, samples: Samples) -> tuple[Trace, ...]:
        return _traces(self.oracles, self.pipeline, samples)


def _traces(oracles: Sequence[Oracle], pipeline: Pipeline, samples: Samples) -> tuple[Trace, ...]:
    try:
        shapes = ([tensor.shape for tensor in m.graph.inputs] if m.graph else [] for m in pipeline.members)
        return tuple(oracle.answer(samples, pipeline.schema, own) for oracle, own in zip(oracles, shapes, strict=True))
    except (ValueError, TypeError) as error:
        raise InputError(f"the source model cannot run on the data: {gist(error)}") from error


def _screen(pipeline: Pipeline, shop: Workshop) -> Model:
    return shop.open(pipeline, shop.build(shop.emit(pipeline, None, "packed")), None if pipeline.graphs else "native")


def _cheapest_first(pipeline: Pipeline) -> tuple[Pipeline, Callable[[Sequence[Any]], tuple[Any, ...]]]:
    """In the order in which a vote is most likely to stop soon, and a function that puts other lists into it."""
    order = np.argsort([member.work for member in pipeline.members], kind="stable")

    def ordered(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[i] for i in order) if items else ()

    vote = replace(pipeline.vote, weights=ordered(pipeline.vote.weights))
    return replace(pipeline, members=ordered(pipeline.members), vote=vote), ordered


def _with_row_types(pipeline: Pipeline, rows: np.ndarray | None, narrow: np.ndarray | None = None) -> Pipeline:
    """Only trees on raw rows need them."""
    heads = [member.head for member in pipeline.members if member.head and not member.graph]
    if not heads:
        return pipeline
    if rows is None:
        return replace(pipeline, row_types=likely_types(heads[0]))
    narrow = np.full(rows.shape[1], rows.dtype == np.float32) if narrow is None else narrow
    return replace(pipeline, row_types=RowTypes(narrow, rows))


def from_run_folder(path: Path, shop: Workshop) -> Subject:
    run = RUN.open(path)
    stored = run.record.pipeline
    if stored is None:
        parts = "\n  ".join(str(path / part) for part in run.record.parts)
        if not parts:
            raise EdgekitError(
                f"{path} holds only a global model; fit it to a user: edgekit train stress FILE --from {path}"
            )
        raise EdgekitError(f"{path} holds several pipelines; convert one of them:\n  {parts}")
    members, oracles = [], []
    for own in stored.members:
        network = graph = head = None
        if own.network:
            network = load_object(run.file(own.network), trusted=False)
            shapes: Any = declared_shapes(network)
            graph = keras_layers.lower(network, shapes, [y.shape[1:] for y in network.outputs])
        if own.trees and own.head_preprocessing:
            head = Head(own.head_preprocessing, Ensemble.load(run.file(own.trees)))
        members.append(Member(own.preprocessing, graph, head, own.name))
        oracles.append(Stored(own.preprocessing, network, head))
    evidence = CheckData.load(run.file(DATA_FILE), len(members))
    pipeline, ordered = _cheapest_first(Pipeline(stored.schema, stored.task, tuple(members), stored.vote))
    pipeline = _with_row_types(pipeline, evidence.check)
    return Subject(
        pipeline=pipeline,
        networks=[oracle.network for oracle in ordered(oracles) if oracle.network is not None],
        evidence=replace(evidence, traces=ordered(evidence.traces)),
        samples=Samples(evidence.check),
        oracles=ordered(oracles),
        screen=_screen(pipeline, shop),
        check_data=stored.check_data,
        photographs=stored.check_groups,
    )


def _accepted(screen: Model, drawn: Drawn, narrow: np.ndarray | None, report: bool) -> Drawn:
    """The source raises on, or the converter crashes on, a sample with an infinity; such samples are left out."""
    _, refused = screen.runner.run(drawn.x, narrow=narrow)
    if refused.any():
        why = screen.refusal(drawn.x[refused.argmax()])
        if refused.all():
            raise InputError(f"the model has no answer for any sample of the data: {why}")
        if report:
            log.warning(f"Left out {refused.sum():,} sample(s) that the model has no answer for, such as: {why}")
    return drawn.take(~refused)


def _divided(drawn: Drawn, options: Options) -> tuple[np.ndarray, Drawn]:
    """The calibration samples, and the rest."""
    firsts = np.flatnonzero(distinct(drawn.x))
    calibrates = np.zeros(len(drawn.x), bool)
    calibrates[firsts[: divide(len(firsts), options.min_check_samples, bool(options.prune or options.qat))]] = True
    return drawn.x[calibrates], drawn if calibrates.all() else drawn.take(~calibrates)


def _with_mirrored(images: Drawn, count: int, shape: tuple[int, ...]) -> Drawn:
    mirrored = images.x[:count].reshape(count, *shape)[:, :, ::-1].reshape(count, -1)
    labels = None if images.y is None else np.concatenate([images.y, images.y[:count]])
    return Drawn(np.concatenate([images.x, mirrored]), labels)


def from_objects(
    sources: Sequence[Chain], data: Data | None, classes: Sequence[Label] | None, options: Options, shop: Workshop
) -> Subject:
    pipeline, ordered = _cheapest_first(importing.lower(sources, data))
    sources, schema = ordered(sources), pipeline.schema
    drawn = data.read(schema) if data else Drawn(synthetic_samples(pipeline))
    narrow = narrow_columns(drawn.frame, schema.columns, pipeline.type_rules)
    pipeline = _with_row_types(pipeline, drawn.x if data else None, narrow)
    if not data and (types := pipeline.row_types):  # made-up rows are of the type that the real ones would have
        rows = drawn.x.astype(np.float32) if types.narrow.all() else drawn.x
        drawn = Drawn(types.as_on_a_board(rows) if shop.compact else rows)
    screen = _screen(pipeline, shop)
    drawn = _accepted(screen, drawn, narrow, report=bool(data))
    calibration, check = _divided(drawn, options) if pipeline.graphs else (drawn.x[:0], drawn)

    check_data, photographs = "samples of the given data" if data else "synthetic samples", None
    if data and data.is_images:
        photographs = int(distinct(check.x, calibration).sum())
        if 0 < (lacking := options.min_check_samples - photographs) <= photographs:
            count = min(2 * lacking, len(check.x))  # some are repeats, and some will be near-ties
            check, check_data = (
                _with_mirrored(check, count, schema.shapes[0]),
                f"images, {count} of them mirrored copies",
            )

    samples = Samples(check.x, narrow, check.frame)
    traces = _traces(sources, pipeline, samples)
    outputs = pipeline.vote.shares([trace.outputs for trace in traces])
    settled = tasks.settle(pipeline, outputs, check.y, classes, options)
    return Subject(
        pipeline=replace(pipeline, task=settled.task),
        networks=[source.network for source in sources if source.network is not None],
        evidence=CheckData(calibration, check.x, settled.truth, traces),
        samples=samples,
        oracles=sources,
        screen=screen,
        check_data=check_data,
        photographs=photographs,
        synthetic=not data,
        notes=settled.notes,
    )
