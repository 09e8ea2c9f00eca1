"""Write the bundle from the candidates that won."""

import shutil
from dataclasses import replace
from pathlib import Path

from edgekit.convert.contest import Outcome, eligible
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.convert.trials import Trial, best
from edgekit.convert.workshop import Workshop
from edgekit.device_profiles import host_platform, levels_of
from edgekit.formats.bundle import BUNDLE, C_INTERFACE, Manifest, Network, Tflite
from edgekit.report import pages
from edgekit.toolchain.compiler import write_files


def _copy(shop: Workshop, name: str, stage: Path, folder: str) -> str:
    (stage / folder).mkdir(exist_ok=True)
    shutil.copyfile(shop.folder / name, stage / folder / name)
    return f"{folder}/{name}"


def _tflite(trial: Trial | None, network: int, shop: Workshop, stage: Path) -> Tflite | None:
    tflite = trial.program.networks[network].tflite if trial and trial.program else None
    return tflite and replace(tflite, path=_copy(shop, tflite.path, stage, "tflite"))


def write_bundle(subject: Subject, outcome: Outcome, options: Options, shop: Workshop, output: Path) -> Manifest:
    """Both engines go in where both pass, so that `load(engine=...)` has a choice."""
    winner = best(eligible(outcome, options), options.objective)
    assert winner
    kept = {engine: best(outcome.of(engine), options.objective) for engine in ("native", "litert")}
    kept[winner.candidate.engine] = winner
    source = (kept["native"] or winner).source
    assert source
    program = shop.build(source, levels_of(host_platform()))

    with BUNDLE.create(output) as stage:
        write_files(stage / "c", source.files)
        for member, own in outcome.m2cgen.items():
            write_files(stage / "m2cgen" / f"head_{member}", {n: t for n, t in own.files.items() if n != "library.c"})
        smallest = best(outcome.of("litert"), "size")
        program = replace(
            program,
            libraries=tuple(replace(lib, path=_copy(shop, lib.path, stage, "lib")) for lib in program.libraries),
            networks=tuple(
                Network(n.inputs, n.outputs, _tflite(kept["litert"], i, shop, stage), _tflite(smallest, i, shop, stage))
                for i, n in enumerate(program.networks)
            ),
        )
        manifest = Manifest(
            interface=C_INTERFACE,
            schema=subject.pipeline.schema,
            task=subject.pipeline.task,
            device=options.device,
            engine=winner.candidate.engine,
            program=program,
            stages=subject.pipeline.describe(),
            check_samples=len(subject.evidence.check),
            check_data=subject.check_data,
            timing="measured",
            candidates=tuple(replace(trial.candidate, chosen=trial is winner) for trial in outcome.trials),
            notes=tuple(outcome.notes),
        )
        (stage / "report.html").write_text(pages.render("conversion", name=output.name, manifest=manifest), "utf-8")
        BUNDLE.write_index(stage, manifest)
    return manifest
