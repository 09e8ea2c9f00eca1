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

from edgekit.errors import EdgekitError


def _stage_for(target: Path) -> Path:
    """A new name beside `target`. What killed processes left under such names is deleted."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for old in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):
        owner = re.fullmatch(r"(\d{1,9})-[0-9a-f]{8}\.partial", old.name[len(target.name) + 2 :])
        if owner and _has_ended(int(owner[1])):
            shutil.rmtree(old, ignore_errors=True) if old.is_dir() else old.unlink(missing_ok=True)
    return target.with_name(f".{target.name}.{os.getpid()}-{os.urandom(4).hex()}.partial")


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":  # on Windows, signal 0 is Ctrl+C
            os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def staged_file(target: Path, signature: bytes) -> Iterator[Path]:
    """Yield a path to write. An existing `target` is replaced only if it starts with `signature`."""
    target = target.resolve()
    if target.exists() and not _is_ours(target, signature):
        raise EdgekitError(f"{target} exists and edgekit did not write it; choose another name or delete it")
    stage = _stage_for(target)
    try:
        yield stage
        _flush(stage)
        stage.replace(target)
    finally:
        stage.unlink(missing_ok=True)


def _is_ours(target: Path, signature: bytes) -> bool:
    if not target.is_file():
        return False
    with target.open("rb") as file:
        return file.read(len(signature)) in (signature, b"")


@contextlib.contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `target` if the block succeeds."""
    target = target.resolve()
    stage = _stage_for(target)
    stage.mkdir()
    try:
        yield stage
        for path in stage.rglob("*"):
            if path.is_file():
                _flush(path)
        if target.exists():
            _exchange(stage, target)
        else:
            stage.rename(target)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _exchange(first: Path, second: Path) -> None:
    """Swap two folders, in one step where the system can."""
    if sys.platform == "linux":
        rename = getattr(ctypes.CDLL(None), "renameat2", None)
        at_cwd, exchange = -100, 2
        if rename and rename(at_cwd, bytes(first), at_cwd, bytes(second), exchange) == 0:
            return
    aside = second.rename(first.with_suffix(".earlier"))
    try:
        first.rename(second)
    except BaseException:
        aside.rename(second)
        raise
    aside.rename(first)
