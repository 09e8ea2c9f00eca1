"""Write a file or a folder so that it appears whole or not at all."""

import contextlib
import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from edgekit.errors import EdgekitError


def _sibling(target: Path) -> Path:
    return target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def staged_file(target: Path, signature: bytes) -> Iterator[Path]:
    """Yield a path to write. An existing `target` is replaced only if it starts with `signature`."""
    target = target.resolve()
    if target.exists() and not _is_ours(target, signature):
        raise EdgekitError(f"{target} exists and edgekit did not write it; choose another name or delete it")
    target.parent.mkdir(parents=True, exist_ok=True)
    stage = _sibling(target)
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
    target.parent.mkdir(parents=True, exist_ok=True)
    stage = _sibling(target)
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
    aside = second.rename(_sibling(second))
    try:
        first.rename(second)
    except BaseException:
        aside.rename(second)
        raise
    aside.rename(first)
