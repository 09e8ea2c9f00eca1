"""Lay a tree ensemble out as the node tables of ek_trees.h."""

import numpy as np

from edgekit.convert.emit.shallow_trees import shallow_walk
from edgekit.convert.emit.writer import Writer
from edgekit.errors import UnsupportedError
from edgekit.formats.trees import Ensemble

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


def _keys(w: Writer, trees: Ensemble, x: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Emit the calls that turn a sample into keys. Returns each node's key and bar, and the number of keys."""
    categorical = trees.category_set >= 0
    numeric = (trees.left >= 0) & ~categorical
    width, key, count = trees.features, np.zeros(trees.nodes, np.int64), 1
    ranked = trees.threshold.dtype == np.float64
    if ranked:
        bar, table = _ranks(trees, numeric)
        levels, thresholds = table.shape[1].bit_length() - 1, w.table("thresholds", table)
        w.line(f"ek_rank_keys({x}, {thresholds}, {levels}, c->keys + 1, c->keys + {1 + width}, {width});")
    else:
        bar = _sortable(trees.threshold)
    for side, own in (("LEFT", numeric & trees.missing_left), ("RIGHT", numeric & ~trees.missing_left)):
        if own.any() and not ranked:
            w.line(f"ek_float_keys({x}, c->keys + {count}, {width}, EK_NAN_{side});")
        key[own] = count + trees.feature[own]
        count += width if ranked or own.any() else 0
    for feature in np.unique(trees.feature[categorical]):
        own = categorical & (trees.feature == feature)
        splits, which = np.unique(2 * trees.category_set[own] + ~trees.missing_left[own], return_inverse=True)
        members = trees.category_sets[splits // 2].T
        members = members[: 1 + np.flatnonzero(members.any(axis=1)).max(initial=0)]
        sets = w.table("category_sets", np.vstack([members, np.zeros_like(splits), splits % 2]).astype(np.uint8))
        w.line(f"ek_category_keys(({x})[{feature}], {sets}, {len(members)}, c->keys + {count}, {len(splits)});")
        key[own], bar[own] = count + which, 0
        count += len(splits)
    return key, bar, count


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


def _linked_walk(w: Writer, trees: Ensemble, x: str) -> str:
    key, bar, keys = _keys(w, trees, x)
    nodes, owners, depths = _breadth_first(trees)
    position = np.zeros(trees.nodes, np.int64)
    position[nodes] = np.arange(len(nodes))
    leaf = trees.left[nodes] < 0
    distance = np.where(leaf, 0, position[trees.left[nodes]] - position[nodes])
    key_bits = 16 if max(keys, distance.max() + 1) <= 1 << 16 else (keys - 1).bit_length()
    if distance.max() >> (32 - key_bits):
        raise UnsupportedError("these trees are too wide for the packed emitter's nodes; use --trees m2cgen")

    scores, leaf_width = len(trees.base), trees.value.shape[1]
    bar, values, leaves = bar[nodes], trees.value[nodes[leaf]], "NULL"
    if values.dtype == np.float32 and leaf_width == 1:
        bar[leaf] = values[:, 0].view(np.uint32)
    else:
        distinct, which = np.unique(values, axis=0, return_inverse=True)
        bar[leaf], leaves = which.ravel() * leaf_width, w.table("leaves", distinct.astype(np.float64))

    groups = []
    starts = position[trees.roots]
    for first in range(0, len(starts), _GROUP):
        own = slice(*np.searchsorted(owners, [first, first + _GROUP]))
        deepest = int(depths[own].max())
        levels = min(deepest, _BLIND_LEVELS)
        groups.append(
            f"{{{{{', '.join(map(str, starts[first : first + _GROUP]))}}}, {levels}, {int(deepest > levels)}}}"
        )
    links = key[nodes] | distance << key_bits
    rows = [f"{{{a:#x}, {b:#x}}}" for a, b in zip(bar.tolist(), links.tolist(), strict=True)]
    fields = {
        "trees": len(starts),
        "key_bits": key_bits,
        "scores": scores,
        "leaf_width": leaf_width,
        "nodes": w.rows("nodes", "ek_node", rows, 4, "ek_trees.h"),
        "groups": w.rows("groups", "ek_tree_group", groups, 1, "ek_trees.h"),
        "base": w.table("base", trees.base.astype(np.float64)),
        "leaves": leaves,
    }
    w.headers.add("ek_trees.h")
    return f"ek_walk({w.struct('ek_forest', 'trees', fields)}, {w.scratch('uint32', 'keys', keys)}, narrow, scores);"


def emit_packed(w: Writer, trees: Ensemble, classifier: bool, x: str, y: str) -> None:
    walk, scores = shallow_walk(w, trees, x) or _linked_walk(w, trees, x), len(trees.base)
    body = [f"float narrow[{scores}];", f"double scores[{scores}];", walk, link_call(trees, classifier, y)]
    w.line("{\n    " + "\n    ".join(body) + "\n}", "ek_link.h")
