"""Measure a bundle on this machine."""

import ctypes
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit import load
from edgekit.edge_runtime import cold_start, machine, timing
from edgekit.edge_runtime.model import Model
from edgekit.errors import InputError
from edgekit.formats.bundle import BUNDLE, SAMPLES_FILE, Manifest
from edgekit.formats.folder import Folder
from edgekit.inputs.schema import Schema, split

_BATCH_SIZES = (1, 16, 256, 1024)
_ROUNDS = 10
_MOST_VALUES = 10_000_000
_SLOW_CALL_US = 5000  # beside which noise is small, so that one call is enough


def sample_rows(bundle: Folder[Manifest], data: Path | None = None) -> np.ndarray:
    """Varied flat samples: from `data`, or the bundle's synthetic ones, or noise where those would be too large."""
    schema = bundle.record.schema
    if data:
        from edgekit.inputs.samples import read_batches

        batches: list[np.ndarray] = []
        for batch in read_batches(data, schema):
            batches.append(batch.x)
            if sum(x.size for x in batches) > _MOST_VALUES:
                break
        rows = np.concatenate(batches) if batches else np.empty((0, schema.size))
        return np.random.default_rng(0).permutation(rows)[:2000].astype(np.float32)
    if SAMPLES_FILE in bundle.checksums:
        return np.load(bundle.file(SAMPLES_FILE))
    return np.random.default_rng(0).random((8, schema.size), np.float32) * (255 if schema.image else 1)


def as_inputs(rows: np.ndarray, schema: Schema) -> Any:
    parts = split(rows, schema.shapes)
    return parts if len(parts) > 1 else parts[0]


def latencies(models: Sequence[tuple[Model, np.ndarray]], seconds: float) -> list[np.ndarray]:
    """Microseconds of single calls of each model on its rows."""
    workloads = [(model, [as_inputs(row, model.schema) for row in rows]) for model, rows in models]
    return timing.single_calls(workloads, seconds, _ROUNDS)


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
    runner = model.runner
    context = runner.context()
    operations = runner.program.operations
    rows = np.ascontiguousarray(rows[: max(1, 100_000 // rows.shape[1])], np.float32)
    x, y = (ctypes.c_void_p(array.ctypes.data) for array in (rows, context.y))

    def prefix(count: int) -> None:
        runner.library.ek_prefix(context.pointer, count, x, len(rows), y)

    prefixes = [(prefix, [count]) for count in range(len(operations) + 1)]
    totals = np.array(timing.interleaved(prefixes, summary=min, turn_seconds=0.001)) / len(rows)
    added = np.diff(np.maximum.accumulate(totals)).tolist()
    return [
        {"name": op.name, "stage": op.stage, "us": us, "bytes": op.bytes}
        for op, us in zip(operations, added, strict=True)
    ]


def early_exit_times(model: Model, rows: np.ndarray, seconds: float = 10) -> dict[str, float]:
    """Of a vote's `predict`, beside the full vote. Each sample counts with the least of up to five calls."""
    calls: list[timing.Function] = [model.predict, model]
    times = []
    for row in timing.within(seconds, rows):
        x = as_inputs(row, model.schema)
        best = [timing.best_of(1, call, x) for call in calls]
        if best[1] < _SLOW_CALL_US:
            best = [min(first, timing.best_of(4, call, x)) for first, call in zip(best, calls, strict=True)]
        times.append(best)
    early, full = np.array(times).T
    worst = max(early.max(), full.mean())  # even if these samples all stop early, another may not
    return {"mean_us": float(early.mean()), "full_us": float(full.mean()), "worst_us": float(worst)}


def _litert_stages(model: Model, rows: np.ndarray) -> dict[str, float]:
    context = model.runner.context()
    runs = [
        timing.laps(lambda x, lap: context.stepwise(x, 0, lap), row.tobytes())
        for row in timing.within(0.3, itertools.cycle(rows), at_least=3)
    ]
    spans = np.median(runs, axis=0).tolist()
    return {"preprocessing": sum(spans[:-1:2]), "network": sum(spans[1::2]), "head and output": spans[-1]}


def _throughput(path: Path, engine: str, rows: np.ndarray, p50_us: float) -> list[dict[str, Any]]:
    """Batches that would take over a quarter of a second are left out."""
    sizes = [n for n in _BATCH_SIZES if n == 1 or (n * p50_us < 250_000 and n * rows.shape[1] < _MOST_VALUES)]
    models = {threads: load(path, engine, threads) for threads in sorted({1, min(2, machine.cores()), machine.cores()})}
    pairs = list(itertools.product(models, sizes))
    batches = {n: [as_inputs(np.resize(rows, (n, rows.shape[1])), models[1].schema)] for n in sizes}
    times = timing.interleaved([(models[threads], batches[n]) for threads, n in pairs], rounds=3)
    return [{"threads": t, "batch": n, "samples_per_s": 1e6 * n / us} for (t, n), us in zip(pairs, times, strict=True)]


def _native_stages(layers: list[dict[str, Any]]) -> dict[str, float]:
    stages: dict[str, float] = defaultdict(float)
    for layer in layers:
        stages[layer["stage"]] += layer["us"]
    return dict(stages)


@dataclass(frozen=True)
class _Case:
    """One engine of one bundle."""

    path: Path
    engine: str
    default: bool
    size_bytes: int
    model: Model
    rows: np.ndarray


def _cases(path: Path, data: Path | None) -> list[_Case]:
    bundle = BUNDLE.open(path)
    default = load(path)
    rows = sample_rows(bundle, data)
    _, refused = default.runner.run(rows)
    if refused.all():
        raise InputError(f"{path} has no answer for any of the samples; pass others with --data")
    size = sum((path / name).stat().st_size for name in bundle.checksums if (path / name).exists())
    engines = sorted(bundle.record.program.engines, key=lambda engine: engine != default.engine)
    return [_Case(path, e, e == default.engine, size, load(path, e), rows[~refused]) for e in engines]


def _result(case: _Case, microseconds: np.ndarray, inputs: str) -> dict[str, Any]:
    model, rows = case.model, case.rows
    latency = distribution(microseconds)
    layers = layer_times(model, rows) if case.engine == "native" else []
    result = {
        "bundle": case.path.resolve().name,
        "path": str(case.path),
        "engine": case.engine,
        "default": case.default,
        "size_bytes": case.size_bytes,
        "level": model.runner.level,
        "inputs": inputs,
        **latency,
        **cold_start.measure(case.path, case.engine, rows[0]),
        "throughput": _throughput(case.path, case.engine, rows, latency["p50_us"]),
        "layers": layers,
        "stages": _native_stages(layers) or _litert_stages(model, rows),
    }
    if model.runner.program.stops_early:
        result["early_exit"] = early_exit_times(model, rows)
    return result | {"machine": machine.state()}


def profile(paths: Sequence[Path], data: Path | None = None, seconds: float = 1.0) -> list[dict[str, Any]]:
    """One result for each engine of each bundle, with the engine that `load` takes first."""
    cases = [case for path in paths for case in _cases(path, data)]
    measured = latencies([(case.model, case.rows) for case in cases], seconds)
    inputs = "given" if data else "synthetic"
    return [_result(case, microseconds, inputs) for case, microseconds in zip(cases, measured, strict=True)]
