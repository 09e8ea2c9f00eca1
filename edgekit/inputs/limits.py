"""Refuse a file that is larger than anything users bring, before it fills the memory."""

from pathlib import Path
from typing import Literal

from edgekit.errors import InputError

_GIGABYTES = {"a model": 2, "an image": 1, "a NumPy file": 16}  # a .tflite file cannot pass 2 GB


def check_size(path: Path, kind: Literal["a model", "an image", "a NumPy file"]) -> None:
    """An archive, such as a .keras, .skops or .npz file, counts with what it unpacks to."""
    import zipfile  # not on the path to a first answer

    size = path.stat().st_size
    if kind != "an image" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = max(size, sum(member.file_size for member in archive.infolist()))
    if size > _GIGABYTES[kind] * 10**9:
        raise InputError(f"{path} holds {size / 1e9:,.1f} GB, and {kind} may have at most {_GIGABYTES[kind]} GB")
