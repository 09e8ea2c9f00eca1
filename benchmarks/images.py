"""Image bundles on the public photographs in EDGEKIT_DATA, against stock LiteRT."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import edgekit
from benchmarks import mpox, peers
from benchmarks.calls import on_litert
from benchmarks.common import CACHE, Row
from benchmarks.startup import converted
from edgekit.convert import convert
from edgekit.edge_runtime.timing import interleaved
from edgekit.formats.bundle import BUNDLE
from edgekit.inputs import images
from edgekit.inputs.hooks import pixel_step_of
from edgekit.quiet import muted
from edgekit.report.text import size
from edgekit.train.mpox import recipe


def run_folder(name: str, **options: Any) -> Path:
    if not (path := CACHE / name).exists():
        chosen = replace(mpox.OPTIONS, **options)
        weights = [f"{member}={mpox.WEIGHTS[member]}" for member in chosen.members.split(",")]
        recipe.train(mpox.DATA / "msid", path, chosen, weights)
    return path


def stock_file(network: Any, calibration: np.ndarray | None = None) -> bytes:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: (
            [x[None].astype(np.float32)] for x in calibration.reshape(-1, *network.input.shape[1:])
        )
    with muted(), contextlib.redirect_stdout(None):
        return converter.convert()


def _by_hand(model: Any, files: list[bytes]) -> Callable[[np.ndarray], Any]:
    """The same CLAHE, then each network in turn and a majority."""
    calls, (shape,) = list(map(on_litert, files)), model.schema.shapes

    def label(pixels: np.ndarray) -> Any:
        x = images.prepare(pixels, shape, pixel_step_of(model.schema)).astype(np.float32)[None]
        return np.bincount([call(x).argmax() for call in calls]).argmax()

    return label


def _each(call: Callable[[Any], Any], inputs: Any) -> list[Any]:
    return [call(x) for x in inputs]


def _race(calls: list[Callable[[Any], Any]], inputs: Any, rounds: int) -> list[float]:
    """A turn is a pass over all inputs, since a vote's time depends on the image."""
    return [t / len(inputs) for t in interleaved([(functools.partial(_each, c), [inputs]) for c in calls], rounds)]


def mobilenet() -> Iterator[Row]:
    run = run_folder("mobilenet", members="mobilenet")
    yield converted("MobileNet, alpha 0.25", 120, run)
    model, source, x = (
        edgekit.load(run.with_suffix(".edgekit")),
        peers.source_of(run),
        np.load(run / "test.npz")["x"],
    )
    chosen = BUNDLE.open(run.with_suffix(".edgekit")).record.chosen
    assert chosen.precision == "int8", chosen.name
    plain, int8 = (
        _by_hand(model, [stock_file(source.networks[0], samples)]) for samples in (None, source.data.calibration)
    )
    ours, theirs = _race([model.predict, int8], x, 15)
    yield Row("MobileNet: pixels to a label", ours, chosen.name, theirs, "stock int8, which fails the gate", 1)

    grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))
    enlarged = (cv2.resize(photo, (4000, 3000), interpolation=cv2.INTER_CUBIC) + grain for photo in x[::20])
    photos = [cv2.imencode(".jpg", photo.clip(0, 255).astype(np.uint8)[..., ::-1])[1] for photo in enlarged]

    def decoding(label: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
        return lambda file: label(
            cv2.resize(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB), x.shape[1:3], interpolation=cv2.INTER_AREA)
        )

    ours, *theirs = _race([lambda file: model.predict(file.tobytes()), decoding(plain), decoding(int8)], photos, 9)
    work = f"The same from a 12-megapixel JPEG of {size(np.mean([len(file) for file in photos]))}"
    yield Row(work, ours, "", min(theirs), "a full decode and stock LiteRT", 2)


def ensemble() -> Iterator[Row]:
    """Converting takes minutes, so the bundle is kept; delete build/benchmarks to renew it."""
    run = run_folder("ensemble", members=",".join(mpox.WEIGHTS))
    if not (bundle := run.with_suffix(".edgekit")).exists():
        convert(run, output=bundle)
    model, x = edgekit.load(bundle), np.load(run / "test.npz")["x"]
    files = list(map(stock_file, peers.source_of(run).networks))
    ours, full, theirs = _race([model.predict, model, _by_hand(model, files)], x, 1)
    on_disk, floats = sum(file.stat().st_size for file in bundle.rglob("*")), sum(map(len, files))
    assert floats >= 3 * on_disk
    peer = f"float32 members in turn, {size(floats)}"
    yield Row("MobileNet, ResNet50 and VGG16: `predict`", ours, size(on_disk), theirs, peer, 4)
    yield Row("The same without early exit, as in its worst case", full, "", theirs, "the same", 1)


def run() -> Iterator[Row]:
    cv2.setNumThreads(1)
    yield from mobilenet()
    yield from ensemble()
