"""What every benchmark reports, and where slow builds are kept."""

import hashlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from edgekit.convert.passes.dead_channels import drop_dead_channels
from edgekit.convert.passes.fuse import fuse_networks
from edgekit.convert.workspace import host_levels
from edgekit.device_profiles.targets import Level
from edgekit.edge_runtime import machine
from edgekit.importers import lowering
from edgekit.ir.pipeline import Pipeline
from edgekit.report.text import duration

PROJECT = Path(__file__).parents[1]
CACHE = PROJECT / "build" / "benchmarks"
OURS, HELD = "edgekit", "edgekit with AVX2"
_PEAK = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


class TableRow(Protocol):
    """What a suite yields."""

    @property
    def missed(self) -> bool: ...

    def cells(self) -> dict[str, str]: ...


@dataclass(frozen=True)
class PlainRow:
    """A row whose cells are ready, by their headings."""

    texts: dict[str, str]
    missed: bool = False

    def cells(self) -> dict[str, str]:
        return self.texts


def marked(target: str, missed: bool) -> str:
    return f"{target}, **missed**" if missed else target


@dataclass(frozen=True)
class Row:
    """Times are in microseconds. `needs` is the least ratio of the peer's time to edgekit's."""

    work: str
    ours: float
    variant: str
    theirs: float
    peer: str
    needs: float
    avx2: float | None = None  # edgekit's time when it is held to AVX2, on a CPU that has more

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def missed(self) -> bool:
        return self.ratio < self.needs

    def cells(self) -> dict[str, str]:
        return {
            f"On {machine.cpu_name()}, {host_levels()[0].name}": self.work,
            "edgekit": ", ".join(filter(None, [duration(self.ours), self.variant])),
            "Against": f"{duration(self.theirs)}, {self.peer}",
            "Ratio": f"{self.ratio:.1f}x",
            **({"Held to AVX2": f"{self.theirs / self.avx2:.1f}x"} if self.avx2 else {}),
            "Target": marked(f"{self.needs:g}x", self.missed),
        }


def against(work: str, variant: str, times: dict[str, float], needs: float) -> Row:
    peer = min((name for name in times if name not in (OURS, HELD)), key=times.__getitem__)
    return Row(work, times[OURS], variant, times[peer], peer, needs, times.get(HELD))


def our_levels() -> dict[str, Level]:
    best, *others = host_levels()
    return {OURS: best, HELD: others[0]} if best.name == "avx512" else {OURS: best}


def digest(*parts: object) -> str:
    """A key for the cache. Files and arrays count by their content, and anything else by its `repr`."""
    total = hashlib.sha256()
    for part in parts:
        match part:
            case bytes():
                content = part
            case Path():
                content = part.read_bytes()
            case np.ndarray():
                content = f"{part.dtype}{part.shape}".encode() + part.tobytes()
            case _:
                content = repr(part).encode()
        total.update(hashlib.sha256(content).digest())
    return total.hexdigest()[:16]


def _cache_file(name: str) -> Path:
    return CACHE / f"{name}.pickle"


def is_cached(name: str) -> bool:
    return _cache_file(name).exists()


def cached(name: str, make: Callable[[], Any]) -> Any:
    """Trained models and peers only. Whatever edgekit builds is built anew."""
    path = _cache_file(name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def lowered(model: Any) -> Pipeline:
    return drop_dead_channels(fuse_networks(lowering.lower(lowering.chains([model]))[0]))


def left_out(work: str, peer: str, why: object) -> None:
    print(f"{work}: {peer} does not count: {why}", file=sys.stderr)


def printed(script: str, *arguments: object) -> float:
    """The last number that a new process prints."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""})
    return float(done.stdout.split()[-1])


def measure(script: str, *arguments: object) -> tuple[float, float]:
    """Microseconds and peak megabytes of a new process."""
    start = time.perf_counter()
    kilobytes = printed(script + _PEAK, *arguments)
    return 1e6 * (time.perf_counter() - start), kilobytes * 1024 / 1e6
