"""Build shared libraries with the clang inside the ziglang wheel, which cross-compiles to every platform."""

import hashlib
import importlib.util
import os
import subprocess
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from edgekit.device_profiles.targets import Level, levels_of
from edgekit.errors import EdgekitError

_FLAGS = (
    "-std=c99",
    "-g0",
    "-fno-math-errno",
    "-fno-sanitize=undefined",
    "-fomit-frame-pointer",
    "-fbracket-depth=4096",
)
_HOSTED = ("-fPIC", "-fvisibility=hidden")
BARE_METAL = Path(__file__).with_name("bare_metal")
_FREESTANDING = (
    "-ffunction-sections",
    "-fdata-sections",
    "-fbuiltin",
    "-fno-unwind-tables",
    "-isystem",
    str(BARE_METAL),
)
_AT_ONCE = 2  # compilers for one library; each may take a gigabyte
_SUFFIXES = {"linux": ".so", "darwin": ".dylib", "win32": ".dll"}


def _digest(*parts: str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode())
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")


class Compiler:
    """Compiles into `folder`, each distinct file once. Safe to call from several threads."""

    def __init__(self, folder: Path) -> None:
        spec = importlib.util.find_spec("ziglang")
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError("No module named 'ziglang'", name="ziglang")
        self._zig = str(Path(spec.origin).with_name("zig"))
        self._folder = folder.resolve()
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def library(self, files: Mapping[str, str], level: Level, optimize: str = "-O3") -> Path:
        """The name holds a digest, because a process that has loaded one path never reads it again."""
        objects = self._objects([name for name in sorted(files) if name.endswith(".c")], files, level, optimize)
        suffix = _SUFFIXES[level.platform.partition("-")[0]]
        name = f"{level.platform}-{level.name}-{_digest(*(path.name for path in objects))}{suffix}"
        with self._locks[name]:
            if not (self._folder / name).exists():
                self._run(["-shared", "-s", "-O2", *(path.name for path in objects), "-lm", "-o", name], level)
        return self._folder / name

    def image(self, files: Mapping[str, str], level: Level, entry: str, optimize: str = "-O2") -> Path:
        """A bare-metal ELF file with what `entry` needs, and nothing else."""
        files = {**files, "bare_metal.c": (BARE_METAL / "support.c").read_text("utf-8")}
        sources = [name for name in sorted(files) if name.endswith(".c") and name != "library.c"]
        objects = [path.name for path in self._objects(sources, files, level, optimize)]
        name = f"{entry}-{_digest(*objects)}.elf"
        layout = ["-Wl,--gc-sections", f"-Wl,-e,{entry}", f"-Wl,-T,{BARE_METAL / 'image.ld'}"]
        with self._locks[name]:
            self._run(["-O2", "-s", *layout, *objects, "-o", name], level)
        return self._folder / name

    def _objects(self, names: Sequence[str], files: Mapping[str, str], level: Level, optimize: str) -> list[Path]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(lambda name: self._object(name, files, level, optimize), names))

    def _object(self, name: str, files: Mapping[str, str], level: Level, optimize: str) -> Path:
        text = files[name]
        if ") {" not in text:  # a file of tables is the same at every level
            level = levels_of(level.platform)[-1]
        included = [files[header] for header in sorted(files) if f'#include "{header}"' in text]
        key = _digest(text, *included, level.triple, level.cpu, optimize)
        target = self._folder / f"{key}.o"
        with self._locks[key]:
            if not target.exists():
                write_files(self._folder / key, {n: t for n, t in files.items() if n == name or n.endswith(".h")})
                setting = _FREESTANDING if level.microcontroller else _HOSTED
                self._run(["-c", optimize, *_FLAGS, *setting, f"{key}/{name}", "-o", target.name], level)
        return target

    def _run(self, arguments: Sequence[str], level: Level) -> None:
        # Zig's own cache would keep a copy of every model in the user's home folder.
        environment = os.environ | {"ZIG_LOCAL_CACHE_DIR": str(self._folder / "cache")}
        command = [self._zig, "cc", "-target", level.triple, f"-mcpu={level.cpu}", *arguments]
        done = subprocess.run(command, cwd=self._folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise EdgekitError(f"the C compiler failed for {level.platform}:\n{done.stderr.strip()[:2000]}")
