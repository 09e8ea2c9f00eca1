"""Prove each tree head on its own, on inputs identical to the source's."""

from collections.abc import Iterator

import numpy as np

from edgekit.convert import gate
from edgekit.convert.emit.program import Source
from edgekit.convert.ir import Member, Pipeline
from edgekit.convert.options import Options
from edgekit.convert.probes import probe_rows
from edgekit.convert.subject import Subject
from edgekit.convert.workshop import Workshop
from edgekit.edge_runtime.runner import Runner
from edgekit.errors import EdgekitError
from edgekit.formats.schema import Schema, Task
from edgekit.report import words
from edgekit.sources import chain

_PROBES = 2000


def _alone(subject: Subject, member: Member) -> Pipeline:
    whole = subject.pipeline
    assert member.head
    if len(whole.members) == 1 and not member.graph:
        return whole
    schema = Schema(((member.head.preprocessing.width,),), () if member.graph else whole.schema.columns)
    task = Task(whole.task.kind, ((member.head.trees.outputs,),), whole.task.classes)
    return Pipeline(schema, task, (Member(head=member.head),))


def _cases(subject: Subject, index: int, alone: Pipeline, runner: Runner) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Inputs with the source's outputs: the check data, then rows on and beside the thresholds."""
    trace, (head,) = subject.evidence.traces[index], alone.heads
    yield subject.evidence.check if trace.network_outputs is None else trace.network_outputs, trace.outputs
    if subject.originals:
        has_text = any(column.categories is not None for column in alone.schema.columns)
        for dtype in ("float64",) if has_text else ("float32", "float64"):
            rows = probe_rows(head.preprocessing, head.trees, _PROBES).astype(dtype)
            rows = rows[~runner.run(rows)[1]]
            if len(rows):
                yield rows, chain.answers(subject.originals[index].head, rows, alone.schema.columns)


def prove(subject: Subject, index: int, emitter: str, optimize: str, options: Options, shop: Workshop) -> Source:
    """The C of one member's head, once it has given the source's answers."""
    alone = _alone(subject, subject.pipeline.members[index])
    source = shop.emit(alone, None, emitter)
    runner = shop.open(alone, shop.build(source, optimize=optimize), "native").runner
    for rows, expected in _cases(subject, index, alone, runner):
        found, refused = runner.run(rows)
        singly = np.concatenate([runner.run(row)[0] for row in rows[:, None]])  # a batch takes another path
        for figure in [*gate.refusals(refused), *(gate.exact("tree", expected, y, options) for y in (found, singly))]:
            if not figure.passed:
                raise EdgekitError(f"the {emitter} trees do not match the source: {words.failure(figure)}")
    return source
