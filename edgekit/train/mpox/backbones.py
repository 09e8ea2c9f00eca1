"""The five pretrained networks, each behind its own input scaling, and where their weights come from."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import EdgekitError, gist, listing
from edgekit.quiet import import_keras
from edgekit.train.options import MpoxOptions, names_in

RANDOM, IMAGENET = "random", "imagenet"
_APPLICATIONS = {
    "resnet50": "ResNet50",
    "vgg16": "VGG16",
    "mobilenet": "MobileNet",
    "inceptionv3": "InceptionV3",
    "xception": "Xception",
}
_PRESETS = {"resnet50": "hf://timm/resnet50.a1_in1k", "vgg16": "hf://timm/vgg16.tv_in1k"}
_BLOCK_ENDS = ("ReLU", "Add", "Concatenate")
_CAFFE_MEAN = (123.68, 116.779, 103.939)  # of red, green and blue; Keras' ResNet50 and VGG16 subtract it


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def member_names(options: MpoxOptions) -> list[str]:
    names = list(dict.fromkeys(map(_plain, names_in(options.members))))
    if not names or not set(names) <= set(_APPLICATIONS):
        raise EdgekitError(f"--members takes some of {listing(_APPLICATIONS)}, not {options.members!r}")
    return names


def sources(names: Sequence[str], given: Sequence[str]) -> dict[str, str]:
    """The weights of each network. A source with no `MEMBER=` is for the only network, or the one in its name."""
    chosen = dict.fromkeys(names, IMAGENET)
    for text in given:
        member, equals, source = text.partition("=")
        if equals and _plain(member) in _APPLICATIONS:
            takers = [name for name in names if name == _plain(member)]
        else:
            source = text
            everyone = len(chosen) == 1 or text in (RANDOM, IMAGENET)
            takers = [name for name in chosen if everyone or name in _plain(Path(text).name)]
        if not takers:
            raise EdgekitError(f"--weights {text} is for none of {listing(chosen)}; write it as MEMBER=SOURCE")
        chosen |= dict.fromkeys(takers, source)
    return chosen


def _from_keras(name: str, source: str, shape: tuple[int, ...], alpha: float) -> tuple[Any, Any, Any]:
    keras = import_keras()
    width = {"alpha": alpha} if name == "mobilenet" else {}
    weights = None if source == RANDOM else source
    network = getattr(keras.applications, _APPLICATIONS[name])(
        include_top=False, weights=weights, input_shape=shape, **width
    )
    if name not in ("resnet50", "vgg16"):
        return network, 1 / 127.5, -1.0
    first = next(layer for layer in network.layers if isinstance(layer, keras.layers.Conv2D))
    first.kernel.assign(np.asarray(first.kernel)[:, :, ::-1])  # it was trained on blue, green, red
    return network, 1.0, [-mean for mean in _CAFFE_MEAN]


def _from_hub(preset: str, shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """As plain Keras layers, so that the run folder does not need keras-hub."""
    import keras_hub

    network = keras_hub.models.Backbone.from_preset(preset, image_shape=shape)
    scaling = keras_hub.layers.ImageConverter.from_preset(preset)
    return import_keras().Model(network.input, network.output), scaling.scale or 1.0, scaling.offset or 0.0


def _stages(network: Any) -> list[Any]:
    """At each resolution, the last of the widest outputs of a block."""
    found: dict[int, Any] = {}
    for layer in network.layers:
        if type(layer).__name__ in _BLOCK_ENDS or getattr(getattr(layer, "activation", None), "__name__", "") == "relu":
            side = layer.output.shape[1]
            found[side] = max(layer.output, found.get(side, layer.output), key=lambda x: x.shape[-1])
    return list((found | {network.output.shape[1]: network.output}).values())


def _remedy(name: str, source: str, preset: bool) -> str:
    if not preset and source != IMAGENET:
        return "check the file and --alpha" if name == "mobilenet" else "check the file"
    remedy = f"pass Keras' 'no top' file as --weights {name}=FILE"
    if not preset and name in _PRESETS:
        remedy += f", or the preset --weights {_PRESETS[name]}"
    return remedy


def backbone(name: str, source: str, options: MpoxOptions) -> Any:
    """From pixels to pooled features."""
    keras = import_keras()
    shape = (options.size, options.size, 3)
    preset = "://" in source or Path(source).is_dir()
    if not preset and source not in (RANDOM, IMAGENET) and not Path(source).is_file():
        raise EdgekitError(f"the weights {source} do not exist; a keras-hub preset starts with hf:// or kaggle://")
    keras.utils.set_random_seed(options.seed)
    try:
        network, scale, offset = _from_hub(source, shape) if preset else _from_keras(name, source, shape, options.alpha)
    except ImportError:
        raise
    except Exception as error:  # Keras raises a bare Exception for a failed download
        remedy = _remedy(name, source, preset)
        raise EdgekitError(f"{name} cannot be built with the weights {source!r}: {gist(error)}\n{remedy}") from None
    pixels = keras.Input(shape)
    stages = _stages(network)[-options.stages :]
    maps = keras.tree.flatten(keras.Model(network.input, stages)(keras.layers.Rescaling(scale, offset)(pixels)))
    pooled = [keras.layers.GlobalAveragePooling2D()(x) for x in maps]
    features = keras.layers.Concatenate()(pooled) if len(pooled) > 1 else pooled[0]
    return keras.Model(pixels, features, name=f"{name}_features")
