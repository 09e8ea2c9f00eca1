"""Run a model over an input file, with one result for every row."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.edge_runtime.model import Model
from edgekit.errors import InputError
from edgekit.inputs.samples import Batch, has_label, read_batches
from edgekit.inputs.schema import Task
from edgekit.report.metrics import scores

STATUSES = ("ok", "repaired", "invalid", "waiting")
OK, REPAIRED, INVALID, WAITING = range(len(STATUSES))
_FAULTS_SHOWN = 3


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)  # of the first invalid rows

    def __str__(self) -> str:
        parts = ", ".join(f"{self.counts[status]:,} {status}" for status in STATUSES if self.counts[status])
        return "\n  ".join([f"{self.counts.total():,} rows: {parts}", *self.faults])


def _answer(
    model: Model, batches: Iterable[Batch], path: object, tally: Tally
) -> Iterator[tuple[Batch, np.ndarray, np.ndarray]]:
    """Each batch with the status and the outputs of every row; outputs are NaN where there is no answer."""
    schema = model.schema
    for batch in batches:
        answers, refused = model.runner.run(batch.x)
        status = np.full(batch.count, WAITING)
        outputs = np.full((batch.count, model.task.size), np.nan, np.float32)
        status[batch.ready] = np.where(refused, INVALID, np.where(batch.irregular, REPAIRED, OK))
        status[list(batch.faults)] = INVALID
        outputs[batch.ready[~refused]] = answers[~refused]
        for row in np.flatnonzero(status == INVALID)[: _FAULTS_SHOWN - len(tally.faults)].tolist():
            why = batch.faults.get(row) or model.refusal(batch.x[np.searchsorted(batch.ready, row)])
            tally.faults.append(f"row {tally.counts.total() + row + 1}: {why}")
        tally.counts.update(dict(zip(STATUSES, np.bincount(status, minlength=len(STATUSES)).tolist(), strict=True)))
        yield batch, status, outputs
    if not tally.counts.total():
        raise InputError(f"{path} has no rows")
    if not tally.counts["ok"] + tally.counts["repaired"]:
        hint = f"\n  a window is {schema.window} rows" if tally.counts["waiting"] else ""
        if hint and schema.time and schema.period:
            hint += f", {schema.period:g} apart in column {schema.time!r}"
        raise InputError(f"{path}: no row has an answer. {tally}{hint}")


def cell(value: object) -> str:
    """A CSV cell that no spreadsheet takes for a formula."""
    text = str(value)
    if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) and not text[1:].replace(".", "", 1).isdigit():
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',;"\t\r\n') else text


def read(model: Model, path: Path, label: str | None = None, labelled: bool = False) -> Iterator[Batch]:
    label = label or model.schema.label or ("label" if labelled else None)
    return read_batches(path, replace(model.schema, label=label), labelled)


def _answer_headings(task: Task) -> list[str]:
    if task.classes:
        return ["label", *(cell(f"p_{name}") for name in task.classes)]
    return ["value"] if task.size == 1 else [f"value_{i}" for i in range(task.size)]


def write_csv(model: Model, batches: Iterable[Batch], path: object, write: Callable[[str], object]) -> Tally:
    task = model.task
    tally = Tally()
    headings = _answer_headings(task)
    labels = np.array([cell(name) for name in task.classes], object)
    statuses = np.array(STATUSES, object)
    done = 0
    for batch, status, outputs in _answer(model, batches, path, tally):
        keys = [range(done + 1, done + batch.count + 1), statuses[status].tolist()]
        if batch.names is not None:
            keys.append(list(map(cell, batch.names)))
        columns = task.probabilities(outputs).T.tolist()
        answer_format = ",%.9g" * len(columns)
        if task.classes:
            answer_format = ",%s" + ",%.6g" * len(columns)
            columns.insert(0, labels[task.decide(outputs)].tolist())
        key_format = ",".join(["%s"] * len(keys))
        line_format = key_format + answer_format + "\n"
        lines = [line_format % row for row in zip(*keys, *columns, strict=True)]
        for row in np.flatnonzero(status >= INVALID).tolist():
            lines[row] = key_format % tuple(key[row] for key in keys) + "," * len(headings) + "\n"
        if not done:
            named = [] if batch.names is None else [cell(model.schema.time or "file")]
            lines.insert(0, ",".join(["row", "status", *named, *headings]) + "\n")
        write("".join(lines))
        done += batch.count
    return tally


def evaluate(model: Model, path: Path, label: str | None = None) -> tuple[dict[str, Any], Tally]:
    """Metrics over the rows that have both an answer and a label."""
    tally = Tally()
    answers, truths = [], []
    for batch, status, outputs in _answer(model, read(model, path, label, labelled=True), path, tally):
        if not len(batch.ready):
            continue
        if batch.labels is None:
            raise InputError(f"{path} has no labels: an .npz file needs 'y', and images need a folder per class")
        keep = (status[batch.ready] < INVALID) & has_label(batch.labels)
        answers.append(outputs[batch.ready][keep])
        truths.append(model.task.truth(batch.labels[keep]))
    if not sum(map(len, answers)):
        raise InputError(f"{path}: no row with an answer has a label")
    metrics = scores(model.task, np.concatenate(answers), np.concatenate(truths))
    return metrics | {"rows": {status: tally.counts[status] for status in STATUSES}}, tally
