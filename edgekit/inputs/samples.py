"""Read any input file (table, NumPy arrays, images) as batches of a schema's samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgekit.errors import InputError, gist, listing
from edgekit.inputs import images
from edgekit.inputs.arrays import encode, flatten
from edgekit.inputs.hooks import dialect_of
from edgekit.inputs.limits import check_size
from edgekit.inputs.schema import TIME_NAMES, UNSEEN, Schema, join
from edgekit.inputs.table import EMPTY_ROW, Table, open_table, plain_name
from edgekit.inputs.timeline import to_times, window_ends, windows

_BATCH_VALUES = 1 << 21
_MANY_COLUMNS = 4  # with fewer, a real sample may well have all its numbers missing
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum")


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of an input. Only those in `ready` have a sample: not the unreadable ones in
    `faults`, nor those that wait for a window to fill."""

    count: int
    ready: np.ndarray  # row indices
    x: np.ndarray  # one flat sample for each of them
    irregular: np.ndarray  # which samples have an empty cell, an infinity, or a category that is new or misspelt
    labels: np.ndarray | None = None  # for each sample
    faults: dict[int, str] = field(default_factory=dict)
    names: Sequence[str] | None = None  # for each row: its time, or its file


@dataclass(frozen=True)
class Rows:
    """Table rows in the schema's column order."""

    values: np.ndarray
    usable: np.ndarray
    misspelt: np.ndarray  # which rows have a category that matches only if its spelling is forgiven
    times: np.ndarray | None
    stamps: np.ndarray | None  # the times as they were written
    labels: np.ndarray | None
    faults: dict[int, str]


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def is_image_input(path: Path) -> bool:
    return path.is_dir() or images.is_image(path)


def read_batches(path: Path, schema: Schema, labelled: bool = False) -> Iterator[Batch]:
    """With `labelled`, also read `y`, the schema's label column or the class folders' names."""
    if is_array_file(path):
        x, y = read_arrays(path)
        yield array_batch(x, y if labelled else None, schema)
    elif is_image_input(path):
        yield from _image_batches(path, schema, labelled)
    else:
        with open_table(path, schema.names, dialect_of(schema), schema.width) as table:
            yield from table_batches(table, schema, labelled)


def read_arrays(path: Path) -> tuple[np.ndarray | list[np.ndarray], np.ndarray | None]:
    """`x` and `y` of an .npz file (`x0`, `x1`, ... for several inputs), or the array of an .npy file."""
    try:
        check_size(path, "a NumPy file")
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return loaded, None
        with loaded:
            arrays = {name.lower(): loaded[name] for name in loaded.files}
    except (InputError, OSError):
        raise
    except Exception as error:  # NumPy, zipfile and zlib each have theirs, and a false header gives MemoryError
        raise InputError(f"{path} cannot be read as a NumPy file of plain arrays: {gist(error)}") from None
    several = [arrays[f"x{i}"] for i in range(len(arrays)) if f"x{i}" in arrays]
    if "x" not in arrays and not several:
        raise InputError(f"{path} needs an array called 'x' (or 'x0', 'x1', ...); it has {listing(arrays)}")
    return arrays.get("x", several if len(several) != 1 else several[0]), arrays.get("y")


def array_batch(x: object, y: np.ndarray | None, schema: Schema) -> Batch:
    rows, _ = flatten(x, schema)
    if y is not None and y.shape[:1] != (len(rows),):
        raise InputError(f"there are {len(rows)} samples but the labels have shape {y.shape}")
    return Batch(len(rows), np.arange(len(rows)), rows, _irregular(rows, schema), y)


