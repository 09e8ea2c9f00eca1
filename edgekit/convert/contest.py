"""Try the candidates in turn, and decide which of them may win."""

import logging
import math
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from edgekit.convert import compression, entry, fitting, per_member, plans, trials
from edgekit.convert.codegen.program import Source
from edgekit.convert.gate import heads
from edgekit.convert.gate.judge import Gate
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.convert.tflite import REFINEMENTS, Converter
from edgekit.convert.trials import Plan, Trial, best
from edgekit.convert.workshop import Workshop
from edgekit.errors import EdgekitError, UnsupportedError, listing

log = logging.getLogger(__name__)
_VALUES_IN_A_NODE = 4  # a leaf of if/else code with more scores counts as several nodes
_SMALL_TREES = 1000  # nodes up to which if/else code can beat the tables


@dataclass
class Outcome:
    gate: Gate
    trials: list[Trial] = field(default_factory=list)
    references: list[Trial] = field(default_factory=list)  # of the source before fine-tuning; none can win
    m2cgen: dict[int, Source] = field(default_factory=dict)  # by member
    notes: list[str] = field(default_factory=list)

    def of(self, engine: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.candidate.engine == engine]

    @property
    def plain_tflites(self) -> list[Trial]:
        """Those that plain LiteRT can call twice. The user's own file is kept as it is."""
        own = self.gate.subject.is_tflite
        return [trial for trial in self.of("litert") if own or not trial.keeps_state]

    def reject(self, trial: Trial, why: str) -> None:
        self.trials = [own.having(rejected=why) if own is trial else own for own in self.trials]

    def eligible(self, options: Options, shop: Workshop) -> list[Trial]:
        """Others are tried only so that the bundle has a .tflite file."""
        engine = "native" if shop.compact else options.engine
        precision = "int8" if options.qat else options.precision
        return [
            trial
            for trial in self.trials
            if engine in ("auto", trial.candidate.engine)
            and (precision == "auto" or trial.candidate.precision in (precision, "exact", "shrunk"))
        ]


def _check_heads(subject: Subject, options: Options, shop: Workshop, outcome: Outcome) -> None:
    for index, member in enumerate(subject.pipeline.members):
        if member.head is None:
            continue
        trees, forced = member.head.trees, options.trees == "m2cgen"
        nodes = trees.nodes * math.ceil(trees.value.shape[1] / _VALUES_IN_A_NODE)
        log.info(f"Checking {len(trees.roots)} trees against the source")
        if not forced:
            heads.check(subject, index, "packed", "-O3", options, shop)
        if forced or nodes <= options.max_m2cgen_nodes:
            try:
                outcome.m2cgen[index] = heads.check(subject, index, "m2cgen", "-O3" if forced else "-O0", options, shop)
            except UnsupportedError as error:
                if forced:
                    raise
                outcome.notes.append(f"No m2cgen C: {error}.")
        else:
            size = f"{trees.nodes:,} nodes" + (f", which count as {nodes:,}" if nodes > trees.nodes else "")
            outcome.notes.append(f"No m2cgen C for {size}; --max-m2cgen-nodes is {options.max_m2cgen_nodes:,}.")


def _attempt(subject: Subject, plan: Plan, gate: Gate, shop: Workshop) -> Trial:
    trial = trials.attempt(subject, plan, gate, shop)
    try:
        return fitting.fitted(subject, trial, gate.options, shop) if shop.compact else trial
    except EdgekitError as error:
        return trial.having(rejected=str(error))


def _shrink(subject: Subject, gate: Gate, shop: Workshop, outcome: Outcome) -> None:
    """Drop trees from the end until the smallest faithful candidate fits."""
    large = [t.candidate for t in outcome.of("native") if t.too_large]
    like = min((c for c in large if "integer" not in c.variant), key=lambda c: c.size_bytes or 0, default=None)
    if like is None or not subject.pipeline.heads or best(outcome.of("native"), "size"):
        return
    entry.require_data(subject, gate.options, "--shrink")
    for share in entry.SHRINK_TO:
        outcome.trials.append(_attempt(subject, plans.fewer_trees(subject.pipeline, share, like, shop), gate, shop))
        if not outcome.trials[-1].too_large:
            return


def _rescue_int8(subject: Subject, litert: plans.Litert, emitter: str, gate: Gate, shop: Workshop) -> Iterator[Trial]:
    """Remedies pile up until one passes. A microcontroller needs integers throughout."""
    weights = None
    for stage in list(REFINEMENTS)[: 2 if shop.compact else 3]:
        if not (plan := litert.refined(stage)):
            return
        if not shop.compact and not weights:  # without int8 dot products, floats may be faster
            weights = litert.refined("weights")  # it converts while the first remedy is judged
        yield (trial := _attempt(subject, plan, gate, shop))
        if shop.compact:
            yield (trial := _attempt(subject, plans.integer(subject.pipeline, plan, emitter, shop), gate, shop))
        if trial.passed or trial.too_large:
            break
    if weights:
        yield _attempt(subject, weights, gate, shop)


def _per_member(
    subject: Subject, litert: plans.Litert, tried: list[Trial], gate: Gate, shop: Workshop
) -> Iterator[Trial]:
    options, samples = gate.options, [calibration.samples for calibration in litert.calibrations]
    uniform = [[n.tflite for n in trial.program.networks if n.tflite] for trial in tried if trial.program]
    known = {tuple(tflites): trial for tflites, trial in zip(uniform, (t for t in tried if t.program), strict=True)}
    precision = "int8" if options.qat else "per member" if options.precision == "auto" else options.precision
    for rung in per_member.ladder(subject, samples, list(zip(*uniform, strict=True)), options.objective, shop):
        if not (trial := known.get(tuple(rung))):
            yield (trial := _attempt(subject, litert.combined(rung, precision), gate, shop))
        if trial.passed:
            return


