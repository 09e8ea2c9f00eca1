"""Give each network of a vote a precision of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.convert.search import cost
from edgekit.convert.search.build import Builds
from edgekit.convert.search.result import TIE, Objective, Result
from edgekit.convert.tflite.forms import Form
from edgekit.convert.workspace import Workspace
from edgekit.edge_runtime import litert
from edgekit.formats.program import Tflite
from edgekit.importers.chain import network_answers
from edgekit.inputs.schema import join
from edgekit.quiet import muted

MOST_STEPS = 8
_SAMPLES = 24


@dataclass(frozen=True)
class _Offer:
    form: Form
    price: float
    error: float


def _felt(outputs: np.ndarray, is_probability: bool) -> np.ndarray:
    """Logarithms show errors on the confident samples of training too."""
    return np.log(outputs.clip(0) + 0.01) if is_probability else outputs


def _answers(tflite: Tflite, content: bytes, samples: list[np.ndarray], like: list[np.ndarray]) -> np.ndarray:
    inputs, outputs = ([np.empty(x[:1].shape, np.float32) for x in end] for end in (samples, like))
    with muted():
        invoke = litert.bind(tflite, content, inputs, outputs, 1)
    found = []
    for sample in zip(*samples, strict=True):
        for buffer, x in zip(inputs, sample, strict=True):
            buffer[...] = x
        invoke()
        found.append(join(outputs).copy())
    return np.concatenate(found)


def _offers(builds: Builds, index: int, built: Sequence[Result], by_size: bool, workspace: Workspace) -> list[_Offer]:
    """Each file of one network, with its error on a few calibration samples."""
    programs = {result.spec.files[index]: result.program for result in built if result.program}
    tflites = {form: tflite for form, program in programs.items() if (tflite := program.networks[index].tflite)}
    samples = [x[:_SAMPLES] for x in builds.calibration(index).samples]
    expected = network_answers(builds.source.networks[index], samples)
    is_probability = all(0 <= y.min() <= y.max() <= 1 for y in expected)
    wanted, steps = _felt(join(expected), is_probability), cost.steps_of(builds.source.pipeline.networks[index])
    largest, offers = max((workspace.folder / tflite.path).stat().st_size for tflite in tflites.values()), []
    for form, tflite in tflites.items():
        content = workspace.read(tflite.path)
        found = _felt(_answers(tflite, content, samples, expected), is_probability)
        error = np.sqrt(np.mean((found - wanted) ** 2) / (wanted.var() + 1e-20))
        # The largest file counts as a tie's worth slower, so that of two equal forms the smaller goes first.
        cycles = cost.of_file(tflite, content, steps, workspace.device) * (1 + (TIE - 1) * len(content) / largest)
        offers.append(_Offer(form, len(content) if by_size else cycles, float(error)))
    return offers


def mixes(
    builds: Builds, built: Sequence[Result], objective: Objective, workspace: Workspace
) -> Iterator[tuple[Form, ...]]:
    """From each member's cheapest file on. Each step upgrades the member that gains most accuracy for its price.

    The order comes from the calibration samples alone, so the gate still judges on data that chose nothing.
    """
    members = [_offers(builds, i, built, objective == "size", workspace) for i in range(len(builds.source.networks))]
    mix = [min(offers, key=lambda offer: offer.price) for offers in members]
    slight = 0.01 * sum(offer.price for offer in mix)  # below this, a price is no reason to prefer a step
    for _ in range(MOST_STEPS):
        yield tuple(offer.form for offer in mix)
        steps = [
            ((now.error - offer.error) / (offer.price - now.price + slight), i, offer)
            for i, now in enumerate(mix)
            for offer in members[i]
            if offer.error < 0.9 * now.error
        ]
        if not steps:
            return
        _, member, better = max(steps, key=lambda step: step[0])
        mix[member] = better
