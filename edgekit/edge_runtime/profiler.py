"""Measure a bundle on this machine."""

import ctypes
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit import load
from edgekit.edge_runtime import machine
from edgekit.edge_runtime.model import Model
from edgekit.edge_runtime.timing import interleaved
from edgekit.errors import EdgekitError, InputError
from edgekit.formats.bundle import BUNDLE, SAMPLES_FILE, Manifest
from edgekit.formats.folder import Folder
from edgekit.inputs.schema import Schema, split

_BATCH_SIZES = (1, 16, 256, 1024)
_ROUNDS = 10
_MOST_VALUES = 10_000_000
_COLD_START = """
import sys, time
start = time.perf_counter()
import edgekit, numpy
model = edgekit.load(sys.argv[1], sys.argv[2])
model.runner.run(numpy.frombuffer(sys.stdin.buffer.read(), numpy.float32)[None])
seconds = time.perf_counter() - start
import json, edgekit.edge_runtime.machine
print(json.dumps([seconds, edgekit.edge_runtime.machine.peak_memory()]))
"""


def sample_rows(bundle: Folder[Manifest], data: Path | None = None) -> np.ndarray:
    """Varied flat samples: from `data`, or the bundle's synthetic ones, or noise where those would be too large."""
    schema = bundle.record.schema
    if data:
        from edgekit.inputs.samples import read_batches

        found: list[np.ndarray] = []
        for batch in read_batches(data, schema):
            found.append(batch.x)
            if sum(x.size for x in found) > _MOST_VALUES:
                break
        rows = np.concatenate(found) if found else np.empty((0, schema.size))
        return np.random.default_rng(0).permutation(rows)[:2000].astype(np.float32)
    if SAMPLES_FILE in bundle.checksums:
        return np.load(bundle.file(SAMPLES_FILE))
    return np.random.default_rng(0).random((8, schema.size), np.float32) * (255 if schema.image else 1)


def as_inputs(rows: np.ndarray, schema: Schema) -> Any:
    parts = split(rows, schema.shapes)
    return parts if len(parts) > 1 else parts[0]


def _timed_calls(function: Callable[[Any], Any], inputs: Any, count: int) -> list[int]:
    clock, stamps = time.perf_counter_ns, []
    for x in itertools.islice(inputs, count):
        start = clock()
        function(x)
        stamps.append(clock() - start)
    return stamps


def latencies(models: Sequence[tuple[Model, np.ndarray]], seconds: float) -> list[np.ndarray]:
    """Microseconds of single calls, after a warm-up and less the timer's own time. The models take turns."""
    inputs = [[as_inputs(row, model.schema) for row in rows] for model, rows in models]
    typical = interleaved([(model, own) for (model, _), own in zip(models, inputs, strict=True)], rounds=1)
    stamps: list[list[int]] = [[] for _ in models]
    streams = list(map(itertools.cycle, inputs))
    for _ in range(_ROUNDS):
        for (model, _), stream, own, microseconds in zip(models, streams, stamps, typical, strict=True):
            own += _timed_calls(model, stream, max(1, int(1e6 * seconds / _ROUNDS / microseconds)))
    overhead = statistics.median(_timed_calls(id, itertools.repeat(None), 2000))
    return [np.maximum(np.array(own) - overhead, 1) / 1000 for own in stamps]


def distribution(microseconds: np.ndarray) -> dict[str, Any]:
    shares = np.r_[0.1, 1:100, 99.5]
    medians = [np.median(part) for part in np.array_split(microseconds, _ROUNDS)]
    return {
        **{f"p{share}_us": float(np.percentile(microseconds, share)) for share in (50, 90, 99)},
        "calls": len(microseconds),
        "noise": float(np.ptp(np.percentile(medians, [25, 75])) / np.median(medians)),  # between rounds
        "percentiles": np.column_stack([shares, np.percentile(microseconds, shares)]).round(3).tolist(),
    }


