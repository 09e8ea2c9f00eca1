"""The papers' networks. Each takes a flow as a sequence of features with one channel."""

from typing import Any

from edgekit.quiet import import_keras

BASE = "base"  # the convolutional part of the 1D-CNN, which transfer keeps


def _classifier(name: str, features: int, layers: list[Any]) -> Any:
    keras = import_keras()
    last = keras.layers.Dense(1, "sigmoid", dtype="float32")  # also under mixed precision
    return keras.Sequential([keras.Input((features, 1)), *layers, last], name=name)


def _base(features: int) -> Any:
    keras = import_keras()
    k = keras.layers
    layers = []
    for _ in range(2):
        conv = k.Conv1D(64, 24, padding="same", activation="relu")
        layers += [conv, k.LayerNormalization(), k.MaxPooling1D(2, padding="same"), k.SpatialDropout1D(0.05)]
    return keras.Sequential([keras.Input((features, 1)), *layers, k.Flatten()], name=BASE)


def ids_cnn(features: int) -> Any:
    return _classifier("ids_cnn", features, [_base(features), import_keras().layers.Dense(512, "relu")])


def ids_transfer(source: Any) -> Any:
    """A new head on a frozen copy of the source model's base."""
    k = import_keras().layers
    features = source.input_shape[1]
    base = _base(features)
    base.set_weights(source.get_layer(BASE).get_weights())
    base.trainable = False
    head = []
    for units, rate in ((512, 0.4), (256, 0.3), (128, 0.2)):
        head += [k.Dense(units, "relu"), k.Dropout(rate)]
    return _classifier("ids_transfer", features, [base, *head])


def trifusion_family(name: str, features: int) -> Any:
    """TriFusion-Net, or one of its three parts on its own."""
    k = import_keras().layers
    conv = [k.Conv1D(64, 3, padding="same", activation="relu"), k.BatchNormalization(momentum=0.9), k.MaxPooling1D(2)]
    front = {
        "trifusion": [*conv, k.LSTM(64)],
        "cnn": [*conv, k.Flatten()],
        "lstm": [k.LSTM(64)],
        "fnn": [k.Flatten(), k.Dense(64, "relu")],
    }[name]
    return _classifier(name, features, [*front, k.Dense(64, "relu")])
