"""What bundles and run folders share: a versioned JSON index with a checksum of every file."""

import contextlib
import dataclasses
import hashlib
import json
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from edgekit import __version__
from edgekit.errors import EdgekitError, gist, listing
from edgekit.formats.records import parse

T_co = TypeVar("T_co", covariant=True)
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _seal(index: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(index, sort_keys=True).encode()).hexdigest()


def _contents(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if not path.is_dir() and path.name not in _DESKTOP_LITTER)
    return sorted(path.relative_to(folder).as_posix() for path in files)


@dataclass(frozen=True)
class Folder(Generic[T_co]):
    """An opened folder. `file` and `read` are the only ways to its files, so none is used unchecked."""

    path: Path
    record: T_co
    checksums: dict[str, str]

    def file(self, name: str) -> Path:
        path = self._locate(name)
        self._verify(name, checksum(path) if path else None)
        return self.path.resolve() / name

    def read(self, name: str) -> bytes:
        """The very bytes that were checked, whatever happens to the file afterwards."""
        path = self._locate(name)
        content = path.read_bytes() if path else b""
        self._verify(name, hashlib.sha256(content).hexdigest() if path else None)
        return content

    def _locate(self, name: str) -> Path | None:
        """None if the file is gone."""
        with contextlib.suppress(ValueError, OSError, RuntimeError):  # a name that no file can have, or a loop of links
            path = (self.path / name).resolve()
            if name in self.checksums and path.is_relative_to(self.path.resolve()):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    return path if stat.S_ISREG(path.stat().st_mode) else None
                return None
        raise EdgekitError(f"{self.path}: its index names {name!r:.200}, which is not one of its own files")

    def _verify(self, name: str, found: str | None) -> None:
        if found != self.checksums[name]:
            raise EdgekitError(f"{self.path}: {name} is missing, truncated or altered; copy the folder again")


@dataclass(frozen=True)
class Format(Generic[T_co]):
    noun: str
    index: str
    version: int
    record: type[T_co]
    unlisted: tuple[str, ...] = ()  # files that edgekit adds later
    partial: bool = False  # the record has only some of the index's fields

    def open(self, folder: Path) -> Folder[T_co]:
        index = self._read(folder)
        if isinstance(index["format"], int) and index["format"] > self.version:
            raise EdgekitError(
                f"{folder} has {self.noun} format {index['format']} and edgekit {__version__} reads up to "
                f"{self.version}; upgrade edgekit"
            )
        if index.pop("checksum", None) != _seal(index):
            raise EdgekitError(f"{folder}: {self.index} was altered; copy or write the {self.noun} again")
        if index["format"] in range(self.version):
            from edgekit.formats.migrations import upgrade_index  # not on the path to a first answer

            upgrade_index(self.noun, index)
        try:
            checksums = parse(dict[str, str], index["files"])
            keys = index.keys() - {"kind", "format", "edgekit", "files"}
            if self.partial:
                keys &= self.record.__annotations__.keys()
            return Folder(folder, parse(self.record, {key: index[key] for key in keys}), checksums)
        except ValueError as error:
            # The seal is intact, so this is what some edgekit wrote.
            raise EdgekitError(
                f"{folder} was written by edgekit {index.get('edgekit')}, and this edgekit {__version__} cannot read "
                f"its {self.index}; upgrade edgekit ({error})"
            ) from None

    def write_index(self, folder: Path, record: Any) -> None:
        """Call last: it records every file that is in the folder."""
        files = {name: checksum(folder / name) for name in _contents(folder) if name != self.index}
        index = {"kind": f"edgekit {self.noun}", "format": self.version, "edgekit": __version__}
        index |= dataclasses.asdict(record) | {"files": files}
        text = json.dumps(index | {"checksum": _seal(index)}, indent=1)
        (folder / self.index).write_text(text + "\n", encoding="utf-8")

    def check_replaceable(self, target: Path) -> None:
        """Refuse a target that holds anything but what edgekit put there."""
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return
        try:
            index = self._read(target)
        except EdgekitError:
            raise EdgekitError(f"{target} exists and is not a {self.noun}; choose another output") from None
        names = [name for name in _contents(target) if name not in (self.index, *self.unlisted)]
        if foreign := [name for name in names if name not in index["files"]]:
            raise EdgekitError(
                f"{target} holds files that edgekit did not write ({listing(foreign, 5)}); "
                "move them or choose another output"
            )
        edited = [name for name in names if checksum(target / name) != index["files"][name]]
        if index.pop("checksum", None) != _seal(index):
            edited.append(self.index)
        if edited:
            raise EdgekitError(
                f"{target} holds files that were changed since edgekit wrote them ({listing(edited, 5)}); "
                "move or delete them, or choose another output"
            )

    @contextlib.contextmanager
    def create(self, target: Path) -> Iterator[Path]:
        from edgekit.formats.atomic import staged_folder  # not on the path to a first answer

        self.check_replaceable(target)
        with staged_folder(target) as stage:
            yield stage
            self.check_replaceable(target)

    def _read(self, folder: Path) -> dict[str, Any]:
        path = folder / self.index
        if not path.is_file():
            reason = f"it has no {self.index}" if folder.exists() else "it does not exist"
            raise EdgekitError(f"{folder} is not a {self.noun}: {reason}")
        try:
            index = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise EdgekitError(f"{folder}: {self.index} is damaged: {gist(error)}") from None
        ours = isinstance(index, dict) and index.get("kind") == f"edgekit {self.noun}"
        if not ours or "format" not in index or not isinstance(index.get("files"), dict):
            raise EdgekitError(f"{folder} is not a {self.noun}: edgekit did not write its {self.index}")
        return index
