"""Lay a tree ensemble out as the node tables of ek_trees.h."""

import numpy as np

from edgekit.convert.codegen.schedule import Call, Element, Fields, Pointer, Record, Results, Struct, Table, Walk
from edgekit.convert.codegen.scheduler import Scheduler
from edgekit.convert.codegen.shallow_trees import leaf_fields, shallow_walk
from edgekit.errors import UnsupportedError
from edgekit.ir.trees import Ensemble

_GROUP = 16  # EK_TREE_GROUP
_BLIND_LEVELS = 12  # up to this depth, walking to the bottom costs less than asking whether all have arrived
_NODE = Record("ek_node", "ek_trees.h", "{%#x, %#x}")
_TREE_GROUP = Record("ek_tree_group", "ek_trees.h", "{{" + ", ".join(["%d"] * _GROUP) + "}, %d, %d}")


def link_call(trees: Ensemble, classifier: bool, y: Pointer | Results) -> Call:
    link, exact_labels = f"EK_LINK_{trees.link.upper()}", classifier and trees.value.dtype == np.float64
    return Call("ek_link", (link, "scores", len(trees.base), len(trees.roots), exact_labels, y))


def _sortable(thresholds: np.ndarray) -> np.ndarray:
    """The keys of ek_float_keys. Adding zero turns -0.0, which sorts below 0.0 as a key, into 0.0."""
    bits = (thresholds + np.float32(0)).view(np.uint32)
    return np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))


