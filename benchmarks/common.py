"""What every benchmark reports, and where slow builds are kept."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CACHE = Path(__file__).parents[1] / "build" / "benchmarks"


@dataclass(frozen=True)
class Row:
    """Times are in microseconds. `needs` is the least ratio of the peer's time to edgekit's."""

    work: str
    ours: float
    variant: str
    theirs: float
    peer: str
    needs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def against(work: str, variant: str, ours: float, peers: dict[str, float], needs: float) -> Row:
    peer = min(peers, key=peers.__getitem__)
    return Row(work, ours, variant, peers[peer], peer, needs)


def cached(name: str, make: Callable[[], Any]) -> Any:
    """Trained models only. Whatever edgekit builds is built anew."""
    path = CACHE / f"{name}.pickle"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())
