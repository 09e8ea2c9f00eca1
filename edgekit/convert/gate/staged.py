"""Run a bundle's own files before it is put in place: every library, on this machine or on an emulated core."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgekit import load
from edgekit.convert.gate import checks
from edgekit.convert.gate.judge import Answers, Case, Gate, Verdict, on_probes, rejection
from edgekit.convert.workspace import Workspace
from edgekit.device_profiles.targets import levels_of, stand_in
from edgekit.edge_runtime.libraries import runnable
from edgekit.edge_runtime.model import open_library
from edgekit.edge_runtime.profiler import as_inputs
from edgekit.edge_runtime.runner import Runner
from edgekit.errors import EdgekitError
from edgekit.formats.bundle import Check, LibraryCheck, Manifest
from edgekit.formats.folder import Folder
from edgekit.formats.program import Engine, Library
from edgekit.importers.chain import Samples
from edgekit.inputs.schema import join
from edgekit.toolchain.arm_library import ArmLibrary, can_emulate
from edgekit.toolchain.emulator import Core, Image

# How much each run may do, in the units of Pipeline.work. These are some seconds at most.
_NATIVE_WORK, _REPEATED_WORK, _EMULATED_WORK = 10**10, 10**8, 4 * 10**7
_SOFT_FLOAT = 8  # times as long as with an FPU
_STEPWISE_SAMPLES = 32  # on an emulated core, where LiteRT runs the networks in between
_SINGLE_CALLS, _CALLS_PER_LIBRARY = 32, 8
_ROUNDING_SHARE = 0.5  # of a limit, which is how far two builds of one form may be apart

Answer = Callable[[Samples, int], Answers]


class Rejected(Exception):
    """A form that passed as a candidate does not pass as it would ship."""

    def __init__(self, verdict: Verdict, why: str) -> None:
        super().__init__(why)
        self.verdict = verdict


@dataclass(frozen=True)
class Opened:
    library: Library
    runner: Runner
    emulated: bool


def _figures(gate: Gate, verdict: Verdict, case: Case, judged: Answers, found: Answers) -> list[Check]:
    """Of a build that answered the first samples of a case, beside the build that the gate `judged` on all."""
    pipeline, count = gate.source.pipeline, len(found.refused)
    kept = ~judged.refused[:count]
    may_step_in = verdict.engine == "litert"  # the bundle's native engine, beyond a calibrated range
    if differing := checks.refusals(found.refused & kept if may_step_in else found.refused == kept):
        return differing
    before, now = judged.outputs[:count][kept], found.outputs[kept]
    if np.array_equal(before, now):
        return []
    merged = judged.outputs.copy()
    merged[:count] = found.outputs
    figures = [checks.with_limit(gate.error(before, now), _ROUNDING_SHARE * (checks.PROBE_SLACK if case.kind else 1))]
    if verdict.exact and not pipeline.networks:
        figures.append(
            checks.trees(pipeline.task, judged.outputs[~judged.refused], merged[~judged.refused], gate.options)
        )
    elif verdict.exact and not case.kind and not pipeline.ensembles and len(pipeline.members) == 1:
        figures.append(
            checks.float_network("network", list(pipeline.task.shapes), judged.outputs, merged, gate.options)
        )
    return figures if case.kind else figures + gate.real_figures(merged, verdict.exact)


def _compare(gate: Gate, verdict: Verdict, answer: Answer, affordable: int, where: str) -> int:
    """Half of the samples are real and half are probes. Returns how many were run."""
    cases, done = [gate.real, *gate.probes], 0
    for case, judged in zip(cases, verdict.answers, strict=True):
        share = affordable // (2 * len(gate.probes)) if case.kind else max(affordable // 2, 1)
        if count := min(share, len(case.expected)):
            try:
                figures = _figures(gate, verdict, case, judged, answer(case.samples, count))
            except EdgekitError as error:
                raise Rejected(verdict, f"{where}, {error}") from error
            if why := rejection(on_probes(figures, case.kind) if case.kind else figures):
                raise Rejected(verdict, f"{where}, {why}")
            done += count
    return done


def libraries(bundle: Folder[Manifest], engine: Engine) -> Iterator[Opened]:
    """Those that this machine can run or emulate, its own best first."""
    manifest, program = bundle.record, bundle.record.program
    native = runnable(program)
    yield from (Opened(library, open_library(bundle, library, engine), False) for library in native)
    for library in (library for library in program.libraries if library not in native):
        (level,) = (level for level in levels_of(library.platform) if level.name == library.level)
        if can_emulate(level):
            sizes = program.context_bytes, manifest.schema.size, manifest.task.size, len(program.type_rules)
            core = ArmLibrary(bundle.read(library.path), level, *sizes)
            yield Opened(library, Runner(program, engine, core, level.name, bundle.read, manifest.task.size), True)


def _same_alone(runner: Runner, samples: Samples, count: int) -> bool:
    """A single call runs other code than a batch does."""
    together = Answers.of(runner, samples, count)
    for row, outputs, refused in zip(samples.rows, together.outputs, together.refused, strict=False):
        (alone,), (refused_alone,) = runner.run(row[None], narrow=samples.narrow)
        if refused != refused_alone or not (refused or np.array_equal(alone, outputs)):
            return False
    return True


def check_libraries(gate: Gate, verdict: Verdict, opened: Iterable[Opened]) -> list[LibraryCheck]:
    engine, work, done = verdict.engine, gate.source.pipeline.work, []
    for i, each in enumerate(opened):
        library, is_judged_code = each.library, i == 0 and not gate.on_board
        if each.emulated:
            affordable = (
                min(_EMULATED_WORK // work, _STEPWISE_SAMPLES) if engine == "litert" else _EMULATED_WORK // work
            )
        else:
            affordable = (_REPEATED_WORK if is_judged_code or engine == "litert" else _NATIVE_WORK) // work

        def answer(samples: Samples, count: int, runner: Runner = each.runner) -> Answers:
            return Answers.of(runner, samples, count)

        where = f"with {library.platform} {library.level}"
        count = _compare(gate, verdict, answer, affordable, where)
        if engine == "native" and not _same_alone(each.runner, gate.real.samples, min(affordable, _CALLS_PER_LIBRARY)):
            raise Rejected(verdict, f"{where}, a sample's answer depends on the others in its batch")
        done.append(LibraryCheck(library.platform, library.level, engine, each.emulated, count))
    return done


def check_board(gate: Gate, verdict: Verdict, bundle: Folder[Manifest], workspace: Workspace) -> LibraryCheck:
    """The bundle's C, through `model_run` and `model_self_test`, on the board's core or on one that stands in."""
    manifest, level = bundle.record, stand_in(workspace.levels[0])
    files = {name.removeprefix("c/"): bundle.read(name).decode() for name in bundle.checksums if name.startswith("c/")}
    sizes = manifest.program.context_bytes, manifest.schema.size, manifest.task.size
    core, tester = (
        Core(Image.read(workspace.compiler.image(files, level, entry)), level, *sizes)
        for entry in ("model_run", "model_self_test")
    )

    def answer(samples: Samples, count: int) -> Answers:
        with np.errstate(over="ignore"):
            statuses, outputs = zip(*map(core.call, samples.rows[:count]), strict=True)
        return Answers(np.array(outputs), np.array(statuses) != 0)

    affordable = _EMULATED_WORK // gate.source.pipeline.work // (1 if level.has_fpu else _SOFT_FLOAT)
    count = _compare(gate, verdict, answer, min(affordable, 4000), f"on an emulated {level.name}")
    if tester.call()[0]:
        raise Rejected(verdict, f"its self-test fails on an emulated {level.name}")
    return LibraryCheck(level.platform, level.name, "native", True, count)


def check_entry_point(gate: Gate, verdict: Verdict, bundle: Folder[Manifest]) -> None:
    """`edgekit.load`, on the user's rows in the user's form: all together and, as its neighbours must not matter,
    one at a time."""
    source, schema = gate.source, gate.source.pipeline.schema
    count = min(max(_REPEATED_WORK // source.pipeline.work, 2), len(source.samples.rows))
    rows, frame = source.samples.rows[:count], source.samples.frame
    try:
        model = load(bundle.path, verdict.engine)
        expected = Answers.of(model.runner, source.samples, count).outputs
        model.schema = replace(schema, clahe=None)  # the check samples have been equalized already

        def call(x: Any, size: int) -> np.ndarray:
            y = model(x)
            return join([np.reshape(part, (size, -1)) for part in (y if isinstance(y, list) else [y])])

        together = call(as_inputs(rows, schema) if frame is None else frame[:count], count)
        singles = range(min(count, _SINGLE_CALLS))
        alone = np.vstack([call(as_inputs(rows[i], schema) if frame is None else frame[i : i + 1], 1) for i in singles])
    except EdgekitError as error:
        raise Rejected(verdict, f"through edgekit.load, {error}") from error
    if not np.array_equal(together, expected):
        raise Rejected(verdict, "edgekit.load reads the data otherwise than the gate did")
    if not np.array_equal(alone, together[: len(alone)]):
        raise Rejected(verdict, "a sample's answer depends on the others in its batch")
