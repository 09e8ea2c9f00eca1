"""The page of `edgekit serve`: which forms a schema calls for, and the answers to them."""

import base64
import csv
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.edge_runtime import answers
from edgekit.edge_runtime.model import Model
from edgekit.errors import InputError, listing
from edgekit.inputs import images
from edgekit.inputs.arrays import flatten
from edgekit.inputs.samples import table_batches
from edgekit.inputs.schema import Column, Schema
from edgekit.inputs.table import table_from_bytes
from edgekit.report import pages
from edgekit.report.charts import Axis, Chart, Series, chart
from edgekit.report.tables import Rows

_MOST_FIELDS = 200
_ROWS_SHOWN = 20


@dataclass(frozen=True)
class Result:
    verdict: str
    lines: Sequence[str] = ()
    tables: Sequence[Rows] = ()
    charts: Sequence[Chart] = ()
    download: str = ""  # base64


def _form_columns(schema: Schema) -> Sequence[Column]:
    if schema.window or schema.image or len(schema.shapes) > 1 or schema.size > _MOST_FIELDS:
        return ()
    return schema.columns or [Column("")] * schema.size


def _upload(schema: Schema) -> dict[str, str] | None:
    if schema.image:
        return {"heading": "An image", "hint": "A JPEG or PNG file.", "accept": "image/*"}
    if len(schema.shapes) > 1:
        return None
    columns = f"the columns {listing(schema.names)}" if schema.names else f"{schema.width} columns"
    hint = f"A CSV file with {columns}" + (f", and at least {schema.window} rows." if schema.window else ".")
    return {"heading": "A recording" if schema.window else "A table", "hint": hint, "accept": ".csv,.tsv,.txt"}


def render(model: Model, name: str, form: Mapping[str, str], result: Result | None = None, error: str = "") -> str:
    fields = [(column, form.get(str(i), "")) for i, column in enumerate(_form_columns(model.schema))]
    values = {"fields": fields, "upload": _upload(model.schema), "shapes": ", ".join(map(str, model.schema.shapes))}
    return pages.render("serve", name=name, result=result, error=error, notice=model.task.notice, **values)


def _single(model: Model, outputs: np.ndarray, lines: Sequence[str] = ()) -> Result:
    task = model.task
    if not task.classes:
        return Result(", ".join(f"{value:.6g}" for value in outputs[:100]), lines)
    shares = task.probabilities(outputs)
    rows = [(str(task.classes[i]), f"{shares[i]:.1%}") for i in np.argsort(-shares, kind="stable")[:_ROWS_SHOWN]]
    heading = "Share of votes" if model.runner.program.members > 1 else "Probability"
    return Result(str(task.classes[task.decide(outputs)]), lines, [[("Class", heading), *rows]])


def answer_form(model: Model, form: Mapping[str, str]) -> Result:
    """The fields become a table of one row, so they are read exactly as a file's cells are."""
    columns = _form_columns(model.schema)
    cells = [form.get(str(i), "") for i in range(len(columns))]
    if not any(cell.strip() for cell in cells):
        raise InputError("fill in the values")
    named = tuple(replace(column, name=column.name or f"Value {i}") for i, column in enumerate(columns, 1))
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([[column.name for column in named], cells])
    schema = replace(model.schema, columns=named, time=None)
    (batch,) = table_batches(table_from_bytes("the form", text.getvalue().encode(), schema), schema)
    outputs, refused = model.runner.run(batch.x)
    if batch.faults or refused[0]:
        raise InputError(batch.faults.get(0) or model.refusal(batch.x[0]))
    note = "Repaired: a value was empty, infinite or a new category, and was treated as in training."
    return _single(model, outputs[0], [note] if batch.irregular[0] else [])


def _answer_image(model: Model, name: str, content: bytes) -> Result:
    rows, _ = flatten(images.decode(content, name, model.schema.shapes[0]), model.schema)
    result = _single(model, np.ravel(model.answer(rows, False)), [name])
    program = model.runner.program
    if not 1 < program.members == len(program.networks):
        return result
    votes = []
    for i, (_, (y,)) in enumerate(model.runner.trace(rows)):
        shares = np.r_[1 - y, y] if len(y) == 1 else y
        votes.append((program.voters[i], str(model.task.classes[shares.argmax()]), f"{shares.max():.1%}"))
    return replace(result, tables=[*result.tables, [("Member", "Vote", "Its probability"), *votes]])


def answer_file(model: Model, name: str, content: bytes) -> Result:
    if model.schema.image:
        return _answer_image(model, name, content)
    sink = io.StringIO()
    batches = table_batches(table_from_bytes(name, content, model.schema), model.schema)
    tally = answers.write_csv(model, batches, name, sink.write)
    heading, *rows = map(tuple, csv.reader(io.StringIO(sink.getvalue())))
    answered = [row for row in rows if row[-1]]
    verdict, *lines = str(tally).split("\n  ")
    charts = []
    if model.task.classes:
        counts = Counter(row[-len(model.task.classes) - 1] for row in answered)
        lines.insert(0, ", ".join(f"{label}: {count:,} rows" for label, count in counts.most_common()))
    if model.schema.window:
        line = Series("", [int(row[0]) for row in answered], [float(row[-1]) for row in answered])
        charts.append(chart("Timeline", Axis("Row"), Axis(heading[-1]), [line]))
    shown = (answered if model.schema.window else rows)[:_ROWS_SHOWN]
    download = base64.b64encode(sink.getvalue().encode()).decode()
    return Result(f"{name}: {verdict}", lines, [[heading, *shown]], charts, download)
