"""Write the bundle from the candidates that won, and put it in place once its own files have passed the gate."""

import contextlib
import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgekit.convert import self_test, tasks
from edgekit.convert.contest import Outcome, require_a_winner
from edgekit.convert.gate import staged
from edgekit.convert.options import Options
from edgekit.convert.provenance import build_of
from edgekit.convert.subject import Subject
from edgekit.convert.trials import Trial, best
from edgekit.convert.workshop import Workshop, host_levels
from edgekit.device_profiles.devices import built_in
from edgekit.edge_runtime import profiler
from edgekit.edge_runtime.model import Model
from edgekit.formats.bundle import BUNDLE, SAMPLES_FILE, Manifest
from edgekit.formats.program import C_INTERFACE, SELF_TEST_FILE, Network, Program, Tflite
from edgekit.quiet import muted
from edgekit.report import conversion, text
from edgekit.toolchain.compiler import write_files

log = logging.getLogger(__name__)
_STORED_SAMPLE_VALUES = 32_768


@dataclass(frozen=True)
class Selection:
    """Both engines go in where both pass, so that `load(engine=...)` and `profile --tune` have a choice."""

    winner: Trial
    engines: list[Trial]  # the one whose code is in the libraries comes first
    smallest: Trial | None  # of the .tflite files
    fused: Trial | None  # a still smaller one, for TFLite Micro

    @property
    def litert(self) -> Trial | None:
        return next((trial for trial in self.engines if trial.candidate.engine == "litert"), None)


def _select(outcome: Outcome, options: Options, shop: Workshop) -> Selection:
    require_a_winner(outcome, options, shop)
    winner, smallest = best(outcome.eligible(options, shop), options.objective), best(outcome.plain_tflites, "size")
    assert winner
    if shop.compact:
        micro = best(outcome.of("litert"), "size")
        return Selection(winner, [winner], smallest, None if micro is smallest else micro)
    kept = {engine: best(outcome.of(engine), options.objective) for engine in ("native", "litert")}
    kept[winner.candidate.engine] = winner
    if smallest and (fast := kept["litert"]):  # a second file must be worth its room
        smallest = fast if (fast.candidate.size_bytes or 0) <= 1.1 * (smallest.candidate.size_bytes or 0) else smallest
    return Selection(winner, [trial for trial in kept.values() if trial], smallest, None)


def _copy(shop: Workshop, name: str, stage: Path, folder: str) -> str:
    (stage / folder).mkdir(exist_ok=True)
    shutil.copyfile(shop.folder / name, stage / folder / name)
    return f"{folder}/{name}"


def _tflite(trial: Trial | None, network: int, shop: Workshop, stage: Path, folder: str = "tflite") -> Tflite | None:
    tflite = trial.program.networks[network].tflite if trial and trial.program else None
    return tflite and replace(tflite, path=_copy(shop, tflite.path, stage, folder))


def _plain_c(files: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in files.items() if name != "library.c"}


def _program(selection: Selection, shop: Workshop, stage: Path) -> Program:
    """A bundle for another device also runs on this machine, for checking."""
    source = selection.engines[0].source
    assert source
    program = shop.build(
        source, host_levels()[-1:] if shop.compact else list(dict.fromkeys([*shop.levels, *host_levels()]))
    )
    return replace(
        program,
        libraries=tuple(replace(lib, path=_copy(shop, lib.path, stage, "lib")) for lib in program.libraries),
        networks=tuple(
            Network(
                network.inputs,
                network.outputs,
                _tflite(selection.litert, i, shop, stage),
                _tflite(selection.smallest, i, shop, stage),
                _tflite(selection.fused, i, shop, stage, "tflm"),
            )
            for i, network in enumerate(program.networks)
        ),
    )


def _report(name: str, manifest: Manifest, model: Model, rows: np.ndarray) -> str:
    (latency,) = profiler.latencies([(model, rows)], seconds=0.2)
    layers = profiler.layer_times(model, rows) if model.engine == "native" else []
    return conversion.page(name, manifest, profiler.distribution(latency), layers, built_in())


