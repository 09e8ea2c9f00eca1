"""From the user's live objects to one pipeline."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from edgekit.errors import EdgekitError, InputError, listing
from edgekit.importers.chain import Chain
from edgekit.importers.flow import Flow, Vocabulary
from edgekit.importers.protocol import importer_of, is_network
from edgekit.importers.sklearn_transformers import steps_of
from edgekit.inputs.schema import Column, Schema, Shape, Task, Vote
from edgekit.ir.graph import Graph
from edgekit.ir.pipeline import Pipeline, fronts, joined


def chains(models: Sequence[Any], preprocess: Any = None, head: Any = None) -> list[Chain]:
    """One for each member of a vote."""
    if head is not None and (len(models) > 1 or not is_network(models[0])):
        raise EdgekitError("--head goes behind exactly one network")
    if is_network(preprocess) or is_network(head):
        raise EdgekitError("--preprocess and --head take scikit-learn or XGBoost objects, not networks")
    if len({id(importer_of(model)) for model in models if is_network(model)}) > 1:
        raise EdgekitError("the networks of a vote must be all Keras models or all .tflite files")
    front = steps_of(*preprocess if isinstance(preprocess, list | tuple) else [preprocess])
    return [
        Chain(front, model, steps_of(head)) if is_network(model) else Chain(head=steps_of(*front, model))
        for model in models
    ]


def _columns(members: Sequence[Chain], graphs: Sequence[Graph], vocabulary: Vocabulary) -> tuple[Column, ...]:
    found = {tuple(member.column_names) for member in members if member.column_names}
    if len(found) > 1:
        raise EdgekitError("the members of a vote must have the same columns, in the same order")
    steps = [front for graph in graphs for front in fronts(graph)]
    width = max(front.width for front in steps)
    used = {feature.source for front in steps for feature in front.features}
    if any(front.width < width for front in steps):  # a network that takes the whole sample
        used = set(range(width))
    if not (found or vocabulary.categories or len(used) < width):
        return ()
    categories = {i: tuple(known) for i, known in vocabulary.categories.items() if i in used}
    names = found.pop() if found else [""] * width
    return tuple(Column(name, categories.get(i), i not in used) for i, name in enumerate(names))


def _schema(members: Sequence[Chain], graphs: Sequence[Graph], vocabulary: Vocabulary) -> Schema:
    shapes = [[x.shape for x in graph.inputs] for graph in graphs]
    if len({tuple(map(math.prod, inputs)) for inputs in shapes}) > 1:
        raise InputError(f"the members of a vote take different inputs: {listing(shapes)}")
    columns, shape = _columns(members, graphs, vocabulary), shapes[0][0]
    slides = len(shapes[0]) == 1 and len(shape) == 2 and (len(columns) == shape[1] if columns else shape[1] > 1)
    schema = Schema(tuple(shapes[0]), window=shape[0] if slides else None)
    schema = replace(schema, columns=columns if len(columns) == schema.width else ())
    inputs = [x for network in graphs[0].networks for x in network.inputs]
    if len(members) == 1 and not members[0].front and inputs and inputs[0].quantization:
        schema = replace(schema, quantization=tuple((x.scale, x.zero) for x in inputs))
    return schema


def _task_of_a_vote(tasks: Sequence[Task], members: Sequence[Chain]) -> Task:
    if any(not task.classes for task in tasks):
        raise EdgekitError("every member of a vote must be a classifier; a network must end in a softmax or a sigmoid")
    named = {task.classes for task, member in zip(tasks, members, strict=True) if member.head}
    counts = {len(task.classes) for task in tasks}
    if len(named) > 1 or len(counts) > 1:
        raise EdgekitError(f"the members of a vote have different classes: {listing(task.classes for task in tasks)}")
    return Task("probabilities", ((counts.pop(),),), named.pop() if named else tasks[0].classes)


def lower(members: Sequence[Chain], data_shapes: Sequence[Shape] | None = None) -> tuple[Pipeline, list[Chain]]:
    """The pipeline, and the members in its order."""
    vocabulary = Vocabulary()
    flows = [member.lower(Flow(vocabulary=vocabulary, data_shapes=data_shapes)) for member in members]
    graphs, tasks = [flow.builder.graph(flow.tensors) for flow in flows], [flow.task for flow in flows if flow.task]
    schema = _schema(members, graphs, vocabulary)
    task = tasks[0] if len(tasks) == 1 else _task_of_a_vote(tasks, members)
    graph, order = joined(graphs, [f"member {i + 1}" for i in range(len(members))], Vote(), task.size)
    return Pipeline(schema, task, graph), [members[i] for i in order]
