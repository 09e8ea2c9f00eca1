"""Read delimited text in blocks, as people and spreadsheets save it."""

import contextlib
import csv
import gzip
import io
import itertools
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edgekit.errors import InputError, gist, listing
from edgekit.inputs.dialect import PLAIN, Dialect
from edgekit.inputs.hooks import dialect_of
from edgekit.inputs.schema import LABEL_NAMES, TIME_NAMES, Schema
from edgekit.inputs.text_lines import BAD_BYTE, Records, cells_of, chunks_of, lines_of

SUFFIXES = (".csv", ".tsv", ".txt")
EMPTY_ROW = "it is empty"
_SEPARATORS = (",", ";", "\t", "|")
_HEADER_LINES = 50
_EMPTY = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
# A whole cell, quoted or between separators other than commas. 1,234 proves nothing.
_COMMA_NUMBER = r" *[-+]?(?![1-9]\d{0,2},\d{3}\b)[\d.]*,\d+(?:[eE][-+]?\d+)? *"
_DECIMAL_COMMA = {",": f'(?m)(?:^|,)"{_COMMA_NUMBER}"'} | {
    s: f"(?m)(?:^|[{s}]){_COMMA_NUMBER}(?:$|[{s}])" for s in ";\t|"
}
_SPACED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}([ ']\d{3})+([.,]\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")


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
    wordy: frozenset[int] = frozenset()  # columns of `numbers` that are mostly text


class Table:
    """An open table. The header is the first line that has the `wanted` names, or else the first full line.

    A pipe without such names is not kept waiting for more lines once it has sent a row of `width` cells.
    """

    def __init__(
        self, name: str, chunks: Iterator[str], wanted: Sequence[str], dialect: Dialect, width: int = 0
    ) -> None:
        self.name = name
        self._spellings = (str.strip, plain_name, *dialect.spellings)
        self._decimal = "."
        lines: list[str] = []
        found = None
        for chunk in chunks:
            lines += lines_of(chunk)
            found = _named_header(lines, wanted, self._spellings) if wanted else None
            if found or len(_head(lines)) == _HEADER_LINES or (width and not wanted and _has_row(lines, width)):
                break
        head = _head(lines).values()
        if not head:
            raise InputError(f"{name} is empty")
        if all(BAD_BYTE in line for line in head) and 4 * "".join(head).count(BAD_BYTE) > sum(map(len, head)):
            raise InputError(f"{name} is not UTF-8 text; save it as 'CSV UTF-8'")
        at, self._separator = found or _likely_header(lines)
        self._header = lines[at]
        cells = cells_of(lines[at], self._separator)
        self.has_header = bool(found) or not _looks_like_data(cells, lines[at + 1 : at + 2], self._separator)
        if not self.has_header:
            at, cells = _first_row(lines, at, self._separator), _fullest_row(head, self._separator)
        self.names = [cell.strip() for cell in cells] if self.has_header else [""] * len(cells)
        self._written = list(self.names)
        filled = len(cells) - (not cells[-1].strip())
        self.names[:filled] = dialect.rename(self.names[:filled])
        self._filled = [bool(cell.strip()) for cell in cells] if self.has_header else [True] * len(cells)
        self._filled[-1] = bool(cells[-1].strip())
        self._chunks = itertools.chain(["".join(f"{line}\n" for line in lines[at + self.has_header :])], chunks)

    def find(self, name: str) -> int | None:
        """The position of a column, by its exact name if it is there and by its plain name otherwise."""
        for spell in self._spellings:
            matches = [i for i, own in enumerate(self.names) if own and spell(own) == spell(name)]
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
            return list(range(len(self.names) - (not self._filled[-1])))
        return [i for i, name in enumerate(self.names) if name and name != "Unnamed: 0"]

    def blocks(self, numbers: Sequence[int], texts: Sequence[int] = (), keep_empty: bool = False) -> Iterator[Block]:
        """With `keep_empty`, a row of empty cells is a fault and not dropped, so that the others keep their numbers."""
        records = Records(self._separator, len(self.names))
        for chunk in itertools.chain(filter(None, self._chunks), [""]):
            try:
                if chunk and not records.waiting and self._is_regular(chunk):
                    yield self._parse(chunk, numbers, texts, {})
                    continue
                text, faults = self._regular(records.feed(lines_of(chunk), final=not chunk), keep_empty)
                if text:
                    yield self._parse(text, numbers, texts, faults)
            except (csv.Error, pd.errors.ParserError) as error:
                raise InputError(f"{self.name} is not a readable table: {gist(error)}") from None

    def _is_regular(self, text: str) -> bool:
        """Whether `_regular` has nothing to do, found without a loop over the lines."""
        if '"' in text or (self.has_header and self._header in text):
            return False
        content, between = text.encode(), len(self.names) - 1
        data = np.frombuffer(content, np.uint8)
        ends, marks = np.flatnonzero(data == ord("\n")), data == ord(self._separator)
        starts, blank = np.r_[0, ends[:-1] + 1], f"{self._separator} \t\n".encode()
        # Narrow sums are much faster. The total shows if one of them has wrapped round.
        counts = np.add.reduceat(marks.view(np.uint8), starts, dtype=np.min_scalar_type(between))
        if (counts != between).any() or np.count_nonzero(marks) != between * len(ends):
            return False
        suspects = np.isin(data[starts], list(blank))
        return all(content[start:end].strip(blank) for start, end in zip(starts[suspects], ends[suspects], strict=True))

    def _regular(self, rows: Iterable[list[str] | None], keep_empty: bool) -> tuple[str, dict[int, str]]:
        """Drop blank lines and repeated headers, and give every other row the header's width."""
        width = len(self.names)
        kept: list[list[str]] = []
        faults = {}
        for cells in rows:
            stripped = [cell.strip().lstrip("\ufeff").replace("\n", " ") for cell in cells or ()]
            if cells is None:
                faults[len(kept)] = "it has a quote that is never closed"
            elif not any(stripped):
                if not keep_empty or len(cells) == 1 < width:
                    continue
                faults[len(kept)] = EMPTY_ROW
            elif stripped == self._written:
                continue
            elif any(self._filled[len(cells) :]) or any(stripped[width:]):
                faults[len(kept)] = f"it has {len(cells)} cells where the table has {width} columns"
            kept.append((stripped + [""] * width)[:width])
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator, lineterminator="\n").writerows(kept)
        return text.getvalue(), faults

    def _parse(self, text: str, numbers: Sequence[int], texts: Sequence[int], faults: dict[int, str]) -> Block:
        if self._decimal == "." and ('"' if self._separator == "," else ",") in text:
            self._decimal = "," if re.search(_DECIMAL_COMMA[self._separator], text) else "."
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=self._separator,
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
        unreadable: dict[int, str] = {}
        wordy = set()
        for i, at in enumerate(numbers):
            if frame[at].dtype.kind in "fiub":
                values[:, i] = frame[at]
                continue
            codes, found = pd.factorize(frame[at].astype(object).fillna(""))
            cells = [str(cell).strip().casefold() for cell in found.tolist()]
            parsed = [_number(cell, self._decimal) for cell in cells]
            values[:, i] = np.array(parsed, dtype=float)[codes]
            rows = np.flatnonzero(np.array([number is None for number in parsed])[codes])
            if len(rows) > np.isfinite(values[:, i]).sum():
                wordy.add(i)
            for row in rows.tolist():
                unreadable.setdefault(row, self._unreadable(at, str(found[codes[row]])))
        strings = [frame[at].fillna("").to_numpy(object) for at in texts]
        for at, cells in zip(texts, strings, strict=True) if BAD_BYTE in text else ():
            for row in (row for row, cell in enumerate(cells) if BAD_BYTE in cell):
                unreadable.setdefault(row, self._unreadable(at, cells[row]))
        return Block(values, strings, unreadable | faults, frozenset(wordy))

    def _unreadable(self, at: int, cell: str) -> str:
        why = "is not a number"
        if BAD_BYTE in cell:
            why = "is not UTF-8 text"
        elif re.fullmatch(r"\s*[-+]?\d[\d.,' \u00a0\u202f]*", cell):
            why = "is ambiguous; use one decimal mark and no thousands separator"
        return f"{cell!r:.40} in column {self.names[at] or at + 1!r} {why}"


def _number(cell: str, decimal: str) -> float | None:
    cell = unicodedata.normalize("NFKC", cell)
    if cell in _EMPTY:
        return np.nan
    if _SPACED.fullmatch(cell):
        cell = re.sub("[ ']", "", cell)
    if decimal == "," and _GROUPED.fullmatch(cell):
        if "," not in cell and cell.count(".") == 1:  # 1.234 among decimal commas may be either
            return None
        cell = cell.replace(".", "")
    if "_" in cell:
        return None
    cell = {"true": "1", "false": "0"}.get(cell, cell).replace(decimal, ".").replace("\u2212", "-")
    try:
        return float(int(cell, 16)) if cell.startswith("0x") else float(cell)
    except (ValueError, OverflowError):
        return None


def _head(lines: list[str]) -> dict[int, str]:
    """The lines, by position, among which the header is looked for."""
    return dict(itertools.islice(((at, line) for at, line in enumerate(lines) if line.strip()), _HEADER_LINES))


def _named_header(
    lines: list[str], wanted: Sequence[str], spellings: Sequence[Callable[[str], str]]
) -> tuple[int, str] | None:
    for at, line in _head(lines).items():
        splits = {separator: cells_of(line, separator) for separator in _SEPARATORS}
        separator = max(splits, key=lambda s: len(splits[s]))
        present = {spell(cell) for cell in splits[separator] for spell in spellings}
        if all(any(spell(name) in present for spell in spellings) for name in wanted):
            return at, separator
    return None


def _likely_header(lines: list[str]) -> tuple[int, str]:
    """The separator that splits most lines alike, and the first line that is mostly filled under it."""
    head = _head(lines)
    best: tuple[tuple[Any, ...], int, str] = ((), 0, ",")
    for separator in _SEPARATORS:
        rows = {at: cells_of(line, separator) for at, line in head.items()}
        filled = {at: sum(bool(cell.strip()) for cell in cells) for at, cells in rows.items()}
        width, count = Counter(len(cells) for cells in reversed(rows.values())).most_common(1)[0]
        most = max(filled[at] for at in rows if len(rows[at]) == width)
        at = next((at for at in rows if len(rows[at]) >= width - 1 and 2 * filled[at] > most), min(rows, default=0))
        # Where both split every line, commas are decimal marks between another separator.
        best = max(best, ((width > 1, count, separator != "," and width > 1), at, separator), key=lambda b: b[0])
    return best[1], best[2]


def _numbers_in(cells: list[str]) -> list[float | None]:
    return [_number(cell.strip().casefold().replace(",", "."), ".") for cell in cells]


def _is_number(value: float | None) -> bool:
    return value is not None and not np.isnan(value)


def _has_row(lines: list[str], width: int) -> bool:
    rows = (cells_of(line, separator) for line in _head(lines).values() for separator in _SEPARATORS)
    return any(len(cells) >= width and 2 * sum(map(_is_number, _numbers_in(cells))) > width for cells in rows)


def _looks_like_data(cells: list[str], following: list[str], separator: str) -> bool:
    """Whether a first line is a row, though a sensor may have sent a word such as 'ovf' in place of a number."""
    values, below = _numbers_in(cells), _numbers_in(cells_of(following[0], separator)) if following else []
    numbers = [cell.strip() for cell, value in zip(cells, values, strict=True) if _is_number(value)]
    words = [cell.strip() for cell, value in zip(cells, values, strict=True) if value is None]
    if not numbers:
        return len(words) != 1 and len(set(words)) <= 1
    if len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]:  # pandas' default names
        return False
    if any(plain_name(word) in (*LABEL_NAMES, *TIME_NAMES, "id") for word in words):
        return False
    above_numbers = {c for c, a, b in zip(cells, values, below, strict=False) if a is None and _is_number(b)}
    return len(above_numbers) <= len(numbers)


