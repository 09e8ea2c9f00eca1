"""Decide which candidates to try, and which of them go into the bundle."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from edgekit.convert import gate, heads, tflite_forms, trials
from edgekit.convert.emit.program import Source
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.convert.tflite import Converter
from edgekit.convert.trials import LitertPlans, Trial, best
from edgekit.convert.workshop import Workshop, host_levels
from edgekit.errors import EdgekitError, UnsupportedError

log = logging.getLogger(__name__)
_SMALL_TREES = 1000  # nodes up to which if/else code can beat the tables


@dataclass
class Outcome:
    trials: list[Trial] = field(default_factory=list)
    m2cgen: dict[int, Source] = field(default_factory=dict)  # by member
    notes: list[str] = field(default_factory=list)

    def of(self, engine: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.candidate.engine == engine]


def _precisions(subject: Subject, options: Options, notes: list[str]) -> Sequence[str]:
    if options.precision == "float32":
        return ["float32"]
    weak = (
        "no --data was given" if subject.synthetic else gate.too_weak(subject.pipeline.task, subject.expected, options)
    )
    if options.precision != "auto":
        if weak:
            remedy = (
                "pass samples like those it will see" if subject.synthetic else "add data or lower --min-check-samples"
            )
            raise EdgekitError(f"--precision {options.precision} cannot be checked: {weak}; {remedy}")
        return [options.precision]
    if weak:
        notes.append(f"Kept at float32, since a quantized model could not be checked: {weak}.")
    return ["float32"] if weak else tflite_forms.PRECISIONS


def _native_precisions(subject: Subject, precisions: Sequence[str], options: Options, notes: list[str]) -> list[str]:
    obstacle = "; ".join(graph.obstacle for graph in subject.pipeline.graphs if graph.obstacle)
    offered = [p for p in ("float32", "int16", "int8") if p in precisions] or [p for p in precisions if p == "dynamic"]
    if options.engine == "native" and (obstacle or not offered):
        raise UnsupportedError(f"{obstacle or 'the native engine has no float16'}; use --engine litert")
    if obstacle:
        notes.append(f"Runs on LiteRT, since {obstacle}.")
    return [] if obstacle or options.engine == "litert" else offered


def _prove_heads(subject: Subject, options: Options, shop: Workshop, outcome: Outcome) -> None:
    for index, member in enumerate(subject.pipeline.members):
        if member.head is None:
            continue
        nodes, forced = member.head.trees.nodes, options.trees == "m2cgen"
        log.info(f"Proving {len(member.head.trees.roots)} trees against the source")
        if not forced:
            heads.prove(subject, index, "packed", "-O3", options, shop)
        if forced or nodes <= options.max_m2cgen_nodes:
            try:
                outcome.m2cgen[index] = heads.prove(subject, index, "m2cgen", "-O3" if forced else "-O0", options, shop)
            except UnsupportedError as error:
                if forced:
                    raise
                outcome.notes.append(f"No m2cgen C: {error}.")
        else:
            outcome.notes.append(
                f"No m2cgen C for {nodes:,} nodes; --max-m2cgen-nodes is {options.max_m2cgen_nodes:,}."
            )


def hold(subject: Subject, options: Options, shop: Workshop, converter: Converter) -> Outcome:
    outcome, emitter = Outcome(), "packed" if options.trees == "auto" else options.trees
    pool, queue = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
    try:
        if subject.networks:
            precisions = _precisions(subject, options, outcome.notes)
            native = _native_precisions(subject, precisions, options, outcome.notes)
            plans = [trials.native_plan(subject, precision, emitter, shop, pool) for precision in native]
            log.info("Converting to TFLite")
            litert = LitertPlans(subject, emitter, shop, converter, queue)
            plans += litert.plans(precisions)
        else:
            if options.engine == "litert":
                raise EdgekitError("--engine litert runs networks, and this model has none")
            small = sum(head.trees.nodes for head in subject.pipeline.heads) <= _SMALL_TREES
            emitters = ["packed", "m2cgen"] if small and options.trees == "auto" else [emitter]
            plans = [trials.native_plan(subject, "exact", own, shop, pool) for own in emitters]
        _prove_heads(subject, options, shop, outcome)
        outcome.trials = [trials.attempt(subject, plan, options, shop) for plan in plans]
        _require_a_winner(outcome, options)
        if subject.networks and not best(outcome.of("litert"), "size") and "float32" not in precisions:
            outcome.trials += [trials.attempt(subject, plan, options, shop) for plan in litert.plans(["float32"])]
    finally:
        for executor in (pool, queue):
            executor.shutdown(wait=False, cancel_futures=True)
        converter.close()
        for executor in (pool, queue):
            executor.shutdown()
    if subject.networks and not best(outcome.of("litert"), "size"):
        outcome.notes.append("No .tflite file: none passed the gate.")
    log.info("Timing the candidates")
    outcome.trials = trials.timed(subject, outcome.trials)
    _check_other_levels(subject, options, shop, outcome)
    _require_a_winner(outcome, options)
    return outcome


def eligible(outcome: Outcome, options: Options) -> list[Trial]:
    return [
        trial
        for trial in outcome.trials
        if options.engine in ("auto", trial.candidate.engine)
        and (options.precision in ("auto", trial.candidate.precision) or trial.candidate.precision == "exact")
    ]


def _require_a_winner(outcome: Outcome, options: Options) -> None:
    tried = eligible(outcome, options)
    if not any(trial.passed for trial in tried):
        reasons = "".join(f"\n  {trial.candidate.name}: {trial.candidate.rejected}" for trial in tried)
        raise EdgekitError(f"no candidate passes the fidelity gate; the option beside a limit relaxes it{reasons}")


def _check_other_levels(subject: Subject, options: Options, shop: Workshop, outcome: Outcome) -> None:
    """The bundle's native code must pass on every CPU level that this machine can run, not just the best."""
    while (trial := best(outcome.of("native"), options.objective)) and trial.source:
        log.info(f"Checking {trial.candidate.name} on the other CPU levels")
        for level in host_levels()[1:]:
            model = shop.open(subject.pipeline, shop.build(trial.source, [level]), "native")
            if why := trials.rejection(trials.judge(subject, model, trials.is_quantized(trial.candidate), options)):
                rejected = replace(trial.candidate, rejected=f"with {level.name}, {why}")
                outcome.trials = [replace(t, candidate=rejected) if t is trial else t for t in outcome.trials]
                break
        else:
            return
