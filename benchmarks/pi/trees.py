"""Tree ensembles on a Pi, C against C. The same clang builds every contender with the same flags."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import trees
from benchmarks.calls import Opener, on_rows_driver
from benchmarks.common import CACHE, OURS, PlainRow
from benchmarks.pi.boards import BOARDS, PI_4
from benchmarks.pi.counts import Workload, count, count_peers
from benchmarks.pi.emulator import trace
from benchmarks.pi.rows import PiRow, Targets
from edgekit.device_profiles.targets import levels_of
from edgekit.toolchain.compiler import Compiler

_LEVEL = levels_of("linux-aarch64")[-1]  # every board runs it, and trees have no use for the dot product
_ROWS = 1000  # in one call, so that Python's share is negligible


def _compiled(sources: trees.Sources, folder: Path, shape: tuple[int, ...]) -> Opener:
    files, dtype = sources
    return partial(on_rows_driver, Compiler(folder).library(files, _LEVEL).read_bytes(), dtype, shape)


def passing_peers(work: str, model: Any, train: np.ndarray, inputs: np.ndarray) -> dict[str, Opener]:
    """Those whose Arm builds give the source's probabilities on the inputs, which hold a batch for each call."""
    with tempfile.TemporaryDirectory() as folder:
        sources = trees.peer_sources(model, train, Path(folder))
    openers = {name: _compiled(files, CACHE, inputs.shape[1:]) for name, files in sources.items()}
    expected = model.predict_proba(np.concatenate(inputs))[:, -1]
    traces = dict(zip(openers, trace(PI_4, list(openers.values()), inputs), strict=True))
    return {name: openers[name] for name in openers if trees.passes(work, name, traces[name].answers.ravel(), expected)}


def compare(work: str, model: Any, train: np.ndarray, x: np.ndarray) -> Iterator[PlainRow]:
    rows = x[:_ROWS]
    workload = Workload(rows[None], model.predict_proba(rows)[:, -1], trees.TOLERANCE)
    openers = passing_peers(work, model, train, workload.inputs)
    with tempfile.TemporaryDirectory() as folder:
        opener = _compiled(trees.edgekit_sources(model), Path(folder), rows.shape)
    for board in BOARDS:
        ours, theirs = count(board, {OURS: opener}, workload)[OURS], count_peers(board, openers, workload)
        row = PiRow(work, board, ours, theirs, Targets())
        yield PlainRow(row.cells() | {"Conditional branches": row.branches.figures()})


def run() -> Iterator[PlainRow]:
    for case in trees.published():
        yield from compare(*case)
