"""Time several functions against each other on a machine that is never quite quiet."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any


def interleaved(
    contenders: Sequence[tuple[Callable[[Any], Any], Sequence[Any]]],
    rounds: int = 7,
    summary: Callable[[list[float]], float] = statistics.median,
    turn_seconds: float = 0.01,
) -> list[float]:
    """Median microseconds per call of each (function, inputs). They take turns, so noise falls on all alike,
    and move on through their inputs, so no branch predictor learns them."""
    streams = [itertools.cycle(inputs) for _, inputs in contenders]
    counts = [1] * len(contenders)
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds + 2):  # the first two warm up and size the turns
        for i, (function, _) in enumerate(contenders):
            turn = list(itertools.islice(streams[i], counts[i]))
            start = time.perf_counter()
            for x in turn:
                function(x)
            seconds = (time.perf_counter() - start) / len(turn)
            times[i].append(seconds)
            counts[i] = max(1, int(turn_seconds / max(seconds, 1e-7)))
    return [1e6 * summary(own[2:]) for own in times]
