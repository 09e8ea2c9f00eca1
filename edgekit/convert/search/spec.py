"""The choices that make one form of a pipeline, and the label that people see for them."""

from dataclasses import dataclass

from edgekit.convert.codegen.scheduling import TreeCode
from edgekit.convert.options import Options
from edgekit.convert.quantize.network import Care
from edgekit.convert.quantize.schemes import Scheme
from edgekit.convert.tflite.forms import Form
from edgekit.formats.program import Engine
from edgekit.ir.pipeline import Pipeline

_CARE = {Care.PLAIN: "", Care.GPTQ: "GPTQ", Care.MIXED: "mixed"}


@dataclass(frozen=True)
class Spec:
    engine: Engine
    precision: str  # as --precision spells it; `exact` or `shrunk` without networks, or `per member` for a vote
    trees: TreeCode = "packed"
    scheme: Scheme | None = None  # of native networks; None leaves them as they were imported
    care: Care = Care.PLAIN
    files: tuple[Form, ...] = ()  # for each network: what LiteRT runs or, on a board, what its C is made from
    per_member: bool = False  # each of the files was chosen on its own
    tree_share: float = 1.0
    tuned: bool = False  # from the pruned or QAT networks

    @property
    def exact(self) -> bool:
        """It changes no weight, so it must give the source's own values."""
        changed = self.tuned or self.scheme or self.tree_share < 1 or self.per_member
        return not changed and all(form.precision == "float32" or form.reference for form in self.files)

    @property
    def calibrated(self) -> bool:
        return self.scheme is Scheme.INTEGER or any(form.calibrated for form in self.files)

    @property
    def keeps_state(self) -> bool:
        """Plain LiteRT cannot call such a file twice."""
        return any(form.recurrence == "fused" for form in self.files)


def _form_label(form: Form) -> str:
    return "reference kernels" if form.reference else form.remedy.value if form.remedy else form.recurrence


def _choices(spec: Spec, pipeline: Pipeline) -> list[str]:
    if spec.tree_share < 1:
        return [f"{sum(len(trees.first(spec.tree_share).roots) for trees in pipeline.ensembles)} trees"]
    if not pipeline.networks:
        return [spec.trees] if pipeline.ensembles else []
    if spec.per_member:
        return ["; ".join(f"{form.precision} {_form_label(form)}".strip() for form in spec.files)]
    if spec.engine == "litert":
        return [max(map(_form_label, spec.files))]
    if spec.scheme:
        return [spec.scheme.value, _CARE[spec.care], *{form.remedy.value for form in spec.files if form.remedy}]
    return ["integer"] if any(node.outputs[0].quantization for node in pipeline.graph.layers) else []


def label(spec: Spec, pipeline: Pipeline, options: Options) -> str:
    """What tells a form from others of its engine and precision."""
    pruned = f"{options.prune:.0%} pruned" if spec.tuned and options.prune else ""
    qat = "QAT" if spec.tuned and options.qat else ""
    return ", ".join(filter(None, [pruned, qat, *_choices(spec, pipeline)]))
