"""Write the bundle from the candidates that won."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgekit.convert.contest import Outcome
from edgekit.convert.options import Options
from edgekit.convert.self_test import self_test_file
from edgekit.convert.subject import Subject, synthetic_samples
from edgekit.convert.trials import Trial, best
from edgekit.convert.workshop import Workshop, host_levels
from edgekit.device_profiles.devices import built_in
from edgekit.edge_runtime import profiler
from edgekit.edge_runtime.model import Model
from edgekit.formats.bundle import BUNDLE, C_INTERFACE, SAMPLES_FILE, Manifest, Network, Program, Tflite
from edgekit.report import conversion, words
from edgekit.toolchain.compiler import write_files

_STORED_SAMPLE_VALUES = 32_768


def _copy(shop: Workshop, name: str, stage: Path, folder: str) -> str:
    (stage / folder).mkdir(exist_ok=True)
    shutil.copyfile(shop.folder / name, stage / folder / name)
    return f"{folder}/{name}"


def _tflite(trial: Trial | None, network: int, shop: Workshop, stage: Path) -> Tflite | None:
    tflite = trial.program.networks[network].tflite if trial and trial.program else None
    return tflite and replace(tflite, path=_copy(shop, tflite.path, stage, "tflite"))


def _plain_c(files: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in files.items() if name != "library.c"}


def _program(main: Trial, litert: Trial | None, smallest: Trial | None, shop: Workshop, stage: Path) -> Program:
    """A bundle for another device also runs on this machine, for checking."""
    assert main.source
    own = host_levels()[-1:] if shop.compact else list(dict.fromkeys([*shop.levels, *host_levels()]))
    program = shop.build(main.source, own)
    return replace(
        program,
        libraries=tuple(replace(lib, path=_copy(shop, lib.path, stage, "lib")) for lib in program.libraries),
        networks=tuple(
            Network(n.inputs, n.outputs, _tflite(litert, i, shop, stage), _tflite(smallest, i, shop, stage))
            for i, n in enumerate(program.networks)
        ),
    )


def _report(name: str, manifest: Manifest, model: Model, rows: np.ndarray) -> str:
    (latency,) = profiler.latencies([(model, rows)], seconds=0.2)
    layers = profiler.layer_times(model, rows) if model.engine == "native" else []
    return conversion.page(name, manifest, profiler.distribution(latency), layers, built_in())


def write_bundle(subject: Subject, outcome: Outcome, options: Options, shop: Workshop, output: Path) -> Manifest:
    """Both engines go in where both pass, so that `load(engine=...)` and `profile --tune` have a choice."""
    winner, smallest = best(outcome.eligible(options, shop), options.objective), best(outcome.of("litert"), "size")
    assert winner and winner.model
    kept = {engine: best(outcome.of(engine), options.objective) for engine in ("native", "litert")}
    kept[winner.candidate.engine] = winner
    if smallest and (fast := kept["litert"]) and not shop.compact:  # a second file must be worth its room
        smallest = fast if (fast.candidate.size_bytes or 0) <= 1.1 * (smallest.candidate.size_bytes or 0) else smallest
    if len(subject.pipeline.members) > 1:
        outcome.notes.append(words.early_exit(profiler.early_exit_times(winner.model, subject.evidence.check[:500])))
    main = kept["native"] or winner
    assert main.source
    samples = synthetic_samples(subject.pipeline)[:256].astype(np.float32)
    samples = samples[~winner.model.runner.run(samples)[1]]

    with BUNDLE.create(output) as stage:
        write_files(stage / "c", main.source.files)
        for member, own in outcome.m2cgen.items():
            write_files(stage / "m2cgen" / f"head_{member}", _plain_c(own.files))
        if shop.compact:
            write_files(stage / "c", {"self_test.c": self_test_file(winner.model, samples)})
            if smallest and smallest.source:
                write_files(stage / "around_tflite", _plain_c(smallest.source.files))
        if len(stored := samples[: _STORED_SAMPLE_VALUES // samples.shape[1]]):
            np.save(stage / SAMPLES_FILE, stored)
        manifest = Manifest(
            interface=C_INTERFACE,
            schema=subject.pipeline.schema,
            task=subject.pipeline.task,
            device=shop.device,
            engine=winner.candidate.engine,
            program=_program(main, None if shop.compact else kept["litert"], smallest, shop, stage),
            stages=main.source.stages,
            check_samples=len(subject.evidence.check),
            check_data=subject.check_data,
            timing="estimated" if shop.device.mhz else "measured",
            candidates=tuple(
                replace(trial.candidate, chosen=trial is winner) for trial in outcome.references + outcome.trials
            ),
            notes=(*filter(None, [subject.pipeline.task.notice]), *outcome.notes),
        )
        (stage / "report.html").write_text(
            _report(output.name, manifest, winner.model, subject.evidence.check[:500]), "utf-8"
        )
        BUNDLE.write_index(stage, manifest)
    return manifest
