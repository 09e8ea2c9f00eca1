"""The number types of the user's rows, and which of their values a board's float32 stands for.

A board is handed float32(0.7), where the source saw the double 0.7. XGBoost puts its thresholds on the very values
of training, so those two can lie on either side of one.
"""

import functools
from dataclasses import dataclass

import numpy as np

from edgekit.ir.columns import Preprocessing, evaluate, raw_values
from edgekit.ir.trees import Ensemble

_SPLITS_TRIED = 50  # of each feature
_DIGITS = 6  # every decimal number of this many digits has a float32 of its own


def _as_decimals(x: np.ndarray) -> np.ndarray:
    """The short decimal number that rounds to each float32, or else its own value."""
    wide = x.astype(np.float64)
    with np.errstate(all="ignore"):
        places = _DIGITS - 1 - np.floor(np.log10(np.abs(wide)))
        power = 10.0 ** np.abs(places)
        short = np.where(places > 0, np.rint(wide * power) / power, np.rint(wide / power) * power)
        return np.where(short.astype(np.float32) == x, short, wide)


@dataclass(frozen=True, eq=False)
class RowTypes:
    narrow: np.ndarray  # which columns the source computes in float32
    rows: np.ndarray | None = None  # the user's, where there are any

    @functools.cached_property
    def _seen(self) -> list[np.ndarray]:
        """Each column's distinct values, in order."""
        columns = np.empty((len(self.narrow), 0)) if self.rows is None else self.rows.T.astype(np.float64)
        return [np.unique(column[np.abs(column) <= np.finfo(np.float32).max]) for column in columns]

    @functools.cached_property
    def _decimal(self) -> list[bool]:
        """Which columns look typed or read from text."""
        return [bool((_as_decimals(seen.astype(np.float32)) == seen).all()) for seen in self._seen]

    def widen(self, column: int, x: np.ndarray) -> np.ndarray:
        """The double that each float32 stands for: a value of the user's rows, a short decimal, or itself."""
        if self.narrow[column]:
            return x.astype(np.float64)
        wide, seen = _as_decimals(x) if self._decimal[column] else x.astype(np.float64), self._seen[column]
        if not len(seen):
            return wide
        rounded = seen.astype(np.float32)
        at = np.minimum(np.searchsorted(rounded, x), len(seen) - 1)
        return np.where(rounded[at] == x, seen[at], wide)

    def as_on_a_board(self, rows: np.ndarray) -> np.ndarray:
        """The rows that these stand for, once they have been rounded to float32."""
        with np.errstate(over="ignore"):
            columns = rows.astype(np.float32).T
        return np.column_stack([self.widen(i, column) for i, column in enumerate(columns)]).astype(rows.dtype)

    def crowded(self) -> list[int]:
        """Columns in which float32 merges more than one in a hundred of the distinct values."""
        return [i for i, seen in enumerate(self._seen) if len(np.unique(seen.astype(np.float32))) < 0.99 * len(seen)]


def likely_types(preprocessing: Preprocessing, trees: Ensemble) -> RowTypes:
    """Without data: float64, unless float32 arithmetic hits more thresholds exactly, as XGBoost's training rows do."""
    hits = dict.fromkeys(("float32", "float64"), 0)
    for i, feature in enumerate(preprocessing.features):
        splits_on_it = (trees.left >= 0) & (trees.feature == i)
        splits = np.nextafter(np.unique(trees.threshold[splits_on_it])[:_SPLITS_TRIED], np.inf)
        raw = np.array([float(f"{x:.5g}") for x in raw_values(feature, splits.astype(float))])
        for dtype in hits:
            steps = feature.for_input(dtype).steps
            hits[dtype] += int(np.isin(evaluate(steps, raw.astype(dtype))[0], splits).sum())
    return RowTypes(np.full(preprocessing.width, hits["float32"] > hits["float64"]))