def layer_times(model: Model, rows: np.ndarray) -> list[dict[str, Any]]:
    """Each operation of the native engine, as the time that it adds to those before it, with C calling C."""
    runner, context = model.runner, model.runner.context()
    operations, rows = (
        runner.program.operations,
        np.ascontiguousarray(rows[: max(1, 100_000 // rows.shape[1])], np.float32),
    )
    x, y = (ctypes.c_void_p(array.ctypes.data) for array in (rows, context.y))

    def prefix(count: int) -> None:
        runner.library.ek_prefix(context.pointer, count, x, len(rows), y)

    prefixes = [(prefix, [count]) for count in range(len(operations) + 1)]
    totals = np.array(interleaved(prefixes, summary=min, turn_seconds=0.001)) / len(rows)
    added = np.diff(np.maximum.accumulate(totals)).tolist()
    return [
        {"name": op.name, "stage": op.stage, "us": us, "bytes": op.bytes}
        for op, us in zip(operations, added, strict=True)
    ]


def early_exit_times(model: Model, rows: np.ndarray, seconds: float = 10) -> dict[str, float]:
    """Of a vote's `predict`, beside the full vote. Each sample counts with the least of up to five calls."""
    times, deadline = [], time.perf_counter() + seconds
    for x in (as_inputs(row, model.schema) for row in rows):
        first = [_timed_calls(call, [x], 1)[0] for call in (model.predict, model)]
        repeats = 4 * (first[1] < 5e6)
        again = (_timed_calls(call, itertools.repeat(x), repeats) for call in (model.predict, model))
        times.append([min([own, *more]) / 1000 for own, more in zip(first, again, strict=True)])
        if time.perf_counter() > deadline:
            break
    early, full = np.array(times).T
    worst = max(early.max(), full.mean())  # even if these samples all stop early, another may not
    return {"mean_us": float(early.mean()), "full_us": float(full.mean()), "worst_us": float(worst)}


def _litert_stages(model: Model, rows: np.ndarray) -> dict[str, float]:
    context, clock = model.runner.context(), time.perf_counter_ns
    runs, deadline = [], time.perf_counter() + 0.3
    for row in itertools.cycle(rows):
        stamps = [clock()]
        context.stepwise(row.tobytes(), 0, lambda *_, stamps=stamps: stamps.append(clock()))
        runs.append(np.diff([*stamps, clock()]) / 1000)
        if len(runs) >= 3 and time.perf_counter() > deadline:
            break
    spans = np.median(runs, axis=0).tolist()
    return {"preprocessing": sum(spans[:-1:2]), "network": sum(spans[1::2]), "head and output": spans[-1]}


def _throughput(path: Path, engine: str, rows: np.ndarray, p50_us: float) -> list[dict[str, Any]]:
    """Batches that would take over a quarter of a second are left out."""
    sizes = [n for n in _BATCH_SIZES if n == 1 or (n * p50_us < 250_000 and n * rows.shape[1] < _MOST_VALUES)]
    cases = list(itertools.product(sorted({1, min(2, machine.cores()), machine.cores()}), sizes))
    models = {threads: load(path, engine, threads) for threads, _ in cases}
    batches = {n: [as_inputs(np.resize(rows, (n, rows.shape[1])), models[1].schema)] for n in sizes}
    times = interleaved([(models[threads], batches[n]) for threads, n in cases], rounds=3)
    return [{"threads": t, "batch": n, "samples_per_s": 1e6 * n / us} for (t, n), us in zip(cases, times, strict=True)]


def _cold_start(path: Path, engine: str, row: np.ndarray) -> dict[str, Any]:
    """From before `import edgekit` to the first answer, in a new process: the best of three."""
    runs = []
    for _ in range(3):
        done = subprocess.run(
            [sys.executable, "-P", "-c", _COLD_START, path, engine], input=row.tobytes(), capture_output=True
        )
        if done.returncode:
            raise EdgekitError(f"{path} does not start in a new process: {done.stderr.decode(errors='replace')[-300:]}")
        runs.append(json.loads(done.stdout))
    seconds, memory = min(runs)
    return {"cold_start_ms": 1000 * seconds, "peak_memory_bytes": memory}


def stage_times(layers: list[dict[str, Any]]) -> dict[str, float]:
    stages: dict[str, float] = Counter()  # type: ignore[assignment]
    for layer in layers:
        stages[layer["stage"]] += layer["us"]
    return dict(stages)


def profile(paths: Sequence[Path], data: Path | None = None, seconds: float = 1.0) -> list[dict[str, Any]]:
    """One result for each engine of each bundle, with the engine that `load` takes first."""
    cases: list[tuple[dict[str, Any], Path, Model, np.ndarray]] = []
    for path in paths:
        bundle, default = BUNDLE.open(path), load(path)
        rows = sample_rows(bundle, data)
        rows = rows[~default.runner.run(rows)[1]]
        if not len(rows):
            raise InputError(f"{path} has no answer for any of the samples; pass others with --data")
        size = sum((path / name).stat().st_size for name in bundle.checksums if (path / name).exists())
        for engine in sorted(bundle.record.program.engines, key=lambda own: own != default.engine):
            head = {
                "bundle": path.resolve().name,
                "path": str(path),
                "engine": engine,
                "default": engine == default.engine,
            }
            cases.append((head | {"size_bytes": size}, path, load(path, engine), rows))
    results = []
    measured = latencies([(model, rows) for _, _, model, rows in cases], seconds)
    for (result, path, model, rows), microseconds in zip(cases, measured, strict=True):
        engine, layers = result["engine"], layer_times(model, rows) if model.engine == "native" else []
        result |= {"level": model.runner.level, "inputs": "given" if data else "synthetic"} | distribution(microseconds)
        result |= _cold_start(path, engine, rows[0]) | {"throughput": _throughput(path, engine, rows, result["p50_us"])}
        result |= {"layers": layers, "stages": stage_times(layers) or _litert_stages(model, rows)}
        result |= {"early_exit": early_exit_times(model, rows)} if model.runner.program.voters else {}
        results.append(result | {"machine": machine.state()})
    return results
