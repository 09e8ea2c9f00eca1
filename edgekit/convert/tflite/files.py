"""The .tflite files of one source's networks: which there can be, and each one when it is asked for."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.convert.passes.dead_channels import without_dead_channels
from edgekit.convert.passes.fuse import fuse
from edgekit.convert.quantize.calibrate import Calibration
from edgekit.convert.source import Source
from edgekit.convert.tflite import tracing
from edgekit.convert.tflite.converter import Converter, Job
from edgekit.convert.tflite.forms import INTEGER, Form, forms_of
from edgekit.convert.tflite.tracing import Tracing
from edgekit.errors import EdgekitError, UnsupportedError, gist
from edgekit.formats import tflite_file
from edgekit.formats.program import Tflite
from edgekit.importers.keras import in_keras3
from edgekit.importers.tflite import operators
from edgekit.importers.tflite.model import TfliteModel
from edgekit.ir import ops

Forms = tuple[Form, ...]  # one for each network


def lowered(file: Tflite, content: bytes) -> ops.Network:
    """One of our own files as a graph. TensorFlow may have turned a layer that has no kernel into some that do."""
    network = operators.lower(content, file)
    if isinstance(network, ops.External):
        raise UnsupportedError(str(network.obstacle))
    return ops.Network(without_dead_channels(fuse(network.body)))


class TfliteFiles:
    """Networks are traced in the calling thread. The `queue` then takes them to the child process in turn."""

    def __init__(
        self,
        source: Source,
        stem: Path,
        calibration: Callable[[int], Calibration],
        converter: Converter,
        queue: Executor,
    ) -> None:
        # The precision of a source that is .tflite files already, which are kept as they are.
        precisions = [network.precision for network in source.networks if isinstance(network, TfliteModel)]
        self.given = max(precisions, key=lambda precision: precision != "float32", default=None)
        self._models = source.networks if self.given else list(map(in_keras3, source.networks))
        self._shapes = [[x.shape for x in network.inputs] for network in source.pipeline.networks]
        self._stem, self._calibration, self._converter, self._queue = stem, calibration, converter, queue
        self._traces: dict[tuple[int, Tracing], Path] = {}
        self._jobs: dict[tuple[int, Form, bool], Future[Tflite]] = {}

    def offered(self, precisions: Sequence[str], on_board: bool) -> list[Forms]:
        """In a vote, a member that lacks a form takes part with another of the same precision."""
        if self.given:
            kernels = [False] if self.given == "float32" else [False, True]
            return [(Form(self.given, reference=reference),) * len(self._models) for reference in kernels]
        offers = [forms_of(*network, precisions, on_board) for network in zip(self._models, self._shapes, strict=True)]
        wanted, found = dict.fromkeys(form for forms in offers for form in forms), []
        any_recurrent = any(form.recurrence for form in wanted)
        for form in (form for form in wanted if form.recurrence or not any_recurrent):
            alike = [[other for other in forms if other.precision == form.precision] for forms in offers]
            if all(alike):
                found.append(tuple(form if form in forms else forms[0] for forms in alike))
        return found

    def remedies(self, forms: Forms, on_board: bool) -> list[Forms]:
        return [] if self.given else list(zip(*(form.remedies(on_board) for form in forms), strict=False))

    def _path(self, network: int, *parts: str) -> Path:
        return self._stem.with_name("_".join(filter(None, [self._stem.name, str(network), *parts])) + ".tflite")

    def _as_given(self, network: int, form: Form) -> Tflite:
        content, target = self._models[network].content, self._path(network, form.precision)
        if not target.exists():
            target.write_bytes(content)
        graph = tflite_file.parse(content).subgraphs[0]
        recurrence = "fused" if any(tensor.isVariable for tensor in graph.tensors) else ""
        inputs, outputs = tuple(map(int, graph.inputs)), tuple(map(int, graph.outputs))
        return Tflite(target.name, form.precision, recurrence, inputs, outputs, form.reference)

    def _traced(self, network: int, how: Tracing) -> Path:
        if (network, how) not in self._traces:
            folder = self._stem.with_name(f"{self._stem.name}_trace_{len(self._traces)}")
            tracing.save(self._models[network], self._shapes[network], how, folder)
            self._traces[network, how] = folder
        return self._traces[network, how]

    def _converted(self, network: int, form: Form, source: Path | Future[Tflite], target: Path) -> Tflite:
        samples: Sequence[Any] = [np.zeros((1, *shape)) for shape in self._shapes[network]]  # to run the file once
        limits: tuple[tuple[float, ...], ...] = ()
        if form.precision in INTEGER:
            samples, limits = self._calibration(network).samples, self._calibration(network).limits
        source = target.with_name(source.result().path) if isinstance(source, Future) else source
        job = Job(source, target, samples, form.precision, form.remedy.value if form.remedy else None)
        tflite = Tflite(target.name, form.stored_precision, form.recurrence, *self._converter.convert(job))
        return replace(tflite, limits=limits) if form.calibrated else tflite

    def _submit(self, network: int, form: Form, rewritten: bool) -> Future[Tflite]:
        if self.given:
            return self._queue.submit(self._as_given, network, form)
        if form.remedy:
            target = self._path(network, form.precision, form.remedy.value)
            floats = self._started(network, Form("float32"), rewritten)
            return self._queue.submit(self._converted, network, form, floats, target)
        mark = "rewritten" if rewritten and form.precision == "float32" else ""
        target = self._path(network, form.precision, form.recurrence, mark)
        try:
            trace = self._traced(network, Tracing(form.recurrence, rewritten))
        except Exception as error:  # tracing runs the user's layers, which may raise anything
            failed: Future[Tflite] = Future()
            failed.set_exception(EdgekitError(f"TensorFlow cannot trace this form: {gist(error)}"))
            return failed
        return self._queue.submit(self._converted, network, form, trace, target)

    def _started(self, network: int, form: Form, rewritten: bool) -> Future[Tflite]:
        if (network, form, rewritten) not in self._jobs:
            self._jobs[network, form, rewritten] = self._submit(network, form, rewritten)
        return self._jobs[network, form, rewritten]

    def start(self, forms: Forms) -> list[Future[Tflite]]:
        """Each file is converted once, however many candidates have it."""

        def rewritten(network: int, form: Form) -> bool:
            return not self.given and form.precision in INTEGER and tracing.needs_rewriting(self._models[network])

        return [self._started(network, form, rewritten(network, form)) for network, form in enumerate(forms)]
