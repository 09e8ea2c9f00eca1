"""Hold a form's answers to the source's, on the check samples and on probes."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.convert.gate import checks, evidence, probes
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.edge_runtime.runner import Runner
from edgekit.errors import EdgekitError
from edgekit.formats.bundle import Check
from edgekit.formats.run_folder import Trace
from edgekit.importers.chain import Samples
from edgekit.report import text

log = logging.getLogger(__name__)
_PROBES = (32, 400)  # the least and the most of each kind; with fewer, one voter that changes its mind fails a form
_PROBE_WORK = 10**9  # for each kind, in the units of Pipeline.work


@dataclass(frozen=True)
class Case:
    """Samples with the source's answers. The real ones have no `kind`."""

    kind: str
    samples: Samples
    expected: np.ndarray


@dataclass(frozen=True)
class Answers:
    outputs: np.ndarray
    refused: np.ndarray

    @staticmethod
    def of(runner: Runner, samples: Samples, count: int | None = None) -> "Answers":
        return Answers(*runner.run(samples.rows[:count], narrow=samples.narrow))

    def first(self, count: int) -> "Answers":
        return Answers(self.outputs[:count], self.refused[:count])


@dataclass(frozen=True)
class Verdict:
    figures: tuple[Check, ...]
    answers: tuple[Answers, ...]  # to the cases, as far as the form got


def rejection(figures: Sequence[Check]) -> str:
    return "; ".join([text.failure(figure) for figure in figures if not figure.passed][:2])


def on_probes(figures: Sequence[Check], kind: str) -> list[Check]:
    return [replace(figure, name=f"{figure.name} on {kind} copies", probe=True) for figure in figures]


