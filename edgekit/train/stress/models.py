"""The shared networks: an encoder, statistics of the window beside it, and a dense head."""

from typing import Any

from edgekit.quiet import import_keras

TREE_MODELS = ("lstm-rf", "lstm-xgboost")
MODELS = (*TREE_MODELS, "lstm-gru", "lstm-cnn", "resnet-lstm-cnn")
REVISION = 2
HEAD_ARRAYS = 4  # the last of a network's weights
_EMBEDDING = "embedding"


def _encode(model: str, x: Any) -> Any:
    k = import_keras().layers
    if model == "resnet-lstm-cnn":
        x = k.Conv1D(64, 3, padding="same", activation="relu")(x)
        inner = k.Conv1D(64, 3, padding="same")(k.Conv1D(64, 3, padding="same", activation="relu")(x))
        x = k.ReLU()(k.Add()([x, inner]))
    x = k.LSTM(64, return_sequences=model not in TREE_MODELS)(x)
    if model == "lstm-gru":
        return k.GRU(64)(x)
    return k.GlobalMaxPooling1D()(k.Conv1D(64, 3, activation="relu")(x)) if model.endswith("cnn") else x


def _statistics(x: Any, roughness: bool) -> Any:
    """Each signal's mean, mean deviation, change and mean rise between rows, squashed so that a jolt does not
    swamp the dense head."""
    k = import_keras().layers
    steps = x.shape[1]

    def excess(a: Any, b: Any) -> Any:
        return k.Rescaling(8.0)(k.GlobalAveragePooling1D()(k.ReLU()(k.Subtract()([a, b]))))

    mean = k.GlobalAveragePooling1D(keepdims=True)(x)
    change = k.Subtract()([k.Cropping1D((steps - 1, 0))(x), k.Cropping1D((0, steps - 1))(x)])
    parts = [k.Flatten()(mean), excess(x, mean), k.Flatten()(change)]
    if roughness:
        parts.append(excess(k.Cropping1D((1, 0))(x), k.Cropping1D((0, 1))(x)))
    return k.Activation("softsign")(k.Concatenate()(parts))


def network(model: str, window: int, features: int, seed: int, revision: int = REVISION) -> Any:
    """Global weights fit only the `revision` that they were trained in."""
    keras = import_keras()
    keras.utils.set_random_seed(seed)
    k = keras.layers
    x = keras.Input((window, features))
    # Narrow, or the trees would rarely draw one of the statistics.
    learned = k.Dense(16, "tanh")(k.Dropout(0.5)(_encode(model, x)))
    if revision > 1:  # the encoder soon learns people by heart, so it is turned down, and off for half the samples
        learned = k.Dropout(0.5, noise_shape=(None, 1))(k.Rescaling(0.15)(learned))
    embedding = k.Concatenate(name=_EMBEDDING)([learned, _statistics(x, roughness=revision > 1)])
    return keras.Model(x, k.Dense(1, "sigmoid")(k.Dense(64, "relu")(embedding)))


def encoder_of(whole: Any) -> Any:
    return import_keras().Model(whole.input, whole.get_layer(_EMBEDDING).output)
