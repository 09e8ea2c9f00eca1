"""The monkeypox recipe's MobileNet on a Pi, from a prepared image to its probabilities."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import images, peers
from benchmarks.calls import on_litert, on_prepared_images
from benchmarks.common import OURS, PlainRow
from benchmarks.pi.boards import PI_4, PI_5
from benchmarks.pi.counts import Workload, count, count_peers
from benchmarks.pi.rows import PiRow, Targets
from edgekit.convert import convert

_CALLS = 3
_TOLERANCE = 0.2  # stock int8 fails the gate, and counts all the same


def run() -> Iterator[PlainRow]:
    trained = images.run_folder("mobilenet", members="mobilenet")
    source = peers.source_of(trained)
    (network,), x = source.networks, peers.network_inputs(source)
    stock = {"stock litert int8": partial(on_litert, images.stock_file(network, source.data.calibration))}
    workload = Workload(x[:_CALLS, None].astype(np.float32), source.expected[:_CALLS], _TOLERANCE)
    for board in (PI_4, PI_5):
        with tempfile.TemporaryDirectory() as folder:
            bundle = Path(folder, "mobilenet.edgekit")
            manifest = convert(trained, output=bundle, device=board.device)
            ours = count(board, {OURS: partial(on_prepared_images, bundle)}, workload)[OURS]
        row = PiRow("MobileNet, alpha 0.25", board, ours, count_peers(board, stock, workload), Targets(cycles=1))
        yield PlainRow(row.cells() | {"Chosen form": manifest.chosen.name}, row.missed)
