"""Run contenders under qemu-user as one of the boards, and find out which code they ran how often."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.calls import Opener
from benchmarks.common import CACHE, PROJECT
from benchmarks.pi import tools
from benchmarks.pi.boards import Board
from benchmarks.pi.root import Root, arm_root
from edgekit.convert.workspace import host_levels
from edgekit.toolchain.compiler import Compiler


@dataclass(frozen=True, eq=False)  # two blocks may hold the same instructions
class Block:
    """Instructions that always run together: only the last one can be a branch."""

    runs: int
    words: tuple[int, ...]

    @property
    def instructions(self) -> int:
        return self.runs * len(self.words)


@dataclass(frozen=True)
class Trace:
    """Of one contender on all the inputs."""

    blocks: list[Block]
    answers: np.ndarray


def _plugin() -> Path:
    return Compiler(CACHE).library({"plugin.c": Path(__file__).with_name("plugin.c").read_text()}, host_levels()[-1])


def _write_overlay(folder: Path, root: Root, board: Board) -> None:
    """The guest sees these files in place of this system's, and this system's wherever there are none."""
    (folder / "proc").mkdir(parents=True)
    (folder / "proc/cpuinfo").write_text(board.cpuinfo(os.cpu_count() or 1))  # as many as it finds in /sys
    for name in ("lib", "usr"):
        (folder / name).symlink_to(root.system / name)


def _environment(root: Root) -> dict[str, str]:
    return {
        "PYTHONHOME": str(root.system / "usr"),
        "PYTHONPATH": f"{root.wheels}:{PROJECT}",
        "PYTHONPYCACHEPREFIX": str(root.folder / "bytecode"),
        "PYTHONHASHSEED": "0",  # dictionary look-ups then take the same steps in every run
        "OPENBLAS_NUM_THREADS": "1",  # idle threads would be counted too
    }


def _blocks(line: str) -> list[Block]:
    entries = ([int(number, 16) for number in entry.split()] for entry in line.split(";")[:-1])
    return [Block(runs, tuple(words)) for runs, *words in entries]


def trace(board: Board, openers: Sequence[Opener], inputs: np.ndarray) -> list[Trace]:
    """Each contender is called once with each of the inputs."""
    root = arm_root()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        overlay, report = folder / "overlay", folder / "report.txt"
        _write_overlay(overlay, root, board)
        np.save(folder / "inputs.npy", inputs)
        (folder / "openers.pickle").write_bytes(pickle.dumps(list(openers), protocol=5))
        qemu = [shutil.which(tools.QEMU), "-cpu", board.qemu_core, "-L", overlay]
        qemu += ["-plugin", f"{_plugin()},report={report}"]
        tools.run(*qemu, root.python, "-P", "-m", "benchmarks.pi.guest", folder, environment=_environment(root))
        answers = [np.load(folder / f"answers-{index}.npy") for index in range(len(openers))]
        lines = report.read_text().splitlines()
    return [Trace(_blocks(line), found) for line, found in zip(lines, answers, strict=True)]
