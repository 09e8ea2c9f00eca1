"""Compile pipelines in a scratch folder and open what was written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgekit.convert.emit.program import Source, emit
from edgekit.convert.ir import Pipeline
from edgekit.device_profiles.devices import levels_for, load_device
from edgekit.device_profiles.targets import Level, host_has, host_platform, levels_of
from edgekit.edge_runtime.model import Model
from edgekit.edge_runtime.runner import Runner
from edgekit.formats.bundle import Device, Engine, Library, Program, Tflite
from edgekit.quiet import muted
from edgekit.toolchain.compiler import Compiler


def host_levels() -> list[Level]:
    """Those that this machine can run, best first."""
    return [level for level in levels_of(host_platform()) if host_has(level.needs)]


@dataclass(frozen=True)
class Workshop:
    folder: Path
    compiler: Compiler
    device: Device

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

    def open(self, pipeline: Pipeline, program: Program, engine: Engine | None) -> Model:
        runner = Runner(program, engine, self.folder.joinpath, pipeline.task.size)
        if engine != "litert":
            return Model(pipeline.schema, pipeline.task, runner)
        with muted():  # LiteRT announces its delegate
            return Model(pipeline.schema, pipeline.task, runner)

    def size(self, program: Program) -> int:
        """The bytes that a device loads to run a program."""
        files = [program.libraries[0].path, *(n.tflite.path for n in program.networks if n.tflite)]
        return sum((self.folder / name).stat().st_size for name in files)


def with_tflites(program: Program, tflites: Sequence[Tflite]) -> Program:
    pairs = zip(program.networks, tflites, strict=True)
    return replace(program, networks=tuple(replace(network, tflite=tflite) for network, tflite in pairs))
