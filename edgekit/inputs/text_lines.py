"""Turn a stream of bytes into whole lines, and lines into cells."""

import codecs
import contextlib
import csv
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np

from edgekit.errors import InputError, gist

BAD_BYTE = "\ufffd"  # stands where a byte could not be decoded
_BLOCK_BYTES = 3 << 20
_MAX_LINE_BYTES = 16 << 20
_MAX_CELL_LINES = 200


def open_bytes(path: Path) -> contextlib.AbstractContextManager[io.BufferedIOBase]:
    if str(path) == "-":
        return contextlib.nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def chunks_of(stream: io.BufferedIOBase, name: str, live: bool) -> Iterator[str]:
    """Whole lines, each with its line break: as many as have arrived from a pipe or fill a block from a file."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), translate=True)
    pending = ""
    while True:
        try:
            data = stream.read1(_BLOCK_BYTES) if live else stream.read(_BLOCK_BYTES)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{name} is a damaged gzip file: {gist(error)}") from None
        pending += decoder.decode(data, final=not data).replace("\0", BAD_BYTE)
        if not data:
            if pending:
                yield pending.removesuffix("\n") + "\n"
            return
        if end := pending.rfind("\n") + 1:
            yield pending[:end]
            pending = pending[end:]
        elif len(pending) > _MAX_LINE_BYTES:
            raise InputError(f"{name} has a line of more than 16 MB")


def lines_of(chunk: str) -> list[str]:
    return chunk.split("\n")[:-1]


def is_grid(chunk: str, separator: str, width: int) -> bool:
    """Whether every line has `width` cells, none quoted and not all empty. A loop over the lines would be slow."""
    if '"' in chunk:
        return False
    data = np.frombuffer(chunk.encode(), np.uint8)
    starts = np.r_[0, np.flatnonzero(data == ord("\n"))[:-1] + 1]
    separators = np.add.reduceat((data == ord(separator)).view(np.uint8), starts, dtype=np.uint32)
    if (separators != width - 1).any():
        return False
    blank = f"{separator} \t"
    may_be_empty = np.isin(data[starts], list(f"{blank}\n".encode())).any()
    return not (may_be_empty and re.search(f"\n[{blank}]*\n", "\n" + chunk))


def _closed_cells(text: str, separator: str) -> list[str] | None:
    """None if a quote is still open at the end. A quote in the middle of a cell, as in 5" wide, opens nothing."""
    if '"' not in text:
        return text.split(separator)
    reader = csv.reader([text + "\n", ""], delimiter=separator, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error:  # a cell beyond the module's limit
        return None
    return cells if reader.line_num == 1 else None


def cells_of(line: str, separator: str) -> list[str]:
    return _closed_cells(line, separator) or line.split(separator)


class Records:
    """Splits lines into rows of a table that is `width` cells wide. A quoted cell may hold line breaks, but a stray
    quote must not swallow the rows behind it: its row is None."""

    def __init__(self, separator: str, width: int) -> None:
        self._separator = separator
        self._width = width
        self.waiting: list[str] = []  # from a line on whose quote may yet be closed

    def feed(self, lines: list[str], final: bool) -> Iterator[list[str] | None]:
        lines = self.waiting + lines
        self.waiting = []
        at = 0
        while at < len(lines):
            cells = _closed_cells(lines[at], self._separator)
            count = 1
            if cells is None:
                following = lines[at : at + _MAX_CELL_LINES]
                cells, count = self._over_several_lines(following)
                if not count and not final and len(following) < _MAX_CELL_LINES:
                    self.waiting = following
                    return
            yield cells
            at += max(count, 1)

    def _over_several_lines(self, lines: list[str]) -> tuple[list[str] | None, int]:
        """The row that opens a quote in the first line, and how many lines it takes; 0 if these do not tell."""
        for count, line in enumerate(lines[1:], 2):
            cells = _closed_cells("\n".join(lines[:count]), self._separator)
            is_row = line.count(self._separator) == self._width - 1
            if is_row and (cells is None or _closed_cells(line, self._separator) is None):
                return None, 1
            if cells is not None:
                return (cells, count) if len(cells) == self._width else (None, 1)
        return None, 0
