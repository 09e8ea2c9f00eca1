"""The bundle's manifest."""

from dataclasses import dataclass
from typing import Literal

from edgekit.formats.folder import Format
from edgekit.formats.schema import Schema, Shape, Task

C_INTERFACE = 1  # of the functions that a bundle's libraries export
SAMPLES_FILE = "samples.npy"  # synthetic inputs
TUNING_FILE = "tuning.json"
MICRO_PRECISIONS = ("float32", "int8", "int16")  # TFLite Micro has no float16 or dynamic-range kernels
Engine = Literal["native", "litert"]


@dataclass(frozen=True)
class Device:
    name: str
    target: str  # a platform of device_profiles.targets
    description: str = ""
    core: str = ""
    mhz: float | None = None
    ram_bytes: int | None = None
    flash_bytes: int | None = None  # of a microcontroller
    macs_per_cycle: float | None = None  # of one core at float32, for the cost estimate
    source: str = ""  # of these figures


@dataclass(frozen=True)
class Operation:
    name: str
    stage: str
    bytes: int  # of its constants


@dataclass(frozen=True)
class Library:
    path: str
    platform: str  # such as linux-x86_64
    level: str
    needs: tuple[str, ...]  # CPU features, by NumPy's names


@dataclass(frozen=True)
class Slot:
    """Where a tensor lies in the C context, counted in floats."""

    offset: int
    shape: Shape
    dtype: Literal["float32", "int8"] = "float32"
    scale: float | None = None  # of int8: a value is scale * (stored - zero)
    zero: int = 0


@dataclass(frozen=True)
class Tflite:
    path: str
    precision: str
    form: str  # of its recurrent layers: unrolled, loop or fused; empty without any
    inputs: tuple[int, ...]  # tensor indices in the source's order, which the converter does not keep
    outputs: tuple[int, ...]
    reference: bool = False  # run on LiteRT's plain kernels

    @property
    def suits_micro(self) -> bool:
        return self.precision in MICRO_PRECISIONS


@dataclass(frozen=True)
class Network:
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    tflite: Tflite | None = None  # the one that the litert engine runs
    smallest: Tflite | None = None


@dataclass(frozen=True)
class Program:
    """Compiled code. Its steps alternate: C, the first network, C, the next network, ..., C."""

    context_bytes: int
    libraries: tuple[Library, ...]  # best first
    networks: tuple[Network, ...]
    native: bool  # whether the libraries can run the networks themselves
    operations: tuple[Operation, ...]
    members: int
    voters: tuple[str, ...] = ()  # the members' names, in the order of a vote that can stop early

    @property
    def engines(self) -> tuple[Engine, ...]:
        litert = bool(self.networks) and all(network.tflite for network in self.networks)
        offered: dict[Engine, bool] = {"native": self.native, "litert": litert}
        return tuple(engine for engine in offered if offered[engine])


@dataclass(frozen=True)
class Figure:
    """One check of the gate."""

    name: str
    value: float
    limit: float
    passed: bool
    option: str = ""  # the one that moves the limit
    interval: tuple[float, ...] = ()  # 95%
    samples: int = 0


@dataclass(frozen=True)
class Candidate:
    engine: Engine
    precision: str
    variant: str = ""
    size_bytes: int | None = None  # on a microcontroller, of flash
    latency_us: float | None = None
    ram_bytes: int | None = None  # on a microcontroller
    figures: tuple[Figure, ...] = ()
    rejected: str = ""  # why; empty if it passed
    chosen: bool = False
    compressed_bytes: int | None = None  # by zlib, which shows what pruning saves in transfer

    @property
    def passed(self) -> bool:
        return not self.rejected

    @property
    def name(self) -> str:
        return f"{self.engine} {self.precision}" + (f" ({self.variant})" if self.variant else "")


@dataclass(frozen=True)
class Manifest:
    interface: int
    schema: Schema
    task: Task
    device: Device
    engine: Engine
    program: Program
    stages: tuple[str, ...]  # the pipeline in words
    check_samples: int
    check_data: str  # what those samples were
    timing: Literal["measured", "estimated"]
    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...]

    @property
    def chosen(self) -> Candidate:
        return next(candidate for candidate in self.candidates if candidate.chosen)


BUNDLE = Format("bundle", "manifest.json", 2, Manifest, unlisted=(TUNING_FILE,))
