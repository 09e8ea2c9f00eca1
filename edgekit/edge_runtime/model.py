"""The object that `edgekit.load` returns."""

import itertools
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from edgekit.edge_runtime.runner import Runner
from edgekit.edge_runtime.stream import Stream
from edgekit.edge_runtime.tuning import preferred_engine
from edgekit.errors import EdgekitError, InputError, listing
from edgekit.formats.arrays import flatten
from edgekit.formats.bundle import BUNDLE, C_INTERFACE
from edgekit.formats.images import opened
from edgekit.formats.schema import UNSEEN, Column, Schema, Task, split

_SUSPECTS = 16


class _Shortcuts(threading.local):
    """For each thread: (shape, dtype) of one sample -> (function, context, view of the outputs)."""

    def __init__(self, runner: Runner, schema: Schema, task: Task, early: bool = False) -> None:
        self.table: dict[tuple[Any, Any], tuple[Any, Any, ndarray]] = {}
        context, early = runner.context(), early and bool(runner.program.voters)
        if len(schema.shapes) > 1 or len(task.shapes) > 1 or schema.image:  # pixels are checked first
            return
        for dtype, suffix in ((np.dtype("float32"), ""), (np.dtype("float64"), "_f64")):
            if runner.engine == "native":
                call: tuple[Any, Any] = (runner.library[("ek_early" if early else "ek_one") + suffix], context.pointer)
            else:
                call = (lambda mode, x: context.stepwise(x, mode), runner.mode(dtype, early))
            for batch in ((1,), ()):
                self.table[batch + schema.shapes[0], dtype] = (*call, context.y.reshape(batch + task.shapes[0]))


class Model:
    """A converted pipeline. One model can be called from several threads at once."""

    def __init__(self, schema: Schema, task: Task, runner: Runner) -> None:
        self.schema, self.task, self.runner = schema, task, runner
        self.classes = np.array(task.classes)
        self._shortcuts = _Shortcuts(runner, schema, task)
        self._early_shortcuts = _Shortcuts(runner, schema, task, early=True)

    @property
    def engine(self) -> str | None:
        return self.runner.engine

    def __call__(self, x: Any) -> Any:
        """What the source gives, as float32, for one raw sample or a batch."""
        if type(x) is ndarray and (shortcut := self._shortcuts.table.get((x.shape, x.dtype))):
            function, context, y = shortcut
            if not function(context, x.tobytes()):
                return y.copy()
        return self.answer(*self._rows(x))

    def predict(self, x: Any) -> Any:
        """Class labels; for a model without classes, its values. A vote stops once its label is certain."""
        if not self.task.classes:
            return self(x)
        if type(x) is ndarray and (shortcut := self._early_shortcuts.table.get((x.shape, x.dtype))):
            function, context, y = shortcut
            if not function(context, x.tobytes()):
                return self.classes[self.task.decide(y)]
        return self.classes[self.task.decide(self.answer(*self._rows(x), early=True))]

    def _rows(self, x: Any) -> tuple[ndarray, bool]:
        return flatten(opened(x, self.schema.shapes[0]) if self.schema.image else x, self.schema)

    def answer(self, rows: ndarray, batched: bool, early: bool = False) -> Any:
        """The outputs for what `flatten` gives."""
        outputs, refused = self.runner.run(rows, early)
        if refused.any():
            at = int(refused.argmax())
            raise InputError(f"no answer for {f'sample {at}' if batched else 'the sample'}: {self.refusal(rows[at])}")
        parts = split(outputs if batched else outputs[0], self.task.shapes)
        return parts[0] if len(parts) == 1 else parts

    def stream(self) -> Stream:
        """For a model of windows: takes one row at a time."""
        return Stream(self, self.schema)

    def refusal(self, row: ndarray) -> str:
        """Why the pipeline refused a flat row."""
        columns, causes = self.schema.columns, []
        suspects = np.flatnonzero(~np.isfinite(row) | (row == UNSEEN))
        trials = np.tile(row, (min(len(suspects), _SUSPECTS) + 1, 1))
        trials[:, suspects] = 0
        for trial, at in zip(trials[1:], suspects.tolist(), strict=False):  # each alone, since some may be repairable
            trial[at] = row[at]
        still, *refused = self.runner.run(trials)[1]
        for at in itertools.compress(suspects.tolist(), [] if still else refused):
            column = columns[at % len(columns)] if columns else Column("")
            place = f"column {column.name!r}" if column.name else f"value {at}"
            if row[at] != UNSEEN:
                causes.append(f"{place} is {'missing (NaN)' if np.isnan(row[at]) else 'infinite'}")
            elif column.categories is not None:
                causes.append(f"{place} is none of {listing(column.categories, 8)}")
        return ", ".join(list(dict.fromkeys(causes))[:3]) or (
            "a value is missing, too large, outside the range of a logarithm, or a category that training never saw"
        )


def open_model(path: str | os.PathLike[str], engine: Any = None, threads: int = 1) -> Model:
    bundle = BUNDLE.open(Path(path))
    manifest = bundle.record
    if manifest.interface != C_INTERFACE:
        raise EdgekitError(f"{path} has C interface {manifest.interface}, not {C_INTERFACE}; upgrade edgekit")
    if engine in (None, "auto"):
        tuned = preferred_engine(bundle.path)
        engine = tuned if tuned in manifest.program.engines else manifest.engine
    if engine not in manifest.program.engines:
        raise EdgekitError(f"{path} has no {engine!r} engine; it has {listing(manifest.program.engines)}")
    if threads < 1:
        raise EdgekitError(f"threads should be at least 1, not {threads}")
    runner = Runner(manifest.program, engine, bundle.file, manifest.task.size, threads)
    return Model(manifest.schema, manifest.task, runner)
