"""Build the candidates, run each from its written files, and judge it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgekit.convert import gate, tflite_forms
from edgekit.convert.emit.program import Source, emit
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.convert.tflite import Converter
from edgekit.convert.workshop import Workshop, with_tflites
from edgekit.edge_runtime.model import Model
from edgekit.edge_runtime.timing import interleaved
from edgekit.errors import EdgekitError, gist
from edgekit.formats.bundle import Candidate, Figure, Program, Tflite
from edgekit.formats.schema import split
from edgekit.report import words

log = logging.getLogger(__name__)
# Native integer kernels take 16-bit inputs, scaled anew for each sample, and int16 or int8 weights.
NATIVE_WEIGHTS = {"float32": "float32", "int16": "int16", "int8": "int8", "dynamic": "int8"}
_SCHEMES = {"float32": "", "int16": "w16a16", "int8": "w8a16"}
_TIMED_SAMPLES = 1000


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    source: Source | None = None
    program: Program | None = None
    model: Model | None = None

    @property
    def passed(self) -> bool:
        return not self.candidate.rejected

    def having(self, **changes: object) -> "Trial":
        return replace(self, candidate=replace(self.candidate, **changes))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Plan:
    candidate: Candidate
    build: Callable[[], tuple[Source, Program]]  # waits for work that has already begun


def native_plan(subject: Subject, precision: str, emitter: str, shop: Workshop, pool: Executor) -> Plan:
    def build() -> tuple[Source, Program]:
        source = emit(subject.pipeline, NATIVE_WEIGHTS.get(precision), emitter)
        return source, shop.build(source)

    variant = _SCHEMES[NATIVE_WEIGHTS[precision]] if subject.networks else emitter
    return Plan(Candidate("native", precision, variant), pool.submit(build).result)


class LitertPlans:
    """Traces networks in the calling thread and queues their conversion for the child process."""

    def __init__(self, subject: Subject, emitter: str, shop: Workshop, converter: Converter, queue: Executor) -> None:
        self._subject, self._shop, self._converter, self._queue = subject, shop, converter, queue
        self.source = emit(subject.pipeline, None, emitter)
        self.program = shop.build(self.source)
        self._shapes = [[tensor.shape for tensor in graph.inputs] for graph in subject.pipeline.graphs]
        self._jobs: dict[str, Future[Tflite]] = {}
        traced = shop.open(subject.pipeline, self.program, None).runner.trace(subject.evidence.calibration)
        for i, (inputs, _) in enumerate(traced):
            np.savez(self._calibration(i), *split(inputs, self._shapes[i]))

    def _calibration(self, network: int) -> Path:
        return self._shop.folder / f"calibration_{network}.npz"

    def _job(self, network: int, precision: str, form: tflite_forms.Form) -> Future[Tflite]:
        saved = self._shop.folder / f"saved_{network}_{form.recurrence}_{form.integer}"
        name = "_".join(filter(None, [f"network_{network}", precision, form.recurrence])) + ".tflite"
        if name not in self._jobs:
            try:
                if not saved.exists():
                    tflite_forms.save(self._subject.networks[network], self._shapes[network], form, saved)
                arguments = (saved, form.recurrence, precision, self._calibration(network), self._shop.folder / name)
                self._jobs[name] = self._queue.submit(self._converter.convert, *arguments)
            except Exception as error:  # tracing runs the user's layers, which may raise anything
                self._jobs[name] = Future()
                self._jobs[name].set_exception(EdgekitError(f"TensorFlow cannot trace this form: {gist(error)}"))
        return self._jobs[name]

    def plans(self, precisions: Sequence[str]) -> Iterator[Plan]:
        """In a vote, a member that lacks a form takes part with another of the same precision."""
        pairs = zip(self._subject.networks, self._shapes, strict=True)
        offers = [tflite_forms.variants(network, shapes, precisions) for network, shapes in pairs]
        wanted = dict.fromkeys((p, form.recurrence) for own in offers for p, form in own)
        any_recurrent = any(recurrence for _, recurrence in wanted)
        for precision, recurrence in wanted:
            forms = [{form.recurrence: form for p, form in own if p == precision} for own in offers]
            if all(forms) and (recurrence or not any_recurrent):
                chosen = [own.get(recurrence) or next(iter(own.values())) for own in forms]
                jobs = [self._job(i, precision, form) for i, form in enumerate(chosen)]
                yield Plan(Candidate("litert", precision, recurrence), self._builder(jobs))

    def _builder(self, jobs: list[Future[Tflite]]) -> Callable[[], tuple[Source, Program]]:
        return lambda: (self.source, with_tflites(self.program, [job.result() for job in jobs]))


def judge(subject: Subject, model: Model, quantized: bool, options: Options) -> tuple[Figure, ...]:
    pipeline, evidence, expected = subject.pipeline, subject.evidence, subject.expected
    found, refused = model.runner.run(evidence.check)
    if figures := gate.refusals(refused):
        return tuple(figures)
    if pipeline.graphs and not quantized:
        members = [(m, t) for m, t in zip(pipeline.members, evidence.traces, strict=True) if m.graph]
        for (member, trace), (inputs, outputs) in zip(members, model.runner.trace(evidence.check), strict=True):
            assert member.graph and trace.network_inputs is not None and trace.network_outputs is not None
            if member.preprocessing:
                figures.append(gate.exact("preprocessing", trace.network_inputs, inputs, options))
            shapes = [tensor.shape for tensor in member.graph.outputs]
            figures.append(gate.float_network("network", shapes, trace.network_outputs, outputs, options))
    if not pipeline.graphs:
        figures.append(gate.exact("tree", expected, found, options))
    if pipeline.task.classes:
        figures += gate.labels(pipeline.task, expected, found, evidence.truth, options, evidence.families)
    elif quantized or (pipeline.graphs and pipeline.heads):
        figures.append(gate.values(pipeline.task, expected, found, options))
    return tuple(figures)


def rejection(figures: Sequence[Figure]) -> str:
    return "; ".join([words.failure(figure) for figure in figures if not figure.passed][:2])


def is_quantized(candidate: Candidate) -> bool:
    return candidate.precision not in ("float32", "exact")


def attempt(subject: Subject, plan: Plan, options: Options, shop: Workshop) -> Trial:
    log.info(f"Checking {plan.candidate.name}")
    try:
        source, program = plan.build()
        model = shop.open(subject.pipeline, program, plan.candidate.engine)
        figures = judge(subject, model, is_quantized(plan.candidate), options)
    except EdgekitError as error:
        return Trial(plan.candidate).having(rejected=str(error))
    trial = Trial(plan.candidate, source, program, model)
    return trial.having(size_bytes=shop.size(program), figures=figures, rejected=rejection(figures))


def timed(subject: Subject, trials: Sequence[Trial]) -> list[Trial]:
    """One sample at a time through the Python call, as users will make it."""
    rows, schema = subject.evidence.check[:_TIMED_SAMPLES], subject.pipeline.schema
    samples = [parts if len(parts) > 1 else parts[0] for parts in (split(row, schema.shapes) for row in rows)]
    calls = {}
    for i, trial in enumerate(trials):
        if trial.model and not any(figure.name == gate.REFUSALS for figure in trial.candidate.figures):
            calls[i] = (trial.model, samples)
    times = dict(zip(calls, interleaved(list(calls.values())), strict=True))
    return [trial.having(latency_us=times.get(i)) for i, trial in enumerate(trials)]


def best(trials: Sequence[Trial], objective: str) -> Trial | None:
    """The fastest that passed or, within 10% of it, the smallest; for `size`, simply the smallest."""
    passed = [trial for trial in trials if trial.passed]
    if passed and objective == "latency":
        fastest = min(trial.candidate.latency_us or 0 for trial in passed)
        passed = [trial for trial in passed if (trial.candidate.latency_us or 0) <= 1.1 * fastest]
    return min(passed, key=lambda trial: trial.candidate.size_bytes or 0, default=None)
