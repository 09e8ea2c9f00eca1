"""Instructions of one inference on an emulated 64-bit Arm core, where nothing can be timed."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import networks, trees
from edgekit.convert import importing
from edgekit.convert.workshop import Workshop
from edgekit.device_profiles.targets import levels_of
from edgekit.toolchain.emulator import Core, Image


def _counts(work: str, model: object, precision: str | None, sample: np.ndarray, shop: Workshop) -> dict[str, str]:
    pipeline = importing.lower(importing.originals([model], None, None), None)
    source, (dot, neon) = shop.emit(pipeline, precision, "packed"), levels_of("linux-aarch64")
    plain = source.files | {"model.c": "#define EK_PLAIN\n" + source.files["model.c"]}
    expected, cells = shop.open(pipeline, shop.build(source), "native")(sample), {"Instructions": work}
    for name, files, level in (
        ("Plain C", plain, neon),
        ("NEON", source.files, neon),
        ("Dot product", source.files, dot),
    ):
        bare = replace(level, triple="aarch64-freestanding-none", microcontroller=True)
        image = Image.read(shop.compiler.image(files, bare, "model_run", "-O3"))
        core = Core(image, bare, source.program.context_bytes, sample.size, pipeline.task.size)
        np.testing.assert_allclose(core.call(sample)[1], expected, atol=1e-3)
        cells[name] = f"{core.instructions(sample, shop.compiler):,}"
    return cells


def run() -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        shop = Workshop.at(Path(folder))
        for name, model, x, _ in networks.published():
            for precision, scheme in (("float32", "float32"), ("int8", "w8a16"), ("bytes", "w8a8")):
                yield _counts(f"{name}, {scheme}", model, precision, x[0], shop)
        for name, model, _, rows in trees.published():
            yield _counts(name, model, None, rows[0], shop)