def _try_all(
    source: Subject, options: Options, shop: Workshop, converter: Converter, pool: Executor, queue: Executor
) -> Outcome:
    subject = compression.compressed(source, options) if options.prune or options.qat else source
    notes: list[str] = []
    precisions = entry.precisions(subject, options, shop, notes) if subject.networks else []
    native = entry.native_precisions(subject, precisions, options, shop, notes) if subject.networks else []
    candidates = entry.most_candidates(source, options, litert_only=not native and not shop.compact)
    gate = Gate(source, options, shop.compact, candidates, subject if options.prune else None)
    outcome, pipeline = Outcome(gate, notes=notes), subject.pipeline
    emitter = "packed" if options.trees == "auto" else options.trees
    if subject.networks:
        entries = [plan for precision in native for plan in plans.native(pipeline, precision, emitter, shop, pool)]
        log.info("Converting to TFLite")
        litert = plans.Litert(subject, emitter, shop, converter, queue)
        entries += litert.plans(precisions)
        int8 = [
            plan
            for plan in entries
            if (plan.candidate.engine, plan.candidate.precision) == ("litert", "int8")
            and plan.candidate.variant in ("", "fused")
        ]
        if shop.compact and int8 and not subject.is_tflite:
            entries.append(plans.integer(pipeline, int8[0], emitter, shop))
    else:
        small = sum(head.trees.nodes for head in pipeline.heads) <= _SMALL_TREES
        emitters = ["packed", "m2cgen"] if small and options.trees == "auto" else [emitter]
        entries = [plan for own in emitters for plan in plans.native(pipeline, "exact", own, shop, pool)]
    _check_heads(source, options, shop, outcome)
    outcome.trials = [_attempt(subject, plan, gate, shop) for plan in entries]
    if subject.networks and not subject.is_tflite:
        fitting_int8 = [t for t in outcome.eligible(options, shop) if t.passed and t.candidate.precision == "int8"]
        if "int8" in precisions and not fitting_int8:
            outcome.trials += _rescue_int8(subject, litert, emitter, gate, shop)
        if len(subject.networks) > 1 and not shop.compact and sum(bool(t.program) for t in outcome.of("litert")) > 1:
            outcome.trials += _per_member(subject, litert, outcome.of("litert"), gate, shop)
    if subject.changes:
        before = plans.Litert(source, emitter, shop, converter, queue).plans(["float32", "int8"])
        untuned = replace(gate, pruned=None) if gate.pruned else gate
        outcome.references = [_attempt(source, plan, untuned, shop) for plan in before]
    if options.shrink:
        _shrink(subject, gate, shop, outcome)
    require_a_winner(outcome, options, shop)
    if subject.networks and not best(outcome.plain_tflites, "size") and "float32" not in precisions:
        outcome.trials += [_attempt(subject, plan, gate, shop) for plan in litert.plans(["float32"])]
    if subject.networks and not best(outcome.plain_tflites, "size"):
        outcome.notes.append("No .tflite file: none passed the gate.")
    return outcome


def hold(subject: Subject, options: Options, shop: Workshop, converter: Converter) -> Outcome:
    if options.engine == "litert" and (shop.compact or not subject.networks):
        raise EdgekitError(
            "--engine litert is for networks on a computer; for TFLite Micro, see `export --format tflm`"
        )
    if not shop.compact and (options.max_flash or options.max_ram or options.shrink):
        raise EdgekitError("--max-flash, --max-ram and --shrink need a microcontroller as --device")
    if options.qat and options.precision not in ("auto", "int8"):
        raise EdgekitError(f"--qat trains for int8, not {options.precision}; leave --precision out")
    if options.prune or options.qat:
        entry.require_data(subject, options, "--prune" if options.prune else "--qat")
    pool, queue = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
    try:
        outcome = _try_all(subject, options, shop, converter, pool, queue)
    finally:
        queue.shutdown(wait=False, cancel_futures=True)
        converter.close()
        pool.shutdown(cancel_futures=True)
        queue.shutdown()
    if not shop.compact:
        timed = trials.with_latencies(subject, outcome.references + outcome.trials, shop.device)
        outcome.references, outcome.trials = timed[: len(outcome.references)], timed[len(outcome.references) :]
    return outcome


def require_a_winner(outcome: Outcome, options: Options, shop: Workshop) -> None:
    tried = outcome.eligible(options, shop)
    if not any(trial.passed for trial in tried):
        reasons = "".join(f"\n  {trial.candidate.name}: {trial.candidate.rejected}" for trial in tried)
        fits = f" and fits {shop.device.name}" if any(trial.too_large for trial in tried) else ""
        hint = "; for trees, --shrink tries fewer" * bool(fits and not options.shrink)
        raise EdgekitError(
            f"no candidate passes the fidelity gate{fits}; the option beside a limit relaxes it{hint}{reasons}"
            + _lost_digits(outcome.gate.subject, shop)
        )


def _lost_digits(subject: Subject, shop: Workshop) -> str:
    types, columns = subject.pipeline.row_types, subject.pipeline.schema.columns
    crowded = types.crowded() if types and shop.compact else []
    if not crowded:
        return ""
    names = listing(columns[i].name or i if columns else i for i in crowded)
    return f"\nA board takes float32, which has too few digits for column {names}; subtract its offset before training"
