"""Time functions on a machine that is never quite quiet. Every result is in microseconds."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
Function = Callable[[Any], object]
Workload = tuple[Function, Sequence[Any]]  # a function and the inputs to call it on


def interleaved(
    workloads: Sequence[Workload],
    rounds: int = 7,
    summary: Callable[[list[float]], float] = statistics.median,
    turn_seconds: float = 0.01,
) -> list[float]:
    """The typical time of a call of each workload. They take turns, so noise falls on all alike,
    and move on through their inputs, so no branch predictor learns them."""
    streams = [itertools.cycle(inputs) for _, inputs in workloads]
    counts = [1] * len(workloads)
    times: list[list[float]] = [[] for _ in workloads]
    for _ in range(rounds + 2):  # the first two warm up and size the turns
        for i, (function, _) in enumerate(workloads):
            turn = list(itertools.islice(streams[i], counts[i]))
            start = time.perf_counter()
            for x in turn:
                function(x)
            seconds = (time.perf_counter() - start) / len(turn)
            times[i].append(seconds)
            counts[i] = max(1, int(turn_seconds / max(seconds, 1e-7)))
    return [1e6 * summary(turns[2:]) for turns in times]


def _nanoseconds(function: Function, inputs: Iterable[Any]) -> list[int]:
    clock = time.perf_counter_ns
    times = []
    for x in inputs:
        start = clock()
        function(x)
        times.append(clock() - start)
    return times


def single_calls(workloads: Sequence[Workload], seconds: float, rounds: int) -> list[np.ndarray]:
    """The time of every call in about `seconds` of each workload, after a warm-up and less the clock's cost."""
    counts = [max(1, int(1e6 * seconds / rounds / typical)) for typical in interleaved(workloads, rounds=1)]
    streams = [itertools.cycle(inputs) for _, inputs in workloads]
    times: list[list[int]] = [[] for _ in workloads]
    for _ in range(rounds):
        for i, (function, _) in enumerate(workloads):
            times[i] += _nanoseconds(function, itertools.islice(streams[i], counts[i]))
    overhead = statistics.median(_nanoseconds(id, range(2000)))
    return [np.maximum(np.array(calls) - overhead, 1) / 1000 for calls in times]


def best_of(count: int, function: Function, x: object) -> float:
    return min(_nanoseconds(function, itertools.repeat(x, count))) / 1000


def laps(function: Callable[[T, Callable[..., None]], object], x: T) -> np.ndarray:
    """The parts of one call of `function(x, lap)`, which calls `lap` between them."""
    clock = time.perf_counter_ns
    stamps = [clock()]
    function(x, lambda *_: stamps.append(clock()))
    stamps.append(clock())
    return np.diff(stamps) / 1000


def within(seconds: float, items: Iterable[T], at_least: int = 1) -> Iterator[T]:
    """The items, until the loop over them has taken `seconds`."""
    deadline = time.perf_counter() + seconds
    for done, item in enumerate(items, 1):
        yield item
        if done >= at_least and time.perf_counter() > deadline:
            return
