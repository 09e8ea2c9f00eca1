"""The part of a bundle's manifest that it takes to run it. A first answer does not wait for the rest."""

from dataclasses import dataclass
from typing import Literal

from edgekit.formats.folder import Format
from edgekit.inputs.schema import Schema, Shape, Task, TypeRule

C_INTERFACE = 1  # of the functions that a bundle's libraries export
SELF_TEST_FILE = "self_test.bin"
TUNING_FILE = "tuning.json"
MICRO_PRECISIONS = ("float32", "int8", "int16")  # TFLite Micro has no float16 or dynamic-range kernels
Engine = Literal["native", "litert"]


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
    voters: tuple[str, ...] = ()  # the members' names, in the order in which they run
    stops_early: bool = False  # whether the libraries can end a vote once its class is certain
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
            return [ends for network in self.networks if network.tflite for ends in network.tflite.limits]
        return [slot.limits for network in self.networks for slot in network.inputs if slot.limits]


@dataclass(frozen=True)
class SelfTest:
    """SELF_TEST_FILE is float32: these samples, then the expected results, then how far each may be off."""

    samples: int
    values: int  # of each; they repeat to fill a larger sample


@dataclass(frozen=True, kw_only=True)
class Runnable:
    interface: int
    schema: Schema
    task: Task
    engine: Engine
    program: Program
    self_test: SelfTest | None = None


RUNNABLE = Format("bundle", "manifest.json", 3, Runnable, unlisted=(TUNING_FILE,), partial=True)