@dataclass(frozen=True, eq=False)
class Gate:
    subject: Subject
    options: Options
    board: bool  # the forms take float32 alone
    candidates: int  # the most approximate forms that will be tried
    pruned: Subject | None = None  # a network without some weights cannot follow the source far from its data

    @functools.cached_property
    def real(self) -> Case:
        return Case("", self.subject.samples, self.subject.expected)

    @functools.cached_property
    def probes(self) -> list[Case]:
        subject, cases = self.subject, []
        if subject.synthetic:
            return []
        count = int(np.clip(_PROBE_WORK // subject.pipeline.work, *_PROBES))
        for kind, rows in probes.probes(subject.evidence.check, subject.pipeline.schema, count):
            samples = Samples(rows[~subject.refuses(rows)], subject.samples.narrow)
            try:
                oracle = self.pruned if self.pruned and kind in probes.GLITCHES else subject
                traces = oracle.traces(self._deployed(samples)) if len(samples.rows) else ()
            except EdgekitError as error:  # such as an index beyond an embedding
                log.info(f"No {kind} copies: {error}")
                continue
            if traces:
                expected = subject.pipeline.vote.shares([trace.outputs for trace in traces])
                finite = np.isfinite(expected).all(axis=1)
                cases.append(Case(kind, replace(samples, rows=samples.rows[finite]), expected[finite]))
        return [case for case in cases if len(case.expected)]

    def _deployed(self, samples: Samples) -> Samples:
        """What a board's float32 makes of samples: trees see the values that it stands for, networks itself."""
        pipeline = self.subject.pipeline
        if not self.board or samples.rows.dtype == np.float32:
            return samples
        if pipeline.graphs or pipeline.row_types is None:
            return samples if len(pipeline.graphs) < len(pipeline.members) else Samples(samples.rows.astype(np.float32))
        return Samples(pipeline.row_types.as_on_a_board(samples.rows), samples.narrow)

    @functools.cached_property
    def _exact_traces(self) -> tuple[Trace, ...]:
        """What an exact form must give. On a board that leaves out the rounding of its inputs to float32."""
        subject, samples = self.subject, self.subject.samples
        if not self.board or samples.rows.dtype == np.float32:
            return subject.evidence.traces
        return subject.traces(Samples(samples.rows.astype(np.float32)) if subject.networks else self._deployed(samples))

    def _exact_figures(self, runner: Runner, found: np.ndarray) -> list[Check]:
        pipeline, samples, figures = self.subject.pipeline, self.subject.samples, []
        if not pipeline.graphs:
            expected = pipeline.vote.shares([trace.outputs for trace in self._exact_traces])
            return [checks.trees(pipeline.task, expected, found, self.options)]
        members = [(m, t) for m, t in zip(pipeline.members, self._exact_traces, strict=True) if m.graph]
        for (member, trace), (inputs, outputs) in zip(members, runner.trace(samples.rows, samples.narrow), strict=True):
            assert member.graph and trace.network_outputs is not None
            ends = member.graph.outputs
            if trace.network_inputs is not None and member.preprocessing and not member.graph.inputs[0].scale:
                figures.append(checks.exact("preprocessing", trace.network_inputs, inputs, self.options))
            if all(y.scale for y in ends):
                scales = [y.scale for y in ends for _ in range(y.size)]
                figures.append(checks.steps(scales, trace.network_outputs, outputs))
            else:
                shapes = [y.shape for y in ends]
                figures.append(checks.float_network("network", shapes, trace.network_outputs, outputs, self.options))
        return figures

    def _within_steps(self, exact: bool) -> bool:
        """Whether the form is held to one int8 step of a quantized source, which no finer rule could add to."""
        pipeline = self.subject.pipeline
        return exact and not pipeline.heads and all(y.scale for graph in pipeline.graphs for y in graph.outputs)

    def real_figures(self, found: np.ndarray, exact: bool) -> list[Check]:
        subject, options = self.subject, self.options
        task, truth, expected = subject.pipeline.task, subject.evidence.truth, self.real.expected
        if not task.classes:
            return [] if self._within_steps(exact) else [checks.values(expected, found, options)]
        figures = checks.agreement(task, expected, found, subject.distinct, options, 0 if exact else self.candidates)
        figures.append(checks.probabilities(task, expected, found, options))
        if truth is not None:
            figures += checks.against_truth(task, expected, found, truth, subject.evidence.families, options)
        return figures

    def error(self, expected: np.ndarray, found: np.ndarray) -> Check:
        """The mean error on any samples."""
        task = self.subject.pipeline.task
        if task.classes:
            return checks.probabilities(task, expected, found, self.options)
        return checks.values(expected, found, self.options, usual=self.real.expected)

    def _probe_figures(self, case: Case, answers: Answers, exact: bool, calibrated: bool) -> list[Check]:
        """Beyond its range a calibrated form may give no answer, but never another one."""
        pipeline, kept = self.subject.pipeline, ~answers.refused
        expected, found = case.expected[kept], answers.outputs[kept]
        figures = [] if calibrated else checks.refusals(answers.refused)
        if not kept.any():
            return figures
        if exact and not pipeline.graphs:
            return [*figures, checks.trees(pipeline.task, expected, found, self.options)]
        if pipeline.task.classes:
            figures.append(checks.probe_agreement(pipeline.task, expected, found, self.options))
        if pipeline.task.classes or not self._within_steps(exact):
            figures.append(checks.with_limit(self.error(expected, found), checks.PROBE_SLACK))
        return figures

    def judge(self, runner: Runner, exact: bool) -> Verdict:
        """An `exact` form changes no weight, so it must give the source's own values."""
        calibrated, subject = bool(runner.program.limits(runner.engine)), self.subject
        expected = subject.expected[subject.distinct]
        if calibrated and (why := evidence.uncalibratable(subject.pipeline.task, expected, self.options)):
            raise EdgekitError(f"a calibrated form needs every class in --data, and {why}")
        answers = [Answers.of(runner, self.real.samples)]
        if figures := checks.refusals(answers[0].refused):
            return Verdict(tuple(figures), ())
        figures += self._exact_figures(runner, answers[0].outputs) if exact else []
        figures += self.real_figures(answers[0].outputs, exact)
        for case in () if rejection(figures) else self.probes:
            answers.append(Answers.of(runner, case.samples))
            figures += on_probes(self._probe_figures(case, answers[-1], exact, calibrated), case.kind)
        return Verdict(tuple(figures), tuple(answers))
