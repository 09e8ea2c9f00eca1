"""The user's `--data`: what it says about the inputs, and its samples."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import InputError
from edgekit.importers.loading import is_path
from edgekit.inputs import arrays, samples
from edgekit.inputs.samples import Batch
from edgekit.inputs.schema import LABEL_NAMES, TIME_NAMES, Column, Schema, Shape
from edgekit.inputs.table import open_table, plain_name
from edgekit.inputs.timeline import to_times, with_pace

log = logging.getLogger(__name__)
_MAX_SAMPLES = 20_000
_MAX_VALUES = 100_000_000  # 660 photographs


@dataclass(frozen=True)
class Drawn:
    """Flat samples, their labels and, if they came as a DataFrame, its own rows."""

    x: np.ndarray
    y: np.ndarray | None = None
    frame: Any = None

    def take(self, chosen: np.ndarray) -> "Drawn":
        """By a mask."""
        if chosen.all():
            return self
        return Drawn(self.x[chosen], *(None if part is None else part[chosen] for part in (self.y, self.frame)))


@dataclass(frozen=True)
class Data:
    """Arrays in memory, or the path of a table or of images."""

    path: Path | None = None
    x: Any = None
    y: np.ndarray | None = None
    label: str | None = None

    @staticmethod
    def of(data: Any, label: str | None) -> "Data":
        if is_path(data):
            path = Path(data)
            if not path.exists():
                raise InputError(f"{path} does not exist")
            return Data(None, *samples.read_arrays(path)) if samples.is_array_file(path) else Data(path, label=label)
        x, y = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
        if label and hasattr(x, "columns") and y is None:
            if label not in x.columns:
                raise InputError(f"the data has no column {label!r}")
            x, y = x.drop(columns=label), x[label]
        label = label or (name if isinstance(name := getattr(y, "name", None), str) else None)
        return Data(None, x, None if y is None else np.asarray(y), label)

    @property
    def is_images(self) -> bool:
        return self.path is not None and samples.is_image_input(self.path)

    def shapes(self) -> list[Shape] | None:
        """Of one sample, where the data fixes them."""
        if self.x is None:
            return None
        several = isinstance(self.x, list | tuple) and all(hasattr(part, "shape") for part in self.x)
        return [np.shape(part)[1:] for part in (self.x if several else [self.x])]

    def refine(self, schema: Schema) -> Schema:
        """Add what only the data can tell: column names, the label and time columns, and whether rows slide."""
        if self.is_images:
            if len(schema.shapes) > 1 or len(schema.shapes[0]) != 3 or schema.shapes[0][2] not in (1, 3):
                raise InputError(f"{self.path} holds images, but the model takes shape {schema.shapes[0]}")
            return replace(schema, image=True)
        if self.path:
            return self._refine_by_table(self.path, schema)
        names = list(getattr(self.x, "columns", ()))
        named = len(names) == schema.width and all(isinstance(name, str) for name in names)
        return replace(_with_names(schema, names) if named else schema, label=self.label)

    def _refine_by_table(self, path: Path, schema: Schema) -> Schema:
        with open_table(path, schema.names or ([self.label] if self.label else [])) as table:
            taken = set(map(plain_name, schema.names))
            spare = [name for name in table.names if plain_name(name) not in taken]
            label = self.label or next((name for name in spare if plain_name(name) in LABEL_NAMES), None)
            time = next((name for name in spare if plain_name(name) in TIME_NAMES), None)
            if label:
                table.require([label])
            if not schema.names:
                shape = schema.shapes[0]
                sizes = (schema.size, shape[-1]) if len(shape) == 2 else (schema.size,)
                time = None if len(samples.feature_columns(table, label)) in sizes else time
                found = samples.feature_columns(table, label, time)
                if len(found) in sizes:
                    schema = replace(schema, window=None if len(found) == schema.size else shape[0])
                if table.has_header and len(found) == schema.width:
                    schema = _with_names(schema, [table.names[at] for at in found])
            if time and schema.window and (block := next(table.blocks([], table.require([time])), None)):
                schema = with_pace(schema, to_times(block.texts[0], table.name))
        return replace(schema, label=label, time=time)

    def _batches(self, schema: Schema) -> Iterator[Batch]:
        if self.path:
            return samples.read_batches(self.path, schema, labelled=True)
        return iter([samples.array_batch(self.x, self.y, schema)])

    def read(self, schema: Schema) -> Drawn:
        """Shuffled. Of a large source, a seeded random draw."""
        most = max(min(_MAX_SAMPLES, _MAX_VALUES // schema.size), 64)
        generator = np.random.default_rng(0)
        held: list[tuple[np.ndarray, ...]] = []  # lots, samples, labels and row numbers
        rows, faults, labelled = 0, [], True

        for batch in self._batches(schema):
            faults += [f"row {rows + row + 1}: {why}" for row, why in sorted(batch.faults.items())]
            if len(batch.x):
                labelled &= batch.labels is not None
                labels = np.full(len(batch.x), "") if batch.labels is None else batch.labels
                x = batch.x.astype(np.uint8) if self.is_images else batch.x  # the pixels came as bytes
                held.append((generator.random(len(x)), x, labels, rows + batch.ready))
                if sum(len(lots) for lots, *_ in held) > 2 * most:
                    held = [_lowest_lots(held, most)]
            rows += batch.count
        if not held:
            raise InputError(
                f"{self.path or 'the data'} has no complete sample" + "".join(f"; {f}" for f in faults[:1])
            )
        if faults:
            log.warning(f"Left out {len(faults):,} unreadable row(s), first {faults[0]}")
        _, x, y, places = _lowest_lots(held, most)
        is_table = hasattr(self.x, "columns") and len(self.x) == rows and not schema.window
        frame = arrays.as_fitted(self.x, schema.columns).iloc[places] if is_table else None
        if not labelled:
            return Drawn(x, None, frame)
        if not (present := samples.has_label(y)).any():
            log.warning("The labels are empty")
            return Drawn(x, None, frame)
        if not present.all():
            log.warning(f"Left out {(~present).sum():,} sample(s) without a label")
        return Drawn(x, y, frame).take(present)


def _lowest_lots(held: Sequence[tuple[np.ndarray, ...]], most: int) -> tuple[np.ndarray, ...]:
    """In the order of the lots. The samples are copied just once, since photographs are large."""
    lot_parts, x_parts, *others = zip(*held, strict=True)
    lots = np.concatenate(lot_parts)
    kept = np.argsort(lots)[:most]
    places = np.full(len(lots), -1)
    places[kept] = np.arange(len(kept))
    x = np.empty((len(kept), x_parts[0].shape[1]), np.result_type(*{part.dtype for part in x_parts}))
    for part, to in zip(x_parts, np.split(places, np.cumsum(list(map(len, x_parts)))[:-1]), strict=True):
        x[to[to >= 0]] = part[to >= 0]
    return lots[kept], x, *(np.concatenate(parts)[kept] for parts in others)


def _with_names(schema: Schema, names: Sequence[str]) -> Schema:
    if schema.names:
        return schema
    plain = [Column("")] * len(names)
    columns = list(schema.columns) * (len(names) // len(schema.columns)) if schema.columns else plain
    return replace(schema, columns=tuple(replace(c, name=n) for c, n in zip(columns, names, strict=True)))


def calibration_count(count: int, needed: int, tuning: bool) -> int:
    """How many samples calibrate, and fine-tune. The rest are the gate's, and keep to `needed` where they can."""
    wanted = count // 2 if tuning else min(300, count // 4)
    return max(1, min(wanted, max(count - needed, math.ceil(count / 20))))
