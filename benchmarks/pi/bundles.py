"""edgekit's side: the bundle that `convert` makes for a board, and one of each form that it could have chosen."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import edgekit
from benchmarks.calls import Opener
from benchmarks.networks import search_all
from benchmarks.pi.boards import Board
from benchmarks.pi.counts import Count, Workload, count
from edgekit.convert.search.result import Result
from edgekit.convert.source import Source
from edgekit.convert.workspace import Workspace
from edgekit.formats.bundle import BUNDLE
from edgekit.formats.program import C_INTERFACE, RUNNABLE, Runnable


def _bare_bundle(result: Result, source: Source, workspace: Workspace) -> Opener:
    """Only what `edgekit.load` needs to run this form on the workspace's device."""
    assert result.code and result.program
    program = replace(result.program, libraries=workspace.build(result.code, workspace.levels).libraries)
    folder = Path(tempfile.mkdtemp(dir=workspace.folder))
    for file in filter(None, [*program.libraries, *(network.tflite for network in program.networks)]):
        (folder / file.path).write_bytes(workspace.read(file.path))
    schema, task, engine = source.pipeline.schema, source.pipeline.task, result.spec.engine
    record = Runnable(interface=C_INTERFACE, schema=schema, task=task, engine=engine, program=program)
    RUNNABLE.write_index(folder, record)
    return partial(edgekit.load, folder)


def _passing_forms(source: Source, workspace: Workspace, engine: str) -> dict[str, Opener]:
    search = search_all(source, workspace, with_litert=engine == "litert")
    passed = [result for result in search.contenders if result.passed and result.spec.engine == engine]
    return {result.candidate.name: _bare_bundle(result, source, workspace) for result in passed}


def count_forms(
    bundle: Path, source: Source, board: Board, workload: Workload, peers: Mapping[str, Count]
) -> tuple[str, dict[str, Count]]:
    """The name of the bundle's own form, and the counts of it and of every other that could be the best.

    `peers` are the counts of the source's network alone.
    """
    chosen = BUNDLE.open(bundle).record.chosen.name
    workspace = Workspace(bundle.parent, board.device)  # the boards share it, so that nothing is compiled twice
    openers = _passing_forms(source, workspace, "native") | {chosen: partial(edgekit.load, bundle)}
    forms = count(board, openers, workload)

    # A .tflite file costs more inside a bundle than called bare, so these slow conversions are mostly not needed.
    best = min(form.cycles for form in forms.values())
    if any(peer.cycles < best for name, peer in peers.items() if name.startswith("litert")):
        forms = count(board, _passing_forms(source, workspace, "litert"), workload) | forms
    return chosen, forms
