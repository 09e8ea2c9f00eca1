"""A tree ensemble as parallel arrays, the one form that every importer writes and every emitter reads."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from edgekit.errors import EdgekitError

# From summed scores to outputs. `logistic` and `step` give two columns, [1 - p, p], for one score.
Link = Literal["identity", "mean", "exp", "sigmoid", "logistic", "step", "softmax"]


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root. A sample goes right if its value is above the threshold or, at a categorical
    split, among the node's categories."""

    left: np.ndarray  # -1 at a leaf
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray  # (nodes, scores per leaf)
    categories: dict[int, tuple[int, ...]] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Ensemble:
    """All trees in one table. Scores are summed from `base`, in tree order and in the type of `value`, as the
    source does. A leaf holds every score, or one; in that case trees take the scores in turn."""

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray  # its type is the type in which features are compared
    missing_left: np.ndarray
    value: np.ndarray
    category_set: np.ndarray  # a row of `category_sets`, or -1 at other nodes
    category_sets: np.ndarray  # (sets, categories) of bool: those that go right
    base: np.ndarray
    features: int
    link: Link

    @property
    def nodes(self) -> int:
        return len(self.left)

    @property
    def outputs(self) -> int:
        return 2 if self.link in ("logistic", "step") else len(self.base)

    def first(self, share: float) -> "Ensemble":
        """That share of the trees, in whole rounds."""
        turn = len(self.base) // self.value.shape[1]
        count = turn * max(1, int(share * len(self.roots) / turn))
        end = self.roots[count] if count < len(self.roots) else self.nodes
        by_node = ("left", "right", "feature", "threshold", "missing_left", "value", "category_set")
        return dataclasses.replace(self, roots=self.roots[:count], **{n: getattr(self, n)[:end] for n in by_node})

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **vars(self))

    @staticmethod
    def load(path: Path) -> "Ensemble":
        with np.load(path) as file:
            fields: dict[str, Any] = {name: a if a.ndim else a.item() for name, a in file.items()}
        return Ensemble(**fields)


def assemble(trees: Sequence[Tree], base: np.ndarray, features: int, link: Link) -> Ensemble:
    sizes = [len(tree.left) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    left, right, feature, threshold, missing_left, value = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("left", "right", "feature", "threshold", "missing_left", "value")
    )
    leaf, shift = left < 0, np.repeat(roots, sizes)
    inner = ~leaf
    children = np.r_[left[inner] + shift[inner], right[inner] + shift[inner], roots]
    if (
        (np.maximum(left, right) >= np.repeat(sizes, sizes))[inner].any()
        or (right[inner] < 0).any()
        or len(np.unique(children)) < len(children)
    ):
        raise EdgekitError("the model is damaged: its nodes do not form trees")
    reached = np.isin(np.arange(len(left)), children) & inner  # XGBoost leaves pruned nodes in place
    if ((feature[reached] < 0) | (feature[reached] >= features)).any():
        raise EdgekitError("the model is damaged: a split names a feature that it does not have")
    sets: dict[tuple[int, ...], int] = {}
    category_set = np.full(len(left), -1, np.int32)
    for root, tree in zip(roots, trees, strict=True):
        for node, members in tree.categories.items():
            category_set[root + node] = sets.setdefault(members, len(sets))
    category_sets = np.zeros((len(sets), 1 + max((max(s, default=0) for s in sets), default=0)), bool)
    for members, row in sets.items():
        category_sets[row, list(members)] = True
    return Ensemble(
        roots=roots,
        left=np.where(leaf, -1, left + shift).astype(np.int32),
        right=np.where(leaf, -1, right + shift).astype(np.int32),
        feature=np.where(leaf, 0, feature).astype(np.int32),
        threshold=np.where(leaf | (category_set >= 0), 0, threshold),
        missing_left=missing_left.astype(bool),
        value=np.where(leaf[:, None], value, 0),
        category_set=category_set,
        category_sets=category_sets,
        base=base.astype(value.dtype),
        features=features,
        link=link,
    )
