"""The report of a conversion: what an engineer sends to their team."""

from collections.abc import Sequence
from typing import Any

from edgekit.formats.bundle import Device, Manifest
from edgekit.report import pages, speed, words
from edgekit.report.charts import Axis, Series, chart


def _gains(manifest: Manifest) -> str:
    """Against the fastest float32 .tflite, which is what one gets without edgekit."""
    chosen = manifest.chosen
    plain = [c for c in manifest.candidates if (c.engine, c.precision) == ("litert", "float32") and c.latency_us]
    base = min(plain, key=lambda c: c.latency_us or 0, default=None)
    if (
        base is None
        or base is chosen
        or not (base.latency_us and base.size_bytes and chosen.latency_us and chosen.size_bytes)
    ):
        return ""
    speed_up, shrink = base.latency_us / chosen.latency_us, base.size_bytes / chosen.size_bytes
    faster = f"{speed_up:.1f}x faster" if speed_up >= 1 else f"{1 / speed_up:.1f}x slower"
    smaller = f"{shrink:.1f}x smaller" if shrink >= 1 else f"{1 / shrink:.1f}x larger"
    return f"That is {faster} ({manifest.timing}) and {smaller} than {base.name}."


def _scatter(manifest: Manifest) -> list[dict[str, Any]]:
    series = []
    for group in ("chosen", "passed", "rejected"):
        own = [c for c in manifest.candidates if words.outcome(c).startswith(group) and c.size_bytes and c.latency_us]
        labels = [f"{c.name}: {words.outcome(c)}" for c in own]
        series.append(
            Series(group * bool(own), [c.size_bytes or 0 for c in own], [c.latency_us or 0 for c in own], labels)
        )
    if not any(own.labels for own in series):
        return []
    axes = (
        Axis("Size", log=True, words=words.size),
        Axis(f"Latency ({manifest.timing})", log=True, words=words.duration),
    )
    return [chart("Size against latency", *axes, series)]


def _fit_table(manifest: Manifest, devices: Sequence[Device]) -> words.Rows:
    """From this bundle's own sizes. Converting for a board lays the model out anew, usually smaller."""
    program, rows = manifest.program, []
    flash, ram = sum(operation.bytes for operation in program.operations), program.context_bytes
    for device in (device for device in devices if device.ram_bytes):
        if device.flash_bytes is None:
            verdict = "fits" if (manifest.chosen.size_bytes or 0) + ram < (device.ram_bytes or 0) / 2 else "too large"
        elif not program.native:
            verdict = f"unknown: try --device {device.name}"
        else:
            lacks = [
                n
                for n, need, has in (("flash", flash, device.flash_bytes), ("RAM", ram, device.ram_bytes))
                if need > (has or 0)
            ]
            verdict = f"needs more {' and '.join(lacks)}" if lacks else "fits"
        rows.append((device.name, words.size(device.flash_bytes), words.size(device.ram_bytes), verdict))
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
        layers=layers and speed.layer_table(layers),
        fit=_fit_table(manifest, devices),
    )
