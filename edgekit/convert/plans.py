"""How each kind of candidate is built."""

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path

from edgekit.convert import cost, tflite_forms, tflite_layers
from edgekit.convert.calibration import calibrations
from edgekit.convert.codegen.program import Source
from edgekit.convert.ir import Pipeline
from edgekit.convert.subject import Subject
from edgekit.convert.tflite import REFINEMENTS, Converter
from edgekit.convert.trials import Plan
from edgekit.convert.workshop import Workshop, with_tflites
from edgekit.errors import EdgekitError, UnsupportedError, gist
from edgekit.formats import tflite_file
from edgekit.formats.bundle import Candidate
from edgekit.formats.program import Program, Tflite

# Native integer kernels take int16 or int8 weights, and 16-bit inputs (or `bytes`) that are scaled for each sample.
_NATIVE_WEIGHTS = {"float32": "float32", "int16": "int16", "int8": "int8", "dynamic": "int8"}
_SCHEMES = {"float32": "", "int16": "w16a16", "int8": "w8a16", "bytes": "w8a8"}
_BYTES_PAY = 10_000  # multiply-adds
Built = tuple[Source, Program]


def _build(pipeline: Pipeline, weights: str, emitter: str, shop: Workshop) -> Built:
    source = shop.emit(pipeline, weights, emitter)
    return source, shop.build(source)


def native(pipeline: Pipeline, precision: str, emitter: str, shop: Workshop, pool: Executor) -> Iterator[Plan]:
    integer = any(graph.is_integer for graph in pipeline.graphs)
    kinds = ["float32" if integer else _NATIVE_WEIGHTS.get(precision, "float32")]  # float16 weights are widened
    if kinds == ["int8"] and not shop.compact and sum(graph.multiply_adds for graph in pipeline.graphs) > _BYTES_PAY:
        kinds.append("bytes")
    for weights in kinds:
        variant = "integer" if integer else _SCHEMES[weights] if pipeline.graphs else emitter
        built = pool.submit(_build, pipeline, weights, emitter, shop)
        cycles = None if shop.compact else cost.native(pipeline, weights, shop.device)
        yield Plan(Candidate("native", precision, variant, cost=cycles), built.result, exact=weights == "float32")


def fewer_trees(pipeline: Pipeline, share: float, like: Candidate, shop: Workshop) -> Plan:
    members = (replace(m, head=m.head and replace(m.head, trees=m.head.trees.first(share))) for m in pipeline.members)
    smaller = replace(pipeline, members=tuple(members))
    build = functools.partial(_build, smaller, _NATIVE_WEIGHTS.get(like.precision, "float32"), "packed", shop)
    precision = like.precision if pipeline.graphs else "shrunk"
    return Plan(Candidate("native", precision, f"{sum(len(h.trees.roots) for h in smaller.heads)} trees"), build, False)


def integer(pipeline: Pipeline, int8: Plan, emitter: str, shop: Workshop) -> Plan:
    """Native code from an int8 .tflite candidate, for cores that lack an FPU or the RAM for floats."""

    def build() -> Built:
        networks, members = iter(int8.build()[1].networks), []
        for member in pipeline.members:
            if member.graph and (tflite := next(networks).tflite):
                graph = tflite_layers.lower(shop.read(tflite.path), tflite)
                if graph.obstacle:
                    raise UnsupportedError(graph.obstacle)
                member = replace(member, graph=graph)
            members.append(member)
        return _build(replace(pipeline, members=tuple(members)), "float32", emitter, shop)

    stage = f", {int8.candidate.variant}" * (int8.candidate.variant in REFINEMENTS)
    return Plan(Candidate("native", "int8", "integer" + stage), build, exact=False)


