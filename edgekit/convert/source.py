"""The user's model once it is imported: its pipeline, and its own answers on the check data."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.convert import tasks
from edgekit.convert.data import Data, Drawn, calibration_count
from edgekit.convert.distinct import disjoint_windows, distinct
from edgekit.convert.options import Options
from edgekit.convert.passes.dead_channels import drop_dead_channels
from edgekit.convert.passes.externalize import externalize
from edgekit.convert.passes.fuse import fuse_networks
from edgekit.convert.synthetic import synthetic_samples
from edgekit.convert.workspace import Workspace
from edgekit.edge_runtime.model import Model
from edgekit.errors import EdgekitError, InputError, gist
from edgekit.formats.run_folder import DATA_FILE, RUN, CheckData, Trace
from edgekit.importers import lowering
from edgekit.importers.chain import Chain, Oracle, Samples
from edgekit.importers.stored import Stored
from edgekit.inputs.arrays import narrow_columns
from edgekit.inputs.schema import Label
from edgekit.ir import ops
from edgekit.ir.pipeline import Pipeline, fronts, joined
from edgekit.ir.row_types import RowTypes, likely_types

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    pipeline: Pipeline
    oracles: Sequence[Oracle]  # of each member
    data: CheckData
    samples: Samples  # the check samples, in the user's own form
    screen: Model  # the pipeline without its networks, which tells what it refuses
    check_data: str  # what the check samples are
    photographs: int | None = None  # behind check samples that are images
    synthetic: bool = False
    notes: tuple[str, ...] = ()

    @property
    def networks(self) -> list[Any]:
        """The user's own object for each of the pipeline's."""
        return [oracle.network for oracle in self.oracles if oracle.network is not None]

    @property
    def expected(self) -> np.ndarray:
        return self.pipeline.vote.shares([trace.outputs for trace in self.data.traces])

    @functools.cached_property
    def distinct(self) -> np.ndarray:
        """Which check samples are evidence of their own: no repeat of another, nor of one that calibrates."""
        return distinct(self.data.check, self.data.calibration if self.networks else None)

    @property
    def groups(self) -> int | None:
        """How many independent ones are behind the distinct check samples, where that is another number."""
        schema = self.pipeline.schema
        windowed = (schema.window or 1) > 1 and not self.synthetic
        return disjoint_windows(self.data.check[self.distinct], schema) if windowed else self.photographs

    def refuses(self, rows: np.ndarray) -> np.ndarray:
        return self.screen.runner.run(rows, narrow=self.samples.narrow)[1]

    def traces(self, samples: Samples) -> tuple[Trace, ...]:
        return _traces(self.oracles, self.pipeline, samples)


def _traces(oracles: Sequence[Oracle], pipeline: Pipeline, samples: Samples) -> tuple[Trace, ...]:
    try:
        return tuple(
            oracle.answer(samples, pipeline.schema, [x.shape for network in member.networks for x in network.inputs])
            for oracle, member in zip(oracles, pipeline.members, strict=True)
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"the source model cannot run on the data: {gist(error)}") from error


def _screen(pipeline: Pipeline, workspace: Workspace) -> Model:
    program = workspace.build(workspace.code(externalize(pipeline)))
    return workspace.open(pipeline, program, None if pipeline.networks else "native")


def _with_row_types(pipeline: Pipeline, rows: np.ndarray | None, narrow: np.ndarray | None = None) -> Pipeline:
    """Only trees on raw rows need them."""
    member = next((member for member in pipeline.members if member.ops_of(ops.Trees) and not member.networks), None)
    if member is None:
        return pipeline
    if rows is None:
        return replace(pipeline, row_types=likely_types(fronts(member)[0], member.ops_of(ops.Trees)[0].ensemble))
    narrow = np.full(rows.shape[1], rows.dtype == np.float32) if narrow is None else narrow
    return replace(pipeline, row_types=RowTypes(narrow, rows))


def from_run_folder(path: Path, workspace: Workspace) -> Source:
    run = RUN.open(path)
    stored = run.record.pipeline
    if stored is None:
        parts = "\n  ".join(str(path / part) for part in run.record.parts)
        if not parts:
            raise EdgekitError(
                f"{path} holds only a global model; fit it to a user: edgekit train stress FILE --from {path}"
            )
        raise EdgekitError(f"{path} holds several pipelines; convert one of them:\n  {parts}")
    members, names = [Stored.read(run, record) for record in stored.members], [m.name for m in stored.members]
    graph, order = joined([member.lower() for member in members], names, stored.vote, stored.task.size)
    data = CheckData.load(run.file(DATA_FILE), len(members))
    pipeline = drop_dead_channels(fuse_networks(Pipeline(stored.schema, stored.task, graph)))
    pipeline = _with_row_types(pipeline, data.check)
    return Source(
        pipeline=pipeline,
        oracles=[members[i] for i in order],
        data=replace(data, traces=tuple(data.traces[i] for i in order)),
        samples=Samples(data.check),
        screen=_screen(pipeline, workspace),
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
    calibrates[
        firsts[: calibration_count(len(firsts), options.min_check_samples, bool(options.prune or options.qat))]
    ] = True
    return drawn.x[calibrates], drawn if calibrates.all() else drawn.take(~calibrates)


def _with_mirrored(images: Drawn, count: int, shape: tuple[int, ...]) -> Drawn:
    mirrored = images.x[:count].reshape(count, *shape)[:, :, ::-1].reshape(count, -1)
    labels = None if images.y is None else np.concatenate([images.y, images.y[:count]])
    return Drawn(np.concatenate([images.x, mirrored]), labels)


def from_objects(
    members: Sequence[Chain], data: Data | None, classes: Sequence[Label] | None, options: Options, workspace: Workspace
) -> Source:
    pipeline, members = lowering.lower(members, data.shapes() if data else None)
    schema = data.refine(pipeline.schema) if data else pipeline.schema
    pipeline = drop_dead_channels(fuse_networks(replace(pipeline, schema=schema)))
    drawn = data.read(schema) if data else Drawn(synthetic_samples(pipeline))
    narrow = narrow_columns(drawn.frame, schema.columns, pipeline.type_rules)
    pipeline = _with_row_types(pipeline, drawn.x if data else None, narrow)
    if not data and (types := pipeline.row_types):  # made-up rows are of the type that the real ones would have
        rows = drawn.x.astype(np.float32) if types.narrow.all() else drawn.x
        drawn = Drawn(types.as_on_a_board(rows) if workspace.on_board else rows)
    screen = _screen(pipeline, workspace)
    drawn = _accepted(screen, drawn, narrow, report=bool(data))
    calibration, check = _divided(drawn, options) if pipeline.networks else (drawn.x[:0], drawn)
    del drawn  # photographs are large

    check_data, photographs = "samples of the given data" if data else "synthetic samples", None
    if data and data.is_images:
        photographs = int(distinct(check.x, calibration).sum())
        if 0 < (lacking := options.min_check_samples - photographs) <= photographs:
            count = min(2 * lacking, len(check.x))  # some are repeats, and some will be near-ties
            check = _with_mirrored(check, count, schema.shapes[0])
            check_data = f"images, {count} of them mirrored copies"

    samples = Samples(check.x, narrow, check.frame)
    traces = _traces(members, pipeline, samples)
    outputs = pipeline.vote.shares([trace.outputs for trace in traces])
    settled = tasks.settle(pipeline, outputs, check.y, classes, options)
    return Source(
        pipeline=replace(pipeline, task=settled.task),
        oracles=members,
        data=CheckData(calibration, check.x, settled.truth, traces),
        samples=samples,
        screen=screen,
        check_data=check_data,
        photographs=photographs,
        synthetic=not data,
        notes=settled.notes,
    )
