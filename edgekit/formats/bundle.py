"""The whole of a bundle's manifest: what runs, and how it was chosen and checked."""

from dataclasses import dataclass
from typing import Any, Literal

from edgekit.formats.folder import Format
from edgekit.formats.program import RUNNABLE, Engine, Runnable

SAMPLES_FILE = "samples.npy"  # synthetic inputs
# A board's C, and the C around its network for TFLite Micro. Symbols and file names there start with ANY_NAME.
EXPORT_C, EXPORT_TFLM, ANY_NAME = "export/c", "export/tflm", "@name@"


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
class Check:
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
    figures: tuple[Check, ...] = ()
    rejected: str = ""  # why; empty if it passed
    chosen: bool = False
    compressed_bytes: int | None = None  # by zlib, as in transfer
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
class Build:
    """What it takes to build the same bundle again."""

    options: dict[str, Any]
    inputs: dict[str, str]  # a SHA-256 of the model's weights and of the data
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Manifest(Runnable):
    device: Device
    stages: tuple[str, ...]  # the pipeline in words
    check_samples: int
    check_data: str  # what those samples were
    timing: Literal["measured", "estimated"]
    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...]
    check_groups: int | None = None  # independent ones behind the check samples, where those are fewer
    source_score: SourceScore | None = None
    checks: tuple[LibraryCheck, ...] = ()
    build: Build | None = None

    @property
    def chosen(self) -> Candidate:
        return next(candidate for candidate in self.candidates if candidate.chosen)


BUNDLE = Format(RUNNABLE.noun, RUNNABLE.index, RUNNABLE.version, Manifest, RUNNABLE.unlisted)
