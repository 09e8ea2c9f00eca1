"""Measure a candidate on its microcontroller's emulated core, and hold it to the memory that there is."""

from dataclasses import replace

from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.convert.trials import Trial
from edgekit.convert.workshop import Workshop
from edgekit.device_profiles.devices import from_instructions
from edgekit.device_profiles.targets import stand_in
from edgekit.formats.units import byte_count
from edgekit.toolchain.emulator import Core, Image


def _shortfall(flash: int, ram: int, options: Options, shop: Workshop) -> str:
    lacks = []
    for name, needed, has, limit in (
        ("flash", flash, shop.device.flash_bytes, options.max_flash),
        ("RAM", ram, shop.device.ram_bytes, options.max_ram),
    ):
        available = min(has or 0, byte_count(limit or has or 0))
        if needed > available:
            lacks.append(f"{needed:,} bytes of {name} with {available:,} available")
    return f"does not fit: needs {' and '.join(lacks)}" if lacks else ""


def fitted(subject: Subject, trial: Trial, options: Options, shop: Workshop) -> Trial:
    if not (trial.source and trial.program):
        return trial
    if trial.candidate.engine == "litert":
        files = (shop.folder / network.tflite.path for network in trial.program.networks if network.tflite)
        return trial.having(size_bytes=sum(path.stat().st_size for path in files))
    level, context = stand_in(shop.levels[0]), trial.program.context_bytes
    image = Image.read(shop.compiler.image(trial.source.files, level, "model_run"))
    flash, ram = image.flash_bytes, context + image.static_ram_bytes
    if trial.passed and not _shortfall(flash, ram, options, shop):
        core = Core(image, level, context, subject.pipeline.schema.size, subject.pipeline.task.size)
        instructions = core.instructions(subject.evidence.check[0], shop.compiler)
        ram += core.stack_bytes
        trial = trial.having(cost=instructions, latency_us=from_instructions(shop.device, instructions))
    rejected = trial.candidate.rejected or _shortfall(flash, ram, options, shop)
    trial = replace(trial, too_large=trial.passed and bool(rejected))
    return trial.having(size_bytes=flash, compressed_bytes=None, ram_bytes=ram, rejected=rejected)
