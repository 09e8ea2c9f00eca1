"""Count how many samples are evidence of their own."""

import hashlib

import numpy as np

from edgekit.inputs.schema import Schema


def _key(values: np.ndarray) -> bytes:
    return hashlib.blake2b((values + 0).tobytes(), digest_size=16).digest()  # -0.0 is 0.0


def distinct(rows: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """Which rows are the first of their kind, and not among the `known` ones."""
    seen, first = set(map(_key, () if known is None else known)), np.zeros(len(rows), bool)
    for i, key in enumerate(map(_key, rows)):
        first[i] = key not in seen
        seen.add(key)
    return first


def disjoint_windows(samples: np.ndarray, schema: Schema) -> int:
    """At least this many of the windows share no two consecutive rows."""
    windows = samples.reshape(len(samples), schema.window or 1, -1)
    weights = np.random.default_rng(0).random((2, windows.shape[2]))
    prints = np.nan_to_num(windows, nan=-1.0, posinf=1e30, neginf=-1e30) @ weights.T
    taken: set[float] = set()
    count = 0
    for pairs in (prints[:, :-1, 0] + prints[:, 1:, 1]).tolist():
        if taken.isdisjoint(pairs):
            taken.update(pairs)
            count += 1
    return count
