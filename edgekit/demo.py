"""The main job from end to end on simulated signals, timed against the stock tools chained by hand."""

import ctypes
import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import edgekit
from edgekit.convert import convert
from edgekit.convert.workspace import host_levels
from edgekit.edge_runtime import answers, litert
from edgekit.edge_runtime.timing import interleaved
from edgekit.errors import EdgekitError
from edgekit.formats.bundle import Manifest
from edgekit.formats.folder import Format
from edgekit.importers.chain import Chain
from edgekit.inputs.samples import read_batches
from edgekit.quiet import muted
from edgekit.toolchain.compiler import Compiler
from edgekit.train.options import StressOptions
from edgekit.train.stress import recipe, simulation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Demo:
    data: str = "simulated"


@dataclass(frozen=True)
class Result:
    manifest: Manifest
    tally: answers.Tally
    edgekit_us: float
    stock_us: float
    agreement: float


DEMO = Format("demo folder", "demo.json", 1, Demo)
BUNDLE_NAME, ANSWERS_NAME, USER = "stress.edgekit", "answers.csv", "simulated1"


def stock_chain(source: Chain, bundle: Path, manifest: Manifest, scratch: Path) -> Callable[[np.ndarray], Any]:
    """A NumPy scaler, the fastest .tflite that passed the gate, and m2cgen's own C for the forest."""
    import m2cgen

    (imputer, scaler), (forest,) = source.front, source.head
    code = m2cgen.export_to_c(forest).replace("void score(", '__attribute__((visibility("default"))) void score(')
    score = ctypes.CDLL(str(Compiler(scratch).library({"forest.c": code}, host_levels()[0], "-O2"))).score
    tflite = manifest.program.networks[0].tflite
    assert tflite
    with muted():
        network = litert.bare_call(tflite, (bundle / tflite.path).read_bytes())
    embedding, probabilities = np.empty((1, forest.n_features_in_)), np.empty(2)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (embedding, probabilities)]
    fill, mean, scale = imputer.statistics_, scaler.mean_, scaler.scale_

    def call(window: np.ndarray) -> np.ndarray:
        scaled = (np.where(np.isnan(window), fill, window) - mean) / scale
        embedding[...] = network(scaled.astype(np.float32)[None])
        score(*pointers)
        return probabilities.copy()

    return call


def run(output: Path) -> Result:
    with DEMO.create(output) as stage, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        log.info("Training on simulated wristband signals")
        simulation.write_users(stage / "signals", users=3, seconds=3600)
        _, pipelines = recipe.train(stage / "signals", stage / "run", StressOptions(epochs=5))
        manifest = convert(stage / "run" / "users" / USER, output=stage / BUNDLE_NAME, all_forms=True)
        with muted():
            model = edgekit.load(stage / BUNDLE_NAME)
        signals = stage / "signals" / f"{USER}.csv"
        with (stage / ANSWERS_NAME).open("w", encoding="utf-8", newline="") as sink:
            tally = answers.write_csv(model, answers.read(model, signals), signals, sink.write)

        log.info("Building the same pipeline from stock LiteRT and stock m2cgen")
        trained = pipelines[USER]
        assert trained
        stock = stock_chain(trained.members[0], stage / BUNDLE_NAME, manifest, Path(scratch))
        windows = np.concatenate([batch.x for batch in read_batches(signals, model.schema)])
        samples = list(np.random.default_rng(0).permutation(windows).reshape(-1, *model.schema.shapes[0]))
        agreement = float(np.mean([model(x).argmax() == stock(x).argmax() for x in samples]))
        if agreement < 0.95:
            raise EdgekitError(f"the stock chain agrees on only {agreement:.1%} of windows, so timing it means nothing")
        ours, theirs = interleaved([(model, samples), (stock, samples)], rounds=25)
        DEMO.write_index(stage, Demo())
    return Result(manifest, tally, ours, theirs, agreement)
