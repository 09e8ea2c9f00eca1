"""The memory that converting takes, for a large network and for many photographs. Linux only."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import PlainRow, marked, printed
from edgekit.quiet import import_keras

_CONVERT = """
import resource, sys
from edgekit.convert import convert
convert(sys.argv[1], data=sys.argv[2] or None, output=sys.argv[1] + ".edgekit")
parent = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(max(parent, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024)
"""
_READ = """
import sys, cv2
from edgekit.convert.data import Data
from edgekit.inputs.schema import Schema
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before = peak()
assert len(Data.of(sys.argv[1], None).read(Schema(((224, 224, 3),), image=True)).x) == 650
print(peak() - before)
"""


def _row(work: str, used: float, budget: float) -> PlainRow:
    missed = used > budget
    cells = {"Memory": work, "Used": f"{used / 1e9:.2f} GB", "Budget": marked(f"{budget / 1e9:g} GB", missed)}
    return PlainRow(cells, missed)


def run() -> Iterator[PlainRow]:
    keras, generator = import_keras(), np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        model, rows, photos = (Path(scratch, name) for name in ("mlp.keras", "rows.npy", "photos"))
        hidden = [keras.layers.Dense(4096, "relu"), keras.layers.Dense(4096, "relu")]
        keras.Sequential([keras.Input((784,)), *hidden, keras.layers.Dense(10)]).save(model)
        np.save(rows, generator.normal(size=(1000, 784)).astype(np.float32))
        yield _row("The largest process that converts an MLP of 20M weights", printed(_CONVERT, model, rows), 2.5e9)
        yield _row("The same without data, so at float32", printed(_CONVERT, model, ""), 2.5e9)
        photos.mkdir()
        for i in range(650):
            cv2.imwrite(
                str(photos / f"{i}.jpg"), cv2.resize(generator.integers(0, 256, (8, 8, 3), np.uint8), (640, 480))
            )
        yield _row("Reading 650 photographs for `--data`", printed(_READ, photos), 0.3e9)
