"""Whole pipelines on simulated data: the stress hybrid, flow files of real size, and long inputs."""

import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import edgekit
from benchmarks import peers
from benchmarks.calls import on_litert
from benchmarks.common import Row, measure
from edgekit import demo
from edgekit.convert import convert
from edgekit.edge_runtime import machine
from edgekit.edge_runtime.timing import interleaved
from edgekit.train.intrusion import ids
from edgekit.train.options import IdsOptions

_ROWS, _BLOCK = 3_600_000, 100_000
_PREPARE = """
import sys, pathlib
from edgekit.train.intrusion import ids
from edgekit.train.options import IdsOptions
options = IdsOptions()
target = ids.read_target([pathlib.Path(sys.argv[1])], *ids.wanted(options), options)
data = ids.prepare(target, ids.columns_of([target]), options)
examples = [data.examples(part) for part in vars(data.splits).values()]
"""
_BY_HAND = """
import pickle, sys, numpy as np, pandas as pd
from ai_edge_litert.interpreter import Interpreter
columns, front, content = pickle.load(open(sys.argv[1], "rb"))
table = pd.read_csv(sys.argv[2], usecols=list(columns), dtype={n: "category" for n in columns if columns[n]})
for n in filter(columns.get, columns):
    table[n] = table[n].cat.rename_categories(str.lower).cat.set_categories(columns[n]).cat.codes
x = table[list(columns)].to_numpy(float)
for step in front:
    x = step.transform(x)
net = Interpreter(model_content=content, num_threads=1)
net.allocate_tensors()
(feed,), (result,), found = net.get_input_details(), net.get_output_details(), []
for batch in np.resize(x.astype(np.float32), (-(-len(x) // feed["shape"][0]), *feed["shape"])):
    net.set_tensor(feed["index"], batch)
    net.invoke()
    found.append(net.get_tensor(result["index"]))
p = np.concatenate(found)[: len(x), 0]
pd.DataFrame({"label": (p > 0.5).astype(int), "p": p}).to_csv(sys.argv[3])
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


def flows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        took, memory = measure(_PREPARE, write_flows(folder / "large.csv", _ROWS))
        assert memory < 4000, memory
        yield Row("Reading and preparing 3.6M flows", took, f"{memory:,.0f} MB", 60e6, "the budget", 1)
        yield from _against_pandas(folder)


def _against_pandas(folder: Path) -> Iterator[Row]:
    """The same preprocessing and network, as a user would deploy them by hand."""
    options, small = IdsOptions(epochs=3), write_flows(folder / "small.csv", 5000)
    ids.train([], [small], folder / "run", options)
    convert(folder / "run", output=folder / "b")
    source, target = peers.source_of(folder / "run"), ids.read_target([small], *ids.wanted(options), options)
    data = ids.prepare(target, ids.columns_of([target]), options)
    (network,), x = source.networks, source.data.traces[0].network_inputs[..., None]
    forms = {
        (name, size): content
        for size in (16, 128)
        for name, content in peers.litert_batch_files(network, x, size).items()
    }
    calls = {key: on_litert(content) for key, content in forms.items()}
    calls = {key: call for key, call in calls.items() if peers.passing("flows", {key[0]: call}, source, key[1], x)}
    times = interleaved([(call, [x[:size]]) for (_, size), call in calls.items()])
    _, (name, size) = min((time / key[1], key) for time, key in zip(times, calls, strict=True))
    columns = {column.name: column.categories for column in data.schema.columns}
    (folder / "peer.pickle").write_bytes(pickle.dumps((columns, data.front, forms[name, size])))

    files = [write_flows(folder / f"{rows}.csv", rows) for rows in (100_000, 1_000_000)]
    (short, least), (took, memory) = (measure(_RUN, folder / "b", file, "-o", folder / "out.csv") for file in files)
    theirs, their_memory = measure(_BY_HAND, folder / "peer.pickle", files[1], folder / "peer.csv")
    ours, others = (pd.read_csv(folder / file).iloc[:, -1] for file in ("out.csv", "peer.csv"))
    assert (ours - others).abs().mean() < 0.01
    assert memory < 1.1 * least, (least, memory)
    peer = f"pandas and {name}, {their_memory:,.0f} MB"
    yield Row("`run` on 1M flows, file to file", took, f"{memory:,.0f} MB", theirs, peer, 2)
    yield Row("The same, against its own growth", took, "", 10 * short, f"ten times 100k flows, {least:,.0f} MB", 0.9)

    rows = np.resize(source.data.check, (50_000, source.data.check.shape[1]))
    one, every = (edgekit.load(folder / "b", threads=threads) for threads in (1, machine.cores()))
    short, alone, shared = interleaved([(one, [rows[:5000]]), (one, [rows]), (every, [rows])], 5)
    yield Row("A batch of 50k flows, Python", alone, "", 10 * short, "ten times 5k", 0.9)
    yield Row(f"The same on {machine.cores()} threads", shared, "", alone, "one thread", 0.7 * machine.cores())


def run() -> Iterator[Row]:
    yield from hybrid()
    yield from flows()
