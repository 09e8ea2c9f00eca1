"""Shallow copies of a Keras model, whose layers can be changed without touching the caller's.

Keras' own copies go through a model's config, which subclassed models and custom layers often lack.
"""

import functools
from collections.abc import Callable
from typing import Any

from edgekit.importers.keras.models import functional, layers_of
from edgekit.quiet import import_keras


def change(twin: Any, **attributes: Any) -> None:
    """Behind Keras' tracking, which allows no changes to a layer that is built."""
    vars(twin).update(attributes)


def twin_of(model: Any, copy_variable: Callable[[Any], Any] | None = None) -> Any:
    """A model of new layer objects with the same settings. They share the weights, unless those are copied too."""
    keras = import_keras()
    twins: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        if isinstance(value, list | tuple | dict):
            return copied_items(value)
        if not isinstance(value, keras.layers.Layer) and not (copy_variable and isinstance(value, keras.Variable)):
            return value
        if id(value) not in twins:
            twin = twins[id(value)] = object.__new__(type(value))
            change(twin, **{name: copied(part) for name, part in vars(value).items()})
            if copy_variable and isinstance(value, keras.Variable):
                change(twin, _value=copy_variable(value.value))
            elif functional(value) is value:  # its nodes still name the first layers
                change(twin, _get_operation_for_node=lambda node: twins.get(id(node.operation), node.operation))
        return twins[id(value)]

    def copied_items(items: Any) -> Any:
        before = list(items.values() if isinstance(items, dict) else items)
        after = list(map(copied, before))
        if all(a is b for a, b in zip(before, after, strict=True)):
            return items
        if isinstance(items, dict):
            return dict(zip(items, after, strict=True))
        return after if isinstance(items, list) else tuple(after)

    return copied(model)


def watching(model: Any, chosen: Callable[[Any], bool], watch: Callable[[Any, Any, Any], Any]) -> Any:
    """A twin whose `chosen` layers give `watch(layer, input, output)`, where `layer` is the model's own."""

    def watched(layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def through_watch(x: Any, *args: Any, **kwargs: Any) -> Any:
            return watch(layer, x, call(x, *args, **kwargs))

        return through_watch

    twin = twin_of(model)
    for layer, other in zip(layers_of(model), layers_of(twin), strict=True):
        if chosen(layer):
            change(other, call=watched(layer, other.call))
    return twin
