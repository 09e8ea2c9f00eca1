"""Check each tree head on its own, on inputs identical to the source's and on its very thresholds."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgekit.convert.codegen.emitter import Code
from edgekit.convert.codegen.scheduling import TreeCode
from edgekit.convert.gate import checks
from edgekit.convert.options import Options
from edgekit.convert.source import Source
from edgekit.convert.synthetic import probe_rows
from edgekit.convert.workspace import Workspace
from edgekit.edge_runtime.runner import Runner
from edgekit.errors import EdgekitError, UnsupportedError
from edgekit.importers.chain import Samples
from edgekit.inputs.schema import Schema, Task
from edgekit.ir import ops
from edgekit.ir.graph import Builder, Graph
from edgekit.ir.pipeline import Pipeline, fronts
from edgekit.ir.row_types import RowTypes
from edgekit.report import text

_PROBES = 2000
_VALUES_IN_A_NODE = 4  # a leaf of if/else code with more scores counts as several nodes


def _alone(whole: Pipeline, member: Graph) -> Pipeline:
    """The member's last two nodes, which are the trees and their features."""
    if len(whole.members) == 1 and not member.networks:
        return whole
    builder, (features, trees) = Builder(), member.nodes[-2:]
    width = features.inputs[0].size
    builder.add(features.op, [builder.input((width,))], features.output)
    graph = builder.graph([builder.add(trees.op, trees.inputs, trees.output)])
    schema = Schema(((width,),), () if member.networks else whole.schema.columns)
    task = Task(whole.task.kind, (trees.output.shape,), whole.task.classes)
    return Pipeline(schema, task, graph, RowTypes(np.ones(width, bool)) if member.networks else whole.row_types)


def _on_thresholds(alone: Pipeline, real: Samples, board: bool) -> Iterator[Samples]:
    """In each type that the head may be given."""
    rows = probe_rows(fronts(alone.graph)[0], alone.ensembles[0], _PROBES)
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
    source: Source, index: int, alone: Pipeline, runner: Runner, board: bool
) -> Iterator[tuple[Samples, np.ndarray]]:
    trace, oracle = source.data.traces[index], source.oracles[index]
    real = source.samples if trace.network_outputs is None else Samples(trace.network_outputs)
    for samples in (real, *_on_thresholds(alone, real, board)):
        rows = alone.row_types.as_on_a_board(samples.rows) if board and alone.row_types else samples.rows
        if samples is real and np.array_equal(rows, real.rows, equal_nan=True):
            yield real, trace.outputs
        elif len(rows := rows if samples is real else rows[~runner.run(rows, narrow=samples.narrow)[1]]):
            yield (samples := Samples(rows, samples.narrow)), oracle.head_answers(samples, alone.schema.columns)


def check(source: Source, index: int, trees: TreeCode, optimize: str, options: Options, workspace: Workspace) -> Code:
    """The C of one member's head, once it has given the source's answers."""
    alone = _alone(source.pipeline, source.pipeline.members[index])
    code = workspace.code(alone, trees)
    runner = workspace.open(alone, workspace.build(code, optimize=optimize), "native").runner
    for samples, expected in _cases(source, index, alone, runner, workspace.on_board):
        found, refused = runner.run(samples.rows, narrow=samples.narrow)
        parts = np.array_split(samples.rows, len(found) // 32 + 1)  # a large batch takes another path
        singly = np.concatenate([runner.run(part, narrow=samples.narrow)[0] for part in parts])
        figures = (checks.trees(alone.task, expected, y, options) for y in (found, singly))
        for figure in [*checks.refusals(refused), *figures]:
            if not figure.passed:
                raise EdgekitError(f"the {trees} trees do not match the source: {text.failure(figure)}")
    return code


def m2cgen_heads(source: Source, options: Options, workspace: Workspace) -> tuple[dict[int, Code], list[str]]:
    """The checked m2cgen C of each member, and notes on those that have none."""
    codes, notes, forced = {}, [], options.trees == "m2cgen"
    for index, member in enumerate(source.pipeline.members):
        for trees in (op.ensemble for op in member.ops_of(ops.Trees)):
            nodes = trees.nodes * math.ceil(trees.value.shape[1] / _VALUES_IN_A_NODE)
            if forced or nodes <= options.max_m2cgen_nodes:
                try:
                    codes[index] = check(source, index, "m2cgen", "-O3" if forced else "-O0", options, workspace)
                except UnsupportedError as error:
                    if forced:
                        raise
                    notes.append(f"No m2cgen C: {error}.")
            else:
                size = f"{trees.nodes:,} nodes" + (f", which count as {nodes:,}" if nodes > trees.nodes else "")
                notes.append(f"No m2cgen C for {size}; --max-m2cgen-nodes is {options.max_m2cgen_nodes:,}.")
    return codes, notes


def check_packed(source: Source, options: Options, workspace: Workspace) -> None:
    for index, member in enumerate(source.pipeline.members):
        if member.ops_of(ops.Trees) and options.trees != "m2cgen":
            check(source, index, "packed", "-O3", options, workspace)
