"""Networks, Python call against Python call."""

import contextlib
import ctypes
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_classification
from sklearn.preprocessing import minmax_scale, scale

from benchmarks import peers
from benchmarks.common import OURS, Row, against, cached, digest, our_levels
from edgekit.convert.codegen.syntax import kernel_headers
from edgekit.convert.data import Data
from edgekit.convert.options import Options
from edgekit.convert.search.result import Result, select
from edgekit.convert.search.search import Search
from edgekit.convert.source import Source, from_objects
from edgekit.convert.tflite.converter import Converter
from edgekit.convert.workspace import Workspace, host_levels
from edgekit.edge_runtime.timing import interleaved
from edgekit.importers import lowering
from edgekit.quiet import import_keras
from edgekit.train.intrusion import models
from edgekit.train.stress.simulation import simulate_user

Peers = dict[str, tuple[Any, list[np.ndarray]]]
Case = tuple[str, Any, np.ndarray, np.ndarray]  # a network's name, its trained model, and other samples with labels
EVERY_FORM = Options(allow_chance=True, all_forms=True)  # the long ones are barely trained


def table(features: int, scaler: Callable[[np.ndarray], np.ndarray], classes: int = 2) -> tuple[np.ndarray, np.ndarray]:
    x, y = make_classification(8000, features, n_informative=12, n_classes=classes, class_sep=2, random_state=0)
    return scaler(x).astype(np.float32), y


