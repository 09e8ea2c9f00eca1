"""Read Keras 2 models with tf_keras, which wrote them, and copy them into Keras 3 for converting.

Keras 3 opens some of these files too, but with other meanings: its hard_sigmoid has another slope. The copy is never
the oracle, so the gate shows any difference that is left.
"""

import functools
import inspect
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edgekit.errors import EdgekitError, UnsupportedError
from edgekit.quiet import import_keras, muted

# Layers that run a function of the file's choosing, or that read a file which it names.
_UNSAFE = {
    *("Lambda", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "InstanceMethod", "InstanceProperty"),
    *("ClassMethod", "__lambda__", "StringLookup", "IntegerLookup", "TextVectorization"),
}
_KERAS_MODULES = ("keras", "tf_keras", "tensorflow.keras")
_RENAMED = {"alpha": "negative_slope"}  # of LeakyReLU
_NOT_AT_INFERENCE = ("_initializer", "_regularizer", "_constraint")


def architecture(path: Path) -> Any:
    """The layers in a file that Keras 2 wrote, as plain data; None for any other file."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            version, config = json.loads(archive.read("metadata.json"))["keras_version"], archive.read("config.json")
    else:
        import h5py

        with h5py.File(path) as file:
            version, config = file.attrs.get("keras_version", ""), file.attrs.get("model_config")
    version = version.decode() if isinstance(version, bytes) else str(version)
    return json.loads(config) if version.startswith("2.") and config is not None else None


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        yield config
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _objects(part)


def unsafe_part(config: Any) -> str | None:
    """tf_keras would run a file's code without asking."""
    for part in _objects(config):
        kind, module = str(part.get("class_name", "")), str(part.get("module") or "keras")
        is_builtin = any(module == name or module.startswith(f"{name}.") for name in _KERAS_MODULES)
        is_function = kind[:1].islower() and not (kind == "function" and module.endswith("activations"))
        if kind in _UNSAFE or is_function or not is_builtin:
            return kind
    return None


def _check_self_contained(content: Any, path: Path) -> None:
    """HDF5 can name other files of this machine as the place of its values."""
    import h5py

    def foreign(name: str, link: Any) -> str | None:
        stored = file[name] if isinstance(link, h5py.HardLink) else None
        elsewhere = isinstance(stored, h5py.Dataset) and (stored.external or stored.is_virtual)
        return name if elsewhere or isinstance(link, h5py.ExternalLink) else None

    with h5py.File(content) as file:
        if name := file.visititems_links(foreign):
            raise EdgekitError(f"{path} takes {name!r} from another file; save the model again as one file")


def load(path: Path, trusted: bool) -> Any:
    import_keras()
    with muted():
        import tf_keras

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as weights:
            _check_self_contained(weights, path)
    else:
        _check_self_contained(path, path)
    return tf_keras.models.load_model(path, compile=False, safe_mode=not trusted)


@functools.cache
def hard_sigmoid() -> Any:
    """Keras 2's, as an activation for Keras 3."""
    keras = import_keras()

    @keras.saving.register_keras_serializable("edgekit")
    def keras2_hard_sigmoid(x: Any) -> Any:
        return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)

    return keras2_hard_sigmoid


def _same_layer(layer: Any) -> Any:
    """The Keras 3 layer of the same class and settings, without weights; None if there is none."""
    keras, name = import_keras(), type(layer).__name__
    kind = getattr(keras.layers, name, None) if type(layer).__module__.startswith("tf_keras.") else None
    if kind is None or name in _UNSAFE or name == "RNN" or getattr(layer, "time_major", False):
        return None
    known, settings = {"name", *inspect.signature(kind.__init__).parameters}, {}
    for key, value in layer.get_config().items():
        key = _RENAMED[key] if name == "LeakyReLU" and key in _RENAMED else key
        if key.endswith("activation"):
            if not getattr(layer, key).__module__.startswith(("tf_keras.", "tensorflow.")):
                return None
            value = hard_sigmoid() if value == "hard_sigmoid" else value
        elif key == "layer":
            value = _same_layer(getattr(layer, "forward_layer", layer.layer))
            if value is None:
                return None
        elif key == "axis" and name == "BatchNormalization":
            (value,) = value if isinstance(value, list) else [value]
        if key in known and key != "dtype" and not key.endswith(_NOT_AT_INFERENCE):
            settings[key] = value
    return kind(**settings)


def _called(node: Any, values: dict[int, Any], copies: dict[int, Any]) -> Any:
    """The outputs of one call of a layer, in the copy."""
    import tensorflow as tf

    keras, layer = import_keras(), node.layer

    def arguments(tensors: dict[int, Any]) -> Any:
        return tf.nest.map_structure(lambda x: tensors.get(id(x), x), (list(node.call_args), dict(node.call_kwargs)))

    args, kwargs = arguments(values)
    fresh = id(layer) not in copies
    try:
        if fresh:
            copies[id(layer)] = in_keras3(layer) if hasattr(layer, "_nodes_by_depth") else _same_layer(layer)
        if (copy := copies[id(layer)]) is not None:
            outputs = copy(*args, **{key: value for key, value in kwargs.items() if value is not None})
            if fresh:
                copy.set_weights(layer.get_weights())
            if hasattr(copy, "finalize_state"):
                copy.finalize_state()
            return outputs
    except (TypeError, ValueError):  # the two differ too much, so LiteRT will run the layer itself
        copies[id(layer)] = None
    if any(hasattr(inner, "cell") for inner in layer._flatten_layers()):
        raise UnsupportedError(f"the Keras 2 layer {layer.name!r} ({type(layer).__name__}) cannot be converted")

    def original(tensors: list[Any]) -> Any:
        args, kwargs = arguments(dict(zip(map(id, node.keras_inputs), tensors, strict=True)))
        return layer(*args, **kwargs)

    shapes = tf.nest.map_structure(lambda y: tuple(y.shape[1:]), node.outputs)
    wrapper = keras.layers.Lambda(original, output_shape=shapes, name=layer.name.replace("/", "_"))
    return wrapper([values[id(x)] for x in node.keras_inputs])


def in_keras3(model: Any) -> Any:
    import tensorflow as tf

    keras = import_keras()
    if not getattr(model, "inputs", None) or not getattr(model, "_nodes_by_depth", None):
        raise UnsupportedError(f"the Keras 2 model {model.name!r} is subclassed or has no input shape")
    values = {id(x): keras.Input(tuple(x.shape[1:]), dtype=x.dtype.name) for x in model.inputs}
    copies: dict[int, Any] = {}
    for depth in sorted(model._nodes_by_depth, reverse=True):
        for node in (node for node in model._nodes_by_depth[depth] if not node.is_input):
            if getattr(node.layer, "stateful", False):
                raise UnsupportedError(f"layer {node.layer.name!r} is stateful, so its answer depends on earlier calls")
            outputs = _called(node, values, copies)
            values.update(zip(map(id, tf.nest.flatten(node.outputs)), tf.nest.flatten(outputs), strict=True))
    inputs, outputs = ([values[id(x)] for x in ends] for ends in (model.inputs, model.outputs))
    return keras.Model(*(ends[0] if len(ends) == 1 else ends for ends in (inputs, outputs)), name=model.name)
