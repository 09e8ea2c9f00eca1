"""Lay shallow trees out as the byte tables of ek_shallow_trees.h."""

import numpy as np

from edgekit.convert.codegen.schedule import Call, Fields, Pointer, Struct, Table
from edgekit.convert.codegen.scheduler import Scheduler, round_up
from edgekit.ir.trees import Ensemble

_BAND = 64  # EK_BAND
_LANES = 32  # of AVX2, which stands for all CPUs in the cost of a walk
_MAX_DEPTH = 8  # a leaf's number is a byte
_MAX_KEYS = 256  # and so is a key's
_MAX_RANK = 255


def leaf_fields(unit: str, trees: Ensemble, values: np.ndarray) -> Fields:
    """Of an ek_leaves."""
    return {
        "scores": len(trees.base),
        "width": values.shape[-1],
        "base": Table("base", trees.base.astype(float), unit),
        "narrow" if values.dtype == np.float32 else "wide": Table("leaves", values, unit),
    }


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
    readings = trees.feature[splits] + trees.features * ~trees.missing_left[splits]
    for reading in np.unique(readings).tolist():
        nodes = splits[readings == reading]
        thresholds, place = np.unique(trees.threshold[nodes], return_inverse=True)
        key[nodes], rank[nodes] = len(keys) + place // _MAX_RANK, place % _MAX_RANK
        keys += [(reading, thresholds[i : i + _MAX_RANK]) for i in range(0, len(thresholds), _MAX_RANK)]
    return key, rank, keys


def _pays(trees: Ensemble, depth: int, keys: int) -> bool:
    """Against the linked tables of ek_trees.h: in rough cycles, and in bytes."""
    count = len(trees.roots)
    cycles = 6 * keys + round_up(count, _LANES) / _LANES * (2**depth + depth * keys / 12)
    size = count * 2**depth * (2 + trees.value[0].nbytes)
    return cycles < 2.5 * count * depth and size < 3 * 8 * trees.nodes + 65536


def shallow_walk(s: Scheduler, unit: str, trees: Ensemble, x: Pointer) -> Call | None:
    """The call that sums the scores. None where the trees do not suit this layout."""
    suitable = trees.threshold.dtype == np.float32 and not len(trees.category_sets)
    if not suitable or (levels := _complete(trees)) is None or len(levels) == 1:
        return None
    *inner, leaves = levels
    heap = np.hstack([inner[0], *inner])  # place 0 is unused
    key, rank, keys = _keys(trees, np.unique(heap[trees.left[heap] >= 0]))
    if len(keys) > _MAX_KEYS or not _pays(trees, len(inner), len(keys)):
        return None

    run = 8 if max(len(bars) for _, bars in keys) < 64 else 16
    runs = np.array([np.pad(bars, (0, run * run - len(bars)), constant_values=np.inf) for _, bars in keys])
    nodes = np.stack([key[heap], rank[heap] - 128], axis=1).astype(np.int8)
    nodes = np.pad(nodes, ((0, -len(nodes) % _BAND), (0, 0), (0, 0))).reshape(-1, _BAND, 2 * heap.shape[1])
    fields: Fields = {
        "trees": len(heap),
        "depth": len(inner),
        "inputs": trees.features,
        "keys": len(keys),
        "nan_left_keys": sum(reading < trees.features for reading, _ in keys),
        "run": run,
        "features": Table("features", np.array([reading % trees.features for reading, _ in keys], np.uint32), unit),
        "thresholds": Table("thresholds", np.hstack([runs[:, run - 1 :: run], runs]), unit),
        "nodes": Table("nodes", nodes.transpose(0, 2, 1), unit),
        "leaves": leaf_fields(unit, trees, trees.value[leaves]),
    }
    s.headers.add("ek_shallow_trees.h")
    forest, scratch = Struct("ek_shallow_forest", "trees", fields), s.scratch("int8", round_up(len(keys), 64))
    return Call("ek_walk_shallow", (forest, x, scratch, "sums"))
