"""Lay shallow trees out as the byte tables of ek_shallow_trees.h."""

from typing import Any

import numpy as np

from edgekit.convert.codegen.writer import Writer, round_up
from edgekit.ir.trees import Ensemble

_BAND = 64  # EK_BAND
_LANES = 32  # of AVX2, which stands for all CPUs in the cost of a walk
_MAX_DEPTH = 8  # a leaf's number is a byte
_MAX_KEYS = 256  # and so is a key's
_MAX_RANK = 255


def leaf_fields(w: Writer, trees: Ensemble, values: np.ndarray) -> dict[str, Any]:
    """Of an ek_leaves."""
    table = {"narrow" if values.dtype == np.float32 else "wide": w.table("leaves", values)}
    return {
        "scores": len(trees.base),
        "width": values.shape[-1],
        "base": w.table("base", trees.base.astype(float)),
    } | table


def _complete(trees: Ensemble) -> list[np.ndarray] | None:
    """For each level, the node at every place of every tree. A leaf that comes early fills the places below it."""
    levels = [trees.roots[:, None]]
    while (inner := trees.left[levels[-1]] >= 0).any():
        if len(levels) > _MAX_DEPTH:
            return None
        children = [np.where(inner, side[levels[-1]], levels[-1]) for side in (trees.left, trees.right)]
        levels.append(np.stack(children, axis=-1).reshape(len(trees.roots), -1))
    return levels


def _keys(trees: Ensemble, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[tuple[int, np.ndarray]]]:
    """Each node's key and rank, and each key's feature (plus the width where NaN goes right) and thresholds."""
    key, rank = np.zeros(trees.nodes, np.int64), np.zeros(trees.nodes, np.int64)
    keys: list[tuple[int, np.ndarray]] = []
    words = trees.feature[splits] + trees.features * ~trees.missing_left[splits]
    for word in np.unique(words).tolist():
        own = splits[words == word]
        thresholds, place = np.unique(trees.threshold[own], return_inverse=True)
        key[own], rank[own] = len(keys) + place // _MAX_RANK, place % _MAX_RANK
        keys += [(word, thresholds[i : i + _MAX_RANK]) for i in range(0, len(thresholds), _MAX_RANK)]
    return key, rank, keys


def _pays(trees: Ensemble, depth: int, keys: int) -> bool:
    """Against the linked tables of ek_trees.h: in rough cycles, and in bytes."""
    count = len(trees.roots)
    cycles = 6 * keys + round_up(count, _LANES) / _LANES * (2**depth + depth * keys / 12)
    size = count * 2**depth * (2 + trees.value[0].nbytes)
    return cycles < 2.5 * count * depth and size < 3 * 8 * trees.nodes + 65536


def shallow_walk(w: Writer, trees: Ensemble, x: str) -> str | None:
    """The call that sums the scores; None, with nothing written, where the trees do not suit this layout."""
    suitable = trees.threshold.dtype == np.float32 and not len(trees.category_sets)
    if not suitable or (levels := _complete(trees)) is None or len(levels) == 1:
        return None
    *inner, leaves = levels
    heap = np.hstack([inner[0], *inner])  # place 0 is unused
    key, rank, keys = _keys(trees, np.unique(heap[trees.left[heap] >= 0]))
    if len(keys) > _MAX_KEYS or not _pays(trees, len(inner), len(keys)):
        return None

    run = 8 if max(len(own) for _, own in keys) < 64 else 16
    runs = np.array([np.pad(own, (0, run * run - len(own)), constant_values=np.inf) for _, own in keys])
    nodes = np.stack([key[heap], rank[heap] - 128], axis=1).astype(np.int8)
    nodes = np.pad(nodes, ((0, -len(nodes) % _BAND), (0, 0), (0, 0))).reshape(-1, _BAND, 2 * heap.shape[1])
    fields = {
        "trees": len(heap),
        "depth": len(inner),
        "inputs": trees.features,
        "keys": len(keys),
        "nan_left_keys": sum(word < trees.features for word, _ in keys),
        "run": run,
        "features": w.table("features", np.array([word % trees.features for word, _ in keys], np.uint32)),
        "thresholds": w.table("thresholds", np.hstack([runs[:, run - 1 :: run], runs])),
        "nodes": w.table("nodes", nodes.transpose(0, 2, 1)),
        "leaves": leaf_fields(w, trees, trees.value[leaves]),
    }
    w.headers.add("ek_shallow_trees.h")
    forest, scratch = w.struct("ek_shallow_forest", "trees", fields), w.scratch("int8", round_up(len(keys), 64))
    return f"ek_walk_shallow({forest}, {x}, {scratch}, sums);"
