"""Instructions of one inference on an emulated 64-bit Arm core, where nothing can be timed."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import networks, trees
from benchmarks.common import PlainRow, lowered
from edgekit.convert.quantize.dynamic import dynamic
from edgekit.convert.quantize.schemes import Scheme
from edgekit.convert.workspace import Workspace
from edgekit.device_profiles.targets import levels_of
from edgekit.ir.ops import Network
from edgekit.toolchain.emulator import Core, Image


def _counts(work: str, model: object, scheme: Scheme | None, sample: np.ndarray, workspace: Workspace) -> PlainRow:
    pipeline = lowered(model)
    if scheme:
        pipeline = pipeline.with_networks([Network(dynamic(op.body, scheme, {})) for op in pipeline.networks])
    code, (dot, neon) = workspace.code(pipeline), levels_of("linux-aarch64")
    plain = code.files | {"model.c": "#define EK_PLAIN\n" + code.files["model.c"]}
    expected, cells = workspace.open(pipeline, workspace.build(code), "native")(sample), {"Instructions": work}
    for name, files, level in (
        ("Plain C", plain, neon),
        ("NEON", code.files, neon),
        ("Dot product", code.files, dot),
    ):
        bare = replace(level, triple="aarch64-freestanding-none", microcontroller=True)
        image = Image.read(workspace.compiler.image(files, bare, "model_run", "-O3"))
        core = Core(image, bare, code.program.context_bytes, sample.size, pipeline.task.size)
        np.testing.assert_allclose(core.call(sample)[1], expected, atol=1e-3)
        cells[name] = f"{core.instructions(sample, workspace.compiler):,}"
    return PlainRow(cells)


def run() -> Iterator[PlainRow]:
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        for name, model, x, _ in networks.published():
            for scheme in (None, Scheme.W8A16, Scheme.W8A8):
                yield _counts(f"{name}, {scheme.value if scheme else 'float32'}", model, scheme, x[0], workspace)
        for name, model, _, rows in trees.published():
            yield _counts(name, model, None, rows[0], workspace)
