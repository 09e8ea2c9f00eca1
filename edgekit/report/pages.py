"""Render the HTML reports. Each is one file that loads nothing from elsewhere."""

from pathlib import Path
from typing import Any

import jinja2

from edgekit import __version__
from edgekit.formats import output_file
from edgekit.report import words

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("edgekit.report"),
    autoescape=True,
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.globals.update(words=words, version=__version__)
_TEMPLATES.filters["outcome"] = lambda it: "chosen" if getattr(it, "chosen", False) else "" if it.passed else "failed"


def render(page: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{page}.html").render(values)


def write(path: Path, page: str) -> None:
    with output_file.whole(path) as write_text:
        write_text(page)
