"""Run a candidate from its written files, judge it and time it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from edgekit.convert import gate
from edgekit.convert.emit.program import Source
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.convert.workshop import Workshop
from edgekit.device_profiles.devices import from_host_time
from edgekit.edge_runtime.model import Model
from edgekit.edge_runtime.profiler import as_inputs
from edgekit.edge_runtime.timing import interleaved
from edgekit.errors import EdgekitError
from edgekit.formats.bundle import Candidate, Device, Figure, Program
from edgekit.report import words

log = logging.getLogger(__name__)
_TIMED_SAMPLES = 1000


@dataclass(frozen=True)
class Plan:
    candidate: Candidate
    build: Callable[[], tuple[Source, Program]]  # waits for work that has already begun
    exact: bool  # it changes no weight, so it must give the source's own values


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    exact: bool = False
    source: Source | None = None
    program: Program | None = None
    model: Model | None = None
    too_large: bool = False  # it passes the gate, but does not fit its microcontroller

    @property
    def passed(self) -> bool:
        return self.candidate.passed

    def having(self, **changes: object) -> "Trial":
        return replace(self, candidate=replace(self.candidate, **changes))  # type: ignore[arg-type]


def _network_figures(subject: Subject, model: Model, options: Options) -> list[Figure]:
    evidence, figures = subject.evidence, []
    members = [(m, t) for m, t in zip(subject.pipeline.members, evidence.traces, strict=True) if m.graph]
    for (member, trace), (inputs, outputs) in zip(members, model.runner.trace(evidence.check), strict=True):
        assert member.graph and trace.network_outputs is not None
        ends = member.graph.outputs
        if trace.network_inputs is not None and member.preprocessing and not member.graph.inputs[0].scale:
            figures.append(gate.exact("preprocessing", trace.network_inputs, inputs, options))
        if all(y.scale for y in ends):
            figures.append(gate.steps([y.scale for y in ends for _ in range(y.size)], trace.network_outputs, outputs))
        else:
            figures.append(
                gate.float_network("network", [y.shape for y in ends], trace.network_outputs, outputs, options)
            )
    return figures


def judge(subject: Subject, model: Model, exact: bool, options: Options) -> tuple[Figure, ...]:
    pipeline, evidence, expected = subject.pipeline, subject.evidence, subject.expected
    found, refused = model.runner.run(evidence.check)
    if figures := gate.refusals(refused):
        return tuple(figures)
    if exact:
        figures += (
            _network_figures(subject, model, options)
            if pipeline.graphs
            else [gate.exact("tree", expected, found, options)]
        )
    if pipeline.task.classes:
        figures += gate.labels(pipeline.task, expected, found, evidence.truth, options, evidence.families)
    elif not exact or (pipeline.graphs and pipeline.heads):
        figures.append(gate.values(pipeline.task, expected, found, options))
    return tuple(figures)


def rejection(figures: Sequence[Figure]) -> str:
    return "; ".join([words.failure(figure) for figure in figures if not figure.passed][:2])


def attempt(subject: Subject, plan: Plan, options: Options, shop: Workshop) -> Trial:
    candidate = replace(plan.candidate, variant=", ".join(filter(None, [subject.changes, plan.candidate.variant])))
    engine, exact = candidate.engine, plan.exact and not subject.changes
    log.info(f"Checking {candidate.name}")
    try:
        source, program = plan.build()
        figures = judge(subject, shop.open(subject.pipeline, program, engine, judged=True), exact, options)
    except EdgekitError as error:
        return Trial(candidate).having(rejected=str(error))
    trial = Trial(candidate, exact, source, program, shop.open(subject.pipeline, program, engine))
    size, compressed = shop.sizes(program)
    return trial.having(size_bytes=size, compressed_bytes=compressed, figures=figures, rejected=rejection(figures))


def timed(subject: Subject, trials: Sequence[Trial], device: Device) -> list[Trial]:
    """One sample at a time through the Python call, as users will make it; scaled for another device."""
    samples = [as_inputs(row, subject.pipeline.schema) for row in subject.evidence.check[:_TIMED_SAMPLES]]
    calls = {
        i: (trial.model, samples)
        for i, trial in enumerate(trials)
        if trial.model and not any(figure.name == gate.REFUSALS for figure in trial.candidate.figures)
    }
    times = {i: from_host_time(device, time) for i, time in zip(calls, interleaved(list(calls.values())), strict=True)}
    return [trial.having(latency_us=times.get(i)) for i, trial in enumerate(trials)]


def best(trials: Sequence[Trial], objective: str) -> Trial | None:
    """The fastest that passed or, within 10% of it, the smallest; for `size`, simply the smallest."""
    passed = [trial for trial in trials if trial.passed]
    if passed and objective == "latency":
        fastest = min(trial.candidate.latency_us or 0 for trial in passed)
        passed = [trial for trial in passed if (trial.candidate.latency_us or 0) <= 1.1 * fastest]
    return min(passed, key=lambda trial: trial.candidate.size_bytes or 0, default=None)
