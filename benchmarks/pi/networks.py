"""Networks on a Pi, Python call against Python call."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import networks, peers
from benchmarks.calls import Call, Opener
from benchmarks.common import cached
from benchmarks.pi.boards import PI_3, PI_4, PI_5, Board
from benchmarks.pi.bundles import count_forms
from benchmarks.pi.counts import Workload, count_peers
from benchmarks.pi.rows import NetworkRow, PiRow, Targets
from edgekit.convert import convert
from edgekit.convert.source import Source
from edgekit.convert.workspace import Workspace

_CALLS = 10
_TOLERANCE = 0.05  # it catches a broken build; the gate has judged the rounding, on far more samples
_TUNED = {PI_3: Targets(2, 1.75), PI_4: Targets(2, 1.75), PI_5: Targets(2, 2)}
_OTHER_RECURRENT = dict.fromkeys([PI_4, PI_5], Targets(cycles=1.5))
_OTHER = dict.fromkeys([PI_4, PI_5], Targets(cycles=1.2))


def workload_of(source: Source) -> Workload:
    return Workload(peers.check_samples(source)[:_CALLS, None], source.expected[:_CALLS], _TOLERANCE)


def passing_peers(
    work: str, source: Source, workspace: Workspace, head: Call = lambda outputs: outputs
) -> dict[str, Opener]:
    """The forms of the source's network that pass the gate, with `head` behind them."""

    def make() -> dict[str, peers.Form]:
        return peers.litert_forms(networks.search_all(source, workspace)) | peers.onnx_forms(source, head)

    return peers.passing_forms(work, cached(f"pi-peers/{peers.key_of(source)}", make), source)


def compare(
    name: str, model: Any, x: np.ndarray, y: np.ndarray, targets: Mapping[Board, Targets]
) -> Iterator[NetworkRow]:
    """What `convert` makes for each board by default, against every peer that passes the same gate."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        source = networks.source_of(model, x, y, workspace)
        openers = passing_peers(name, source, workspace)
        workload = workload_of(source)
        for board in targets:
            bundle = workspace.folder / f"{board.device}.edgekit"
            convert(model, data=(x, y), output=bundle, device=board.device, allow_chance=True)
            theirs = count_peers(board, openers, workload)
            chosen, forms = count_forms(bundle, source, board, workload, theirs)
            yield NetworkRow(PiRow(name, board, forms[chosen], theirs, targets[board]), chosen, forms)


def tuned() -> Iterator[NetworkRow]:
    for name, model, x, y in networks.published():
        targets = {PI_3: Targets()} | _OTHER_RECURRENT if name.startswith("GRU") else _TUNED
        yield from compare(name, model, x, y, targets)


def untuned() -> Iterator[NetworkRow]:
    for name, model, x, y in networks.other_shapes():
        yield from compare(name, model, x, y, _OTHER_RECURRENT if peers.is_recurrent(model) else _OTHER)
