"""Load a bundle's library from a private copy, so that overwriting the bundle cannot crash a running program."""

import _ctypes
import contextlib
import ctypes
import os
import weakref
from pathlib import Path

from edgekit.device_profiles.targets import host_has, host_platform
from edgekit.errors import EdgekitError
from edgekit.formats.program import Library, Program


def runnable(program: Program) -> list[Library]:
    """The libraries that this machine can execute, best first."""
    return [lib for lib in program.libraries if lib.platform == host_platform() and host_has(lib.needs)]


def _unload(handle: int, descriptor: int) -> None:
    """The loader knows a library by its path, so the descriptor may be reused only once the library is gone."""
    _ctypes.dlclose(handle)
    os.close(descriptor)


def _from_memory(content: bytes) -> ctypes.CDLL:
    descriptor = os.memfd_create("edgekit")
    try:
        with open(descriptor, "wb", closefd=False) as file:
            file.write(content)
        library = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
    except OSError:
        os.close(descriptor)
        raise
    weakref.finalize(library, _unload, library._handle, descriptor).atexit = False
    return library


def _from_a_file(content: bytes, name: str) -> ctypes.CDLL:
    import tempfile  # not on the path to a first answer

    with tempfile.TemporaryDirectory(prefix="edgekit-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, Path(name).name)
        path.write_bytes(content)
        library = ctypes.CDLL(str(path))
    if os.name == "posix":
        weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
    return library


def load_library(content: bytes, name: str) -> ctypes.CDLL:
    with contextlib.suppress(AttributeError, OSError):  # only Linux has files in memory, and only with /proc
        return _from_memory(content)
    try:
        return _from_a_file(content, name)
    except OSError as error:
        raise EdgekitError(f"the bundle's library {name} cannot be loaded: {error}") from None
