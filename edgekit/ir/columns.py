"""Preprocessing as plain data: each output feature is one input column and a chain of scalar steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from edgekit.inputs.schema import TypeRule
from edgekit.ir.tensor import DType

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
    "to_input_type",  # (index of a type rule): float32 where that rule holds, else float64
    # What is left of scalers that were folded into trees. An interval is open below and closed above.
    "require_between",  # (low, high): refuses other numbers
    "blank_between",  # (low, high): these become NaN
    "rank",  # (*bounds): how many of them are below the value; NaN stays
]
_CASTS: dict[Operation, DType] = {"to_float32": "float32", "to_float64": "float64"}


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
    def dtype(self) -> DType | None:
        """The last cast, or None while the value still has the input's type."""
        cast = self._last_cast
        return _CASTS.get(cast.operation) if cast else None

    @property
    def type_rule(self) -> int | None:
        """The rule that the value's type follows, if one does."""
        cast = self._last_cast
        return int(cast.constants[0]) if cast and cast.operation == "to_input_type" else None

    @property
    def _last_cast(self) -> Step | None:
        return next((step for step in reversed(self.steps) if step.operation.startswith("to_")), None)

    def typed(self, holds: Callable[[int], bool]) -> "Feature":
        """With a plain cast in place of each type rule."""

        def plain(step: Step) -> Step:
            if step.operation != "to_input_type":
                return step
            return Step("to_float32" if holds(int(step.constants[0])) else "to_float64")

        return replace(self, steps=tuple(map(plain, self.steps)))

    def for_input(self, dtype: str) -> "Feature":
        """Where all columns have one type."""
        return self.typed(lambda _: dtype == "float32")


@dataclass(frozen=True)
class Preprocessing:
    """Applies to the last axis, which has `width` columns."""

    width: int
    features: tuple[Feature, ...]
    type_rules: tuple[TypeRule, ...] = ()

    @staticmethod
    def identity(width: int) -> "Preprocessing":
        return Preprocessing(width, tuple(Feature(i) for i in range(width)))

    @property
    def only_casts(self) -> bool:
        return self.features == Preprocessing.identity(self.width).then("to_float32").features

    def then(self, *operations: Operation) -> "Preprocessing":
        """Add steps that take no constants to every feature."""
        steps = tuple(map(Step, operations))
        return replace(self, features=tuple(replace(f, steps=f.steps + steps) for f in self.features))


def _lookup(x: np.ndarray, unknown: float, missing: float, *keys: float) -> np.ndarray:
    matches = x[..., None] == np.array(keys)
    index = np.where(matches.any(axis=-1), (matches * np.arange(len(keys))).sum(axis=-1), unknown)
    return np.where(np.isnan(x), missing, index)


_RESULTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("subtract", "divide", "multiply", "add", "clip", "log1p", "arcsinh")},
    "fill": lambda x, value: np.where(np.isnan(x), value, x),
    "blank": lambda x, value: np.where(x == value, np.nan, x),
    "blank_between": lambda x, low, high: np.where((x > low) & (x <= high), np.nan, x),
    "equals": np.equal,
    "is_missing": np.isnan,
    "lookup": _lookup,
}
_REFUSALS: dict[str, Callable[..., np.ndarray]] = {
    "require_known": lambda x, *keys: ~np.isnan(x) & ~np.isin(x, keys),
    "require_present": np.isnan,
    "require_bounded": np.isinf,
    "require_between": lambda x, low, high: (x <= low) | (x > high),
}


def evaluate(steps: Sequence[Step], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What steps without type rules make of one column, and which of its values they refuse."""
    refused = np.zeros(x.shape, bool)
    with np.errstate(all="ignore"):
        for step in steps:
            constants = np.array(step.constants, x.dtype if step.cast else np.float64)
            if step.operation in _REFUSALS:
                refused |= _REFUSALS[step.operation](x, *constants)
            elif step.operation in _RESULTS:
                x = _RESULTS[step.operation](x, *constants).astype(x.dtype)
            else:
                x = x.astype(step.operation.removeprefix("to_"))
    return x, refused


_LOGARITHMS = {"log1p": np.expm1, "arcsinh": np.sinh}
_INVERSES = {"subtract": np.add, "divide": np.multiply, "multiply": np.divide, "add": np.subtract}


def raw_values(feature: Feature, wanted: np.ndarray) -> np.ndarray:
    """Raw values that bring a feature to about `wanted`, or that are its categories."""
    for step in reversed(feature.steps):
        if step.operation in _INVERSES:
            wanted = _INVERSES[step.operation](wanted, step.constants[0])
        elif step.operation in _LOGARITHMS:
            wanted = _LOGARITHMS[step.operation](wanted)
        elif step.operation in ("equals", "require_known", "lookup"):
            wanted = np.array(step.constants[2:] if step.operation == "lookup" else step.constants)
        elif step.operation == "is_missing":
            wanted = np.empty(0)
    return wanted[np.abs(wanted) < 1e30]
