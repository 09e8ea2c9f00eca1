"""Freeze what a checkout makes of a dozen models, to see that a change to the converter moves nothing.

    python -m benchmarks.snapshot write before     # in one checkout
    python -m benchmarks.snapshot write after      # in the other
    python -m benchmarks.snapshot compare before after

It calls only the public interface. The models are trained once, on synthetic data, and kept in build/benchmarks.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import edgekit
from edgekit.convert import convert
from edgekit.quiet import import_keras

MODELS = Path(__file__).parents[1] / "build" / "benchmarks" / "snapshot.pickle"
DEVICES = ("host", "stm32f411", "pico")
FRESH = 200  # samples that the conversion does not see


def _network(x, y, *layers):
    keras = import_keras()
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers, keras.layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=6, batch_size=64, verbose=0)
    return model


def _train():
    """For each name: the models, the other arguments of `convert`, and samples."""
    keras, generator = import_keras(), np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    rows, y = make_classification(1400, 24, n_informative=8, n_classes=3, class_sep=2, random_state=0)
    rows = rows.astype(np.float32)
    waves = np.sin(np.arange(16)[:, None] * (0.3 + 0.4 * y[:, None, None]) + generator.uniform(0, 6, (len(y), 1, 4)))
    waves = (waves + generator.normal(0, 0.3, waves.shape)).astype(np.float32)
    pictures = np.einsum("nic,njc->nijc", waves[..., :2], waves[..., 2:])
    scaler = StandardScaler().fit(rows)
    dense = _network(scaler.transform(rows), y, layers.Dense(64, "relu"), layers.Dense(32, "relu"))
    lstm = _network(waves, y, layers.LSTM(24))
    encoder = keras.Model(lstm.inputs[0], lstm.layers[0].output)
    forest = RandomForestClassifier(20, max_depth=8, random_state=0)
    boosted = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=20, max_depth=4)).fit(rows, y)
    convolution = [layers.Conv1D(16, 3, activation="relu"), layers.MaxPooling1D(), layers.Conv1D(16, 3, padding="same")]
    separable = [layers.Conv2D(8, 3, 2), layers.BatchNormalization(momentum=0.8), layers.ReLU(6)]
    separable += [layers.DepthwiseConv2D(3, activation="relu"), layers.Conv2D(16, 1, activation="relu")]
    normalized = [layers.Dense(48), layers.LayerNormalization(), layers.Activation("tanh")]
    head = RandomForestClassifier(10, random_state=0).fit(encoder(waves), y)
    return {
        "forest": ([forest.fit(rows, y)], {}, rows),
        "scaled-xgboost": ([boosted], {}, rows),
        "histogram-regressor": ([HistGradientBoostingRegressor(max_iter=20).fit(rows, y)], {}, rows),
        "vote-of-trees": ([forest, boosted], {}, rows),
        "dense": ([dense], {"preprocess": scaler}, rows),
        "layer-norm": ([_network(rows, y, *normalized)], {}, rows),
        "conv1d": ([_network(waves, y, *convolution, layers.GlobalAveragePooling1D())], {}, waves),
        "conv2d": ([_network(pictures, y, *separable, layers.GlobalAveragePooling2D())], {}, pictures),
        "lstm": ([lstm], {}, waves),
        "gru": ([_network(waves, y, layers.GRU(24))], {}, waves),
        "bidirectional": ([_network(waves, y, layers.Bidirectional(layers.LSTM(12)))], {}, waves),
        "hybrid": ([encoder], {"head": head}, waves),
    }


def write(folder: Path, *options: str) -> None:
    """`options` are flags of `convert` to switch on."""
    if not MODELS.exists():
        MODELS.parent.mkdir(parents=True, exist_ok=True)
        MODELS.write_bytes(pickle.dumps(_train()))
    folder.mkdir(parents=True, exist_ok=True)
    for name, (models, parts, x) in pickle.loads(MODELS.read_bytes()).items():
        for device in DEVICES:
            bundle = folder / f"{name}-{device}"
            convert(*models, data=x[FRESH:], device=device, output=bundle, **parts, **dict.fromkeys(options, True))
            outputs, refused = edgekit.load(bundle).runner.run(x[:FRESH].reshape(FRESH, -1))
            np.save(folder / f"{name}-{device}.npy", np.where(refused[:, None], np.nan, outputs))


def _candidates(bundle: Path) -> dict[str, dict]:
    candidates = json.loads((bundle / "manifest.json").read_text())["candidates"]
    return {f"{c['engine']} {c['precision']} {c['variant']}".strip(): c for c in candidates}


def compare(before: Path, after: Path) -> None:
    """The winners, how far their answers differ, and each form whose size, RAM or cost moved by over 1%."""
    for file in sorted(before.glob("*.npy")):
        old, new = (_candidates(folder / file.stem) for folder in (before, after))
        winners = [next(name for name, c in forms.items() if c["chosen"]) for forms in (old, new)]
        answers = np.load(file), np.load(after / file.name)
        equal = np.array_equal(*answers, equal_nan=True)
        difference = "equal" if equal else f"differ by up to {np.nanmax(np.abs(answers[0] - answers[1])):.2g}"
        print(f"{file.stem}: {' -> '.join(dict.fromkeys(winners))}; answers {difference}")
        pairs = {name: (old[name], new[name]) for name in old if name in new}
        for name, (a, b) in (pairs | {"winner": (old[winners[0]], new[winners[1]])}).items():
            keys = [key for key in ("size_bytes", "ram_bytes", "cost") if a[key] and b[key]]
            moved = [f"{key} {b[key] / a[key] - 1:+.0%}" for key in keys if abs(b[key] / a[key] - 1) > 0.01]
            if bool(a["rejected"]) != bool(b["rejected"]):
                moved.append(f"now rejected: {b['rejected']}" if b["rejected"] else "now passes")
            if moved:
                print(f"    {name}: {', '.join(moved)}")


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]), *sys.argv[3:])
    else:
        compare(Path(sys.argv[2]), Path(sys.argv[3]))
