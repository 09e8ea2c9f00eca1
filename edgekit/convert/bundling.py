"""Write the bundle from the results that won, and put it in place once its own files have passed the gate."""

import contextlib
import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgekit.convert import self_test, tasks
from edgekit.convert.codegen.emitter import Code, emit
from edgekit.convert.gate import staged
from edgekit.convert.gate.judge import Verdict
from edgekit.convert.provenance import build_of
from edgekit.convert.search import cost
from edgekit.convert.search.result import TIE, Result, select
from edgekit.convert.search.search import Search
from edgekit.convert.workspace import Workspace, host_levels
from edgekit.device_profiles.devices import built_in
from edgekit.edge_runtime import profiler
from edgekit.edge_runtime.model import Model
from edgekit.edge_runtime.timing import interleaved
from edgekit.formats.bundle import ANY_NAME, BUNDLE, EXPORT_C, EXPORT_TFLM, SAMPLES_FILE, Candidate, Manifest
from edgekit.formats.program import C_INTERFACE, SELF_TEST_FILE, Network, Program, Tflite
from edgekit.ir import printer
from edgekit.quiet import muted
from edgekit.report import conversion, text
from edgekit.toolchain.compiler import write_files

log = logging.getLogger(__name__)

_STORED_SAMPLE_VALUES = 32_768
_TIMED_SAMPLES = 1000
_LAYER_SAMPLES = 64


@dataclass(frozen=True)
class Contents:
    """Both engines go in where both pass, so that `load(engine=...)` and `profile --tune` have a choice."""

    winner: Result
    engines: list[Result]  # the one whose code is in the libraries comes first
    smallest: Result | None  # of the .tflite files
    fused: Result | None  # a still smaller one, for TFLite Micro

    @property
    def litert(self) -> Result | None:
        return next((result for result in self.engines if result.spec.engine == "litert"), None)

    @property
    def code(self) -> Code:
        assert self.engines[0].code
        return self.engines[0].code

    @property
    def verdicts(self) -> list[Verdict]:
        return [result.verdict for result in self.engines if result.verdict]


def _contents(search: Search) -> Contents:
    objective = search.options.objective
    winner, smallest = select(search.contenders, objective), select(search.plain_tflites, "size")
    assert winner
    if search.workspace.on_board:
        micro = select(search.of("litert"), "size")
        return Contents(winner, [winner], smallest, None if micro is smallest else micro)
    kept = {engine: select(search.of(engine), objective) for engine in ("native", "litert")}
    kept[winner.spec.engine] = winner
    if smallest and (fast := kept["litert"]) and fast.size <= TIE * smallest.size:
        smallest = fast  # a second file must be worth its room
    return Contents(winner, [result for result in kept.values() if result], smallest, None)


def _copy(workspace: Workspace, name: str, stage: Path, folder: str) -> str:
    (stage / folder).mkdir(exist_ok=True)
    shutil.copyfile(workspace.folder / name, stage / folder / name)
    return f"{folder}/{name}"


def _program(contents: Contents, workspace: Workspace, stage: Path) -> Program:
    """A bundle for another device also runs on this machine, for checking."""

    def tflite(result: Result | None, network: int, folder: str = "tflite") -> Tflite | None:
        file = result.program.networks[network].tflite if result and result.program else None
        return file and replace(file, path=_copy(workspace, file.path, stage, folder))

    levels = host_levels()[-1:] if workspace.on_board else list(dict.fromkeys([*workspace.levels, *host_levels()]))
    program = workspace.build(contents.code, levels)
    libraries = (replace(library, path=_copy(workspace, library.path, stage, "lib")) for library in program.libraries)
    networks = (
        Network(
            network.inputs,
            network.outputs,
            tflite(contents.litert, i),
            tflite(contents.smallest, i),
            tflite(contents.fused, i, "tflm"),
        )
        for i, network in enumerate(program.networks)
    )
    return replace(program, libraries=tuple(libraries), networks=tuple(networks))


def _write_for_export(contents: Contents, model: Model, samples: np.ndarray, stage: Path) -> None:
    """A board's C once more, with a placeholder for the name that `export` will give it."""
    write_files(stage / "c", {"self_test.c": self_test.for_board(model, samples, "model")})
    test = {"self_test.c": self_test.for_board(model, samples, ANY_NAME)}
    write_files(stage / EXPORT_C, emit(contents.code.schedule, ANY_NAME).plain_files | test)
    if (micro := contents.fused or contents.smallest) and micro.code:
        write_files(stage / EXPORT_TFLM, emit(micro.code.schedule, ANY_NAME).plain_files)


def _latencies(search: Search, results: list[Result]) -> dict[int, float | None]:
    """Of one sample through Python. Those that passed take turns; the others are open one at a time, to save memory."""
    times: dict[int, float | None] = {}
    source = search.source
    samples = [profiler.as_inputs(row, source.pipeline.schema) for row in source.data.check[:_TIMED_SAMPLES]]
    answered = [i for i, result in enumerate(results) if result.verdict and result.verdict.answers]
    for group in ([i for i in answered if results[i].passed], *([i] for i in answered if not results[i].passed)):
        times.update(
            zip(group, interleaved([(search.open(results[i]), samples) for i in group], rounds=5), strict=True)
        )
    return times


