"""Lay a tree ensemble out as the node tables of ek_trees.h."""

from typing import Any

import numpy as np

from edgekit.convert.codegen.shallow_trees import leaf_fields, shallow_walk
from edgekit.convert.codegen.writer import Walk, Writer
from edgekit.errors import UnsupportedError
from edgekit.ir.trees import Ensemble

_GROUP = 16  # EK_TREE_GROUP
_BLIND_LEVELS = 12  # up to this depth, walking to the bottom costs less than asking whether all have arrived


def link_call(trees: Ensemble, classifier: bool, y: str) -> str:
    exact_labels = int(classifier and trees.value.dtype == np.float64)
    return f"ek_link(EK_LINK_{trees.link.upper()}, scores, {len(trees.base)}, {len(trees.roots)}, {exact_labels}, {y});"


def _sortable(thresholds: np.ndarray) -> np.ndarray:
    """The keys of ek_float_keys. Adding zero turns -0.0, which sorts below 0.0 as a key, into 0.0."""
    bits = (thresholds + np.float32(0)).view(np.uint32)
    return np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))


def _ranks(trees: Ensemble, numeric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's key among its feature's thresholds, and the table of those."""
    bar = np.zeros(trees.nodes, np.uint32)
    known = []
    for feature in range(trees.features):
        own = numeric & (trees.feature == feature)
        values, rank = np.unique(trees.threshold[own], return_inverse=True)
        bar[own] = rank + 1
        known.append(values)
    size = 1 << max(map(len, known)).bit_length()
    return bar, np.array([np.pad(values, (0, size - len(values)), constant_values=np.inf) for values in known])


def _keys(w: Writer, trees: Ensemble, x: str) -> tuple[np.ndarray, np.ndarray, str, str]:
    """Each node's key and bar, where the keys lie, and the calls that turn a sample into them."""
    categorical = trees.category_set >= 0
    numeric = (trees.left >= 0) & ~categorical
    width, key, count = trees.features, np.zeros(trees.nodes, np.int64), 1
    calls = []
    ranked = trees.threshold.dtype == np.float64
    if ranked:
        bar, table = _ranks(trees, numeric)
        levels, thresholds = table.shape[1].bit_length() - 1, w.table("thresholds", table)
        calls.append(f"ek_rank_keys({x}, {thresholds}, {levels}, keys + 1, keys + {1 + width}, {width});")
    else:
        bar = _sortable(trees.threshold)
    for side, own in (("LEFT", numeric & trees.missing_left), ("RIGHT", numeric & ~trees.missing_left)):
        if own.any() and not ranked:
            calls.append(f"ek_float_keys({x}, keys + {count}, {width}, EK_NAN_{side});")
        key[own] = count + trees.feature[own]
        count += width if ranked or own.any() else 0
    for feature in np.unique(trees.feature[categorical]):
        own = categorical & (trees.feature == feature)
        splits, which = np.unique(2 * trees.category_set[own] + ~trees.missing_left[own], return_inverse=True)
        members = trees.category_sets[splits // 2].T
        members = members[: 1 + np.flatnonzero(members.any(axis=1)).max(initial=0)]
        sets = w.table("category_sets", np.vstack([members, np.zeros_like(splits), splits % 2]).astype(np.uint8))
        calls.append(
            f"ek_category_keys((float)({x})[{feature}], {sets}, {len(members)}, keys + {count}, {len(splits)});"
        )
        key[own], bar[own] = count + which, 0
        count += len(splits)
    place = w.scratch("uint32", count)
    w.headers.add("ek_trees.h")
    return key, bar, place, "\n".join([f"uint32_t *const keys = {place};", *calls])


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


def _narrow_walk(w: Writer, trees: Ensemble, key: np.ndarray, bar: np.ndarray, leaves: dict[str, Any]) -> str | None:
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
    keys = {"keys": np.uint8} if key.max() < 256 else {"wide_keys": np.uint16}
    fields = {
        "trees": len(trees.roots),
        "roots": w.table("roots", position[trees.roots].astype(np.uint32)),
        "bars": w.table("bars", bar[nodes]),
        **{name: w.table(name, key[nodes].astype(dtype)) for name, dtype in keys.items()},
        "children": w.table("children", children.astype(np.int16)),
        "leaves": leaves,
    }
    return f"ek_walk_narrow({w.struct('ek_narrow_forest', 'trees', fields)}, keys, sums);"


def _linked_walk(
    w: Writer, trees: Ensemble, key: np.ndarray, bar: np.ndarray, leaves: dict[str, Any], keys: str
) -> str:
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
        roots, levels = ", ".join(map(str, starts[first : first + _GROUP])), min(deepest, _BLIND_LEVELS)
        groups.append(f"{{{{{roots}}}, {levels}, {int(deepest > levels)}}}")
    links = key[nodes] | distance << key_bits
    rows = [f"{{{a:#x}, {b:#x}}}" for a, b in zip(bar[nodes].tolist(), links.tolist(), strict=True)]
    fields = {
        "trees": len(starts),
        "key_bits": key_bits,
        "nodes": w.rows("nodes", "ek_node", rows, 8, "ek_trees.h"),
        "groups": w.rows("groups", "ek_tree_group", groups, 4 * _GROUP + 8, "ek_trees.h"),
        "leaves": leaves,
    }
    return f"ek_walk({w.struct('ek_forest', 'trees', fields)}, {keys}, sums);"


def _walk(w: Writer, trees: Ensemble, x: str) -> tuple[str, str]:
    """What prepares the keys, if anything, and what sums the leaves."""
    if not w.compact and (walk := shallow_walk(w, trees, x)):
        return "", walk
    key, bar, place, calls = _keys(w, trees, x)
    leaf = trees.left < 0
    distinct, which = np.unique(trees.value[leaf], axis=0, return_inverse=True)
    bar[leaf], leaves = which.ravel(), leaf_fields(w, trees, distinct)
    narrow = w.compact and _narrow_walk(w, trees, key, bar, leaves)
    return calls, narrow or _linked_walk(w, trees, key, bar, leaves, place)


def emit_packed(w: Writer, trees: Ensemble, classifier: bool, x: str, y: str) -> None:
    count, (keys, walk) = len(trees.base), _walk(w, trees, x)
    w.line(f"float narrow[{count}];\ndouble scores[{count}];\nconst ek_sums_of_leaves sums = {{narrow, scores, 1, 0}};")
    w.line(f"{keys}\n{walk}".strip())
    w.line(link_call(trees, classifier, y), "ek_link.h")
    w.walk = Walk(count, keys, walk, link_call(trees, classifier, "y"))
