"""Render the HTML reports. Each is one file that loads nothing from elsewhere."""

from pathlib import Path

import jinja2

from edgekit import __version__
from edgekit.formats import output_file
from edgekit.formats.bundle import Candidate, Check
from edgekit.report import tables, text


def _row_class(row: Candidate | Check) -> str:
    if isinstance(row, Candidate) and row.chosen:
        return "chosen"
    return "" if row.passed else "failed"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("edgekit.report"),
    autoescape=True,
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.globals.update(text=text, tables=tables, version=__version__)
_TEMPLATES.filters["row_class"] = _row_class


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)


def write(path: Path, page: str) -> None:
    with output_file.whole(path) as write_text:
        write_text(page)
