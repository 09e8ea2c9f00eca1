"""Collect a schedule operation by operation, and note when each tensor is in use."""

import numpy as np

from edgekit.convert.codegen.memory import Buffer
from edgekit.convert.codegen.schedule import Argument, Call, Operation, Pointer, Statement, Table
from edgekit.device_profiles.targets import Level
from edgekit.ir.tensor import Tensor


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Scheduler:
    def __init__(self, target: Level | None) -> None:
        self.microcontroller = microcontroller = bool(target and target.microcontroller)
        # The most of any instruction set that the layout is for.
        self.lanes = 1 if microcontroller else 16
        self.tile_rows = 2 if microcontroller else 4
        self.on_arm = bool(target and target.is_arm_computer)
        # Any CPU can run gates of any width, but whole vectors are faster and padding is work.
        self.gate_lanes = 4 if self.on_arm else self.lanes
        self.operations: list[Operation] = []
        self.step = 0
        self.headers = {"ek_pipeline.h"}
        self.buffers: list[Buffer] = []  # sized in floats
        self.ends_in_relu6: set[Tensor] = set()  # outputs of products that apply it themselves
        self.places: dict[Tensor, Buffer | Table] = {}

    def begin(self, title: str, stage: str) -> None:
        self.operations.append(Operation(title, stage, self.step))

    def add(self, statement: Statement) -> None:
        self.operations[-1].statements.append(statement)

    def call(self, header: str, function: str, *arguments: Argument) -> None:
        self.headers.add(header)
        self.add(Call(function, arguments))

    def offer_together(self, function: str) -> None:
        """A kernel for several samples, which takes the last call's arguments with their spacing after the layer."""
        operation = self.operations[-1]
        (call,) = operation.statements
        assert isinstance(call, Call)
        layer, *others = call.arguments
        in_context = all(isinstance(each.base, Buffer) for each in others if isinstance(each, Pointer))
        if in_context and not self.microcontroller:
            operation.together = Call(function, (layer, "SPACING", *others))

    def _buffer(self, name: str, dtype: str, count: int) -> Buffer:
        size = round_up(count * np.dtype(dtype).itemsize, max(8, 4 * self.lanes)) // 4
        self.buffers.append(Buffer(name, size, len(self.operations), len(self.operations)))
        return self.buffers[-1]

    def at(self, tensor: Tensor) -> Pointer:
        """The tensor stays in place up to the current operation."""
        if tensor not in self.places:
            self.places[tensor] = self._buffer(tensor.name, tensor.dtype, tensor.size)
        place = self.places[tensor]
        if isinstance(place, Buffer):
            place.last = len(self.operations)
        return Pointer(place, tensor.dtype)

    def alias(self, tensor: Tensor, same_as: Tensor) -> None:
        self.places[tensor] = self.at(same_as).base

    def scratch(self, dtype: str, count: int) -> Pointer:
        """Memory for the current operation alone."""
        return Pointer(self._buffer("scratch", dtype, count), dtype)
