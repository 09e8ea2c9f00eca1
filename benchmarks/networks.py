"""Networks, one sample at a time, Python call against Python call."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_classification
from sklearn.preprocessing import minmax_scale, scale

from benchmarks.common import Row, against, cached
from edgekit.convert import contest, importing, subject, trials
from edgekit.convert.data import Data
from edgekit.convert.options import Options
from edgekit.convert.tflite import Converter
from edgekit.convert.workshop import Workshop
from edgekit.edge_runtime.litert import open_interpreter
from edgekit.edge_runtime.timing import interleaved
from edgekit.formats.bundle import Tflite
from edgekit.quiet import import_keras, muted
from edgekit.train.intrusion import models
from edgekit.train.stress.simulation import simulate_user


def flows(features: int, scaler: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    x, y = make_classification(8000, features, n_informative=12, class_sep=2, random_state=0)
    return scaler(x).astype(np.float32)[..., None], y


def windows(steps: int) -> tuple[np.ndarray, np.ndarray]:
    table = simulate_user(0, 8000 + steps)
    signals = scale(table.drop(columns=["timestamp", "label"]).ffill().bfill()).astype(np.float32)
    ends = np.random.default_rng(0).permutation(8000) + steps
    return signals[ends[:, None] + np.arange(-steps, 0)], table.label.to_numpy()[ends - 1]


def recurrent(kind: str, units: int, steps: int) -> Any:
    keras = import_keras()
    layers = [keras.Input((steps, 10)), getattr(keras.layers, kind)(units), keras.layers.Dense(1, "sigmoid")]
    return keras.Sequential(layers)


def trained(name: str, build: Callable[[], Any], x: np.ndarray, y: np.ndarray) -> Any:
    def fit() -> Any:
        model = build()
        model.compile("adam", "binary_crossentropy")
        model.fit(x[:6000], y[:6000], batch_size=64, epochs=6, verbose=0)
        return model.get_weights()

    import_keras().utils.set_random_seed(0)
    model = build()
    model.set_weights(cached(name, fit))
    return model


def _bare_litert(tflite: Tflite, folder: Path) -> Callable[[np.ndarray], np.ndarray]:
    """LiteRT as its own users call it, with nothing of edgekit's in the way."""
    with muted():
        interpreter = open_interpreter((folder / tflite.path).read_bytes())
    (feed,), (result,), keeps_state = tflite.inputs, tflite.outputs, tflite.form == "fused"

    def call(x: np.ndarray) -> np.ndarray:
        if keeps_state:
            interpreter.reset_all_variables()
        interpreter.set_tensor(feed, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return call


def compare(name: str, model: Any, x: np.ndarray, y: np.ndarray, needs: float, float_needs: float) -> Iterator[Row]:
    """What `convert` chooses by default against every LiteRT variant that passes the same gate."""
    with tempfile.TemporaryDirectory() as folder:
        shop, options = Workshop.at(Path(folder)), Options()
        sources = importing.originals([model], None, None)
        what = subject.from_objects(sources, Data.of((x, y), None), None, options, shop)
        outcome = contest.hold(what, options, shop, Converter())
        passed = [trial for trial in outcome.trials if trial.passed]
        calls = [
            (_bare_litert(t.program.networks[0].tflite, shop.folder), list(x[:, None]))
            if t.candidate.engine == "litert"
            else (t.model, list(x))
            for t in passed
        ]
        times = dict(zip((trial.candidate for trial in passed), interleaved(calls, 31), strict=True))
    chosen = trials.best(passed, "latency").candidate
    peers = {c.name: time for c, time in times.items() if c.engine == "litert"}
    yield against(f"{name}: one sample, Python", chosen.name, times[chosen], peers, needs)
    floats = {c.name: time for c, time in times.items() if c.precision == "float32"}
    yield against(f"{name}: the same at float32", "native float32", floats.pop("native float32"), floats, float_needs)


def run() -> Iterator[Row]:
    for name, build, (x, y), needs in [
        ("TriFusion-Net", lambda: models.trifusion_family("trifusion", 25), flows(25, minmax_scale), 2),
        ("LSTM(64) over 30x10", lambda: recurrent("LSTM", 64, 30), windows(30), 2),
        ("GRU(64) over 30x10", lambda: recurrent("GRU", 64, 30), windows(30), 2),
        ("Intrusion 1D-CNN", lambda: models.ids_cnn(24), flows(24, scale), 2),
    ]:
        yield from compare(name, trained(name, build, x, y), x[6000:], y[6000:], needs, 1.5)
