"""Cross-compile the exported files, run them on an emulated core, and compare with this machine."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit import load
from edgekit.device_profiles.devices import from_instructions, levels_for
from edgekit.device_profiles.targets import stand_in
from edgekit.edge_runtime.profiler import sample_rows
from edgekit.errors import EdgekitError
from edgekit.formats.bundle import Manifest
from edgekit.formats.folder import Folder
from edgekit.toolchain.compiler import Compiler
from edgekit.toolchain.emulator import Core, Image

_INSTRUCTION_BUDGET = 300_000_000  # for the comparison, which is some seconds
_TOLERANCE = 1e-4  # both run the same operations; only their math libraries differ


@dataclass(frozen=True)
class Measured:
    flash_bytes: int
    ram_bytes: int  # the context and the stack; not the caller's sample
    stack_bytes: int | None
    instructions: int | None
    verified: bool
    note: str
    code_bytes: int | None = None
    arena_bytes: int | None = None
    estimated_latency_us: float | None = None


def check(bundle: Folder[Manifest], files: dict[str, str], name: str, scratch: Path) -> Measured:
    manifest = bundle.record
    compiler = Compiler(scratch)
    context = manifest.program.context_bytes
    target = levels_for(manifest.device)[0]
    level = stand_in(target)
    images = [Image.read(compiler.image(files, level, f"{name}_{entry}")) for entry in ("run", "self_test")]
    core, tester = (Core(image, level, context, manifest.schema.size, manifest.task.size) for image in images)

    rows = sample_rows(bundle)
    instructions = core.instructions(rows[0], compiler)
    rows = rows[: max(2, min(64, _INSTRUCTION_BUDGET // instructions))]
    expected, refused = load(bundle.path, "native").runner.run(rows)
    for i, row in enumerate(rows):
        status, found = core.call(row)
        differs = status != refused[i]
        if not differs and not status:
            differs = not np.abs(found - expected[i]).max() <= _TOLERANCE * np.abs(expected[~refused]).max()
        if differs:
            raise EdgekitError(
                f"the emulated {level.name} answers {found[:8]} where this machine answers {expected[i, :8]}"
            )
    if tester.call()[0]:
        raise EdgekitError(f"the self-test fails on the emulated {level.name}")

    emulated = level is target
    note = f"{len(rows)} samples and the self-test match this machine on an emulated {level.name}."
    if not emulated:
        note = f"{manifest.device.core or target.name} cannot be emulated, so sizes are a stand-in's: {note}"
        note += f" Run {name}_self_test on the board."
    return Measured(
        flash_bytes=images[0].flash_bytes,
        ram_bytes=context + images[0].static_ram_bytes + core.stack_bytes,
        stack_bytes=core.stack_bytes,
        instructions=instructions if emulated else None,
        verified=emulated,
        note=note,
        code_bytes=images[0].size(".text"),
        arena_bytes=context,
        estimated_latency_us=from_instructions(manifest.device, instructions) if emulated else None,
    )
