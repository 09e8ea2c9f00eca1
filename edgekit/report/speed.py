"""Profiles as tables, charts and a page."""

from typing import Any

import numpy as np

from edgekit.report import pages
from edgekit.report.charts import Axis, Chart, Series, chart
from edgekit.report.tables import Rows, Section
from edgekit.report.text import duration, early_exit, run_name, size

Results = list[dict[str, Any]]
_NOISY = 0.1  # the spread between rounds, as a share of their median


def conditions(results: Results) -> list[str]:
    machine = results[-1]["machine"]
    facts = [machine["cpu"], f"{machine['cores']} cores", f"{results[0]['level']} code"]
    facts.append(f"governor {machine['governor'] or 'unknown'}")
    if machine["temperature_c"] is not None:
        facts.append(f"{machine['temperature_c']:.0f} C")
    lines = [f"Measured on {', '.join(facts)}, with {results[0]['inputs']} inputs, calling from Python."]
    lines += [f"{run_name(result)}: {early_exit(result['early_exit'])}" for result in results if "early_exit" in result]
    if machine["throttling"] is not None:
        lines.append(f"Throttling: {', '.join(machine['throttling']) or 'none'}.")
    if noisy := [run_name(result) for result in results if result["noise"] > _NOISY]:
        lines.append(f"The machine was busy: the rounds of {', '.join(noisy)} differ by more than {_NOISY:.0%}.")
    return lines


def layer_table(layers: list[dict[str, Any]]) -> Rows:
    total = sum(layer["us"] for layer in layers) or 1
    rows: Rows = [("Time", "Share", "Constants", "Layer")]
    for layer in layers:
        rows.append((duration(layer["us"]), f"{layer['us'] / total:.0%}", size(layer["bytes"] or None), layer["name"]))
    return rows


def _latency_table(results: Results) -> Rows:
    rows: Rows = [("Bundle", "p50", "p90", "p99", "Cold start", "Peak memory", "On disk")]
    for r in results:
        times = map(duration, (r["p50_us"], r["p90_us"], r["p99_us"], 1000 * r["cold_start_ms"]))
        rows.append((run_name(r), *times, size(r["peak_memory_bytes"]), size(r["size_bytes"])))
    return rows


def _rate(per_second: float | None) -> str:
    return "" if per_second is None else f"{per_second:,.{1 if per_second < 100 else 0}f}"


def _throughput_table(results: Results) -> Rows:
    batches = sorted({case["batch"] for r in results for case in r["throughput"]})
    rows: Rows = [("Bundle", "Threads", *(f"Batch of {n}" for n in batches))]
    for r in results:
        rates = {(case["threads"], case["batch"]): case["samples_per_s"] for case in r["throughput"]}
        for threads in sorted({threads for threads, _ in rates}):
            rows.append((run_name(r), str(threads), *(_rate(rates.get((threads, n))) for n in batches)))
    return rows


def _stage_table(results: Results) -> Rows:
    stages = list(dict.fromkeys(stage for r in results for stage in r["stages"]))
    rows = [(run_name(r), *(duration(r["stages"].get(stage)) for stage in stages)) for r in results]
    return [("Bundle", *map(str.capitalize, stages)), *rows]


def sections(results: Results) -> list[Section]:
    return [
        ("One sample at a time", _latency_table(results)),
        ("Samples per second", _throughput_table(results)),
        ("Time per stage", _stage_table(results)),
        *((f"Time per layer of {run_name(r)}", layer_table(r["layers"])) for r in results if r["layers"]),
    ]


def distribution_chart(title: str, distributions: dict[str, dict[str, Any]]) -> Chart:
    lines = []
    for name, distribution in distributions.items():
        shares, microseconds = np.array(distribution["percentiles"]).T
        lines.append(Series(name, microseconds, shares))
    return chart(title, Axis("Latency", log=True, format=duration), Axis("Calls at most this slow, %"), lines)


def page(results: Results) -> str:
    curve = distribution_chart("Latency distribution (measured)", {run_name(result): result for result in results})
    fastest = min(results, key=lambda result: result["p50_us"])
    lines = conditions(results)
    return pages.render("profile", fastest=fastest, lines=lines, sections=sections(results), charts=[curve])
