"""Hold a form's answers to the source's, on the check samples and on probes."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.convert.gate import checks, evidence, probes
from edgekit.convert.options import Options
from edgekit.convert.source import Source
from edgekit.edge_runtime.runner import Runner
from edgekit.errors import EdgekitError
from edgekit.formats.bundle import Check
from edgekit.formats.program import Engine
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
    engine: Engine
    exact: bool  # the form changes no weight, so it had to give the source's own values
    figures: tuple[Check, ...]
    answers: tuple[Answers, ...]  # to the cases, as far as the form got


def rejection(figures: Sequence[Check]) -> str:
    return "; ".join([text.failure(figure) for figure in figures if not figure.passed][:2])


def on_probes(figures: Sequence[Check], kind: str) -> list[Check]:
    return [replace(figure, name=f"{figure.name} on {kind} copies", probe=True) for figure in figures]


@dataclass(frozen=True, eq=False)
class Gate:
    source: Source
    options: Options
    on_board: bool  # the forms take float32 alone
    candidates: int  # the most approximate forms that will be tried
    pruned: Source | None = None  # a network without some channels cannot follow the source far from its data

    @functools.cached_property
    def real(self) -> Case:
        return Case("", self.source.samples, self.source.expected)

    @functools.cached_property
    def probes(self) -> list[Case]:
        source, cases = self.source, []
        if source.synthetic:
            return []
        count = int(np.clip(_PROBE_WORK // source.pipeline.work, *_PROBES))
        for kind, rows in probes.probes(source.data.check, source.pipeline.schema, count):
            samples = Samples(rows[~source.refuses(rows)], source.samples.narrow)
            try:
                oracle = self.pruned if self.pruned and kind in probes.GLITCHES else source
                traces = oracle.traces(self._deployed(samples)) if len(samples.rows) else ()
            except EdgekitError as error:  # such as an index beyond an embedding
                log.info(f"No {kind} copies: {error}")
                continue
            if traces:
                expected = source.pipeline.vote.shares([trace.outputs for trace in traces])
                finite = np.isfinite(expected).all(axis=1)
                cases.append(Case(kind, replace(samples, rows=samples.rows[finite]), expected[finite]))
        return [case for case in cases if len(case.expected)]

    def _deployed(self, samples: Samples) -> Samples:
        """What a board's float32 makes of samples: trees see the values that it stands for, networks itself."""
        pipeline = self.source.pipeline
        if not self.on_board or samples.rows.dtype != np.float64:
            return samples
        if pipeline.networks or pipeline.row_types is None:
            return (
                samples if len(pipeline.networks) < len(pipeline.members) else Samples(samples.rows.astype(np.float32))
            )
        return Samples(pipeline.row_types.as_on_a_board(samples.rows), samples.narrow)

    @functools.cached_property
    def _exact_traces(self) -> tuple[Trace, ...]:
        """What an exact form must give. On a board that leaves out the rounding of its inputs to float32."""
        source, samples = self.source, self.source.samples
        if not self.on_board or samples.rows.dtype != np.float64:
            return source.data.traces
        return source.traces(Samples(samples.rows.astype(np.float32)) if source.networks else self._deployed(samples))

    def _exact_figures(self, runner: Runner, found: np.ndarray) -> list[Check]:
        pipeline, samples, figures = self.source.pipeline, self.source.samples, []
        if not pipeline.networks:
            expected = pipeline.vote.shares([trace.outputs for trace in self._exact_traces])
            return [checks.trees(pipeline.task, expected, found, self.options)]
        pairs = zip(pipeline.members, self._exact_traces, strict=True)
        members = [(member, trace) for member, trace in pairs if member.networks]
        preprocessed = any(trace.network_inputs is not None for _, trace in members)
        seen = runner.trace(samples.rows, samples.narrow, inputs=preprocessed)
        for (member, trace), (inputs, outputs) in zip(members, seen, strict=True):
            (network,) = member.networks
            assert trace.network_outputs is not None
            if trace.network_inputs is not None and not network.inputs[0].quantization:
                figures.append(checks.exact("preprocessing", trace.network_inputs, inputs, self.options))
            if all(y.quantization for y in network.outputs):
                scales = [y.scale for y in network.outputs for _ in range(y.size)]
                figures.append(checks.steps(scales, trace.network_outputs, outputs))
            else:
                shapes = [y.shape for y in network.outputs]
                figures.append(checks.float_network("network", shapes, trace.network_outputs, outputs, self.options))
        return figures

    def _within_steps(self, exact: bool) -> bool:
        """Whether the form is held to one int8 step of a quantized source, which no finer rule could add to."""
        pipeline = self.source.pipeline
        ends = [y for network in pipeline.networks for y in network.outputs]
        return exact and bool(ends) and not pipeline.ensembles and all(y.quantization for y in ends)

    def real_figures(self, found: np.ndarray, exact: bool) -> list[Check]:
        source, options = self.source, self.options
        task, truth, expected = source.pipeline.task, source.data.truth, self.real.expected
        if not task.classes:
            return [] if self._within_steps(exact) else [checks.values(expected, found, options)]
        figures = checks.agreement(task, expected, found, source.distinct, options, 0 if exact else self.candidates)
        figures.append(checks.probabilities(task, expected, found, options))
        if truth is not None:
            figures += checks.against_truth(task, expected, found, truth, source.data.families, options)
        return figures

    def error(self, expected: np.ndarray, found: np.ndarray) -> Check:
        """The mean error on any samples."""
        task = self.source.pipeline.task
        if task.classes:
            return checks.probabilities(task, expected, found, self.options)
        return checks.values(expected, found, self.options, usual=self.real.expected)

    def _probe_figures(self, case: Case, answers: Answers, exact: bool, calibrated: bool) -> list[Check]:
        """Beyond its range a calibrated form may give no answer, but never another one."""
        pipeline, kept = self.source.pipeline, ~answers.refused
        expected, found = case.expected[kept], answers.outputs[kept]
        figures = [] if calibrated else checks.refusals(answers.refused)
        if not kept.any():
            return figures
        if exact and not pipeline.networks:
            return [*figures, checks.trees(pipeline.task, expected, found, self.options)]
        if pipeline.task.classes:
            figures.append(checks.probe_agreement(pipeline.task, expected, found, self.options))
        if pipeline.task.classes or not self._within_steps(exact):
            figures.append(checks.with_limit(self.error(expected, found), checks.PROBE_SLACK))
        return figures

    def judge(self, runner: Runner, exact: bool) -> Verdict:
        """An `exact` form changes no weight, so it must give the source's own values."""
        assert runner.engine
        calibrated, source = bool(runner.program.limits(runner.engine)), self.source
        expected = source.expected[source.distinct]
        if calibrated and (why := evidence.uncalibratable(source.pipeline.task, expected, self.options)):
            raise EdgekitError(f"a calibrated form needs every class in --data, and {why}")
        answers = [Answers.of(runner, self.real.samples)]
        if figures := checks.refusals(answers[0].refused):
            return Verdict(runner.engine, exact, tuple(figures), ())
        figures += self._exact_figures(runner, answers[0].outputs) if exact else []
        figures += self.real_figures(answers[0].outputs, exact)
        for case in () if rejection(figures) else self.probes:
            answers.append(Answers.of(runner, case.samples))
            figures += on_probes(self._probe_figures(case, answers[-1], exact, calibrated), case.kind)
        return Verdict(runner.engine, exact, tuple(figures), tuple(answers))
