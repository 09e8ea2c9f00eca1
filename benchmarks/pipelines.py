"""Whole pipelines on simulated data: the stress hybrid, and flow files of real size."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import Row
from edgekit import demo
from edgekit.convert import convert
from edgekit.train.intrusion import ids
from edgekit.train.options import IdsOptions

_ROWS, _BLOCK = 3_600_000, 100_000
_PEAK = "from edgekit.edge_runtime.machine import peak_memory; print(peak_memory())"
_PREPARE = """
import sys, pathlib
from edgekit.train.intrusion import ids
from edgekit.train.options import IdsOptions
options = IdsOptions()
target = ids.read_target([pathlib.Path(sys.argv[1])], *ids.wanted(options), options)
data = ids.prepare(target, ids.columns_of([target]), options)
examples = [data.examples(part) for part in vars(data.splits).values()]
"""
_RUN = "import sys; from edgekit.cli import main; main(['run', *sys.argv[1:]], standalone_mode=False)\n"


def hybrid() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        result = demo.run(Path(folder) / "demo")
    peer = "NumPy, LiteRT and stock m2cgen"
    yield Row(
        "Stress hybrid: one window, Python", result.edgekit_us, result.manifest.chosen.name, result.stock_us, peer, 4
    )


def write_flows(path: Path, rows: int) -> Path:
    """With the 46 columns of BoT-IoT's 5% files, of which the recipe reads 11."""
    rng = np.random.default_rng(0)
    others = pd.DataFrame(rng.lognormal(3, 2, (1, 35)).round(4)).to_csv(header=False, index=False).strip()
    with path.open("w") as file:
        for start in range(0, rows, _BLOCK):
            count = min(_BLOCK, rows - start)
            attack = rng.random(count) < 0.9
            numbers = {
                n: rng.lognormal(4 + attack).astype(int)
                for n in ("sport", "dport", "spkts", "dpkts", "sbytes", "dbytes")
            }
            words = {
                "proto": rng.choice(["tcp", "udp", "icmp"], count),
                "state": rng.choice(["REQ", "INT", "RST"], count),
            }
            labels = {"attack": attack.astype(int), "category": np.where(attack, "DDoS", "Normal")}
            frame = pd.DataFrame(numbers | words | {"dur": rng.exponential(9, count).round(6)} | labels)
            file.write("" if start else ",".join([*frame, *(f"other{i}" for i in range(35))]) + "\n")
            file.write(frame.to_csv(header=False, index=False).replace("\n", f",{others}\n"))
    return path


def _measure(script: str, *arguments: object) -> tuple[float, float]:
    """Microseconds and megabytes of a new process."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", script + _PEAK, *map(str, arguments)], check=True, capture_output=True)
    return 1e6 * (time.perf_counter() - start), int(done.stdout) / 1e6


def flows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        took, memory = _measure(_PREPARE, write_flows(folder / "large.csv", _ROWS))
        assert memory < 4000, memory
        yield Row("Reading and preparing 3.6M flows", took, f"{memory:,.0f} MB", 60e6, "the budget", 1)
        ids.train([], [write_flows(folder / "small.csv", 5000)], folder / "run", IdsOptions(epochs=3))
        convert(folder / "run", precision="int8", engine="native", output=folder / "b")
        files = [write_flows(folder / f"{rows}.csv", rows) for rows in (100_000, 1_000_000)]
        (short, least), (took, memory) = (
            _measure(_RUN, folder / "b", file, "-o", folder / "out.csv") for file in files
        )
        assert memory < 1.1 * least, (least, memory)
        yield Row(
            "`run` on 1M flows, 1D-CNN", took, f"{memory:,.0f} MB", 10 * short, f"ten times 100k, {least:,.0f} MB", 0.9
        )
