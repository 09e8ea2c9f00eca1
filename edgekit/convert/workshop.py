"""Compile pipelines in a scratch folder and open what was written."""

import contextlib
import ctypes
import functools
import hashlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgekit.convert.codegen.program import Source, emit
from edgekit.convert.ir import Pipeline
from edgekit.device_profiles.devices import levels_for, load_device
from edgekit.device_profiles.targets import Level, host_has, host_platform, levels_of
from edgekit.edge_runtime import litert, machine
from edgekit.edge_runtime.model import Model
from edgekit.edge_runtime.runner import Runner
from edgekit.formats.bundle import Device
from edgekit.formats.program import Engine, Library, Program, Tflite
from edgekit.quiet import muted
from edgekit.toolchain.compiler import Compiler

_LARGE = 10**7  # multiply-adds from which a network gains from several cores
_HEAVY = 10**8  # and from which it takes far longer than looking its answer up


def host_levels() -> list[Level]:
    """Those that this machine can run, best first."""
    return [level for level in levels_of(host_platform()) if host_has(level.needs)]


@dataclass(frozen=True)
class Workshop:
    folder: Path
    compiler: Compiler
    device: Device
    _answers: dict[tuple[Tflite, bytes], list[np.ndarray]] = field(default_factory=dict)

    @staticmethod
    def at(folder: Path, device: str = "host") -> "Workshop":
        return Workshop(folder, Compiler(folder), load_device(device))

    @property
    def levels(self) -> list[Level]:
        return levels_for(self.device)

    @property
    def compact(self) -> bool:
        return self.levels[0].microcontroller

    def emit(self, pipeline: Pipeline, precision: str | None, emitter: str) -> Source:
        return emit(pipeline, precision, emitter, self.levels[0] if self.compact else None)

    def build(self, source: Source, levels: Sequence[Level] = (), optimize: str = "-O3") -> Program:
        """By default, for this machine's best level alone."""
        libraries = tuple(
            Library(self.compiler.library(source.files, level, optimize).name, level.platform, level.name, level.needs)
            for level in levels or host_levels()[:1]
        )
        return replace(source.program, libraries=libraries)

    def open(self, pipeline: Pipeline, program: Program, engine: Engine | None, judged: bool = False) -> Model:
        """Where it is only `judged`, a large network takes every core. Candidates share .tflite files, so a heavy
        one then runs once on each input."""
        work = sum(graph.multiply_adds for graph in pipeline.graphs) if judged else 0
        bind, threads = self._bind_once if work > _HEAVY else litert.bind, machine.cores() if work > _LARGE else 1
        (best, *_), outputs = program.libraries, pipeline.task.size
        library = ctypes.CDLL(str(self.folder / best.path))
        runner = Runner(program, engine, library, best.level, self.read, outputs, threads, bind)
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


@functools.cache
def _compressed_size(file: Path) -> int:
    return len(zlib.compress(file.read_bytes()))


def with_tflites(program: Program, tflites: Sequence[Tflite]) -> Program:
    pairs = zip(program.networks, tflites, strict=True)
    return replace(program, networks=tuple(replace(network, tflite=tflite) for network, tflite in pairs))
