"""Split samples into training, validation and test parts, in proportion within each stratum."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

FOLDS = 5
_ROWS_AT_ONCE = 100_000


class Side(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


@dataclass(frozen=True)
class Part:
    """Raw, flat samples and their class indices."""

    x: np.ndarray
    y: np.ndarray
    families: np.ndarray | None = None  # of str objects

    def take(self, rows: np.ndarray | slice) -> "Part":
        return Part(self.x[rows], self.y[rows], None if self.families is None else self.families[rows])

    def draw(self, most: int) -> "Part":
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.y))[:most]))

    def pieces(self) -> list[np.ndarray]:
        """Of `x`, small enough that the frameworks' copies of one do not matter."""
        return np.array_split(self.x, 1 + len(self.x) // _ROWS_AT_ONCE)


@dataclass(frozen=True)
class Splits:
    train: Part
    validation: Part
    test: Part


def _shuffled_within(strata: np.ndarray, seed: int) -> np.ndarray:
    """Positions, sorted by stratum and at random within each."""
    return np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))


def by_share(strata: np.ndarray, seed: int, validation: float, test: float) -> np.ndarray:
    """The Side of each sample, with these shares of every stratum held back."""
    order = _shuffled_within(strata, seed)
    _, starts, counts = np.unique(strata[order], return_index=True, return_counts=True)
    ranks = np.arange(len(order)) - np.repeat(starts, counts)
    quantiles = (ranks + 0.5) / np.repeat(counts, counts)
    return np.digitize(quantiles, [1 - test - validation, 1 - test])[np.argsort(order)]


def by_fold(strata: np.ndarray, seed: int, fold: int, validate_every: int | None = None) -> np.ndarray:
    """The Side of each sample. Samples are dealt to the folds in order of `strata`, so that the folds are alike.

    `fold` is the test part. The next fold is the validation part or, with `validate_every`, one in so many of
    each stratum's other samples is.
    """
    order = _shuffled_within(strata, seed)
    folds = (np.arange(len(order)) - fold) % FOLDS
    sides = np.full(len(order), Side.TRAIN)
    sides[order[folds == 0]] = Side.TEST
    if validate_every is None:
        sides[order[folds == 1]] = Side.VALIDATION
    else:
        rest = order[folds != 0]
        for stratum in np.unique(strata):
            sides[rest[strata[rest] == stratum][::validate_every]] = Side.VALIDATION
    return sides