def _first_row(lines: list[str], full: int, separator: str) -> int:
    """Of a table without a header. Lines before the first `full` one are rows too, unless they are a title."""
    titled = False
    for at in range(full):
        values = _numbers_in(cells_of(lines[at], separator))
        titled |= None in values
        if any(map(_is_number, values)) or (len(values) > 1 and not titled):
            return at
    return full


def _fullest_row(lines: Iterable[str], separator: str) -> list[str]:
    """Among those of the usual width, one whose last cell is filled if any is."""
    rows = [cells_of(line, separator) for line in lines]
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    return max((cells for cells in rows if len(cells) == width), key=lambda cells: bool(cells[-1].strip()))


@contextlib.contextmanager
def open_table(path: Path, wanted: Sequence[str] = (), dialect: Dialect = PLAIN, width: int = 0) -> Iterator[Table]:
    """Open a plain or gzipped table; the path `-` is standard input."""
    name = "standard input" if str(path) == "-" else str(path)
    with contextlib.ExitStack() as stack:
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        stream = sys.stdin.buffer if str(path) == "-" else stack.enter_context(opener(path, "rb"))
        yield Table(name, chunks_of(stream, name, is_live(path)), wanted, dialect, width if is_live(path) else 0)


def table_from_bytes(name: str, content: bytes, schema: Schema) -> Table:
    return Table(name, chunks_of(io.BytesIO(content), name, live=False), schema.names, dialect_of(schema))
