"""The page that reports a conversion."""

from collections.abc import Sequence
from typing import Any

from edgekit.formats.bundle import Device, Manifest
from edgekit.report import pages, speed, text
from edgekit.report.charts import Axis, Chart, Series, chart
from edgekit.report.tables import Rows


def _gains(manifest: Manifest) -> str:
    """Against the fastest float32 .tflite, which is what one gets without edgekit."""
    chosen = manifest.chosen
    stock = [c for c in manifest.candidates if (c.engine, c.precision) == ("litert", "float32") and c.latency_us]
    base = min(stock, key=lambda c: c.latency_us or 0, default=None)
    if base is None or base is chosen:
        return ""
    if not (base.latency_us and base.size_bytes and chosen.latency_us and chosen.size_bytes):
        return ""
    speed_up = base.latency_us / chosen.latency_us
    shrink = base.size_bytes / chosen.size_bytes
    faster = f"{speed_up:.1f}x faster" if speed_up >= 1 else f"{1 / speed_up:.1f}x slower"
    smaller = f"{shrink:.1f}x smaller" if shrink >= 1 else f"{1 / shrink:.1f}x larger"
    return f"That is {faster} ({manifest.timing}) and {smaller} than {base.name}."


def _scatter(manifest: Manifest) -> list[Chart]:
    measured = [c for c in manifest.candidates if c.size_bytes and c.latency_us]
    if not measured:
        return []
    series = []
    for outcome in ("chosen", "passed", "rejected"):  # an empty series too, so that each keeps its colour
        group = [c for c in measured if text.outcome(c).startswith(outcome)]
        sizes = [c.size_bytes or 0 for c in group]
        latencies = [c.latency_us or 0 for c in group]
        labels = [f"{c.name}: {text.outcome(c)}" for c in group]
        series.append(Series(outcome if group else "", sizes, latencies, labels))
    x = Axis("Size", log=True, format=text.size)
    y = Axis(f"Latency ({manifest.timing})", log=True, format=text.duration)
    return [chart("Size against latency", x, y, series)]


def _fit_estimate(manifest: Manifest, device: Device) -> str:
    """From this bundle's own sizes. Converting for a board lays the model out anew, usually smaller."""
    program = manifest.program
    ram = device.ram_bytes or 0
    if device.flash_bytes is None:
        return "fits" if (manifest.chosen.size_bytes or 0) + program.context_bytes < ram / 2 else "too large"
    if not program.native:
        return f"unknown: try --device {device.name}"
    lacking = []
    if sum(operation.bytes for operation in program.operations) > device.flash_bytes:
        lacking.append("flash")
    if program.context_bytes > ram:
        lacking.append("RAM")
    return f"needs more {' and '.join(lacking)}" if lacking else "fits"


def _fit_table(manifest: Manifest, devices: Sequence[Device]) -> Rows:
    rows = [
        (device.name, text.size(device.flash_bytes), text.size(device.ram_bytes), _fit_estimate(manifest, device))
        for device in devices
        if device.ram_bytes
    ]
    return [("Device", "Flash", "RAM", "Estimate"), *rows]


def page(
    name: str, manifest: Manifest, latency: dict[str, Any], layers: list[dict[str, Any]], devices: Sequence[Device]
) -> str:
    """`latency` and `layers` were measured on the machine that converted, whatever the device."""
    curve = speed.distribution_chart("Latency, measured on the converting machine", {manifest.chosen.name: latency})
    return pages.render(
        "conversion",
        name=name,
        manifest=manifest,
        gains=_gains(manifest),
        charts=[*_scatter(manifest), curve],
        layers=speed.layer_table(layers) if layers else [],
        fit=_fit_table(manifest, devices),
    )
