"""Read each user's signals and split them into windows."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgekit.errors import InputError, listing
from edgekit.inputs.samples import feature_columns, read_rows, time_column
from edgekit.inputs.schema import Column, Schema
from edgekit.inputs.table import is_table, open_table
from edgekit.inputs.timeline import window_ends, windows, with_pace
from edgekit.train.options import StressOptions
from edgekit.train.splitting import FOLDS, Part, Side, Splits, by_fold

log = logging.getLogger(__name__)
_BLOCK_WINDOWS = 4  # the length of a time block, in windows
_PRIDE_FILES = ("NCDS.csv", "ACDS.csv")  # normal, then stress
_PRIDE_COLUMNS = 26


@dataclass(frozen=True)
class Recording:
    name: str
    schema: Schema
    values: np.ndarray
    usable: np.ndarray
    times: np.ndarray | None
    labels: np.ndarray  # as written; empty where there is none

    def ends(self, rows: np.ndarray) -> np.ndarray:
        """Of the windows that lie wholly within `rows`."""
        return np.flatnonzero(window_ends(self.usable & rows, self.times, self.schema))

    def part(self, ends: np.ndarray, y: np.ndarray) -> Part:
        """Each window takes the label of its last row."""
        return Part(windows(self.values, ends, self.schema.window or 1).reshape(len(ends), self.schema.size), y[ends])


def _pride_file(folder: Path, name: str) -> Path | None:
    return next((path for path in folder.rglob("*") if path.name.lower() == name.lower()), None)


def user_name(path: Path) -> str:
    return path.name if path.is_dir() else Path(path.stem if path.suffix.lower() == ".gz" else path.name).stem


def user_paths(folder: Path) -> list[Path]:
    """A table, or a folder in PRIDE's layout, for each user."""
    inside = [folder]
    if folder.is_dir():
        inside = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    paths = [path for path in inside if (_pride_file(path, _PRIDE_FILES[0]) if path.is_dir() else is_table(path))]
    if not paths:
        raise InputError(f"{folder} holds no users; it needs a .csv or .csv.gz file, or a PRIDE folder, for each")
    names = [user_name(path).casefold() for path in paths]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{folder} has two tables for the user {twice!r}; keep one")
    return paths


def _read_pride(folder: Path, window: int) -> Recording:
    values, labels = [], []
    for label, name in enumerate(_PRIDE_FILES):
        if (path := _pride_file(folder, name)) is None:
            raise InputError(f"{folder} has no {name}")
        with open_table(path) as table:
            if len(table.names) < _PRIDE_COLUMNS:
                raise InputError(f"{path} has {len(table.names)} columns and PRIDE's files have {_PRIDE_COLUMNS}")
            for block in table.blocks(range(_PRIDE_COLUMNS)):
                block.numbers[list(block.faults)] = np.inf
                values.append(block.numbers)
                labels += [str(label)] * len(block.numbers)
        values.append(np.full((1, _PRIDE_COLUMNS), np.inf))  # an unusable row, so that no window joins two files
        labels.append("")
    rows = np.concatenate(values)
    schema = Schema(((window, _PRIDE_COLUMNS),), (Column(""),) * _PRIDE_COLUMNS, window)
    return Recording(folder.name, schema, rows, ~np.isinf(rows).any(axis=1), None, np.array(labels, object))


def _signals(path: Path, label: str) -> tuple[Column, ...]:
    """Every column but the label, the time and those of text alone, such as remarks."""
    with open_table(path, [label]) as table:
        found = feature_columns(table, label, time_column(table))
        first = next(table.blocks(found), None) if found else None
    text_only = [found[i] for i in sorted(first.non_numeric) if np.isnan(first.numbers[:, i]).all()] if first else []
    if text_only:
        log.warning(f"{path}: left out the text column(s) {listing(table.names[at] for at in text_only)}")
    return tuple(Column(table.names[at]) for at in found if at not in text_only)


def read_recording(path: Path, label: str, window: int, columns: tuple[Column, ...] = ()) -> Recording:
    if path.is_dir():
        recording = _read_pride(path, window)
        return replace(recording, schema=replace(recording.schema, columns=columns or recording.schema.columns))
    columns = columns or _signals(path, label)
    with open_table(path, [column.name for column in columns if not column.unused]) as table:
        time = time_column(table)
        schema = Schema(((window, len(columns)),), columns, window, time, label=label)
        blocks = list(read_rows(table, schema, labelled=table.find(label) is not None)) if columns else []
    if not blocks:
        raise InputError(f"{path} has no rows of signals")
    values = np.concatenate([block.values for block in blocks])
    usable = np.concatenate([block.usable for block in blocks])
    labels = np.concatenate([np.full(len(b.values), "", object) if b.labels is None else b.labels for b in blocks])
    times = np.concatenate([block.times for block in blocks if block.times is not None]) if time else None
    if faults := [why for block in blocks for why in block.faults.values()]:
        if len(faults) > len(values) / 2:
            raise InputError(f"{path}: most rows cannot be read: {faults[0]}")
        log.warning(f"{path}: left out {len(faults)} row(s), first because {faults[0]}")
    schema = schema if times is None else with_pace(schema, times)
    return Recording(user_name(path), schema, values, usable & ~np.isinf(values).any(axis=1), times, labels)


def split(recording: Recording, y: np.ndarray, options: StressOptions) -> tuple[Splits, np.ndarray]:
    """The windows of rows with a label (`y` is -1 without), and the rows that training sees.

    By default time blocks are split, and no two parts share a row. The paper splits the overlapping windows.
    """
    if options.protocol == "paper":
        ends = recording.ends(y >= 0)
        sides = by_fold(y[ends], options.seed, options.fold)
        parts = [ends[sides == side] for side in Side]
    else:
        block = np.arange(len(y)) // (_BLOCK_WINDOWS * options.window)
        stress_shares = np.bincount(block, y > 0) / np.bincount(block)
        sides = by_fold(stress_shares, options.seed, options.fold)[block]
        parts = [recording.ends((sides == side) & (y >= 0)) for side in Side]
    if not all(map(len, parts)):
        least = _BLOCK_WINDOWS * FOLDS * options.window
        raise InputError(f"{recording.name} has too little data: it needs about {least} rows without gaps")
    seen = np.unique(parts[Side.TRAIN][:, None] - np.arange(options.window))
    return Splits(*(recording.part(ends, y) for ends in parts)), recording.values[seen]
