"""Download a 64-bit Arm Python and its wheels into the cache. Nothing is installed on this system."""

import functools
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import CACHE, PROJECT, digest
from benchmarks.pi import tools

_DEBIAN_PACKAGES = ("python3", "libstdc++6")  # Raspberry Pi OS has Debian's Python, not the converter's
_WHEELS = ("numpy", "ai-edge-litert", "onnxruntime")
_PLATFORMS = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")
_CONSTRAINTS = PROJECT / "constraints.txt"


@dataclass(frozen=True)
class Root:
    folder: Path

    @property
    def system(self) -> Path:
        return self.folder / "system"

    @property
    def wheels(self) -> Path:
        return self.folder / "wheels"

    @property
    def python(self) -> Path:
        return (self.system / "usr/bin/python3").resolve()

    @property
    def versions(self) -> list[str]:
        return [self.python.name, *sorted(path.stem for path in self.wheels.glob("*.dist-info"))]


def _unpack_system(root: Root, scratch: Path) -> None:
    """From this system's own package sources, with apt's state in `scratch` and as if nothing were installed."""
    for folder in ("lists/partial", "archives/partial"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures::": "arm64",
        "APT::Install-Recommends": "false",
        "Dir::Cache": scratch,
        "Dir::State::Lists": scratch / "lists",
        "Dir::State::status": scratch / "status",
    }
    apt = ["apt-get", "--yes", *(f"--option={name}={value}" for name, value in settings.items())]
    tools.run(*apt, "update")
    tools.run(*apt, "install", "--download-only", *_DEBIAN_PACKAGES)
    for package in sorted((scratch / "archives").glob("*.deb")):
        tools.run("dpkg-deb", "--extract", package, root.system)


def _unpack_wheel(root: Root, name: str) -> None:
    python = root.python.name.removeprefix("python")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:"]
    pip += [f"--target={root.wheels}", f"--python-version={python}", *(f"--platform={tag}" for tag in _PLATFORMS)]
    try:
        tools.run(*pip, f"--constraint={_CONSTRAINTS}", name)
    except RuntimeError:
        print(f"The pinned {name} is not offered for Python {python} on Arm; taking the newest", file=sys.stderr)
        tools.run(*pip, name)


@functools.cache
def arm_root() -> Root:
    """A change to the wheels' pins makes a new one."""
    pins = re.findall(rf"^(?:{'|'.join(_WHEELS)})==.*", _CONSTRAINTS.read_text(), re.MULTILINE)
    folder = CACHE / f"pi-root-{digest(_DEBIAN_PACKAGES, pins)}"
    if not folder.exists():
        print(f"Downloading an Arm Python and its wheels into {folder}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:  # so that a broken download leaves nothing behind
            staged = Root(Path(scratch, "root"))
            staged.folder.mkdir()
            _unpack_system(staged, Path(scratch, "apt"))
            for name in _WHEELS:
                _unpack_wheel(staged, name)
            staged.folder.rename(folder)
    return Root(folder)