def _ranks(trees: Ensemble, numeric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's key among its feature's thresholds, and the table of those."""
    bar = np.zeros(trees.nodes, np.uint32)
    known = []
    for feature in range(trees.features):
        nodes = numeric & (trees.feature == feature)
        values, rank = np.unique(trees.threshold[nodes], return_inverse=True)
        bar[nodes] = rank + 1
        known.append(values)
    size = 1 << max(map(len, known)).bit_length()
    return bar, np.array([np.pad(values, (0, size - len(values)), constant_values=np.inf) for values in known])


def _category_sets(trees: Ensemble, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table of ek_category_keys for the splits on one feature, and each node's column in it."""
    splits, column = np.unique(2 * trees.category_set[nodes] + ~trees.missing_left[nodes], return_inverse=True)
    members = trees.category_sets[splits // 2].T
    members = members[: 1 + np.flatnonzero(members.any(axis=1)).max(initial=0)]
    return np.vstack([members, np.zeros_like(splits), splits % 2]).astype(np.uint8), column


def _keys(s: Scheduler, unit: str, trees: Ensemble, x: Pointer) -> tuple[np.ndarray, np.ndarray, Pointer, list[Call]]:
    """Each node's key and bar, where the keys lie, and the calls that turn a sample into them."""
    categorical = trees.category_set >= 0
    numeric, ranked = (trees.left >= 0) & ~categorical, trees.threshold.dtype == np.float64
    sides = {"EK_NAN_LEFT": numeric & trees.missing_left, "EK_NAN_RIGHT": numeric & ~trees.missing_left}
    sides = {side: nodes for side, nodes in sides.items() if ranked or nodes.any()}
    by_category = {i: categorical & (trees.feature == i) for i in np.unique(trees.feature[categorical]).tolist()}
    sets = {i: _category_sets(trees, nodes) for i, nodes in by_category.items()}

    width, key, start, calls = trees.features, np.zeros(trees.nodes, np.int64), 1, []
    keys = s.scratch("uint32", 1 + len(sides) * width + sum(table.shape[1] for table, _ in sets.values()))
    if ranked:
        bar, table = _ranks(trees, numeric)
        levels, thresholds = table.shape[1].bit_length() - 1, Table("thresholds", table, unit)
        calls.append(Call("ek_rank_keys", (x, thresholds, levels, keys + 1, keys + 1 + width, width)))
    else:
        bar = _sortable(trees.threshold)
    for side, nodes in sides.items():
        if not ranked:
            calls.append(Call("ek_float_keys", (x, keys + start, width, side)))
        key[nodes] = start + trees.feature[nodes]
        start += width
    for feature, (table, column) in sets.items():
        value, members = Element(x + feature), Table("category_sets", table, unit)
        calls.append(Call("ek_category_keys", (value, members, len(table) - 2, keys + start, table.shape[1])))
        key[by_category[feature]], bar[by_category[feature]] = start + column, 0
        start += table.shape[1]
    return key, bar, keys, calls


def _breadth_first(trees: Ensemble) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The reachable nodes with their trees and depths: tree by tree, level by level, siblings together."""
    levels = [(trees.roots, np.arange(len(trees.roots)))]
    while len(levels[-1][0]):
        nodes, owners = levels[-1]
        inner = trees.left[nodes] >= 0
        children = np.column_stack([trees.left[nodes[inner]], trees.right[nodes[inner]]]).ravel()
        levels.append((children, np.repeat(owners[inner], 2)))
    nodes, owners = (np.concatenate(part) for part in zip(*levels, strict=True))
    depths = np.repeat(np.arange(len(levels)), [len(level) for level, _ in levels])
    order = np.argsort(owners, kind="stable")
    return nodes[order], owners[order], depths[order]


def _narrow_forest(unit: str, trees: Ensemble, key: np.ndarray, bar: np.ndarray, leaves: Fields) -> Struct | None:
    """`bar` holds a leaf's number. None where a distance or a number does not fit 16 bits."""
    nodes, _, depths = _breadth_first(trees)
    nodes = nodes[(trees.left[nodes] >= 0) | (depths == 0)]  # a tree that is one leaf keeps a split to reach it
    position = np.zeros(trees.nodes, np.int64)
    position[nodes] = np.arange(len(nodes))
    sides = np.where(
        trees.left[nodes, None] >= 0, np.column_stack([trees.left[nodes], trees.right[nodes]]), nodes[:, None]
    )
    children = np.where(trees.left[sides] >= 0, position[sides] - position[nodes, None], ~bar[sides].astype(np.int64))
    if np.abs(children).max() >= 2**15 or key.max() >= 2**16:
        return None
    keys, dtype = ("keys", np.uint8) if key.max() < 256 else ("wide_keys", np.uint16)
    fields: Fields = {
        "trees": len(trees.roots),
        "roots": Table("roots", position[trees.roots].astype(np.uint32), unit),
        "bars": Table("bars", bar[nodes], unit),
        keys: Table(keys, key[nodes].astype(dtype), unit),
        "children": Table("children", children.astype(np.int16), unit),
        "leaves": leaves,
    }
    return Struct("ek_narrow_forest", "trees", fields)


def _linked_forest(unit: str, trees: Ensemble, key: np.ndarray, bar: np.ndarray, leaves: Fields) -> Struct:
    nodes, owners, depths = _breadth_first(trees)
    position = np.zeros(trees.nodes, np.int64)
    position[nodes] = np.arange(len(nodes))
    distance = np.where(trees.left[nodes] < 0, 0, position[trees.left[nodes]] - position[nodes])
    key_bits = 16 if max(key.max(), distance.max()) < 1 << 16 else int(key.max()).bit_length()
    if distance.max() >> (32 - key_bits):
        raise UnsupportedError("these trees are too wide for the packed emitter's nodes; use --trees m2cgen")
    groups = []
    starts = position[trees.roots]
    for first in range(0, len(starts), _GROUP):
        deepest = int(depths[slice(*np.searchsorted(owners, [first, first + _GROUP]))].max())
        roots, levels = starts[first : first + _GROUP], min(deepest, _BLIND_LEVELS)
        groups.append([*np.pad(roots, (0, _GROUP - len(roots))), levels, deepest > levels])
    links = key[nodes] | distance << key_bits
    fields: Fields = {
        "trees": len(starts),
        "key_bits": key_bits,
        "nodes": Table("nodes", np.column_stack([bar[nodes], links]).astype(np.uint32), unit, _NODE),
        "groups": Table("groups", np.array(groups, np.uint32), unit, _TREE_GROUP),
        "leaves": leaves,
    }
    return Struct("ek_forest", "trees", fields)


def walk(s: Scheduler, unit: str, trees: Ensemble, x: Pointer, link: Call) -> Walk:
    s.headers.add("ek_link.h")
    if not s.microcontroller and (shallow := shallow_walk(s, unit, trees, x)):
        return Walk(len(trees.base), (), shallow, link)
    s.headers.add("ek_trees.h")
    key, bar, keys, calls = _keys(s, unit, trees, x)
    leaf = trees.left < 0
    distinct, which = np.unique(trees.value[leaf], axis=0, return_inverse=True)
    bar[leaf], leaves = which.ravel(), leaf_fields(unit, trees, distinct)
    if s.microcontroller and (narrow := _narrow_forest(unit, trees, key, bar, leaves)):
        summing = Call("ek_walk_narrow", (narrow, keys, "sums"))
    else:
        summing = Call("ek_walk", (_linked_forest(unit, trees, key, bar, leaves), keys, "sums"))
    return Walk(len(trees.base), tuple(calls), summing, link)
