"""Write a file of results, such as answers or a report, over an earlier one only if nobody has edited that."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from edgekit.errors import EdgekitError
from edgekit.formats.atomic import flush, staged_file
from edgekit.formats.folder import checksum

Write = Callable[[str], object]
_ATTRIBUTE = "user.edgekit.sha256"


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _record_checksum(path: Path, digest: str) -> None:
    """In an extended attribute or, where the file system has none, in a hidden file."""
    try:
        os.setxattr(path, _ATTRIBUTE, digest.encode())
    except (AttributeError, OSError):
        _beside(path).write_text(digest)


def _recorded_checksum(path: Path) -> str:
    try:
        return os.getxattr(path, _ATTRIBUTE).decode(errors="replace")
    except (AttributeError, OSError):
        return _beside(path).read_text(errors="replace") if _beside(path).is_file() else ""


def check_replaceable(target: Path) -> None:
    path = target.resolve()
    if not path.exists():
        return
    if not path.is_file() or (path.stat().st_size and checksum(path) != _recorded_checksum(path)):
        raise EdgekitError(
            f"{target} exists, and was edited or edgekit did not write it; choose another name or delete it"
        )


@contextlib.contextmanager
def whole(target: Path) -> Iterator[Write]:
    """The file appears when the block succeeds."""
    check_replaceable(target)
    with staged_file(target) as stage:
        with stage.open("w", encoding="utf-8", newline="") as file:
            yield file.write
        check_replaceable(target)
    _record_checksum(target.resolve(), checksum(target))


@contextlib.contextmanager
def growing(target: Path) -> Iterator[Write]:
    """The file appears with the first text, gets each at once, and stays however the block ends."""
    check_replaceable(target)
    path = target.resolve()
    written = hashlib.sha256()  # the file itself may be edited while it grows
    file: TextIO | None = None

    def write(text: str) -> None:
        nonlocal file
        if file is None:
            check_replaceable(target)
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("w", encoding="utf-8", newline="")
        file.write(text)
        file.flush()
        written.update(text.encode())

    try:
        yield write
    finally:
        if file is not None:
            file.close()
            if path.exists():  # a log may have been rotated away
                flush(path)
                _record_checksum(path, written.hexdigest())