def has_label(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "f":
        return ~np.isnan(join([labels])).any(axis=1)
    return (np.char.strip(join([labels]).astype(str)) != "").all(axis=1)


def _irregular(x: np.ndarray, schema: Schema) -> np.ndarray:
    text = np.array([column.categories is not None for column in schema.columns], bool)
    odd = ~np.isfinite(x).all(axis=1)
    if text.any():
        odd |= (x[:, np.tile(text, schema.window or 1)] == UNSEEN).any(axis=1)
    return odd


def _image_batches(path: Path, schema: Schema, labelled: bool) -> Iterator[Batch]:
    if not schema.image:
        raise InputError(
            f"{path}: this model takes tables or arrays. To run on image files, convert it with an image "
            "folder as --data, which shows that it takes pixels from 0 to 255"
        )
    for file in images.list_images(path):
        label = images.class_of(file, path) if labelled else ""
        try:
            batch = array_batch(images.read(file, schema.shapes[0]), None, schema)
            batch = replace(batch, labels=np.array([label]) if label else None)
        except InputError as error:
            no_samples = np.empty((0, schema.size), np.float32)
            batch = Batch(1, np.empty(0, np.intp), no_samples, np.empty(0, bool), faults={0: str(error)})
        yield replace(batch, names=[file.relative_to(path).as_posix() if path.is_dir() else file.name])


def feature_columns(table: Table, *others: str | None) -> list[int]:
    """The positions of a table's columns, less the named ones."""
    skipped = [table.find(name) for name in others if name]
    return [at for at in table.data_columns() if at not in skipped]


def time_column(table: Table, taken: Sequence[str] = ()) -> str | None:
    spare = (name for name in table.names if plain_name(name) not in map(plain_name, taken))
    return next((name for name in spare if plain_name(name) in TIME_NAMES), None)


def _positions(table: Table, schema: Schema) -> dict[int, int]:
    """Where in the table each column that the model uses is."""
    used = [i for i in range(schema.width) if not (schema.columns and schema.columns[i].unused)]
    if schema.names:
        return dict(zip(used, table.require(schema.names), strict=True))
    found = feature_columns(table, schema.time, schema.label)
    if not table.has_header and len(table.names) == schema.width:  # its last column may only start out empty
        found = list(range(schema.width))
    if len(found) != schema.width:
        raise InputError(
            f"{table.name} has {len(found)} columns and the model takes {schema.width}. The model has "
            "no column names to choose by: remove the others, or name the label column with --label"
        )
    return {i: found[i] for i in used}


def _not_samples(values: np.ndarray, numeric: list[int], texts: dict[int, np.ndarray]) -> dict[int, str]:
    """A line of units or totals is not a sample to repair."""
    faults: dict[int, str] = {}
    if len(numeric) >= _MANY_COLUMNS or (numeric and texts):
        bare = np.flatnonzero(np.isnan(values[:, numeric[0]]))
        bare = bare[np.isnan(values[bare][:, numeric]).all(axis=1)]
        if len(numeric) < _MANY_COLUMNS:
            bare = bare[~(values[bare][:, list(texts)] >= 0).any(axis=1)]
        faults = dict.fromkeys(bare.tolist(), "it has no numbers")
    for i, cells in texts.items():
        new = np.flatnonzero(values[:, i] == UNSEEN).tolist()
        faults |= {row: "it is a line of totals" for row in new if cells[row].strip(" :").lower() in _TOTALS}
    return faults


def _misspelt(cells: np.ndarray, codes: np.ndarray, categories: Sequence[str]) -> np.ndarray:
    """The source would take such a category for a new one, so its row is marked."""
    stripped = {category.strip() for category in categories}
    wrong = {cell for cell in set(cells[codes >= 0].tolist()) if cell.strip() not in stripped}
    return np.isin(cells, list(wrong)) if wrong else np.zeros(len(cells), bool)


def read_rows(table: Table, schema: Schema, labelled: bool, keep_empty: bool = False) -> Iterator[Rows]:
    if len(schema.shapes) > 1:
        raise InputError(f"{table.name}: a model with several inputs takes an .npz file with x0, x1, ...")
    label = table.require([schema.label])[0] if labelled and schema.label else None
    if schema.time and table.find(schema.time) is None:  # another logger may call its clock otherwise
        schema = replace(schema, time=time_column(table, schema.names))
    time = table.find(schema.time) if schema.time else None
    positions = _positions(table, schema)
    categories = {i: c.categories for i, c in enumerate(schema.columns) if c.categories is not None}
    numeric = [i for i in positions if i not in categories]
    text_at = [at for at in (*(positions[i] for i in categories), time, label) if at is not None]
    for block in table.blocks([positions[i] for i in numeric], text_at, keep_empty):
        texts = dict(zip(text_at, block.texts, strict=True))
        values = block.numbers
        faults = block.faults
        misspelt = np.zeros(len(values), bool)
        if len(numeric) < schema.width:
            values = np.zeros((len(values), schema.width))
            values[:, numeric] = block.numbers
            for i, known in categories.items():
                values[:, i] = encode(texts[positions[i]], known, forgiving=True)
                if not dialect_of(schema).loose_categories:
                    misspelt |= _misspelt(texts[positions[i]], values[:, i], known)
        stamps = times = None
        if time is not None:
            stamps = texts[time]
            times = to_times(stamps, table.name)
            for row in np.flatnonzero(~np.isfinite(times)).tolist():
                faults.setdefault(row, f"{stamps[row]!r:.40} in column {schema.time!r} is not a time")
        faults = _not_samples(values, numeric, {i: texts[positions[i]] for i in categories}) | faults
        usable = np.ones(len(values), bool)
        usable[list(faults)] = False
        yield Rows(values, usable, misspelt, times, stamps, None if label is None else texts[label], faults)


def _after(earlier: np.ndarray, kept: int, later: np.ndarray) -> np.ndarray:
    """The last `kept` of `earlier`, then `later`."""
    return np.concatenate([earlier[len(earlier) - kept :], later]) if kept else later


def table_batches(table: Table, schema: Schema, labelled: bool = False) -> Iterator[Batch]:
    length = schema.window or 1
    step = max(1, _BATCH_VALUES // schema.size)
    values = usable = misspelt = times = np.empty(0)
    for rows in read_rows(table, schema, labelled, keep_empty=True):
        count = len(rows.values)
        taken: slice | np.ndarray = slice(None)
        if rows.times is not None and (empty := [row for row, why in rows.faults.items() if why == EMPTY_ROW]):
            taken = np.delete(np.arange(count), empty)  # the times around an empty row tell whether it is a gap
        kept = min(length - 1, len(values))  # the next windows reach back into the last block
        values = _after(values, kept, rows.values[taken])
        usable = _after(usable, kept, rows.usable[taken])
        misspelt = _after(misspelt, kept, rows.misspelt[taken])
        if rows.times is not None:
            times = _after(times, kept, rows.times[taken])
        ends = kept + np.flatnonzero(window_ends(usable, None if rows.times is None else times, schema)[kept:])
        answered = np.arange(count)[taken][ends - kept]
        for start in range(0, count, step):
            span = slice(*np.searchsorted(answered, [start, start + step]))
            x = windows(values, ends[span], length).reshape(-1, schema.size)
            yield Batch(
                count=min(step, count - start),
                ready=answered[span] - start,
                x=x,
                irregular=_irregular(x, schema) | windows(misspelt, ends[span], length).any(axis=1),
                labels=None if rows.labels is None else rows.labels[answered[span]],
                faults={row - start: why for row, why in rows.faults.items() if 0 <= row - start < step},
                names=None if rows.stamps is None else rows.stamps[start : start + step].tolist(),
            )
