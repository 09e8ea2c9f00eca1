"""Preprocessing as plain data: each output feature is one input column and a chain of scalar steps."""

from dataclasses import dataclass, replace
from typing import Literal

# Arithmetic is done as NumPy does it in place: in the wider type, then rounded to the value's own.
Operation = Literal[
    "subtract",  # (constant)
    "divide",  # (constant)
    "multiply",  # (constant)
    "add",  # (constant)
    "clip",  # (low, high); NaN stays
    "log1p",
    "arcsinh",
    "fill",  # (value): NaN becomes the value
    "blank",  # (value): the value becomes NaN
    "equals",  # (value): 1 or 0
    "is_missing",  # 1 or 0
    "lookup",  # (if unknown, if NaN, *keys): the index of the key
    "require_known",  # (*keys): refuses the sample unless the value is a key or NaN
    "require_present",  # refuses NaN
    "require_bounded",  # refuses infinities
    "to_float32",
    "to_float64",
]


@dataclass(frozen=True)
class Step:
    operation: Operation
    constants: tuple[float, ...] = ()
    cast: bool = False  # the constants are first rounded to the value's type


@dataclass(frozen=True)
class Feature:
    source: int
    steps: tuple[Step, ...] = ()

    def then(self, operation: Operation, *constants: float, cast: bool = False) -> "Feature":
        return replace(self, steps=(*self.steps, Step(operation, tuple(map(float, constants)), cast)))

    @property
    def dtype(self) -> str | None:
        """The last cast, or None while the value still has the input's type."""
        casts = [step.operation for step in self.steps if step.operation.startswith("to_")]
        return casts[-1].removeprefix("to_") if casts else None


@dataclass(frozen=True)
class Preprocessing:
    """Applies to the last axis, which has `width` columns."""

    width: int
    features: tuple[Feature, ...]

    @staticmethod
    def identity(width: int) -> "Preprocessing":
        return Preprocessing(width, tuple(Feature(i) for i in range(width)))

    def then(self, *operations: Operation) -> "Preprocessing":
        """Add steps that take no constants to every feature."""
        steps = tuple(map(Step, operations))
        return replace(self, features=tuple(replace(f, steps=f.steps + steps) for f in self.features))
