"""The bundle's manifest."""

from dataclasses import dataclass
from typing import Any, Literal

from edgekit.formats.folder import Format
from edgekit.formats.preprocessing import TypeRule
from edgekit.formats.schema import Schema, Shape, Task

C_INTERFACE = 1  # of the functions that a bundle's libraries export
SAMPLES_FILE = "samples.npy"  # synthetic inputs
SELF_TEST_FILE = "self_test.bin"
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
    limits: tuple[float, ...] = ()  # of a calibrated input: the C refuses a sample beyond them


@dataclass(frozen=True)
class Tflite:
    path: str
    precision: str
    form: str  # of its recurrent layers: unrolled, loop or fused; empty without any
    inputs: tuple[int, ...]  # tensor indices in the source's order, which the converter does not keep
    outputs: tuple[int, ...]
    reference: bool = False  # run on LiteRT's plain kernels
    limits: tuple[tuple[float, ...], ...] = ()  # if it is calibrated, the lowest and highest value of each input

    @property
    def suits_micro(self) -> bool:
        return self.precision in MICRO_PRECISIONS


@dataclass(frozen=True)
class Network:
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    tflite: Tflite | None = None  # the one that the litert engine runs
    smallest: Tflite | None = None
    fused: Tflite | None = None  # a smaller one that keeps state, and so is only for the `tflm` export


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
    takes_float64: bool = True  # a microcontroller's code takes float32 alone
    type_rules: tuple[TypeRule, ...] = ()  # for a DataFrame with float32 columns among others

    @property
    def engines(self) -> tuple[Engine, ...]:
        litert = bool(self.networks) and all(network.tflite for network in self.networks)
        offered: dict[Engine, bool] = {"native": self.native, "litert": litert}
        return tuple(engine for engine in offered if offered[engine])

    def limits(self, engine: Engine | None) -> list[tuple[float, ...]]:
        """Of the calibrated network inputs beyond which this engine has no answer."""
        if engine == "litert" and not self.native:
            return [own for network in self.networks if network.tflite for own in network.tflite.limits]
        return [slot.limits for network in self.networks for slot in network.inputs if slot.limits]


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
    probe: bool = False  # on altered copies of the check samples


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
    cost: float | None = None  # what ranks it: modelled cycles on a computer, emulated instructions on a board

    @property
    def passed(self) -> bool:
        return not self.rejected

    @property
    def name(self) -> str:
        return f"{self.engine} {self.precision}" + (f" ({self.variant})" if self.variant else "")


@dataclass(frozen=True)
class SourceScore:
    """How well the source itself does on the labels."""

    metric: Literal["accuracy", "r2"]
    value: float
    samples: int


@dataclass(frozen=True)
class LibraryCheck:
    """One of the bundle's own builds, as it was run before the bundle was written."""

    platform: str
    level: str
    engine: Engine
    emulated: bool
    samples: int  # with the probes


@dataclass(frozen=True)
class SelfTest:
    """SELF_TEST_FILE is float32: these samples, then the expected results, then how far each may be off."""

    samples: int
    values: int  # of each; they repeat to fill a larger sample


@dataclass(frozen=True)
class Build:
    """What it takes to build the same bundle again."""

    options: dict[str, Any]
    inputs: dict[str, str]  # a SHA-256 of the model's weights and of the data
    versions: dict[str, str]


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
    check_groups: int | None = None  # independent ones behind the check samples, where those are fewer
    source_score: SourceScore | None = None
    checks: tuple[LibraryCheck, ...] = ()
    self_test: SelfTest | None = None
    build: Build | None = None

    @property
    def chosen(self) -> Candidate:
        return next(candidate for candidate in self.candidates if candidate.chosen)


BUNDLE = Format("bundle", "manifest.json", 3, Manifest, unlisted=(TUNING_FILE,))
