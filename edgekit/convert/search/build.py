"""Make a Spec into code and files, in the background."""

import functools
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from edgekit.convert.codegen.emitter import Code
from edgekit.convert.passes.externalize import externalize
from edgekit.convert.passes.shrink import shrink
from edgekit.convert.quantize.activity import Activity
from edgekit.convert.quantize.calibrate import Calibration, calibrations
from edgekit.convert.quantize.network import quantize
from edgekit.convert.search.spec import Spec
from edgekit.convert.source import Source
from edgekit.convert.tflite.converter import Converter
from edgekit.convert.tflite.files import TfliteFiles, lowered
from edgekit.convert.workspace import Workspace
from edgekit.errors import EdgekitError
from edgekit.formats.program import Program, Tflite
from edgekit.ir import ops
from edgekit.ir.graph import Graph
from edgekit.ir.pipeline import Pipeline

Built = tuple[Code, Program]


class Builds:
    """Of one source. Two are compiled at a time, while the child process converts a third.

    Their C is generated in the calling thread, since Python threads would only delay each other's compilers.
    """

    def __init__(self, source: Source, stem: str, workspace: Workspace, converter: Converter) -> None:
        self.source, self._workspace, self._converter = source, workspace, converter
        self.pool, self._queue = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
        self.files = TfliteFiles(source, workspace.folder / stem, self.calibration, converter, self._queue)
        self._started: dict[Spec, Future[Built]] = {}
        self._calibrations: list[Calibration] = []
        self._activities: dict[int, Activity] = {}
        self._calibrating = threading.Lock()

    def calibration(self, network: int) -> Calibration:
        with self._calibrating:
            self._calibrations = self._calibrations or calibrations(self.source)
        return self._calibrations[network]

    def _activity(self, network: int, body: Graph) -> Activity:
        if network not in self._activities:
            self._activities[network] = Activity(body, self.calibration(network), self._workspace)
        return self._activities[network]

    def _pipeline(self, spec: Spec, tflites: Sequence[Tflite]) -> Pipeline:
        pipeline = self.source.pipeline
        if spec.tree_share < 1:
            pipeline = shrink(pipeline, spec.tree_share)
        if spec.engine == "litert":
            return externalize(pipeline)
        if tflites:
            return pipeline.with_networks([lowered(file, self._workspace.read(file.path)) for file in tflites])
        if not spec.scheme:
            return pipeline
        bodies = [
            quantize(op.body, spec.scheme, spec.care, functools.partial(self._activity, i, op.body), self._workspace)
            for i, op in enumerate(pipeline.graph.ops_of(ops.Network))
        ]
        return pipeline.with_networks(list(map(ops.Network, bodies)))

    def _code(self, spec: Spec, tflites: Sequence[Tflite] = ()) -> Code:
        return self._workspace.code(self._pipeline(spec, tflites), spec.trees)

    def _compiled(self, code: Code) -> Built:
        return code, self._workspace.build(code)

    def start(self, spec: Spec) -> None:
        if spec.files:
            self.files.start(spec.files)
        elif spec not in self._started:
            try:
                self._started[spec] = self.pool.submit(self._compiled, self._code(spec))
            except EdgekitError as error:
                self._started[spec] = Future()
                self._started[spec].set_exception(error)

    def finish(self, spec: Spec) -> Built:
        if not spec.files:
            self.start(spec)
            return self._started.pop(spec).result()
        tflites = [job.result() for job in self.files.start(spec.files)]
        code, program = self._compiled(self._code(spec, tflites))
        if spec.engine == "litert":
            pairs = zip(program.networks, tflites, strict=True)
            program = replace(program, networks=tuple(replace(network, tflite=tflite) for network, tflite in pairs))
        return code, program

    def close(self) -> None:
        """Work that nobody waits for any more is dropped."""
        self._queue.shutdown(wait=False, cancel_futures=True)
        self._converter.close()
        self.pool.shutdown(cancel_futures=True)
        self._queue.shutdown()
