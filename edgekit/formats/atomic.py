"""Write a file or a folder so that it appears whole or not at all."""

import contextlib
import ctypes
import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def private_path(folder: Path, stem: str) -> Path:
    """A new hidden name in `folder`. What killed processes left under such names is deleted."""
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob(f".{glob.escape(stem)}.*.partial"):
        owner = re.fullmatch(r"(\d{1,9})-[0-9a-f]{8}\.partial", old.name[len(stem) + 2 :])
        if not owner or not _has_ended(int(owner[1])):
            continue
        if old.is_dir():
            shutil.rmtree(old, ignore_errors=True)
        else:
            old.unlink(missing_ok=True)
    return folder / f".{stem}.{os.getpid()}-{os.urandom(4).hex()}.partial"


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":  # on Windows, signal 0 is Ctrl+C
            os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def flush(path: Path) -> None:
    """Bring a file's content, or a folder's list of names, to the disk."""
    if not path.is_dir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        return
    with contextlib.suppress(OSError):  # Windows and some network drives cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def staged_file(target: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `target` if the block succeeds."""
    target = target.resolve()
    stage = private_path(target.parent, target.name)
    try:
        yield stage
        flush(stage)
        stage.replace(target)
        flush(target.parent)
    finally:
        stage.unlink(missing_ok=True)


@contextlib.contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `target` if the block succeeds."""
    target = target.resolve()
    stage = private_path(target.parent, target.name)
    stage.mkdir()
    try:
        yield stage
        for path in (*stage.rglob("*"), stage):
            flush(path)
        if target.exists():
            _exchange(stage, target)
        else:
            stage.rename(target)
        flush(target.parent)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _exchange(first: Path, second: Path) -> None:
    """Swap two folders, in one step where the system can."""
    if sys.platform == "linux":
        rename = getattr(ctypes.CDLL(None), "renameat2", None)
        if rename and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
            return
    aside = second.rename(first.with_suffix(".earlier"))
    try:
        first.rename(second)
    except BaseException:
        aside.rename(second)
        raise
    aside.rename(first)