def flows(features: int, scaler: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    x, y = table(features, scaler)
    return x[..., None], y


def windows(steps: int, pooled: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A network that is `pooled` over all steps cannot learn the last one's label, and would give every sample the
    same class. Its label tells whether the window holds more stress than most."""
    table = simulate_user(0, 8000 + steps)
    signals = scale(table.drop(columns=["timestamp", "label"]).ffill().bfill()).astype(np.float32)
    ends = np.random.default_rng(0).permutation(8000) + steps
    rows = ends[:, None] + np.arange(-steps, 0)
    labels = table.label.to_numpy()[rows]
    shares = labels.mean(axis=1)
    return signals[rows], (shares > np.median(shares)).astype(int) if pooled else labels[:, -1]


def recurrent(kind: str, units: int, steps: int) -> Any:
    keras = import_keras()
    layers = [keras.Input((steps, 10)), getattr(keras.layers, kind)(units), keras.layers.Dense(1, "sigmoid")]
    return keras.Sequential(layers)


def dense(width: int, classes: int) -> Any:
    keras = import_keras()
    hidden = [keras.layers.Dense(width, "relu") for _ in range(2)]
    return keras.Sequential([keras.Input((30,)), *hidden, keras.layers.Dense(classes, "softmax")])


def convolutional(width: int, steps: int) -> Any:
    keras = import_keras()
    k = keras.layers
    layers = [k.Conv1D(width, 5, activation="relu"), k.MaxPooling1D(2), k.Conv1D(width, 5, activation="relu")]
    return keras.Sequential([keras.Input((steps, 10)), *layers, k.GlobalAveragePooling1D(), k.Dense(1, "sigmoid")])


def trained(name: str, build: Callable[[], Any], x: np.ndarray, y: np.ndarray) -> Any:
    def fit() -> Any:
        model = build()
        model.compile("adam", "sparse_categorical_crossentropy" if y.max() > 1 else "binary_crossentropy")
        is_slow = x[0].size >= 1000 and peers.is_recurrent(model)
        model.fit(x[:6000], y[:6000], batch_size=64, epochs=1 if is_slow else 6, verbose=0)
        return model.get_weights()

    import_keras().utils.set_random_seed(0)
    model = build()
    model.set_weights(cached(f"{name} {digest(x, y)}", fit))
    return model


def peak_rate(workspace: Workspace) -> float:
    """Float32 multiply-adds a microsecond, with every operand in a register."""
    files = {"peak.c": Path(__file__).with_name("peak.c").read_text()}
    peak = ctypes.CDLL(
        str(workspace.compiler.library(files | kernel_headers([files["peak.c"]]), host_levels()[0]))
    ).peak
    return peak(100_000) / interleaved([(peak, [100_000])], summary=min)[0]


def _race(contenders: Peers, rounds: int) -> dict[str, float]:
    """Microseconds per sample. Each contender is (call, inputs)."""
    times = interleaved(list(contenders.values()), rounds)
    return {name: t / len(inputs[0]) for (name, (_, inputs)), t in zip(contenders.items(), times, strict=True)}


def source_of(model: Any, x: np.ndarray, y: np.ndarray, workspace: Workspace) -> Source:
    return from_objects(lowering.chains([model]), Data.of((x, y), None), None, EVERY_FORM, workspace)


def search_all(source: Source, workspace: Workspace, with_litert: bool = True) -> Search:
    """A finished search that has built and judged every form. LiteRT's take most of its time."""
    options = replace(EVERY_FORM, device=workspace.device.name)
    with contextlib.closing(Search(source, options, workspace, Converter())) as search:
        if not with_litert:
            search.space = replace(search.space, litert=[])
        search.run()
    return search


def compare(name: str, model: Any, x: np.ndarray, y: np.ndarray, needs: tuple[float, ...]) -> Iterator[Row]:
    """What `convert` chooses by default against every variant that passes the same gate. With one target,
    only on single samples."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        source = source_of(model, x, y, workspace)
        search = search_all(source, workspace)
        chosen, singles = select(search.contenders, "latency"), list(x[:, None])
        onnx = {n: opener() for n, opener in peers.passing_forms(name, peers.onnx_forms(source), source).items()}
        litert = {n: opener() for n, opener in peers.passing_forms(name, peers.litert_forms(search), source).items()}
        theirs = {n: (call, singles) for n, call in (litert | onnx).items()}

        def ours(result: Result, inputs: list[np.ndarray]) -> Peers:
            built = {n: workspace.build(result.code, [level]) for n, level in our_levels().items()}
            built = {n: replace(result.program, libraries=one.libraries) for n, one in built.items()}
            return {n: (workspace.open(source.pipeline, one, result.spec.engine), inputs) for n, one in built.items()}

        yield against(f"{name}: one sample", chosen.candidate.name, _race(ours(chosen, singles) | theirs, 31), needs[0])
        if len(needs) == 1:
            return

        plain = next(result for result in search.of("native") if result.spec.exact)
        times = _race(ours(plain, singles) | {n: peer for n, peer in theirs.items() if "float32" in n}, 31)
        share = source.pipeline.graph.multiply_adds / times[OURS] / peak_rate(workspace)
        yield against(f"{name}: the same at float32", f"{share:.0%} of the peak rate", times, needs[1])

        batched = {
            f"{n}, {size} at once": (call, np.split(x[:1024], 1024 // size))
            for n, call in onnx.items()
            for size in (16, 128, 1024)
        }
        for size in (16, 128):
            calls = peers.passing(name, peers.litert_batch_calls(model, x, size), source, size)
            batched |= {f"{n}, {size} at once": (call, np.split(x[:1024], 1024 // size)) for n, call in calls.items()}
        times = _race(ours(chosen, [x[:1024]]) | batched | theirs, 9)
        yield against(f"{name}: batches of 1,024, per sample", "", times, needs[2])


def published() -> Iterator[Case]:
    for name, build, (x, y) in [
        ("TriFusion-Net", lambda: models.trifusion_family("trifusion", 25), flows(25, minmax_scale)),
        ("LSTM(64) over 30x10", lambda: recurrent("LSTM", 64, 30), windows(30)),
        ("GRU(64) over 30x10", lambda: recurrent("GRU", 64, 30), windows(30)),
        ("Intrusion 1D-CNN", lambda: models.ids_cnn(24), flows(24, scale)),
    ]:
        yield name, trained(name, build, x, y), x[6000:], y[6000:]


def tuned() -> Iterator[Row]:
    for name, model, x, y in published():
        yield from compare(name, model, x, y, (2 if "CNN" in name else 3, 1.5, 2.5))


def other_shapes() -> Iterator[Case]:
    """Those that the kernels were not tuned for."""
    for name, build, (x, y) in [
        ("Dense, 2 x 7, 3 classes", lambda: dense(7, 3), table(30, scale, 3)),
        ("Dense, 2 x 100, 10 classes", lambda: dense(100, 10), table(30, scale, 10)),
        ("Dense, 2 x 256, 3 classes", lambda: dense(256, 3), table(30, scale, 3)),
        ("LSTM(7) over 30x10", lambda: recurrent("LSTM", 7, 30), windows(30)),
        ("LSTM(256) over 10x10", lambda: recurrent("LSTM", 256, 10), windows(10)),
        ("GRU(100) over 10x10", lambda: recurrent("GRU", 100, 10), windows(10)),
        ("LSTM(50) over 500x10", lambda: recurrent("LSTM", 50, 500), windows(500)),
        ("Conv1D(50) over 500x10", lambda: convolutional(50, 500), windows(500, pooled=True)),
    ]:
        yield name, trained(name, build, x, y), x[7000:], y[7000:]


def untuned() -> Iterator[Row]:
    for case in other_shapes():
        yield from compare(*case, (1,))
