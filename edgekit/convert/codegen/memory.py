"""Place buffers in one arena so that those in use at the same time do not overlap."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

_ATTEMPTS = 300


@dataclass(eq=False)
class Buffer:
    name: str
    size: int
    first: int  # the operations between which it is in use
    last: int


def live_peak(buffers: Sequence[Buffer]) -> int:
    """No plan can be smaller."""
    return max(sum(b.size for b in buffers if b.first <= new.first <= b.last) for new in buffers)


def _place(order: Sequence[Buffer], ceiling: int, from_top: set[Buffer]) -> dict[Buffer, int]:
    """Each goes into the lowest gap that is free for its lifetime, or the highest under the ceiling."""
    offsets: dict[Buffer, int] = {}
    for buffer in order:
        taken = sorted(
            (at, at + b.size) for b, at in offsets.items() if b.first <= buffer.last and buffer.first <= b.last
        )
        gaps, end = [], 0
        for start, stop in [*taken, (ceiling, ceiling)]:
            if start - end >= buffer.size:
                gaps.append((end, start))
            end = max(end, stop)
        top = max((stop for _, stop in taken), default=0)
        offsets[buffer] = top if not gaps else gaps[-1][1] - buffer.size if buffer in from_top else gaps[0][0]
    return offsets


def extent(offsets: dict[Buffer, int]) -> int:
    return max(at + buffer.size for buffer, at in offsets.items())


def plan(buffers: Sequence[Buffer]) -> dict[Buffer, int]:
    """Largest first is usually best. A chain of layers does better from both ends in turn, and for anything
    else a few seeded variations are tried."""
    peak, by_size, generator = live_peak(buffers), sorted(buffers, key=lambda b: -b.size), random.Random(0)
    lasting = sorted((b for b in buffers if b.last > b.first), key=lambda b: b.first)
    chain = [*lasting, *(b for b in by_size if b.last == b.first)]
    best = min(_place(by_size, peak, set()), _place(chain, peak, set(lasting[1::2])), key=extent)
    for _ in range(min(_ATTEMPTS, 3_000_000 // len(buffers) ** 2)):
        if extent(best) == peak:
            break
        order = sorted(buffers, key=lambda b: -b.size * generator.uniform(0.3, 1))
        best = min(best, _place(order, peak, {b for b in buffers if generator.random() < 0.5}), key=extent)
    return best
