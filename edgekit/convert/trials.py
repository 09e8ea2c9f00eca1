"""Run a candidate from its written files, judge it and time it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from edgekit.convert import cost
from edgekit.convert.codegen.program import Source
from edgekit.convert.gate.judge import Answers, Gate, rejection
from edgekit.convert.subject import Subject
from edgekit.convert.workshop import Workshop
from edgekit.edge_runtime.model import Model
from edgekit.edge_runtime.profiler import as_inputs
from edgekit.edge_runtime.timing import interleaved
from edgekit.errors import EdgekitError
from edgekit.formats.bundle import Candidate, Device
from edgekit.formats.program import Program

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
    answers: tuple[Answers, ...] = ()  # to the gate's cases
    too_large: bool = False  # it passes the gate, but does not fit its microcontroller

    @property
    def passed(self) -> bool:
        return self.candidate.passed

    @property
    def keeps_state(self) -> bool:
        networks = self.program.networks if self.program else ()
        return any(network.tflite and network.tflite.form == "fused" for network in networks)

    def having(self, **changes: object) -> "Trial":
        return replace(self, candidate=replace(self.candidate, **changes))  # type: ignore[arg-type]


def attempt(subject: Subject, plan: Plan, gate: Gate, shop: Workshop) -> Trial:
    """`subject` has the networks that the plan was made from, and `gate` the source that they must match."""
    candidate = replace(plan.candidate, variant=", ".join(filter(None, [subject.changes, plan.candidate.variant])))
    engine, exact = candidate.engine, plan.exact and not subject.changes
    log.info(f"Checking {candidate.name}")
    try:
        source, program = plan.build()
        verdict = gate.judge(shop.open(subject.pipeline, program, engine, judged=True).runner, exact)
    except EdgekitError as error:
        return Trial(candidate).having(rejected=str(error))
    if engine == "litert" and not shop.compact:
        files = [(n.tflite, shop.read(n.tflite.path)) for n in program.networks if n.tflite]
        candidate = replace(candidate, cost=cost.litert(subject.pipeline, files, shop.device))
    trial = Trial(candidate, exact, source, program, shop.open(subject.pipeline, program, engine), verdict.answers)
    (size, compressed), figures = shop.sizes(program), verdict.figures
    return trial.having(size_bytes=size, compressed_bytes=compressed, figures=figures, rejected=rejection(figures))


def with_latencies(subject: Subject, trials: Sequence[Trial], device: Device) -> list[Trial]:
    """For the report; they choose nothing. On this machine, one sample at a time through the Python call."""
    if device.mhz:
        return [t.having(latency_us=t.candidate.cost and cost.microseconds(t.candidate.cost, device)) for t in trials]
    log.info("Timing the candidates")
    samples = [as_inputs(row, subject.pipeline.schema) for row in subject.evidence.check[:_TIMED_SAMPLES]]
    calls = {i: (trial.model, samples) for i, trial in enumerate(trials) if trial.model and trial.answers}
    times = dict(zip(calls, interleaved(list(calls.values()), rounds=5), strict=True))
    return [trial.having(latency_us=times.get(i)) for i, trial in enumerate(trials)]


def best(trials: Sequence[Trial], objective: str) -> Trial | None:
    """The cheapest that passed or, within 10% of its cost, the smallest; for `size`, simply the smallest."""
    passed = [trial for trial in trials if trial.passed]
    if passed and objective == "latency":
        cheapest = min(trial.candidate.cost or 0 for trial in passed)
        passed = [trial for trial in passed if (trial.candidate.cost or 0) <= 1.1 * cheapest]
    return min(passed, key=lambda trial: trial.candidate.size_bytes or 0, default=None)
