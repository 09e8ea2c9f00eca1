"""What a pipeline takes (Schema) and what its outputs mean (Task)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from edgekit.errors import InputError, listing

Shape = tuple[int, ...]
Label = bool | int | float | str
# Groups of columns. scikit-learn computes in float32 only if the columns of each group have that type in common,
# so one DataFrame can have some features scaled in float32 and others in float64.
TypeRule = tuple[tuple[int, ...], ...]
UNSEEN = -1.0  # the code of a category that training never saw
LABEL_NAMES = ("label", "target", "class")  # of columns
TIME_NAMES = ("timestamp", "time", "datetime")


@dataclass(frozen=True)
class Column:
    """One raw column. A text column reaches the model as the index of its category.

    An empty cell reaches it as NaN and an unseen category as UNSEEN. The pipeline repairs those where its
    source does (an imputer, a tree's missing branch, `handle_unknown`) and refuses the sample otherwise.
    """

    name: str  # empty where the source goes by position
    categories: tuple[str, ...] | None = None
    unused: bool = False  # the pipeline drops it, so it may be absent or hold anything


@dataclass(frozen=True)
class Schema:
    shapes: tuple[Shape, ...]  # of one raw sample, for each input
    columns: tuple[Column, ...] = ()  # of a table row; empty where they are plain, unnamed numbers
    window: int | None = None  # consecutive rows in one sample; None where a row is a sample
    time: str | None = None  # the column that shows gaps between rows
    period: float | None = None  # the usual step of that column
    label: str | None = None  # the column that `evaluate` reads by default
    image: bool = False  # samples are pixels from 0 to 255, so image files can be read
    quantization: tuple[tuple[float, ...], ...] = ()  # (scale, zero) of each input, where it may also come as int8
    flows: bool = False  # rows are network flows, whose columns go by several names
    clahe: float | None = None  # the clip limit with which an image's local contrast is equalized first
    rows_per_time: int | None = None  # the most rows that share a time, as under a coarse clock; None if unknown

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def names(self) -> list[str]:
        """The columns that a table must have."""
        return [column.name for column in self.columns if column.name and not column.unused]

    @property
    def width(self) -> int:
        """Values in one table row."""
        return self.size // (self.window or 1)

    @property
    def channels(self) -> int:
        """How many values of a flat sample pass before the next of the same column or colour."""
        by_last_axis = len(self.shapes) == 1 and len(self.shapes[0]) > 2 and not self.columns
        return self.shapes[0][-1] if by_last_axis else self.width


@dataclass(frozen=True)
class Task:
    """`sigmoid` is one column, the probability of the second class, and one column of `logits` is its logit.
    `values` has no classes."""

    kind: Literal["probabilities", "sigmoid", "logits", "values"]
    shapes: tuple[Shape, ...]  # for each output
    classes: tuple[Label, ...] = ()
    threshold: float = 0.5  # with two classes, the second wins above this probability
    max_fpr: float | None = None  # the false-positive rate that the threshold was chosen for
    negatives: tuple[Label, ...] = ()  # if given, labels that mean the first of two classes; all others mean the second
    notice: str = ""  # a caution that goes wherever the answers are shown

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """One column per class, from flat outputs."""
        if self.kind == "sigmoid":
            return np.concatenate([1 - outputs, outputs], axis=-1)
        if self.kind == "logits":
            if self.size == 1:
                outputs = np.concatenate([np.zeros_like(outputs), outputs], axis=-1)
            odds = np.exp(outputs - outputs.max(axis=-1, keepdims=True))
            return odds / odds.sum(axis=-1, keepdims=True)
        return outputs

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """The index of each sample's class. The first of equal classes wins."""
        if self.kind == "logits" and self.size == 1:
            return (outputs[..., 0] > 0).astype(np.intp)
        if self.kind == "sigmoid" or self.threshold != 0.5:
            return (self.probabilities(outputs)[..., 1] > self.threshold).astype(np.intp)
        return outputs.argmax(axis=-1)

    def margins(self, outputs: np.ndarray) -> np.ndarray:
        """How far each sample's probabilities are from another label."""
        probabilities = self.probabilities(outputs)
        if len(self.classes) == 2:
            room = 2 * min(self.threshold, 1 - self.threshold)  # or a low threshold would make every negative a tie
            return np.abs(probabilities[:, 1] - self.threshold) / room
        ranked = np.sort(probabilities, axis=1)
        return ranked[:, -1] - ranked[:, -2]

    def truth(self, labels: np.ndarray) -> np.ndarray:
        """Users' labels as class indices, or their targets as rows of numbers."""
        if not self.classes:
            try:
                return labels.astype(np.float64).reshape(len(labels), self.size)
            except ValueError:
                raise InputError(f"the targets should be {self.size} number(s) per sample") from None
        if labels.shape[1:] == (len(self.classes),):
            return labels.argmax(axis=1)
        if labels.size != len(labels):
            raise InputError(f"labels of shape {labels.shape} do not fit {len(self.classes)} classes")
        found, inverse = np.unique(labels.ravel().astype(str), return_inverse=True)
        if self.negatives:
            return (match_labels(found.tolist(), self.negatives) < 0).astype(np.intp)[inverse]
        indices = match_labels(found.tolist(), self.classes)
        if (indices < 0).all() and all(isinstance(name, str) for name in self.classes):  # perhaps class numbers
            indices = match_labels(found.tolist(), range(len(self.classes)))
        if (indices < 0).any():
            raise InputError(
                f"label {listing(found[indices < 0].tolist(), 5)} is not one of the model's classes "
                f"({listing(self.classes)})"
            )
        return indices[inverse]


@dataclass(frozen=True)
class Vote:
    """Each member casts its weight: `softness` of it spread by its probabilities, the rest for its label."""

    weights: tuple[float, ...] = ()  # equal by default
    softness: float = 0.0  # a little of it lets probabilities decide only the ties

    @property
    def name(self) -> str:
        name = "soft vote" if self.softness == 1 else "majority vote"
        return f"weighted {name}" if self.weights else name

    def shares(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        """The outputs of a lone member, or each class's share. A single score is the second class's probability."""
        if len(scores) == 1:
            return scores[0]
        spread = np.array([y if y.shape[1] > 1 else np.hstack([1 - y, y]) for y in scores], float)
        cast = self.softness * spread + (1 - self.softness) * np.eye(spread.shape[2])[spread.argmax(axis=2)]
        return np.average(cast, axis=0, weights=self.weights or None)


def follows(step: float | np.ndarray, period: float) -> bool | np.ndarray:
    """Whether rows this far apart in time are neighbours: time neither jumps ahead nor runs back."""
    return (step >= 0) & (step <= 1.5 * period)


def keeps_pace(span: float | np.ndarray, ticks: int | np.ndarray, schema: Schema) -> bool | np.ndarray:
    """Whether a window has the rate of training, given the time that it spans and how often its clock moved on."""
    assert schema.window and schema.period
    least = math.ceil(schema.window / (schema.rows_per_time or max(schema.window - 1, 1))) - 1
    drift: Any = span / schema.period - ticks  # a plain float for each row of a stream, where NumPy would be slow
    return (ticks >= least) & (abs(drift) < 0.15 * ticks + 0.3)


def plain_label(label: object) -> Label:
    """A label without what spelling adds to it: `' Yes'` is `'yes'`; `'1.0'` and `'TRUE'` are 1."""
    text = str(label).strip().casefold()
    try:
        number = float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text
    if not math.isfinite(number):
        return text
    return int(number) if number.is_integer() else number


def match_labels(found: Sequence[object], known: Sequence[object], forgiving: bool = True) -> np.ndarray:
    """The index in `known` of each of `found`, or -1. Spelling is forgiven where that leaves one choice."""
    exact = {str(label): i for i, label in enumerate(known)}
    loose: dict[Label, int] = {}
    for i, label in enumerate(map(plain_label, known if forgiving else ())):
        loose[label] = -1 if label in loose else i
    return np.array([exact.get(str(f), loose.get(plain_label(f), -1)) for f in found], dtype=np.intp)


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Several batched tensors as the flat rows that the generated C takes and gives."""
    rows = [np.asarray(part).reshape(len(part), math.prod(part.shape[1:])) for part in parts]
    return rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)


def split(rows: np.ndarray, shapes: Sequence[Shape]) -> list[np.ndarray]:
    """The reverse of `join`, for one row or a batch."""
    parts = []
    start = 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(rows[..., start:stop].reshape(rows.shape[:-1] + shape))
        start = stop
    return parts


def rule_holds(rule: TypeRule, narrow: np.ndarray) -> bool:
    """`narrow` marks the columns that are computed in float32."""
    return all(narrow[list(group)].all() for group in rule)
