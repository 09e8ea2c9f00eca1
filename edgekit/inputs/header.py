"""Find a table's separator, header and first row among its first lines."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgekit.errors import InputError
from edgekit.inputs.cells import to_number
from edgekit.inputs.dialect import Spelling
from edgekit.inputs.schema import LABEL_NAMES, TIME_NAMES
from edgekit.inputs.text_lines import BAD_BYTE, cells_of, lines_of

_SEPARATORS = (",", ";", "\t", "|")
_HEAD_LINES = 50
_THOUSANDS_MARK = re.compile(r"(?<=\d)[.'](?=\d{3}\b)")
_Head = dict[int, str]  # the first lines that are not blank, by position


@dataclass(frozen=True)
class Header:
    line: str  # as it is written; empty where the table has no header
    separator: str
    names: list[str]
    min_cells: int  # that a row must have; any further columns come from a trailing separator


def read_header(
    name: str, chunks: Iterator[str], wanted: Sequence[str], spellings: Sequence[Spelling], live_width: int
) -> tuple[Header, list[str]]:
    """The header, and the lines below it that were read to find it.

    It is the first line that has the `wanted` names, or else the first full line unless that is a row. A pipe without
    such names is not kept waiting for more lines once it has sent a row of `live_width` cells.
    """
    lines: list[str] = []
    head: _Head = {}
    found = None
    for chunk in chunks:
        lines += lines_of(chunk)
        head = dict(itertools.islice(((at, line) for at, line in enumerate(lines) if line.strip()), _HEAD_LINES))
        found = _named_header(lines, head, wanted, spellings) if wanted else None
        if found or len(head) == _HEAD_LINES or (live_width and not wanted and _has_row(head, live_width)):
            break
    if not head:
        raise InputError(f"{name} is empty")
    text = "".join(head.values())
    if all(BAD_BYTE in line for line in head.values()) and text.count(BAD_BYTE) > len(text) / 4:
        raise InputError(f"{name} is not UTF-8 text; save it as 'CSV UTF-8'")
    return found or _likely_header(lines, head)


def _header_of(line: str, separator: str) -> Header:
    names = [cell.strip() for cell in cells_of(line, separator)]
    return Header(line, separator, names, max((at + 1 for at, name in enumerate(names) if name), default=0))


def _named_header(
    lines: list[str], head: _Head, wanted: Sequence[str], spellings: Sequence[Spelling]
) -> tuple[Header, list[str]] | None:
    for at, line in head.items():
        separator = max(_SEPARATORS, key=lambda candidate: len(cells_of(line, candidate)))
        present = {spell(cell) for cell in cells_of(line, separator) for spell in spellings}
        if all(any(spell(name) in present for spell in spellings) for name in wanted):
            return _header_of(line, separator), lines[at + 1 :]
    return None


def _has_row(head: _Head, width: int) -> bool:
    rows = (cells_of(line, separator) for line in head.values() for separator in _SEPARATORS)
    return any(len(cells) >= width and sum(map(_is_number, cells)) > width / 2 for cells in rows)


def _likely_header(lines: list[str], head: _Head) -> tuple[Header, list[str]]:
    separator, width = _usual_split(head)
    rows = {at: [cell.strip() for cell in cells_of(line, separator)] for at, line in head.items()}
    usual = [cells for cells in rows.values() if len(cells) == width]
    most = max(sum(map(bool, cells)) for cells in usual)
    # A header may lack the separator that ends each row.
    full = (at for at, cells in rows.items() if len(cells) >= width - 1 and sum(map(bool, cells)) > most / 2)
    start = next(full, min(rows))
    if _is_header(rows[start], rows.get(start + 1, [])):
        return _header_of(lines[start], separator), lines[start + 1 :]
    # Sparse lines above the first full row are rows too, unless they are a title.
    above = [at for at in rows if at < start]
    if any(_is_text(cell) for at in above for cell in rows[at]):
        above = [at for at in above if any(map(_is_number, rows[at]))]
    min_cells = width if any(cells[-1] for cells in usual) else width - 1
    return Header("", separator, [""] * width, min_cells), lines[min(above, default=start) :]


def _usual_split(head: _Head) -> tuple[str, int]:
    """The separator that splits most lines alike, and into how many cells."""
    widths, ranks = {}, {}
    for separator in _SEPARATORS:
        counts = Counter(len(cells_of(line, separator)) for line in reversed(head.values()))  # a title loses a tie
        widths[separator], count = counts.most_common(1)[0]
        splits = widths[separator] > 1
        # Where commas and another separator do equally well, the commas are decimal marks.
        ranks[separator] = (splits, count, splits and separator != ",")
    best = max(ranks, key=lambda separator: ranks[separator])
    return best, widths[best]


def _is_header(cells: list[str], below: list[str]) -> bool:
    """Names may be numbers, and a sensor may send a word such as 'ovf' in place of a number."""
    numbers = list(filter(_is_number, cells))
    texts = list(filter(_is_text, cells))
    if not numbers:
        return len(texts) == 1 or len(set(texts)) > 1
    if len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]:  # pandas' default names
        return True
    if any(text.casefold() in LABEL_NAMES + TIME_NAMES for text in texts):
        return True
    names = {cell for cell, under in zip(cells, below, strict=False) if _is_text(cell) and _is_number(under)}
    return len(names) > len(numbers)


def _rough_number(cell: str) -> float | None:
    """The decimal mark is not known yet, and a number that will be refused still shows that its line is a row."""
    return to_number(_THOUSANDS_MARK.sub("", cell).replace(",", "."), ".")


def _is_number(cell: str) -> bool:
    value = _rough_number(cell)
    return value is not None and not math.isnan(value)


def _is_text(cell: str) -> bool:
    return _rough_number(cell) is None
