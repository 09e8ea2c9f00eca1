"""Which Specs a conversion may try, given the options, the data, the layers and the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgekit.convert.codegen.scheduling import TreeCode
from edgekit.convert.gate import evidence
from edgekit.convert.options import Options
from edgekit.convert.quantize.network import Care
from edgekit.convert.quantize.schemes import Scheme
from edgekit.convert.search import per_member
from edgekit.convert.search.rates import rates_of
from edgekit.convert.search.spec import Spec
from edgekit.convert.source import Source
from edgekit.convert.tflite import forms
from edgekit.convert.tflite.files import TfliteFiles
from edgekit.convert.workspace import Workspace
from edgekit.errors import EdgekitError, UnsupportedError
from edgekit.formats.program import MICRO_PRECISIONS
from edgekit.ir import ops
from edgekit.ir.pipeline import Pipeline

SHRINK_TO = (0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.05)  # shares of the trees
_SMALL_TREES = 1000  # nodes up to which if/else code can beat the tables
_W8A8_PAYS = 10_000  # multiply-adds
_LARGE_WORK, _LARGE_WEIGHTS = 10**9, 5 * 10**6  # MobileNet is below both
_SCHEMES = {"float32": None, "int16": Scheme.W16A16, "int8": Scheme.W8A16, "dynamic": Scheme.W8A16}


@dataclass(frozen=True)
class Space:
    native: list[Spec]
    litert: list[Spec]  # those that may not win still give the bundle its .tflite file
    notes: list[str]
    files: TfliteFiles
    options: Options
    on_board: bool

    def may_win(self, spec: Spec) -> bool:
        engine = "native" if self.on_board else self.options.engine
        precision = "int8" if self.options.qat else self.options.precision
        fits = precision == "auto" or spec.precision in (precision, "exact", "shrunk")
        return fits and engine in ("auto", spec.engine)

    def remedies(self, spec: Spec) -> list[Spec]:
        """What to try if this fails the gate."""
        if spec.files:
            return [replace(spec, files=files) for files in self.files.remedies(spec.files, self.on_board)]
        most = Care.MIXED if spec.scheme is Scheme.INTEGER else Care.GPTQ if spec.scheme else Care.PLAIN
        return [replace(spec, care=Care(spec.care + 1))] if spec.care < most else []

    @property
    def risky(self) -> int:
        """The most forms that may be tried and are approximate, so that they could pass by luck."""
        specs = [*self.native, *self.litert]
        for spec in specs:  # which grows
            specs += self.remedies(spec)
        count = sum(not spec.exact for spec in specs)
        count += per_member.MOST_STEPS if any(len(spec.files) > 1 for spec in specs) and not self.on_board else 0
        return max(count + (len(SHRINK_TO) if self.options.shrink else 0), 1)


def _refuse_conflicts(pipeline: Pipeline, options: Options, on_board: bool) -> None:
    if options.engine == "litert" and (on_board or not pipeline.networks):
        raise EdgekitError(
            "--engine litert is for networks on a computer; for TFLite Micro, see `export --format tflm`"
        )
    if not on_board and (options.max_flash or options.max_ram or options.shrink):
        raise EdgekitError("--max-flash, --max-ram and --shrink need a microcontroller as --device")
    if options.qat and options.precision not in ("auto", "int8"):
        raise EdgekitError(f"--qat trains for int8, not {options.precision}; leave --precision out")


def _too_weak(source: Source, options: Options, risky: int) -> str:
    if source.synthetic:
        return "no --data was given"
    return evidence.too_weak(source.pipeline.task, source.expected[source.distinct], options, risky)


def require_data(source: Source, options: Options, choice: str, risky: int) -> None:
    if weak := _too_weak(source, options, risky):
        remedy = "pass samples like those it will see" if source.synthetic else "add data or lower --min-check-samples"
        raise EdgekitError(f"{choice} cannot be checked: {weak}; {remedy}")


def _precisions(pipeline: Pipeline, given: str | None, options: Options, on_board: bool) -> Sequence[str]:
    if given and given != "float32":
        if options.precision not in ("auto", given):
            raise EdgekitError(f"a quantized .tflite keeps its {given}; leave --precision out")
        return [given]
    if options.qat or options.precision != "auto":
        return ["int8" if options.qat else options.precision]
    if on_board:
        return MICRO_PRECISIONS
    # LiteRT runs int16 on its reference kernels, which take seconds for a photograph.
    return [p for p in forms.PRECISIONS if p != "int16" or not pipeline.schema.image]


def _large_image_network(pipeline: Pipeline) -> str:
    """LiteRT is near the peak rate on these, and checking the native forms as well would take many minutes."""
    layers = pipeline.graph.layers
    windowed = (node for node in layers if isinstance(node.op, ops.Conv) and node.op.window)
    weights = sum(each.values.size for node in layers for each in ops.weights_of(node.op))
    is_large = pipeline.graph.multiply_adds > _LARGE_WORK or weights > _LARGE_WEIGHTS
    if is_large and any(len(node.inputs[0].shape) == 3 for node in windowed):
        return "an image network of this size is generated as C only with --engine native"
    return ""


def _native_specs(pipeline: Pipeline, precisions: Sequence[str], as_given: bool, workspace: Workspace) -> list[Spec]:
    if as_given:
        return [Spec("native", precisions[0])]
    offered = [p for p in ("float32", "int16", "int8") if p in precisions] or [p for p in precisions if p == "dynamic"]
    specs = [Spec("native", precision, scheme=_SCHEMES[precision]) for precision in offered]
    if specs and specs[-1].scheme is Scheme.W8A16:
        if workspace.on_board and "int8" in precisions:
            specs.append(replace(specs[-1], scheme=Scheme.INTEGER))
        elif not workspace.on_board and pipeline.graph.multiply_adds > _W8A8_PAYS:
            specs += [replace(specs[-1], scheme=scheme) for scheme in rates_of(workspace.device).byte_schemes]
    return specs


def _of_networks(
    pipeline: Pipeline, precisions: Sequence[str], files: TfliteFiles, options: Options, workspace: Workspace
) -> Space:
    on_board = workspace.on_board
    given, offered = files.given, files.offered(precisions, on_board)
    native = _native_specs(pipeline, precisions, bool(given) and given != "float32", workspace)
    obstacle = "; ".join(str(op.obstacle) for op in pipeline.graph.ops_of(ops.External))
    if on_board:
        if not native or (obstacle and (given or "int8" not in precisions)):
            raise UnsupportedError(f"{obstacle or 'there are no float16 kernels'}, and a microcontroller runs only C")
    elif options.engine == "native" and (obstacle or not native):
        raise UnsupportedError(f"{obstacle or 'the native engine has no float16'}; use --engine litert")
    elif options.engine == "auto":
        obstacle = obstacle or _large_image_network(pipeline)

    notes, native = [], [] if obstacle or options.engine == "litert" else native
    if obstacle and on_board:  # TensorFlow may turn the layer into operators that have kernels
        notes = [f"Only from its int8 .tflite form, since {obstacle}."]
        int8 = [each for each in offered if all(f.precision == "int8" and f.recurrence != "unrolled" for f in each)]
        native = [Spec("native", "int8", scheme=Scheme.INTEGER, files=each) for each in int8[:1]]
    elif obstacle:
        notes = [f"Runs on LiteRT, since {obstacle}."]
    offered += [each for each in files.offered(["float32"], on_board) if each not in offered]  # if all else fails
    litert = [Spec("litert", each[0].precision, files=each) for each in offered]
    return Space(native, litert, notes, files, options, on_board)


def space_of(source: Source, files: TfliteFiles, options: Options, workspace: Workspace) -> Space:
    pipeline, tuned, on_board = source.pipeline, bool(options.prune or options.qat), workspace.on_board
    _refuse_conflicts(pipeline, options, on_board)
    trees: TreeCode = "packed" if options.trees == "auto" else options.trees
    if not pipeline.networks:
        small = 0 < sum(ensemble.nodes for ensemble in pipeline.ensembles) <= _SMALL_TREES
        codes: list[TreeCode] = ["packed", "m2cgen"] if small and options.trees == "auto" else [trees]
        return Space([Spec("native", "exact", code) for code in codes], [], [], files, options, on_board)

    def allowing(precisions: Sequence[str]) -> Space:
        space = _of_networks(pipeline, precisions, files, options, workspace)
        native, litert = ([replace(s, trees=trees, tuned=tuned) for s in part] for part in (space.native, space.litert))
        return replace(space, native=native, litert=litert)

    space = allowing(_precisions(pipeline, files.given, options, on_board))
    if tuned:
        require_data(source, options, "--prune" if options.prune else "--qat", space.risky)
    elif files.given not in (None, "float32") or options.precision == "float32":
        return space
    elif options.precision != "auto":
        require_data(source, options, f"--precision {options.precision}", space.risky)
    elif weak := _too_weak(source, options, space.risky):
        space = allowing(["float32"])
        space.notes.insert(0, f"Kept at float32, since a quantized model could not be checked: {weak}.")
    return space