class Litert:
    """Traces networks in the calling thread and queues their conversion for the child process."""

    def __init__(self, subject: Subject, emitter: str, shop: Workshop, converter: Converter, queue: Executor) -> None:
        self._subject, self._shop, self._converter, self._queue = subject, shop, converter, queue
        self.source = shop.emit(subject.pipeline, None, emitter)
        self._program = shop.build(self.source)
        self._shapes = [[tensor.shape for tensor in graph.inputs] for graph in subject.pipeline.graphs]
        self._stem = "tuned_network" if subject.changes else "network"
        self._jobs: dict[str, Future[Tflite]] = {}
        self.calibrations = calibrations(subject)

    def _converted(self, network: int, source: Path, recurrence: str, method: str, name: str) -> Tflite:
        samples, limits = self.calibrations[network].samples, self.calibrations[network].limits
        calibrated = method in tflite_forms.INTEGER or REFINEMENTS.get(method) in ("int8", "mixed")
        samples = samples if calibrated or method in REFINEMENTS else [x[:1] for x in samples]
        tflite = self._converter.convert(source, recurrence, method, samples, self._shop.folder / name)
        return replace(tflite, limits=limits) if calibrated else tflite

    def _job(self, network: int, precision: str, form: tflite_forms.Form) -> Future[Tflite]:
        saved = self._shop.folder / f"{self._stem}_{network}_{form.recurrence}_{form.integer}"
        parts = [
            f"{self._stem}_{network}",
            precision,
            form.recurrence,
            "rewritten" * (form.integer and precision == "float32"),
        ]
        name = "_".join(filter(None, parts)) + ".tflite"
        if name not in self._jobs:
            try:
                if not saved.exists():
                    tflite_forms.save(self._subject.networks[network], self._shapes[network], form, saved)
                self._jobs[name] = self._queue.submit(self._converted, network, saved, form.recurrence, precision, name)
            except Exception as error:  # tracing runs the user's layers, which may raise anything
                self._jobs[name] = Future()
                self._jobs[name].set_exception(EdgekitError(f"TensorFlow cannot trace this form: {gist(error)}"))
        return self._jobs[name]

    def _built(self, tflites: Sequence[Tflite | Future[Tflite]]) -> Built:
        done = [own.result() if isinstance(own, Future) else own for own in tflites]
        return self.source, with_tflites(self._program, done)

    def plans(self, precisions: Sequence[str]) -> Iterator[Plan]:
        """In a vote, a member that lacks a form takes part with another of the same precision."""
        if self._subject.is_tflite:
            yield from self._as_given()
            return
        pairs = zip(self._subject.networks, self._shapes, strict=True)
        offers = [tflite_forms.variants(network, shapes, precisions, self._shop.compact) for network, shapes in pairs]
        wanted = dict.fromkeys((p, form.recurrence) for own in offers for p, form in own)
        any_recurrent = any(recurrence for _, recurrence in wanted)
        for precision, recurrence in wanted:
            forms = [{form.recurrence: form for p, form in own if p == precision} for own in offers]
            if all(forms) and (recurrence or not any_recurrent):
                chosen = [own.get(recurrence) or next(iter(own.values())) for own in forms]
                jobs = [self._job(i, precision, form) for i, form in enumerate(chosen)]
                yield Plan(
                    Candidate("litert", precision, recurrence),
                    functools.partial(self._built, jobs),
                    precision == "float32",
                )

    def refined(self, stage: str) -> Plan | None:
        """None if a network is recurrent, since its unrolled steps share their weights."""
        pairs = zip(self._subject.networks, self._shapes, strict=True)
        forms = [[form for _, form in tflite_forms.variants(network, shapes, ["int8"])] for network, shapes in pairs]
        if any(form.recurrence for own in forms for form in own):
            return None

        def refine(network: int, plain: Future[Tflite]) -> Tflite:
            source, target = plain.result().path, f"{self._stem}_{network}_int8_{stage}.tflite"
            return self._converted(network, self._shop.folder / source, "", stage, target)

        jobs = [self._queue.submit(refine, i, self._job(i, "float32", form)) for i, (form,) in enumerate(forms)]
        return Plan(Candidate("litert", "int8", stage), functools.partial(self._built, jobs), exact=False)

    def combined(self, tflites: Sequence[Tflite], precision: str) -> Plan:
        forms = (Path(t.path).stem.removeprefix(self._stem).split("_", 2)[2].replace("_", " ") for t in tflites)
        return Plan(Candidate("litert", precision, "; ".join(forms)), functools.partial(self._built, tflites), False)

    def _as_given(self) -> Iterator[Plan]:
        """LiteRT's fast integer kernels round differently from its reference ones, so those are a candidate too."""
        precision, tflites = self._subject.given_precision, []
        for i, model in enumerate(self._subject.networks):
            name, graph = f"network_{i}_{precision}.tflite", tflite_file.parse(model.content).subgraphs[0]
            (self._shop.folder / name).write_bytes(model.content)
            form = "fused" if any(tensor.isVariable for tensor in graph.tensors) else ""
            tflites.append(Tflite(name, precision, form, tuple(map(int, graph.inputs)), tuple(map(int, graph.outputs))))
        yield Plan(Candidate("litert", precision), functools.partial(self._built, tflites), precision == "float32")
        if precision != "float32":
            plain = [replace(tflite, reference=True) for tflite in tflites]
            yield Plan(Candidate("litert", precision, "reference kernels"), functools.partial(self._built, plain), True)
