"""A program before it has any text: operations, their calls, and the constants and buffers that those take."""

from dataclasses import dataclass, field, replace
from typing import Union

import numpy as np

from edgekit.convert.codegen.memory import Buffer
from edgekit.device_profiles.targets import Level
from edgekit.formats.program import Network
from edgekit.ir.columns import Preprocessing
from edgekit.ir.pipeline import Pipeline
from edgekit.ir.tensor import Tensor
from edgekit.ir.trees import Ensemble


@dataclass(frozen=True)
class Record:
    """A struct of the kernels that a table can be made of."""

    c_type: str
    header: str
    initializer: str  # with a %-format for each column of the table's values


@dataclass(frozen=True, eq=False)
class Table:
    """A constant array. Each `unit` is a file, and one that candidates have in common is compiled once."""

    name: str
    values: np.ndarray
    unit: str = "constants"
    record: Record | None = None


@dataclass(frozen=True, eq=False)
class Struct:
    """A constant that a kernel takes by address."""

    c_type: str
    name: str
    fields: "Fields"


@dataclass(frozen=True)
class Pointer:
    base: Buffer | Table
    dtype: str
    start: int = 0  # in values

    def __add__(self, count: int) -> "Pointer":
        return replace(self, start=self.start + count)


@dataclass(frozen=True)
class Element:
    """The value at a pointer, as a float."""

    pointer: Pointer


@dataclass(frozen=True)
class Results:
    """A place in the caller's outputs."""

    start: int = 0


# A string names a constant of the kernels, and None is NULL.
Argument = int | float | str | None | Table | Struct | Pointer | Element | Results
Fields = dict[str, Union[Argument, "Fields"]]


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Argument, ...]
    refuses: bool = False  # the sample has no answer if this returns true


@dataclass(frozen=True)
class Prepare:
    """Per-column steps, which may refuse the sample."""

    preprocessing: Preprocessing
    rows: int
    x: Pointer | int  # a number is a place in the caller's sample, whose type only the call tells
    y: Pointer
    feeds: Tensor | None  # a network's input, whose limits and type then apply


@dataclass(frozen=True)
class Walk:
    """Trees as tables, in the parts that a block of rows runs one after another."""

    scores: int
    keys: tuple[Call, ...]
    trees: Call
    link: Call


@dataclass(frozen=True)
class Branches:
    """Trees as if/else code, in a file of their own."""

    unit: str
    trees: Ensemble
    link: Call
    x: Pointer
    y: Pointer


@dataclass(frozen=True)
class Ballot:
    """One member's share of a vote."""

    cast: Call
    is_first: bool
    outstanding: float | None  # the votes that are still to come; None for the last member
    total: float


Statement = Call | Prepare | Walk | Branches | Ballot


@dataclass
class Operation:
    """One C function. Buffers that it uses never overlap."""

    title: str
    stage: str
    step: int  # odd steps are the networks, which LiteRT may run instead
    statements: list[Statement] = field(default_factory=list)
    together: Call | None = None  # does the same for several samples of a batch, or returns false


@dataclass(frozen=True)
class Schedule:
    pipeline: Pipeline
    board: Level | None  # a microcontroller has its own layout
    operations: list[Operation]
    headers: set[str]
    offsets: dict[Buffer, int]  # the memory plan, in floats
    networks: tuple[Network, ...]  # where their ends lie
