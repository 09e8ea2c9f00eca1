"""Hold a profile to a budget or to an earlier profile."""

import json
from collections.abc import Callable
from pathlib import Path

from edgekit.errors import EdgekitError, listing
from edgekit.report.speed import Results
from edgekit.report.text import duration, run_name, size

_BUDGETS: dict[str, tuple[str, Callable[[float | None], str]]] = {  # by the key of a result
    "p50_us": ("p50", duration),
    "p99_us": ("p99", duration),
    "peak_memory_bytes": ("peak memory", size),
    "size_bytes": ("size", size),
}


def read_baseline(path: Path) -> dict[tuple[str, str], float]:
    try:
        return {(old["bundle"], old["engine"]): float(old["p50_us"]) for old in json.loads(path.read_bytes())}
    except (ValueError, KeyError, TypeError):
        raise EdgekitError(f"{path} is not the output of `edgekit profile --json`") from None


def slower_than(results: Results, baseline: dict[tuple[str, str], float], tolerance: float) -> list[str]:
    """Bundles are paired by name; one bundle against one is paired whatever they are called."""
    earlier = {name for name, _ in baseline}
    now = {result["bundle"] for result in results}
    lone = next(iter(earlier)) if len(earlier) == len(now) == 1 else None
    faults = []
    for result in results:
        old = baseline.get((lone or result["bundle"], result["engine"]))
        if old is None and result["default"]:
            faults.append(f"{run_name(result)} is not in the baseline, which has {listing(baseline)}")
        elif old is not None and result["p50_us"] > old * (1 + tolerance):
            faults.append(f"{run_name(result)}: p50 is {duration(result['p50_us'])}, up from {duration(old)}")
    return faults


def over_budget(results: Results, budgets: dict[str, float | None]) -> list[str]:
    """Only the engine that `load` takes counts."""
    faults = []
    for result in (result for result in results if result["default"]):
        for key, limit in budgets.items():
            name, show = _BUDGETS[key]
            if limit is not None and (result[key] is None or result[key] > limit):
                faults.append(f"{run_name(result)}: {name} is {show(result[key]) or 'unknown'}, over {show(limit)}")
    return faults
