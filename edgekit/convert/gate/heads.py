"""Check each tree head on its own, on inputs identical to the source's and on its very thresholds."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgekit.convert.codegen.program import Source
from edgekit.convert.gate import checks
from edgekit.convert.ir import Member, Pipeline
from edgekit.convert.options import Options
from edgekit.convert.row_types import RowTypes
from edgekit.convert.subject import Subject
from edgekit.convert.synthetic import probe_rows
from edgekit.convert.workshop import Workshop
from edgekit.edge_runtime.runner import Runner
from edgekit.errors import EdgekitError
from edgekit.importers.chain import Samples
from edgekit.inputs.schema import Schema, Task
from edgekit.report import text

_PROBES = 2000


def _alone(subject: Subject, member: Member) -> Pipeline:
    whole = subject.pipeline
    assert member.head
    if len(whole.members) == 1 and not member.graph:
        return whole
    width = member.head.preprocessing.width
    schema = Schema(((width,),), () if member.graph else whole.schema.columns)
    task = Task(whole.task.kind, ((member.head.trees.outputs,),), whole.task.classes)
    types = RowTypes(np.ones(width, bool)) if member.graph else whole.row_types
    return Pipeline(schema, task, (Member(head=member.head),), row_types=types)


def _on_thresholds(alone: Pipeline, real: Samples, board: bool) -> Iterator[Samples]:
    """In each type that the head may be given."""
    (head,) = alone.heads
    rows = probe_rows(head.preprocessing, head.trees, _PROBES)
    if board:  # a threshold may have become any of the float32 values around it
        near = rows.astype(np.float32)
        toward = np.random.default_rng(0).choice([-np.inf, np.inf], rows.shape).astype(np.float32)
        beside = np.where(near == np.rint(near), near, np.nextafter(near, toward))
        yield replace(real, rows=np.vstack([near, beside]).astype(real.rows.dtype), frame=None)
        return
    yield Samples(rows)
    if not any(column.categories is not None for column in alone.schema.columns):
        yield Samples(rows.astype(np.float32))
    if real.narrow is not None:
        yield Samples(np.where(real.narrow, rows.astype(np.float32), rows), real.narrow)


def _cases(
    subject: Subject, index: int, alone: Pipeline, runner: Runner, board: bool
) -> Iterator[tuple[Samples, np.ndarray]]:
    trace, oracle = subject.evidence.traces[index], subject.oracles[index]
    real = subject.samples if trace.network_outputs is None else Samples(trace.network_outputs)
    for samples in (real, *_on_thresholds(alone, real, board)):
        rows = alone.row_types.as_on_a_board(samples.rows) if board and alone.row_types else samples.rows
        if samples is real and np.array_equal(rows, real.rows, equal_nan=True):
            yield real, trace.outputs
        elif len(rows := rows if samples is real else rows[~runner.run(rows, narrow=samples.narrow)[1]]):
            yield (samples := Samples(rows, samples.narrow)), oracle.head_answers(samples, alone.schema.columns)


def check(subject: Subject, index: int, emitter: str, optimize: str, options: Options, shop: Workshop) -> Source:
    """The C of one member's head, once it has given the source's answers."""
    alone = _alone(subject, subject.pipeline.members[index])
    source = shop.emit(alone, None, emitter)
    runner = shop.open(alone, shop.build(source, optimize=optimize), "native").runner
    for samples, expected in _cases(subject, index, alone, runner, shop.compact):
        found, refused = runner.run(samples.rows, narrow=samples.narrow)
        parts = np.array_split(samples.rows, len(found) // 32 + 1)  # a large batch takes another path
        singly = np.concatenate([runner.run(part, narrow=samples.narrow)[0] for part in parts])
        figures = (checks.trees(alone.task, expected, y, options) for y in (found, singly))
        for figure in [*checks.refusals(refused), *figures]:
            if not figure.passed:
                raise EdgekitError(f"the {emitter} trees do not match the source: {text.failure(figure)}")
    return source
