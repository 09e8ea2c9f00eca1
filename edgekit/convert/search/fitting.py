"""Measure a candidate on its microcontroller's emulated core, and hold it to the memory that there is."""

from dataclasses import replace

from edgekit.convert.codegen.emitter import Code
from edgekit.convert.options import Options
from edgekit.convert.search.result import Result
from edgekit.convert.source import Source
from edgekit.convert.workspace import Workspace
from edgekit.device_profiles.devices import from_instructions
from edgekit.device_profiles.targets import stand_in
from edgekit.formats.units import byte_count
from edgekit.toolchain.emulator import Core, Image


def _shortfall(flash: int, ram: int, options: Options, workspace: Workspace) -> str:
    lacks = []
    for name, needed, has, limit in (
        ("flash", flash, workspace.device.flash_bytes, options.max_flash),
        ("RAM", ram, workspace.device.ram_bytes, options.max_ram),
    ):
        available = min(has or 0, byte_count(limit or has or 0))
        if needed > available:
            lacks.append(f"{needed:,} bytes of {name} with {available:,} available")
    return f"does not fit: needs {' and '.join(lacks)}" if lacks else ""


def fitted(result: Result, code: Code, source: Source, options: Options, workspace: Workspace) -> Result:
    assert result.program
    program, compiler = result.program, workspace.compiler
    if result.spec.engine == "litert":
        files = (workspace.folder / network.tflite.path for network in program.networks if network.tflite)
        return result.having(size_bytes=sum(path.stat().st_size for path in files))
    level = stand_in(workspace.levels[0])
    image = Image.read(compiler.image(code.files, level, "model_run"))
    flash, ram = image.flash_bytes, program.context_bytes + image.static_ram_bytes
    if result.passed and not _shortfall(flash, ram, options, workspace):
        core = Core(image, level, program.context_bytes, source.pipeline.schema.size, source.pipeline.task.size)
        instructions = core.instructions(source.data.check[0], compiler)
        ram += core.stack_bytes
        result = result.having(cost=instructions, latency_us=from_instructions(workspace.device, instructions))
    rejected = result.candidate.rejected or _shortfall(flash, ram, options, workspace)
    result = replace(result, too_large=result.passed and bool(rejected))
    return result.having(size_bytes=flash, ram_bytes=ram, rejected=rejected)
