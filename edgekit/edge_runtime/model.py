"""The object that `edgekit.load` returns."""

import itertools
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from edgekit.device_profiles.targets import host_platform
from edgekit.edge_runtime import self_test
from edgekit.edge_runtime.libraries import load_library, runnable
from edgekit.edge_runtime.runner import Runner
from edgekit.edge_runtime.stream import Stream
from edgekit.edge_runtime.tuning import preferred_engine
from edgekit.errors import EdgekitError, InputError, listing
from edgekit.formats.folder import Folder
from edgekit.formats.program import C_INTERFACE, RUNNABLE, SELF_TEST_FILE, Engine, Library, Runnable
from edgekit.inputs.arrays import flatten, narrow_columns
from edgekit.inputs.images import opened
from edgekit.inputs.schema import UNSEEN, Column, Schema, Task, split

_SUSPECTS = 16  # values of a refused row that are tried one by one


class _Shortcuts(threading.local):
    """For each thread: (shape, dtype) of one sample -> (function, context, view of the outputs)."""

    def __init__(self, runner: Runner, schema: Schema, task: Task, early: bool = False) -> None:
        self.table: dict[tuple[tuple[int, ...], np.dtype[Any]], tuple[Callable[..., int], Any, ndarray]] = {}
        context = runner.context()
        early = early and runner.program.stops_early
        if len(schema.shapes) > 1 or len(task.shapes) > 1 or schema.image:  # pixels are checked first
            return
        suffixes: dict[np.dtype[Any], str] = {np.dtype("float32"): ""}
        if runner.program.takes_float64:
            suffixes[np.dtype("float64")] = "_f64"
        for dtype, suffix in suffixes.items():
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

    def _rows(self, x: Any) -> tuple[ndarray, bool, ndarray | None]:
        rows, batched = flatten(opened(x, self.schema.shapes[0]) if self.schema.image else x, self.schema)
        return rows, batched, narrow_columns(x, self.schema.columns, self.runner.program.type_rules)

    def answer(self, rows: ndarray, batched: bool, narrow: ndarray | None = None, early: bool = False) -> Any:
        """The outputs for what `flatten` gives."""
        outputs, refused = self.runner.run(rows, early, narrow)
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
        columns = self.schema.columns
        suspects = np.flatnonzero(~np.isfinite(row) | (row == UNSEEN))
        trials = np.tile(row, (min(len(suspects), _SUSPECTS) + 1, 1))
        trials[:, suspects] = 0
        for trial, at in zip(trials[1:], suspects.tolist(), strict=False):  # each alone, since some may be repairable
            trial[at] = row[at]
        refused_anyway, *refused = self.runner.run(trials)[1]
        causes = []
        for at in itertools.compress(suspects.tolist(), [] if refused_anyway else refused):
            column = columns[at % len(columns)] if columns else Column("")
            place = f"column {column.name!r}" if column.name else f"value {at}"
            if row[at] != UNSEEN:
                causes.append(f"{place} is {'missing (NaN)' if np.isnan(row[at]) else 'infinite'}")
            elif column.categories is not None:
                causes.append(f"{place} is none of {listing(column.categories, 8)}")
        if causes:
            return ", ".join(list(dict.fromkeys(causes))[:3])
        if limits := self.runner.program.limits(self.runner.engine):
            ranges = listing((f"{low:.3g} to {high:.3g}" for low, high in limits), 3)
            return (
                f"a value is missing or, once preprocessed, beyond the network's calibrated range ({ranges}); "
                "convert with --data that covers it"
            )
        return "a value is missing, too large, outside the range of a logarithm, or a category that training never saw"


def open_library(bundle: Folder[Runnable], library: Library, engine: Engine, threads: int = 1) -> Runner:
    manifest = bundle.record
    loaded = load_library(bundle.read(library.path), library.path)
    return Runner(manifest.program, engine, loaded, library.level, bundle.read, manifest.task.size, threads)


def _checked_runner(bundle: Folder[Runnable], engine: Engine, threads: int) -> Runner:
    """On the best library that this machine can run and that passes the bundle's self-test."""
    manifest = bundle.record
    failed: list[str] = []
    for library in runnable(manifest.program):
        runner = open_library(bundle, library, engine, threads)
        test = manifest.self_test
        if test is None or self_test.passes(runner, test, bundle.read(SELF_TEST_FILE), manifest.schema.size):
            if failed:
                warnings.warn(
                    f"{bundle.path}: {listing(failed)} fails its self-test; using {library.level}", stacklevel=4
                )
            return runner
        failed.append(library.path)
    if failed:
        raise EdgekitError(f"{bundle.path}: {listing(failed)} gives wrong answers to its self-test on this machine")
    built = listing(dict.fromkeys(library.platform for library in manifest.program.libraries))
    raise EdgekitError(f"this bundle has code for {built}, not for {host_platform()}; convert it again with --device")


def open_model(path: str | os.PathLike[str], engine: Any = None, threads: int = 1) -> Model:
    bundle = RUNNABLE.open(Path(path))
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
    return Model(manifest.schema, manifest.task, _checked_runner(bundle, engine, threads))