def _write_files(outcome: Outcome, selection: Selection, samples: np.ndarray, shop: Workshop, stage: Path) -> Manifest:
    subject, options, main = outcome.gate.subject, outcome.gate.options, selection.engines[0]
    assert main.source and main.model
    write_files(stage / "c", main.source.files)
    for member, own in outcome.m2cgen.items():
        write_files(stage / "m2cgen" / f"head_{member}", _plain_c(own.files))
    if shop.compact:
        write_files(stage / "c", {"self_test.c": self_test.for_board(main.model, samples)})
        if (micro := selection.fused or selection.smallest) and micro.source:
            write_files(stage / "around_tflite", _plain_c(micro.source.files))
    if len(stored := samples[: _STORED_SAMPLE_VALUES // samples.shape[1]]):
        np.save(stage / SAMPLES_FILE, stored)
    trials, task = outcome.references + outcome.trials, subject.pipeline.task
    return Manifest(
        interface=C_INTERFACE,
        schema=subject.pipeline.schema,
        task=task,
        device=shop.device,
        engine=selection.winner.candidate.engine,
        program=_program(selection, shop, stage),
        stages=main.source.stages,
        check_samples=int(subject.distinct.sum()),
        check_data=subject.check_data,
        timing="estimated" if shop.device.mhz else "measured",
        candidates=tuple(replace(trial.candidate, chosen=trial is selection.winner) for trial in trials),
        notes=(*filter(None, [task.notice]), *subject.notes, *outcome.notes),
        check_groups=subject.groups,
        source_score=tasks.score(task, subject.expected, subject.evidence.truth),
        build=build_of(subject, options, shop.device.name),
    )


def _checked(
    manifest: Manifest, outcome: Outcome, selection: Selection, samples: np.ndarray, shop: Workshop, stage: Path
) -> Manifest:
    """The manifest with what was run and with the self-test. Raises `staged.Rejected`."""
    gate, main, checks = outcome.gate, selection.engines[0], []
    BUNDLE.write_index(stage, manifest)
    bundle = BUNDLE.open(stage)
    opened = [list(staged.libraries(bundle, trial.candidate.engine)) for trial in selection.engines]
    for trial, libraries in zip(selection.engines, opened, strict=True):
        checks += staged.check_libraries(gate, trial, libraries)
    if shop.compact:
        checks.append(staged.check_board(gate, main, bundle, shop))
    runners = [own.runner.on("native" if manifest.program.native else None) for own in opened[0]]
    made = self_test.for_load(gate.subject.pipeline, runners, samples, main.exact)
    if made is None:
        raise staged.Rejected(main, "its libraries agree on no synthetic sample, so it can have no self-test")
    (stage / SELF_TEST_FILE).write_bytes(made[1])
    manifest = replace(manifest, checks=tuple(checks), self_test=made[0])
    BUNDLE.write_index(stage, manifest)
    for trial in selection.engines:
        staged.check_entry_point(gate, trial, BUNDLE.open(stage))
    return manifest


def _write(subject: Subject, outcome: Outcome, selection: Selection, shop: Workshop, output: Path) -> Manifest:
    model, timed = selection.winner.model, subject.evidence.check[:500]
    assert model
    samples = self_test.answerable_samples(subject, [trial.model.runner for trial in selection.engines if trial.model])
    with BUNDLE.create(output) as stage:
        manifest = _write_files(outcome, selection, samples, shop, stage)
        with muted() if selection.litert else contextlib.nullcontext():
            manifest = _checked(manifest, outcome, selection, samples, shop, stage)
        if len(subject.pipeline.members) > 1:
            note = text.early_exit(profiler.early_exit_times(model, timed))
            manifest = replace(manifest, notes=(*manifest.notes, note))
        (stage / "report.html").write_text(_report(output.name, manifest, model, timed), "utf-8")
        BUNDLE.write_index(stage, manifest)
    return manifest


def write_bundle(subject: Subject, outcome: Outcome, options: Options, shop: Workshop, output: Path) -> Manifest:
    """A form that fails as it would ship is rejected, and the next best takes its place."""
    while True:
        try:
            return _write(subject, outcome, _select(outcome, options, shop), shop, output)
        except staged.Rejected as rejected:
            log.info(f"Rejected {rejected.trial.candidate.name}: {rejected}")
            outcome.reject(rejected.trial, str(rejected))