def _candidates(search: Search, winner: Result) -> tuple[Candidate, ...]:
    """With latencies for the report, which choose nothing."""
    results, device = [*search.references, *search.results.values()], search.workspace.device
    if search.workspace.on_board:
        times = {i: result.candidate.latency_us for i, result in enumerate(results)}
    elif device.mhz:
        times = {i: cost.microseconds(result.cost, device) for i, result in enumerate(results) if result.cost}
    else:
        times = _latencies(search, results)
    return tuple(replace(r.candidate, latency_us=times.get(i), chosen=r is winner) for i, r in enumerate(results))


def _write_files(search: Search, contents: Contents, samples: np.ndarray, stage: Path) -> Manifest:
    source, workspace, task = search.source, search.workspace, search.source.pipeline.task
    code, program = contents.code, _program(contents, workspace, stage)
    m2cgen, head_notes = search.checked_heads()
    write_files(stage / "c", code.files)
    for member, head in m2cgen.items():
        write_files(stage / "m2cgen" / f"head_{member}", head.plain_files)
    if workspace.on_board:
        _write_for_export(contents, search.open(contents.winner), samples, stage)
    if len(stored := samples[: _STORED_SAMPLE_VALUES // samples.shape[1]]):
        np.save(stage / SAMPLES_FILE, stored)
    no_file = "No .tflite file: none passed the gate." if source.networks and not contents.smallest else ""
    return Manifest(
        interface=C_INTERFACE,
        schema=source.pipeline.schema,
        task=task,
        device=workspace.device,
        engine=contents.winner.spec.engine,
        program=program,
        stages=printer.stages(code.schedule.pipeline),
        check_samples=int(source.distinct.sum()),
        check_data=source.check_data,
        timing="estimated" if workspace.device.mhz else "measured",
        candidates=_candidates(search, contents.winner),
        notes=tuple(filter(None, [task.notice, *source.notes, *search.space.notes, *head_notes, no_file])),
        check_groups=source.groups,
        source_score=tasks.score(task, source.expected, source.data.truth),
        build=build_of(source, search.options, workspace.device.name),
    )


def _checked(manifest: Manifest, search: Search, contents: Contents, samples: np.ndarray, stage: Path) -> Manifest:
    """The manifest with what was run and with the self-test. Raises `staged.Rejected`."""
    gate, verdicts = search.gate, contents.verdicts
    BUNDLE.write_index(stage, manifest)
    bundle = BUNDLE.open(stage)
    opened = list(staged.libraries(bundle, verdicts[0].engine))
    checks = staged.check_libraries(gate, verdicts[0], opened)
    for verdict in verdicts[1:]:  # one library at a time, since each has its own copy of the weights
        checks += staged.check_libraries(gate, verdict, staged.libraries(bundle, verdict.engine))
    if gate.on_board:
        checks.append(staged.check_board(gate, verdicts[0], bundle, search.workspace))
    runners = [library.runner.on("native" if manifest.program.native else None) for library in opened]
    made = self_test.for_load(gate.source.pipeline, runners, samples, verdicts[0].exact)
    if made is None:
        raise staged.Rejected(verdicts[0], "its libraries agree on no synthetic sample, so it can have no self-test")
    (stage / SELF_TEST_FILE).write_bytes(made[1])
    manifest = replace(manifest, checks=tuple(checks), self_test=made[0])
    BUNDLE.write_index(stage, manifest)
    for verdict in verdicts:
        staged.check_entry_point(gate, verdict, BUNDLE.open(stage))
    return manifest


def _report(name: str, manifest: Manifest, model: Model, rows: np.ndarray) -> str:
    (latency,) = profiler.latencies([(model, rows)], seconds=0.2)
    layers = profiler.layer_times(model, rows[:_LAYER_SAMPLES]) if model.engine == "native" else []
    return conversion.page(name, manifest, profiler.distribution(latency), layers, built_in())


def _write(search: Search, contents: Contents, output: Path) -> Manifest:
    source = search.source
    samples = self_test.answerable_samples(source, [search.open(result).runner for result in contents.engines])
    with BUNDLE.create(output) as stage:
        manifest, timed = _write_files(search, contents, samples, stage), source.data.check[:500]
        with muted() if contents.litert else contextlib.nullcontext():
            manifest = _checked(manifest, search, contents, samples, stage)
        model = search.open(contents.winner)
        if len(source.pipeline.members) > 1:
            note = text.early_exit(profiler.early_exit_times(model, timed))
            manifest = replace(manifest, notes=(*manifest.notes, note))
        (stage / "report.html").write_text(_report(output.name, manifest, model, timed), "utf-8")
        BUNDLE.write_index(stage, manifest)
    return manifest


def write_bundle(search: Search, output: Path) -> Manifest:
    """A form that fails as it would ship is rejected, and the search goes on for the next best."""
    while True:
        search.run()
        log.info("Writing the bundle and checking its own files")
        try:
            return _write(search, _contents(search), output)
        except staged.Rejected as rejected:
            search.reject(rejected.verdict, str(rejected))
