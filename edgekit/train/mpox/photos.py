"""Read a folder of class folders, and split it so that no photograph informs its own test."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.errors import InputError, listing
from edgekit.inputs import images
from edgekit.inputs.hooks import pixel_step_of
from edgekit.inputs.schema import Schema
from edgekit.train.mpox import duplicates
from edgekit.train.mpox.augmentation import augmented
from edgekit.train.options import MpoxOptions
from edgekit.train.splitting import FOLDS, Part, Side, by_fold

log = logging.getLogger(__name__)
_VALIDATE_EVERY = 8
Items = np.ndarray  # rows of (image, copy), where copy 0 is the original


@dataclass(frozen=True)
class Photos:
    schema: Schema
    classes: tuple[str, ...]
    names: list[str]
    pixels: np.ndarray  # resized, but not yet equalized
    y: np.ndarray
    pairs: list[duplicates.Pair]

    @property
    def conflicts(self) -> list[duplicates.Pair]:
        return [(a, b) for a, b in self.pairs if self.y[a] != self.y[b]]

    def named(self, pairs: list[duplicates.Pair]) -> list[list[str]]:
        return [[self.names[a], self.names[b]] for a, b in pairs]

    def raw(self, items: Items) -> np.ndarray:
        return np.array([augmented(self.pixels[image], copy) for image, copy in items.tolist()])

    def prepared(self, items: Items) -> np.ndarray:
        """As the networks see them."""
        ready = np.empty((len(items), *self.schema.shapes[0]), np.uint8)
        for i, (image, copy) in enumerate(items.tolist()):
            ready[i] = images.prepare(augmented(self.pixels[image], copy), ready.shape[1:], pixel_step_of(self.schema))
        return ready

    def labels(self, items: Items) -> np.ndarray:
        return self.y[items[:, 0]]

    def part(self, items: Items) -> Part:
        return Part(self.prepared(items).reshape(len(items), -1), self.labels(items))


@dataclass(frozen=True)
class Division:
    train: Items
    validation: Items
    test: Items


def read_photos(folder: Path, options: MpoxOptions) -> Photos:
    schema = Schema(((options.size, options.size, 3),), image=True, clahe=options.clahe or None)
    if not folder.is_dir():
        raise InputError(f"{folder} should be a folder with a folder of images for each class")
    kept: dict[Path, np.ndarray] = {}
    for file in images.list_images(folder):
        try:
            if not images.class_of(file, folder):
                raise InputError(f"{file} is in no class folder")
            kept[file] = images.read(file, schema.shapes[0])
        except InputError as error:
            log.warning(f"Left out: {error}")
    classes, y = np.unique([images.class_of(file, folder) for file in kept], return_inverse=True)
    if len(classes) < 2 or {"train", "test"} <= {name.lower() for name in classes}:
        raise InputError(
            f"{folder} needs a folder of images for each of two or more classes; it has {listing(classes.tolist())}"
        )
    log.info(f"Looking for duplicates among {len(kept):,} images of {len(classes)} classes")
    pixels = np.array(list(kept.values()))
    names = [file.relative_to(folder).as_posix() for file in kept]
    return Photos(schema, tuple(classes.tolist()), names, pixels, y, duplicates.find_pairs(pixels))


def copies(chosen: np.ndarray, count: int) -> Items:
    """`count` items: every original, then every first copy, and so on."""
    copy, at = np.divmod(np.arange(max(count, len(chosen))), len(chosen))
    return np.column_stack([chosen[at], copy])


def _balanced(photos: Photos, chosen: np.ndarray, per_class: int) -> Items:
    count = max(per_class, int(np.bincount(photos.y[chosen]).max()))
    return np.concatenate([copies(chosen[photos.y[chosen] == label], count) for label in range(len(photos.classes))])


def _split(items: np.ndarray, y: np.ndarray, options: MpoxOptions) -> list[np.ndarray]:
    sides = by_fold(y, options.seed, options.fold, _VALIDATE_EVERY)
    return [items[sides == side] for side in Side]


def divide(photos: Photos, options: MpoxOptions) -> Division:
    """Validation and test images are originals, one for each photograph. One with two labels is left out."""
    if options.protocol == "paper":
        groups = usable = np.arange(len(photos.y))
    else:
        groups = duplicates.groups_of(photos.pairs, len(photos.y))
        usable = np.flatnonzero(~np.isin(groups, [groups[a] for a, _ in photos.conflicts]))
    firsts = usable[np.unique(groups[usable], return_index=True)[1]]
    counts = np.bincount(photos.y[firsts], minlength=len(photos.classes))
    if counts.min() < FOLDS:
        raise InputError(
            f"class {photos.classes[counts.argmin()]!r} has {counts.min()} different photograph(s) and needs {FOLDS}"
        )
    if options.protocol == "paper":
        items = _balanced(photos, usable, options.per_class)
        return Division(*_split(items, photos.labels(items), options))
    train, validation, test = _split(firsts, photos.y[firsts], options)
    train = usable[np.isin(groups[usable], groups[train])]
    return Division(_balanced(photos, train, options.per_class), copies(validation, 0), copies(test, 0))
