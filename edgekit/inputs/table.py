"""Read the rows of a delimited text file in blocks."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from edgekit.errors import InputError, gist, listing
from edgekit.inputs.cells import has_decimal_comma, to_number, why_unreadable
from edgekit.inputs.dialect import PLAIN, Dialect, Spelling
from edgekit.inputs.header import Header, read_header
from edgekit.inputs.hooks import dialect_of
from edgekit.inputs.schema import Schema
from edgekit.inputs.text_lines import BAD_BYTE, Records, chunks_of, is_grid, lines_of, open_bytes

SUFFIXES = (".csv", ".tsv", ".txt")
EMPTY_ROW = "it is empty"


def plain_name(name: str) -> str:
    """A column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(SUFFIXES)


def is_live(path: Path) -> bool:
    """Standard input, a named pipe or a serial port, whose rows come when they come."""
    return str(path) == "-" or path.is_fifo() or path.is_char_device()


@dataclass(frozen=True)
class Block:
    numbers: np.ndarray  # (rows, columns) of float64; NaN where empty or unreadable
    texts: list[np.ndarray]  # one array of str per column
    faults: dict[int, str]  # row of this block -> why it cannot be read
    non_numeric: dict[int, str]  # column of `numbers` that is mostly unreadable -> its first fault


class Table:
    """An open table, whose rows can be read once."""

    def __init__(
        self, name: str, chunks: Iterator[str], wanted: Sequence[str], dialect: Dialect, live_width: int = 0
    ) -> None:
        self.name = name
        self._spellings: list[Spelling] = [str.strip, plain_name, *dialect.spellings]
        self._header, lines = read_header(name, chunks, wanted, self._spellings, live_width)
        self._chunks = itertools.chain(["\n".join([*lines, ""])], chunks)
        self._decimal = "."
        self.has_header = bool(self._header.line)
        self.names = _column_names(self._header, dialect)

    def find(self, name: str) -> int | None:
        """The position of a column, by its exact name if it is there and by another spelling otherwise."""
        for spell in self._spellings:
            matches = [at for at, written in enumerate(self.names) if written and spell(written) == spell(name)]
            if len(matches) > 1:
                raise InputError(f"{self.name} has {len(matches)} columns called {name!r}; keep one")
            if matches:
                return matches[0]
        return None

    def require(self, names: Sequence[str]) -> list[int]:
        found = [self.find(name) for name in names]
        if missing := [name for name, at in zip(names, found, strict=True) if at is None]:
            has = f"it has {listing(self.names)}" if any(self.names) else "it has no header row"
            raise InputError(f"{self.name} lacks the column(s) {listing(missing)}; {has}")
        return [at for at in found if at is not None]

    def data_columns(self) -> list[int]:
        """Every position except those of an unnamed index or a trailing separator."""
        if not any(self.names):
            return list(range(self._header.min_cells))
        return [at for at, name in enumerate(self.names) if name and name != "Unnamed: 0"]

    def blocks(self, numbers: Sequence[int], texts: Sequence[int] = (), keep_empty: bool = False) -> Iterator[Block]:
        """With `keep_empty`, a row of empty cells is a fault and not dropped, so that the others keep their numbers."""
        records = Records(self._header.separator, len(self.names))
        for chunk in itertools.chain(filter(None, self._chunks), [""]):  # the empty one ends the rows that wait
            try:
                if chunk and not records.waiting and self._is_regular(chunk):
                    yield self._parse(chunk, numbers, texts, {})
                    continue
                text, faults = self._regularize(records.feed(lines_of(chunk), final=not chunk), keep_empty)
                if text:
                    yield self._parse(text, numbers, texts, faults)
            except (csv.Error, pd.errors.ParserError) as error:
                raise InputError(f"{self.name} is not a readable table: {gist(error)}") from None

    def _is_regular(self, text: str) -> bool:
        """Whether pandas can take these lines as they are, which is several times faster than `_regularize`."""
        repeats_header = self.has_header and self._header.line in text
        return not repeats_header and is_grid(text, self._header.separator, len(self.names))

    def _regularize(self, rows: Iterable[list[str] | None], keep_empty: bool) -> tuple[str, dict[int, str]]:
        """Drop blank lines and repeated headers, and give every other row the header's width."""
        width = len(self.names)
        kept: list[list[str]] = []
        faults = {}
        for cells in rows:
            # Files that were joined each keep their byte-order mark.
            stripped = [cell.strip().lstrip("\ufeff").replace("\n", " ") for cell in cells or ()]
            if cells is None:
                faults[len(kept)] = "it has a quote that is never closed"
            elif not any(stripped):
                is_blank_line = len(cells) == 1 and width > 1
                if is_blank_line or not keep_empty:
                    continue
                faults[len(kept)] = EMPTY_ROW
            elif stripped == self._header.names:
                continue
            elif len(cells) < self._header.min_cells or any(stripped[width:]):
                faults[len(kept)] = f"it has {len(cells)} cells where the table has {width} columns"
            kept.append((stripped + [""] * width)[:width])
        text = io.StringIO()
        csv.writer(text, delimiter=self._header.separator, lineterminator="\n").writerows(kept)
        return text.getvalue(), faults

    def _parse(self, text: str, numbers: Sequence[int], texts: Sequence[int], faults: dict[int, str]) -> Block:
        if self._decimal == "." and has_decimal_comma(text, self._header.separator):
            self._decimal = ","
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=self._header.separator,
            header=None,
            usecols=sorted({*numbers, *texts}),
            dtype=dict.fromkeys(texts, object),
            decimal=self._decimal,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            low_memory=False,
        )
        values = np.empty((len(frame), len(numbers)))
        non_numeric = {}
        for i, at in enumerate(numbers):
            values[:, i], unreadable = self._numbers(frame[at], at)
            if unreadable and len(unreadable) > np.isfinite(values[:, i]).sum():
                non_numeric[i] = unreadable[min(unreadable)]
            faults = unreadable | faults
        strings = [frame[at].fillna("").to_numpy(object) for at in texts]
        if BAD_BYTE in text:
            for at, cells in zip(texts, strings, strict=True):
                faults = {row: self._fault(at, cell) for row, cell in enumerate(cells) if BAD_BYTE in cell} | faults
        return Block(values, strings, dict(sorted(faults.items())), non_numeric)

    def _numbers(self, column: pd.Series, at: int) -> tuple[np.ndarray, dict[int, str]]:
        """A column's values, and the faults of its rows."""
        if column.dtype.kind in "fiub":
            return column.to_numpy(), {}
        codes, distinct = pd.factorize(column.astype(object).fillna(""))
        cells = list(map(str, distinct.tolist()))
        parsed = [to_number(cell, self._decimal) for cell in cells]
        unreadable = np.flatnonzero(np.array([number is None for number in parsed])[codes])
        return np.array(parsed, float)[codes], {row: self._fault(at, cells[codes[row]]) for row in unreadable.tolist()}

    def _fault(self, at: int, cell: str) -> str:
        return f"{cell!r:.40} in column {self.names[at] or at + 1!r} {why_unreadable(cell)}"


def _column_names(header: Header, dialect: Dialect) -> list[str]:
    names, defaults = header.names, dialect.default_names
    if not any(names) and header.min_cells <= len(defaults) <= len(names):
        return [*defaults, *names[len(defaults) :]]
    return ["" if name in dialect.repeated_names and name in names[:at] else name for at, name in enumerate(names)]


@contextlib.contextmanager
def open_table(path: Path, wanted: Sequence[str] = (), dialect: Dialect = PLAIN, width: int = 0) -> Iterator[Table]:
    """Open a plain or gzipped table; the path `-` is standard input. `read_header` explains `wanted` and `width`."""
    name = "standard input" if str(path) == "-" else str(path)
    live = is_live(path)
    with open_bytes(path) as stream:
        yield Table(name, chunks_of(stream, name, live), wanted, dialect, width if live else 0)


def table_from_bytes(name: str, content: bytes, schema: Schema) -> Table:
    return Table(name, chunks_of(io.BytesIO(content), name, live=False), schema.names, dialect_of(schema))
