"""What one sample costs a contender on a board, once its answers there have been checked."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import calls
from benchmarks.calls import Opener
from benchmarks.common import cached, digest, is_cached
from benchmarks.pi import tools
from benchmarks.pi.boards import Board
from benchmarks.pi.cycles import modelled_cycles
from benchmarks.pi.emulator import Trace, trace
from benchmarks.pi.root import arm_root
from edgekit.edge_runtime import litert

# The (mask, value) of B.cond, of CBZ and CBNZ, and of TBZ and TBNZ.
_CONDITIONAL_BRANCHES = ((0xFF000000, 0x54000000), (0x7E000000, 0x34000000), (0x7E000000, 0x36000000))
# The code that a peer's count depends on.
_METHOD = (
    *(Path(__file__).with_name(name) for name in ("counts.py", "cycles.py", "emulator.py", "guest.py", "plugin.c")),
    Path(calls.__file__),
    Path(litert.__file__),
)


@dataclass(frozen=True)
class Workload:
    inputs: np.ndarray  # a batch of samples for each call
    expected: np.ndarray  # the source's answers
    tolerance: float  # of the mean error

    @property
    def samples(self) -> int:
        return self.inputs.shape[0] * self.inputs.shape[1]


@dataclass(frozen=True)
class Count:
    instructions: float
    cycles: float
    branches: float  # conditional ones, whether taken or not


def _is_conditional_branch(word: int) -> bool:
    return any(word & mask == value for mask, value in _CONDITIONAL_BRANCHES)


def _count(name: str, traced: Trace, board: Board, workload: Workload) -> Count:
    error = np.abs(traced.answers.ravel() - workload.expected.ravel()).mean()
    if not error <= workload.tolerance:
        raise RuntimeError(f"{name} passes on this machine, but on the {board.name} its answers are off by {error:.2g}")
    instructions = sum(block.instructions for block in traced.blocks)
    branches = sum(block.runs for block in traced.blocks if _is_conditional_branch(block.words[-1]))
    cycles = modelled_cycles(traced.blocks, board)
    return Count(instructions / workload.samples, cycles / workload.samples, branches / workload.samples)


def count(board: Board, openers: Mapping[str, Opener], workload: Workload) -> dict[str, Count]:
    if not openers:
        return {}
    traces = trace(board, list(openers.values()), workload.inputs)
    return {name: _count(name, traced, board, workload) for name, traced in zip(openers, traces, strict=True)}


def count_peers(board: Board, openers: Mapping[str, Opener], workload: Workload) -> dict[str, Count]:
    """The same, from the cache wherever the peer, its inputs, the board and the method are unchanged."""
    setting = digest(board, workload.inputs, arm_root().versions, tools.qemu_version(), *_METHOD)
    keys = {name: f"pi-counts/{digest(setting, pickle.dumps(opener))}" for name, opener in openers.items()}
    new = count(board, {name: openers[name] for name, key in keys.items() if not is_cached(key)}, workload)
    return {name: cached(key, lambda name=name: new[name]) for name, key in keys.items()}
