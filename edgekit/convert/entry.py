"""Which precisions may enter the contest, given the data, the layers and the device."""

from collections.abc import Sequence

from edgekit.convert import ir, per_member, tflite_forms
from edgekit.convert.gate import evidence
from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.convert.workshop import Workshop
from edgekit.errors import EdgekitError, UnsupportedError
from edgekit.formats.program import MICRO_PRECISIONS

SHRINK_TO = (0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.05)  # shares of the trees
_FORMS = 12  # approximate ones of a network, at most: three native, and on LiteRT seven or those with remedies
_IMAGE_FORMS = 7  # where only LiteRT runs it: float16, dynamic, int8 and the four remedies
_FLOAT_FORMS = 3  # which are approximate too, once a network is fine-tuned


def most_candidates(subject: Subject, options: Options, litert_only: bool = False) -> int:
    """That may be approximate, and so may pass by luck."""
    forms = _IMAGE_FORMS if litert_only and subject.pipeline.schema.image else _FORMS
    count = forms if subject.networks else 0
    count += _FLOAT_FORMS if options.prune or options.qat else 0
    count += per_member.MOST_RUNGS if len(subject.networks) > 1 else 0
    return max(count + (len(SHRINK_TO) if options.shrink else 0), 1)


def _too_weak(subject: Subject, options: Options) -> str:
    if subject.synthetic:
        return "no --data was given"
    expected = subject.expected[subject.distinct]
    return evidence.too_weak(subject.pipeline.task, expected, options, most_candidates(subject, options))


def require_data(subject: Subject, options: Options, choice: str) -> None:
    if weak := _too_weak(subject, options):
        remedy = "pass samples like those it will see" if subject.synthetic else "add data or lower --min-check-samples"
        raise EdgekitError(f"{choice} cannot be checked: {weak}; {remedy}")


def precisions(subject: Subject, options: Options, shop: Workshop, notes: list[str]) -> Sequence[str]:
    if subject.is_tflite and subject.given_precision != "float32":
        if options.precision not in ("auto", subject.given_precision):
            raise EdgekitError(f"a quantized .tflite keeps its {subject.given_precision}; leave --precision out")
        return [subject.given_precision]
    if options.qat:
        return ["int8"]
    if options.precision != "auto":
        if options.precision != "float32":
            require_data(subject, options, f"--precision {options.precision}")
        return [options.precision]
    if weak := _too_weak(subject, options):
        notes.append(f"Kept at float32, since a quantized model could not be checked: {weak}.")
        return ["float32"]
    if shop.compact:
        return MICRO_PRECISIONS
    # LiteRT runs int16 on its reference kernels, which take seconds for a photograph.
    return [p for p in tflite_forms.PRECISIONS if p != "int16" or not subject.pipeline.schema.image]


def _image_layer(subject: Subject) -> str:
    """XNNPACK is near the peak on these, and a large network takes minutes to compile as C."""
    for node in (node for graph in subject.pipeline.graphs for node in graph.nodes or ()):
        if isinstance(node.op, ir.Conv2D | ir.IntegerConv) and not getattr(node.op, "dense", False):
            return f"layer {node.layer} is generated as C only with --engine native"
    return ""


def native_precisions(
    subject: Subject, precisions: Sequence[str], options: Options, shop: Workshop, notes: list[str]
) -> list[str]:
    obstacle = "; ".join(graph.obstacle for graph in subject.pipeline.graphs if graph.obstacle)
    offered = [p for p in ("float32", "int16", "int8") if p in precisions] or [p for p in precisions if p == "dynamic"]
    offered = list(precisions) if subject.is_tflite and subject.given_precision != "float32" else offered
    if shop.compact:
        if not offered or (obstacle and (subject.is_tflite or "int8" not in precisions)):
            raise UnsupportedError(f"{obstacle or 'there are no float16 kernels'}, and a microcontroller runs only C")
    elif options.engine == "native" and (obstacle or not offered):
        raise UnsupportedError(f"{obstacle or 'the native engine has no float16'}; use --engine litert")
    elif options.engine == "auto":
        obstacle = obstacle or _image_layer(subject)
    if obstacle:
        notes.append(
            f"Only from its int8 .tflite form, since {obstacle}."
            if shop.compact
            else f"Runs on LiteRT, since {obstacle}."
        )
    return [] if obstacle or options.engine == "litert" else offered
