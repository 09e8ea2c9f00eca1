"""Read each user's table and split it into windows that share no row across the split."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgekit.errors import InputError, listing
from edgekit.formats.samples import feature_columns, has_label, read_rows
from edgekit.formats.schema import Column, Label, Schema, plain_label
from edgekit.formats.table import is_table, open_table, plain_name
from edgekit.formats.timeline import TIME_NAMES, usual_period, window_ends, windows
from edgekit.train.runs import Part

log = logging.getLogger(__name__)
FOLDS = 5
_BLOCK_WINDOWS = 4  # the length of a time block, in windows


@dataclass(frozen=True)
class Recording:
    name: str
    schema: Schema
    values: np.ndarray
    usable: np.ndarray
    times: np.ndarray | None
    labels: np.ndarray  # as written

    def part(self, rows: np.ndarray, y: np.ndarray) -> Part:
        """The windows that lie wholly within `rows`, each labelled by its last row."""
        length = self.schema.window or 1
        ends = np.flatnonzero(window_ends(self.usable & rows, self.times, self.schema.period, length))
        return Part(windows(self.values, ends, length).reshape(len(ends), self.schema.size), y[ends])


def user_files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else [folder]:
        if is_table(path) and not path.name.startswith("."):
            name = Path(path.stem if path.suffix.lower() == ".gz" else path.name).stem
            if name.casefold() in map(str.casefold, files):
                raise InputError(f"{folder} has two tables for the user {name!r}; keep one")
            files[name] = path
    if not files:
        raise InputError(f"{folder} holds no tables; it needs one .csv or .csv.gz file per user")
    return files


def read_recording(name: str, path: Path, label: str, window: int, columns: list[str] | None) -> Recording:
    """Without `columns`, every column but the label and the time is a signal."""
    with open_table(path, [label]) as table:
        table.require([label])
        time = next((name for name in table.names if plain_name(name) in TIME_NAMES), None)
        columns = columns or [table.names[at] for at in feature_columns(table, label, time)]
        schema = Schema(((window, len(columns)),), tuple(map(Column, columns)), window, time, label=label)
        blocks = list(read_rows(table, schema, labelled=True))
    if not blocks or not columns:
        raise InputError(f"{path} has no rows of signals")
    values, usable, labels = (
        np.concatenate([getattr(b, part) for b in blocks]) for part in ("values", "usable", "labels")
    )
    times = np.concatenate([block.times for block in blocks]) if time else None
    if faults := [why for block in blocks for why in block.faults.values()]:
        if len(faults) > len(values) / 2:
            raise InputError(f"{path}: most rows cannot be read: {faults[0]}")
        log.warning(f"{path}: left out {len(faults)} row(s), first because {faults[0]}")
    usable &= has_label(labels) & ~np.isinf(values).any(axis=1)
    period = None if times is None else usual_period(times)
    return Recording(name, replace(schema, period=period), values, usable, times, labels)


def two_classes(recordings: list[Recording]) -> tuple[Label, ...]:
    """Sorted, so the stress class is 1 beside 0 and 'stress' beside 'normal' or 'rest'."""
    found = {plain_label(label) for own in recordings for label in set(own.labels[own.usable])}
    if len(found) != 2:
        raise InputError(
            f"the label column needs two values, such as 0 and 1; it has {listing(sorted(found, key=str), 8)}"
        )
    return tuple(sorted(found, key=str))


def block_folds(y: np.ndarray, window: int, seed: int) -> np.ndarray:
    """A fold for every row. Time blocks are dealt out in order of their share of stress, so folds are alike."""
    block = np.arange(len(y)) // (_BLOCK_WINDOWS * window)
    share = np.bincount(block, y) / np.bincount(block)
    order = np.lexsort((np.random.default_rng(seed).random(len(share)), share))
    return (np.argsort(order) % FOLDS)[block]
