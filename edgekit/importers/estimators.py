"""What the importers of tree models share."""

from typing import Any

from edgekit.errors import UnsupportedError
from edgekit.importers.flow import Flow
from edgekit.importers.protocol import kind_of
from edgekit.inputs.schema import Task
from edgekit.ir import ops
from edgekit.ir.tensor import Tensor
from edgekit.ir.trees import Ensemble


def _task(model: Any, trees: Ensemble) -> Task:
    if hasattr(model, "predict_proba"):
        classes = tuple(model.classes_.tolist())
    elif trees.link in ("logistic", "step", "softmax"):
        classes = tuple(range(trees.outputs))
    else:
        return Task("values", ((trees.outputs,) if trees.outputs > 1 else (),))
    if len(classes) != trees.outputs:
        raise UnsupportedError(f"{kind_of(model)} has {len(classes)} classes but gives {trees.outputs} score(s)")
    if len(classes) == 1:
        raise UnsupportedError(f"{kind_of(model)} was fitted on one class only, {classes[0]!r}")
    return Task("probabilities", ((trees.outputs,),), classes)


def add_trees(flow: Flow, trees: Ensemble) -> Tensor:
    return flow.builder.add(ops.Trees(trees), [flow.columns()], Tensor("scores", (trees.outputs,)))


def ending_in(flow: Flow, model: Any, trees: Ensemble) -> Flow:
    return flow.giving([add_trees(flow, trees)], _task(model, trees))


def predictions(model: Any, x: Any, **options: Any) -> Any:
    return getattr(model, "predict_proba", model.predict)(x, **options)
