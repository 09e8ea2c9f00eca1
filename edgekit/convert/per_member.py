"""Give each network of a vote a precision of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.convert import cost, ir
from edgekit.convert.subject import Subject
from edgekit.convert.workshop import Workshop
from edgekit.edge_runtime import litert
from edgekit.formats.program import Tflite
from edgekit.importers import networks
from edgekit.inputs.schema import join
from edgekit.quiet import muted

_SAMPLES = 24
MOST_RUNGS = 8
_SIZE_WEIGHT = 0.1  # the largest file counts as this much slower, so that of two equal forms the smaller goes first


@dataclass(frozen=True)
class _Form:
    tflite: Tflite
    cost: float
    error: float


def _felt(outputs: np.ndarray, is_probability: bool) -> np.ndarray:
    """Logarithms show errors on the confident samples of training too."""
    return np.log(outputs.clip(0) + 0.01) if is_probability else outputs


def _forms(
    network: object,
    graph: ir.Graph,
    samples: list[np.ndarray],
    tflites: Sequence[Tflite],
    by_size: bool,
    shop: Workshop,
) -> list[_Form]:
    expected = networks.answers(network, samples)
    is_probability = all(0 <= y.min() <= y.max() <= 1 for y in expected)
    inputs, outputs = ([np.empty_like(x[:1]) for x in end] for end in (samples, expected))
    forms, wanted = [], _felt(join(expected), is_probability)
    largest = max((shop.folder / tflite.path).stat().st_size for tflite in tflites)
    for tflite in tflites:
        content, found = shop.read(tflite.path), []
        with muted():
            invoke = litert.bind(tflite, content, inputs, outputs, 1)
        for sample in zip(*samples, strict=True):
            for buffer, x in zip(inputs, sample, strict=True):
                buffer[...] = x
            invoke()
            found.append(join(outputs).copy())
        error = np.mean((_felt(np.concatenate(found), is_probability) - wanted) ** 2) / (wanted.var() + 1e-20)
        cycles = cost.of_file(tflite, content, cost.steps_of(graph), shop.device)
        price = len(content) if by_size else cycles * (1 + _SIZE_WEIGHT * len(content) / largest)
        forms.append(_Form(tflite, price, float(np.sqrt(error))))
    return forms


def ladder(
    subject: Subject,
    samples: Sequence[list[np.ndarray]],
    offers: Sequence[Sequence[Tflite]],
    objective: str,
    shop: Workshop,
) -> Iterator[list[Tflite]]:
    """From the cheapest forms upward. Each rung changes the member that loses the most error for its cost.

    The order comes from the calibration samples alone, so the gate still judges on data that chose nothing.
    """
    members = [
        _forms(network, graph, [x[:_SAMPLES] for x in own], tflites, objective == "size", shop)
        for network, graph, own, tflites in zip(subject.networks, subject.pipeline.graphs, samples, offers, strict=True)
    ]
    rung = [min(forms, key=lambda form: form.cost) for forms in members]
    slight = 0.01 * sum(form.cost for form in rung)  # below this, a cost is no reason to prefer a step
    for _ in range(MOST_RUNGS):
        yield [form.tflite for form in rung]
        steps = [
            ((now.error - form.error) / (form.cost - now.cost + slight), i, form)
            for i, now in enumerate(rung)
            for form in members[i]
            if form.error < 0.9 * now.error
        ]
        if not steps:
            return
        _, member, better = max(steps, key=lambda step: step[0])
        rung[member] = better
