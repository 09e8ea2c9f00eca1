"""A scratch folder in which pipelines are compiled for one device, and opened on this machine."""

import contextlib
import ctypes
import functools
import hashlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgekit.convert.codegen.emitter import Code, emit
from edgekit.convert.codegen.scheduling import TreeCode, schedule
from edgekit.convert.passes.fold import fold_scalers
from edgekit.device_profiles.devices import levels_for, load_device
from edgekit.device_profiles.targets import Level, host_has, host_platform, levels_of
from edgekit.edge_runtime import litert, machine
from edgekit.edge_runtime.model import Model
from edgekit.edge_runtime.runner import Runner
from edgekit.formats.program import Engine, Library, Program, Tflite
from edgekit.ir.pipeline import Pipeline
from edgekit.quiet import muted
from edgekit.toolchain.compiler import Compiler

_LARGE = 10**7  # multiply-adds from which a network gains from several cores, and from looking its answers up


def host_levels() -> list[Level]:
    """Those that this machine can run, best first."""
    return [level for level in levels_of(host_platform()) if host_has(level.needs)]


@functools.cache
def _compressed_size(file: Path) -> int:
    return len(zlib.compress(file.read_bytes()))


class Workspace:
    def __init__(self, folder: Path, device: str = "host") -> None:
        self.folder, self.compiler, self.device = folder, Compiler(folder), load_device(device)
        self.levels = levels_for(self.device)
        self.on_board, self.on_arm = self.levels[0].microcontroller, self.levels[0].is_arm_computer
        self._answers: dict[tuple[Tflite, bytes], list[np.ndarray]] = {}

    def code(self, pipeline: Pipeline, trees: TreeCode = "packed") -> Code:
        return emit(schedule(fold_scalers(pipeline, self.on_board), trees, self.levels[0]))

    def build(self, code: Code, levels: Sequence[Level] = (), optimize: str = "-O3") -> Program:
        """By default, for this machine's best level alone."""
        libraries = tuple(
            Library(self.compiler.library(code.files, level, optimize).name, level.platform, level.name, level.needs)
            for level in levels or host_levels()[:1]
        )
        return replace(code.program, libraries=libraries)

    def open(self, pipeline: Pipeline, program: Program, engine: Engine | None, judged: bool = False) -> Model:
        """Where it is only `judged`, a large network takes every core. The candidates of a vote share .tflite files,
        each of which then runs once on each input."""
        is_large = judged and pipeline.graph.multiply_adds > _LARGE
        bind = self._bind_once if is_large and len(pipeline.networks) > 1 else litert.bind
        best, threads = program.libraries[0], machine.cores() if is_large else 1
        library = ctypes.CDLL(str(self.folder / best.path))
        runner = Runner(program, engine, library, best.level, self.read, pipeline.task.size, threads, bind)
        with muted() if engine == "litert" else contextlib.nullcontext():  # LiteRT announces its delegate
            return Model(pipeline.schema, pipeline.task, runner)

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def _bind_once(
        self, tflite: Tflite, content: bytes, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], threads: int
    ) -> Callable[[], None]:
        run = litert.bind(tflite, content, inputs, outputs, threads)

        def invoke() -> None:
            key = tflite, b"".join(hashlib.sha256(x.data).digest() for x in inputs)
            if key not in self._answers:
                run()
                self._answers[key] = [y.copy() for y in outputs]
            for y, known in zip(outputs, self._answers[key], strict=True):
                y[...] = known

        return invoke

    def sizes(self, program: Program) -> tuple[int, int]:
        """The bytes that a device loads to run a program, and what zlib leaves of them."""
        names = [program.libraries[0].path, *(n.tflite.path for n in program.networks if n.tflite)]
        files = [self.folder / name for name in names]
        return sum(file.stat().st_size for file in files), sum(map(_compressed_size, files))
