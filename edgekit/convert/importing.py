"""From the user's live objects to a pipeline in the IR."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.convert import keras_layers, tflite_layers
from edgekit.convert.data import Data
from edgekit.convert.ir import Member, Pipeline
from edgekit.convert.loading import is_network
from edgekit.errors import EdgekitError, InputError, listing
from edgekit.importers import keras2, networks, sklearn_trees
from edgekit.importers import steps as chain
from edgekit.importers.chain import Chain
from edgekit.importers.tflite_model import TfliteModel
from edgekit.importers.transformers import Vocabulary, kind_of
from edgekit.inputs.schema import Column, Schema, Shape, Task


def originals(models: Sequence[Any], preprocess: Any, head: Any) -> list[Chain]:
    if head is not None and (len(models) > 1 or not is_network(models[0])):
        raise EdgekitError("--head goes behind exactly one network")
    if is_network(preprocess) or is_network(head):
        raise EdgekitError("--preprocess and --head take scikit-learn or XGBoost objects, not networks")
    if len({isinstance(model, TfliteModel) for model in models if is_network(model)}) > 1:
        raise EdgekitError("the networks of a vote must be all Keras models or all .tflite files")
    front = chain.steps_of(*preprocess if isinstance(preprocess, list | tuple) else [preprocess])
    return [_original(front, model, head) for model in models]


def _original(front: list[Any], model: Any, head: Any) -> Chain:
    if not is_network(model):
        return Chain(head=[sklearn_trees.corrected(step) for step in chain.steps_of(*front, model)])
    steps = [sklearn_trees.corrected(step) for step in chain.steps_of(head)]
    if networks.is_keras2(model):
        return Chain(front, keras2.in_keras3(model), steps, keras2=model)
    return Chain(front, model, steps)


def _network_shapes(original: Chain, width: int | None, data: Data | None) -> list[Shape]:
    """The declared shapes, with free axes taken from the data. `width` is that of the preprocessed features."""
    declared, seen = networks.declared_shapes(original.network), data.shapes() if data else None
    if declared and not any(None in shape for shape in declared):
        return declared  # type: ignore[return-value]
    if not seen or (declared and list(map(len, declared)) != list(map(len, seen))):
        raise EdgekitError(
            f"the input shape of {original.network.name!r} is not fixed ({declared or 'it is subclassed or unbuilt'}); "
            "pass --data as arrays of the shape to deploy"
        )
    seen = [(*shape[:-1], width) for shape in seen] if width else seen
    return [tuple(d or s for d, s in zip(*pair, strict=True)) for pair in zip(declared or seen, seen, strict=True)]


def _network_task(model: Any, outputs: list[np.ndarray]) -> Task:
    shapes = tuple(y.shape[1:] for y in outputs)
    y = outputs[0]
    if len(outputs) == 1 and y.ndim == 2:
        if y.shape[1] == 1 and networks.ends_in_sigmoid(model):
            return Task("sigmoid", shapes, (0, 1))
        rounded = getattr(model, "last_operator", "") == "SOFTMAX"  # int8 shares do not quite add up
        if y.shape[1] > 1 and (rounded or ((y >= 0).all() and np.allclose(y.sum(axis=1), 1, atol=1e-5))):
            return Task("probabilities", shapes, tuple(range(y.shape[1])))
    return Task("values", shapes)


def _lower_network(original: Chain, vocabulary: Vocabulary, data: Data | None) -> tuple[Member, list[Shape], Task]:
    networks.check_convertible(original.network)
    preprocessing = None
    if width := chain.input_width(original.front):
        preprocessing = chain.lower_preprocessing(original.front, width, vocabulary)
    raw = shapes = _network_shapes(original, len(preprocessing.features) if preprocessing else None, data)
    if original.front:
        if len(shapes) > 1:
            raise EdgekitError("--preprocess applies to a model with one input; this one has several")
        preprocessing = preprocessing or chain.lower_preprocessing(original.front, shapes[0][-1], vocabulary)
        features = len(preprocessing.features)
        if features not in (shapes[0][-1], math.prod(shapes[0])):
            raise EdgekitError(f"the preprocessing gives {features} features but the network takes shape {shapes[0]}")
        raw = [(*(shapes[0][:-1] if features == shapes[0][-1] else ()), preprocessing.width)]
    outputs = networks.probe(original.network, shapes)
    if isinstance(original.network, TfliteModel):
        graph = tflite_layers.lower(original.network.content)
    else:
        graph = keras_layers.lower(original.network, shapes, [y.shape[1:] for y in outputs])
    if not original.head:
        return Member(preprocessing, graph), raw, _network_task(original.network, outputs)
    head, task = chain.lower_head(original.head, sum(tensor.size for tensor in graph.outputs))
    return Member(preprocessing, graph, head), raw, task


def _lower(original: Chain, vocabulary: Vocabulary, data: Data | None) -> tuple[Member, list[Shape], Task]:
    if original.network is not None:
        return _lower_network(original, vocabulary, data)
    width = chain.input_width(original.head)
    if not width:
        raise EdgekitError(f"{kind_of(original.head[-1]) if original.head else None} is not a model")
    head, task = chain.lower_head(original.head, width, vocabulary)
    return Member(head=head), [(width,)], task


def _columns(sources: Sequence[Chain], members: Sequence[Member], vocabulary: Vocabulary) -> tuple[Column, ...]:
    found = {tuple(names) for s in sources if (names := chain.input_names(s.head if s.network is None else s.front))}
    if len(found) > 1:
        raise EdgekitError("the members of a vote must have the same columns, in the same order")
    fronts = [member.front for member in members]
    width = max((front.width for front in fronts if front), default=0)
    used = {i for front in fronts for i in ((f.source for f in front.features) if front else range(width))}
    if not (found or vocabulary.categories or len(used) < width):
        return ()
    text = {i: tuple(words) for i, words in vocabulary.categories.items() if i in used}
    return tuple(
        Column(name, text.get(i), i not in used) for i, name in enumerate(found.pop() if found else [""] * width)
    )


def _vote(tasks: Sequence[Task], sources: Sequence[Chain]) -> Task:
    if any(not task.classes for task in tasks):
        raise EdgekitError("every member of a vote must be a classifier; a network must end in a softmax or a sigmoid")
    named = {task.classes for task, source in zip(tasks, sources, strict=True) if source.head}
    counts = {len(task.classes) for task in tasks}
    if len(named) > 1 or len(counts) > 1:
        raise EdgekitError(f"the members of a vote have different classes: {listing(task.classes for task in tasks)}")
    return Task("probabilities", ((counts.pop(),),), named.pop() if named else tasks[0].classes)


def lower(sources: Sequence[Chain], data: Data | None) -> Pipeline:
    vocabulary = Vocabulary()
    members, shapes, tasks = zip(*(_lower(source, vocabulary, data) for source in sources), strict=True)
    if len({tuple(map(math.prod, own)) for own in shapes}) > 1:
        raise InputError(f"the members of a vote take different inputs: {listing(shapes)}")
    columns, shape = _columns(sources, members, vocabulary), shapes[0][0]
    slides = len(shapes[0]) == 1 and len(shape) == 2 and (len(columns) == shape[1] if columns else shape[1] > 1)
    schema = Schema(tuple(shapes[0]), window=shape[0] if slides else None)
    schema = replace(schema, columns=columns if len(columns) == schema.width else ())
    if len(members) == 1 and members[0].graph and not members[0].preprocessing and members[0].graph.inputs[0].scale:
        schema = replace(schema, quantization=tuple((x.scale or 1.0, x.zero) for x in members[0].graph.inputs))
    task = tasks[0] if len(tasks) == 1 else _vote(tasks, sources)
    named = tuple(replace(member, name=f"member {i}") for i, member in enumerate(members, 1))
    return Pipeline(data.refine(schema) if data else schema, task, named)
