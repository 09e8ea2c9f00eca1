"""What passes from one step of a model to the next while it is lowered."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgekit.errors import UnsupportedError
from edgekit.inputs.schema import Shape, Task, TypeRule
from edgekit.ir import ops
from edgekit.ir.columns import Feature, Operation, Preprocessing
from edgekit.ir.graph import Builder
from edgekit.ir.tensor import Tensor

_STEPS_THAT_KEEP_CODES = {"fill", "blank", "to_float64", "to_input_type", "require_present"}


@dataclass
class Vocabulary:
    """The categories of each raw text column, gathered from every step that names one."""

    categories: dict[int, list[str]] = field(default_factory=dict)

    def code(self, feature: Feature, value: Any) -> float:
        """The number that stands for `value` in this feature."""
        if not isinstance(value, str):
            return np.nan if value is None else float(value)
        if any(step.operation not in _STEPS_THAT_KEEP_CODES for step in feature.steps):
            raise UnsupportedError(f"the category {value!r} belongs to a column that an earlier step computes")
        known = self.categories.setdefault(feature.source, [])
        if value not in known:
            known.append(value)
        return float(known.index(value))


@dataclass(frozen=True)
class Flow:
    """A transformer adds steps to the `features`. A model takes them as `columns`, adds its nodes to the `builder`
    and ends with `giving`."""

    builder: Builder = field(default_factory=Builder)
    tensors: tuple[Tensor, ...] = ()  # that the features are computed from; with none, the caller's sample
    width: int = 0  # of those; 0 where a network takes the sample as it is
    features: tuple[Feature, ...] = ()
    task: Task | None = None  # what the tensors mean, behind a model
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    sparse: bool = False
    type_rules: list[TypeRule] | None = None  # gathered only for a source that was fitted on a DataFrame
    data_shapes: Sequence[Shape] | None = None  # of one sample of the user's data, for a network with a free axis

    def reading(self, preprocessing: Preprocessing) -> "Flow":
        rules = list(preprocessing.type_rules) or self.type_rules
        return replace(self, width=preprocessing.width, features=preprocessing.features, type_rules=rules)

    def each(self, operation: Operation, *columns: Any, cast: bool = False) -> "Flow":
        """Add one step to every feature; a constant is a scalar or has one value per feature."""
        constants = [np.broadcast_to(column, len(self.features)) for column in columns]
        stepped = (f.then(operation, *(c[i] for c in constants), cast=cast) for i, f in enumerate(self.features))
        return replace(self, features=tuple(stepped))

    def having(self, features: Sequence[Feature]) -> "Flow":
        return replace(self, features=tuple(features))

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.width, self.features, tuple(self.type_rules or ()))

    def as_array(self) -> "Flow":
        """As one array, whose type is the one that its columns have in common."""
        if any(feature.dtype == "float64" for feature in self.features):
            return self.each("to_float64")
        if self.type_rules is None:
            return self
        rules = {feature.type_rule for feature in self.features}
        groups = {group for rule in rules if rule is not None for group in self.type_rules[rule]}
        if raw := {f.source for f in self.features if f.type_rule is None and f.dtype is None}:
            groups.add(tuple(sorted(raw.union(min(groups, default=())))))  # small integers join floats as floats
        if not groups:
            return self
        if (common := tuple(sorted(groups))) not in self.type_rules:
            self.type_rules.append(common)
        rule = self.type_rules.index(common)
        return self.having([f if f.type_rule == rule else f.then("to_input_type", rule) for f in self.features])

    def columns(self, shape: Shape | None = None, sample_shape: Shape | None = None) -> Tensor:
        """Add the node that computes the features, which must end in a cast. By default a sample is one row."""
        builder, dtype = self.builder, self.features[0].dtype
        x = self.tensors[0] if self.tensors else builder.input(sample_shape or (self.width,))
        if len(self.tensors) > 1:
            x = builder.add(ops.Concatenate(0), self.tensors, Tensor("embedding", (self.width,)))
        y = Tensor("features", (len(self.features),) if shape is None else shape, dtype or "raw")
        return builder.add(ops.Columns(self.preprocessing), [x], y)

    def giving(self, tensors: Sequence[Tensor], task: Task) -> "Flow":
        return Flow(self.builder, tuple(tensors), task=task)
