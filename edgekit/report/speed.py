"""Profiles as tables, charts and a page."""

from typing import Any

import numpy as np

from edgekit.report import pages
from edgekit.report.charts import Axis, Series, chart
from edgekit.report.words import Rows, duration, early_exit, run_name, size

Results = list[dict[str, Any]]
_NOISY = 0.1


def conditions(results: Results) -> list[str]:
    machine = results[-1]["machine"]
    temperature = machine["temperature_c"]
    facts = [machine["cpu"], f"{machine['cores']} cores", f"{results[0]['level']} code"]
    facts += [
        f"governor {machine['governor'] or 'unknown'}",
        *([] if temperature is None else [f"{temperature:.0f} C"]),
    ]
    lines = [f"Measured on {', '.join(facts)}, with {results[0]['inputs']} inputs, calling from Python."]
    lines += [f"{run_name(result)}: {early_exit(result['early_exit'])}" for result in results if "early_exit" in result]
    if machine["throttling"] is not None:
        lines.append(f"Throttling: {', '.join(machine['throttling']) or 'none'}.")
    if noisy := [run_name(result) for result in results if result["noise"] > _NOISY]:
        lines.append(f"The machine was busy: the rounds of {', '.join(noisy)} differ by more than {_NOISY:.0%}.")
    return lines


def layer_table(layers: Results) -> Rows:
    total = sum(layer["us"] for layer in layers) or 1
    rows = [
        (duration(own["us"]), f"{own['us'] / total:.0%}", size(own["bytes"] or None), own["name"]) for own in layers
    ]
    return [("Time", "Share", "Constants", "Layer"), *rows]


def tables(results: Results) -> list[tuple[str, Rows]]:
    summary: Rows = [("Bundle", "p50", "p90", "p99", "Cold start", "Peak memory", "On disk")]
    for r in results:
        times = map(duration, (r["p50_us"], r["p90_us"], r["p99_us"], 1000 * r["cold_start_ms"]))
        summary.append((run_name(r), *times, size(r["peak_memory_bytes"]), size(r["size_bytes"])))
    sizes = sorted({case["batch"] for r in results for case in r["throughput"]})
    rates: Rows = [("Bundle", "Threads", *(f"Batch of {n}" for n in sizes))]
    for r in results:
        for threads in sorted({case["threads"] for case in r["throughput"]}):
            own = {
                c["batch"]: f"{c['samples_per_s']:,.{int(c['samples_per_s'] < 100)}f}"
                for c in r["throughput"]
                if c["threads"] == threads
            }
            rates.append((run_name(r), str(threads), *(own.get(n, "") for n in sizes)))
    stages = list(dict.fromkeys(stage for r in results for stage in r["stages"]))
    by_stage = [(run_name(r), *(duration(r["stages"].get(stage)) for stage in stages)) for r in results]
    return [
        ("One sample at a time", summary),
        ("Samples per second", rates),
        ("Time per stage", [("Bundle", *map(str.capitalize, stages)), *by_stage]),
        *((f"Time per layer of {run_name(r)}", layer_table(r["layers"])) for r in results if r["layers"]),
    ]


def distribution_chart(title: str, runs: dict[str, dict[str, Any]]) -> dict[str, Any]:
    lines = [Series(name, *np.array(run["percentiles"]).T[::-1]) for name, run in runs.items()]
    return chart(title, Axis("Latency", log=True, words=duration), Axis("Calls at most this slow, %"), lines)


def page(results: Results) -> str:
    curve = distribution_chart("Latency distribution (measured)", {run_name(result): result for result in results})
    fastest = min(results, key=lambda result: result["p50_us"])
    return pages.render("profile", fastest=fastest, lines=conditions(results), tables=tables(results), charts=[curve])
