"""Try Specs from the most promising on, until none that is left could win."""

import functools
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace

from edgekit.convert.codegen.emitter import Code
from edgekit.convert.gate import heads
from edgekit.convert.gate.judge import Gate, Verdict, rejection
from edgekit.convert.options import Options
from edgekit.convert.quantize.schemes import Scheme
from edgekit.convert.search import cost, fitting, per_member, sizes
from edgekit.convert.search.build import Builds
from edgekit.convert.search.result import TIE, Result, bar, best, select
from edgekit.convert.search.space import SHRINK_TO, require_data, space_of
from edgekit.convert.search.spec import Spec, label
from edgekit.convert.source import Source
from edgekit.convert.tflite import tuning
from edgekit.convert.tflite.converter import Converter
from edgekit.convert.workspace import Workspace
from edgekit.edge_runtime.model import Model
from edgekit.errors import EdgekitError, listing
from edgekit.formats.bundle import Candidate

log = logging.getLogger(__name__)

# How far above the first bound others are built meanwhile. LiteRT's forms often fail, and its bounds are loose.
_AHEAD = {"native": TIE, "litert": 1.5}


class Search:
    def __init__(self, source: Source, options: Options, workspace: Workspace, converter: Converter) -> None:
        self.source, self.options, self.workspace = source, options, workspace
        self._untuned = self._builds = Builds(source, "network", workspace, converter)
        self.space = space_of(source, self._builds.files, options, workspace)  # it refuses before any tuning
        if options.prune or options.qat:
            self._builds = Builds(tuning.tuned(source, options), "tuned_network", workspace, converter)
        pruned = self._builds.source if options.prune else None
        self.gate = Gate(source, options, workspace.on_board, self.space.risky, pruned)
        self.results: dict[Spec, Result] = {}
        self.references: list[Result] = []  # of the source before fine-tuning; none can win

    @functools.cached_property
    def _head_checks(self) -> tuple[Future[tuple[dict[int, Code], list[str]]], Future[None]]:
        """With each emitter, in the background."""
        for trees in self.source.pipeline.ensembles:
            log.info(f"Checking {len(trees.roots)} trees against the source")
        pool, given = self._builds.pool, (self.source, self.options, self.workspace)
        return pool.submit(heads.m2cgen_heads, *given), pool.submit(heads.check_packed, *given)

    def checked_heads(self) -> tuple[dict[int, Code], list[str]]:
        """Raises if a head is wrong. Returns the m2cgen C of each member, and notes on those that have none."""
        m2cgen, packed = self._head_checks
        packed.result()
        return m2cgen.result()

    def close(self) -> None:
        self._builds.close()
        self._untuned.close()

    def of(self, engine: str) -> list[Result]:
        return [result for result in self.results.values() if result.spec.engine == engine]

    @property
    def contenders(self) -> list[Result]:
        return [result for result in self.results.values() if self.space.may_win(result.spec)]

    @property
    def plain_tflites(self) -> list[Result]:
        return [result for result in self.of("litert") if not result.spec.keeps_state]

    def open(self, result: Result) -> Model:
        assert result.program
        return self.workspace.open(self.source.pipeline, result.program, result.spec.engine)

    def reject(self, verdict: Verdict, why: str) -> None:
        """The next `run` looks further."""
        (result,) = (result for result in self.results.values() if result.verdict is verdict)
        log.info(f"Rejected {result.candidate.name}: {why}")
        self.results[result.spec] = result.having(rejected=why)

    def _judged(self, spec: Spec, builds: Builds, gate: Gate) -> Result:
        pipeline, workspace = builds.source.pipeline, self.workspace
        result = Result(spec, Candidate(spec.engine, spec.precision, label(spec, pipeline, self.options)))
        log.info(f"Checking {result.candidate.name}")
        try:
            code, program = builds.finish(spec)
            verdict = gate.judge(workspace.open(pipeline, program, spec.engine, judged=True).runner, spec.exact)
            result = replace(result, program=program, verdict=verdict)
            result = result.having(figures=verdict.figures, rejected=rejection(verdict.figures))
            result = replace(result, code=code if result.passed else None)
            if workspace.on_board:
                return fitting.fitted(result, code, self.source, self.options, workspace)
        except EdgekitError as error:
            return result.having(rejected=str(error))
        size, compressed = workspace.sizes(program)
        cycles = cost.of_program(pipeline, spec, program, workspace.read, workspace.device)
        return result.having(size_bytes=size, compressed_bytes=compressed, cost=cycles)

    def _check(self, spec: Spec) -> Result:
        if spec not in self.results:
            self.results[spec] = self._judged(spec, self._builds, self.gate)
        return self.results[spec]

    def _least_bytes(self, spec: Spec) -> int:
        return sizes.least_bytes(self._builds.source.pipeline, spec, self.workspace.on_arm)

    def _bound(self, spec: Spec) -> float:
        """No build of it can have a lower cost, or size. A board's instructions are known only by running them."""
        if self.options.objective == "size":
            return self._least_bytes(spec)
        pipeline = self._builds.source.pipeline
        return 0 if self.workspace.on_board else cost.least_cycles(pipeline, spec, self.workspace.device)

    def _start_first(self, specs: Sequence[Spec], rank: Callable[[Spec], float], limit: float, ahead: float) -> None:
        """Those that are likely to be needed next."""
        first = min(map(rank, specs), default=0)
        for spec in sorted(specs, key=rank):
            if spec not in self.results and rank(spec) <= min(ahead * first, limit):
                self._builds.start(spec)

    def _remedies(self, result: Result) -> list[Spec]:
        """They mend rounding, and neither a form that is too large nor code that is wrong on another CPU."""
        if result.verdict:
            return self.space.remedies(result.spec) if rejection(result.verdict.figures) else []
        return [spec for spec in self.space.remedies(result.spec) if not spec.calibrated]  # it could not be judged

    def _explore(
        self, specs: Sequence[Spec], rank: Callable[[Spec], float], limit: Callable[[], float], ahead: float = 1
    ) -> None:
        """In the order of their rank, while that is within the limit. One that fails brings its remedies in."""
        waiting, rank = list(specs), functools.cache(rank)
        while waiting:
            most = float("inf") if self.options.all_forms else limit()
            self._start_first(waiting, rank, most, ahead)
            waiting.remove(spec := min(waiting, key=rank))
            if rank(spec) > most:
                return
            result = self._check(spec)
            waiting += self._remedies(result)

    def _file_rank(self, spec: Spec) -> float:
        return sizes.file_rank(self._builds.source.pipeline, spec)

    def _find_files(self) -> None:
        """The bundle gets a small .tflite file that passes, and for TFLite Micro a fused one if that is smaller."""
        for keeps_state in (False, True):

            def limit(keeps_state: bool = keeps_state) -> float:
                passed = (r for r in self.of("litert") if r.passed and (keeps_state or not r.spec.keeps_state))
                return min((self._file_rank(result.spec) - 1 for result in passed), default=float("inf"))

            self._explore(
                [spec for spec in self.space.litert if spec.keeps_state == keeps_state], self._file_rank, limit
            )

    def _mix_members(self) -> None:
        """Of a vote on LiteRT, from the files that were worth building."""
        built = [result for result in self.of("litert") if result.program and not result.spec.per_member]
        if len(built) < 2 or len(self.source.networks) < 2:
            return
        precision = "int8" if self.options.qat else self.options.precision.replace("auto", "per member")
        uniform = {result.spec.files: result.spec for result in built}
        for files in per_member.mixes(self._builds, built, self.options.objective, self.workspace):
            mix = replace(built[0].spec, precision=precision, files=files, per_member=True)
            if self._check(uniform.get(files, mix)).passed:
                return

    def _shrink(self) -> None:
        """Drop trees from the end until the smallest faithful form fits."""
        large = [r for r in self.of("native") if r.too_large and r.spec.scheme is not Scheme.INTEGER]
        like = min((r for r in large if r.spec.tree_share == 1), key=lambda result: result.size, default=None)
        if like is None or not self.source.pipeline.ensembles or select(self.of("native"), "size"):
            return
        require_data(self.source, self.options, "--shrink", self.space.risky)
        precision = like.spec.precision if self.source.networks else "shrunk"
        for share in SHRINK_TO:
            if not self._check(replace(like.spec, precision=precision, trees="packed", tree_share=share)).too_large:
                return

    def _compare_untuned(self) -> None:
        gate, trees = replace(self.gate, pruned=None), self.space.litert[0].trees
        offered = self._untuned.files.offered(["float32", "int8"], self.workspace.on_board)
        specs = [Spec("litert", files[0].precision, trees, files=files) for files in offered]
        self.references = [self._judged(spec, self._untuned, gate) for spec in specs]

    def _favourite(self) -> Spec | None:
        """The quantized native form that would win if all passed. Their costs and weights are known beforehand."""
        if self.workspace.on_board or self.options.objective == "size" or self.options.all_forms:
            return None
        favourite = best(self.space.native, self._bound, self._least_bytes)
        return favourite if favourite and favourite.scheme else None

    def _start_early(self, favourite: Spec | None, rivals: Sequence[Spec]) -> None:
        """The compilers and the child process work while the source answers the probes."""
        native, anything = self.space.native, float("inf")
        self._start_first([favourite] if favourite else native, self._bound, anything, _AHEAD["native"])
        _ = self._head_checks
        if min(map(self._bound, rivals), default=anything) < TIE * min(map(self._bound, native), default=anything):
            self._start_first(rivals, self._bound, anything, 1)
        else:
            self._start_first(
                [spec for spec in self.space.litert if not spec.keeps_state], self._file_rank, anything, 1
            )
        _ = self.gate.probes

    def run(self) -> None:
        """Afterwards there is a winner. The native engine is searched in any case, since it steps in for LiteRT
        beyond a calibrated range."""
        native, objective, favourite = self.space.native, self.options.objective, self._favourite()
        rivals = [spec for spec in self.space.litert if self.space.may_win(spec)]
        self._start_early(favourite, rivals)
        if favourite and self._check(favourite).passed:
            native = [spec for spec in native if not spec.scheme]  # float32 may be smaller still, for its plainer code
        self._explore(native, self._bound, lambda: bar(self.of("native"), objective), _AHEAD["native"])
        self._explore(rivals, self._bound, lambda: bar(self.contenders, objective), _AHEAD["litert"])
        if rivals:
            self._mix_members()
        if self.options.shrink:
            self._shrink()
        self._require_a_winner()
        self._find_files()
        if self._builds is not self._untuned and not self.references:
            self._compare_untuned()

    def _require_a_winner(self) -> None:
        tried, device = self.contenders, self.workspace.device
        if any(result.passed for result in tried):
            return
        self.checked_heads()  # a wrong head is the likelier cause, and its error says more
        reasons = "".join(f"\n  {result.candidate.name}: {result.candidate.rejected}" for result in tried)
        too_large = any(result.too_large for result in tried)
        fits = f" and fits {device.name}" if too_large else ""
        hint = "; for trees, --shrink tries fewer" if too_large and not self.options.shrink else ""
        raise EdgekitError(
            f"no candidate passes the fidelity gate{fits}; the option beside a limit relaxes it{hint}{reasons}"
            + self._lost_digits()
        )

    def _lost_digits(self) -> str:
        types, columns = self.source.pipeline.row_types, self.source.pipeline.schema.columns
        if not (crowded := types.crowded() if types and self.workspace.on_board else []):
            return ""
        names = listing(columns[i].name or i if columns else i for i in crowded)
        return (
            f"\nA board takes float32, which has too few digits for column {names}; subtract its offset before training"
        )
