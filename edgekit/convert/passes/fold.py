"""Fold scalers into the thresholds of the trees behind them.

Steps that keep the order of values need not be computed: each threshold moves to the last input that still goes left.
That input is found by bisection on the steps themselves, so it is exact whatever they round, and no math library's
logarithm takes part when the model runs.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edgekit.inputs.schema import rule_holds
from edgekit.ir import ops
from edgekit.ir.columns import Feature, Preprocessing, Step, evaluate
from edgekit.ir.pipeline import Pipeline
from edgekit.ir.row_types import RowTypes
from edgekit.ir.trees import Ensemble

Head = tuple[Preprocessing, Ensemble]  # trees, and the steps that lead up to them
Widen = Callable[[np.ndarray], np.ndarray]
_LOGARITHMS = ("log1p", "arcsinh")
_ARITHMETIC = ("subtract", "add", "multiply", "divide", "clip", *_LOGARITHMS)
_CATEGORICAL = ("equals", "is_missing", "lookup", "require_known")
_ORDINARY = (0.0, 1.0, -1.0, 1e3, -1e3, 1e9, -1e9)  # steps take at least one of these


def _last_where(holds: Callable[[np.ndarray], np.ndarray], count: int, dtype: str) -> np.ndarray:
    """For `count` conditions that each hold up to some number, the last such number; -inf where there is none."""
    whole = np.dtype(dtype.replace("float", "int"))
    top = np.array(np.inf, dtype).view(whole)

    def number(place: np.ndarray) -> np.ndarray:  # the bits of a float count its places from zero
        return np.copysign(np.abs(place).view(dtype), place).astype(dtype)

    low, high = np.full(count, -top, whole), np.full(count, top + 1, whole)
    for _ in range(8 * whole.itemsize):
        middle = (low & high) + ((low ^ high) >> 1)
        goes_on = holds(number(middle))
        low, high = np.where(goes_on, middle, low), np.where(goes_on, high, middle)
    return number(low)


def _keeps_order(step: Step) -> bool:
    return step.operation not in _CATEGORICAL and not (
        step.operation in ("multiply", "divide") and not step.constants[0] > 0
    )


def _divide(steps: Sequence[Step]) -> tuple[tuple[Step, ...], tuple[Step, ...]]:
    """The steps that must stay, and those behind them that may fold."""
    stay = max((i + 1 for i, step in enumerate(steps) if not _keeps_order(step)), default=0)
    return tuple(steps[:stay]), tuple(steps[stay:])


def _input_checks(steps: Sequence[Step], dtype: str, widen: Widen) -> list[Step] | None:
    """Steps on a raw value that refuse and blank the numbers which `steps` do. None if they take no ordinary one."""
    on_numbers = [step for step in steps if step.operation not in ("fill", "blank")]

    def result(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return evaluate(on_numbers, widen(x))

    def unusable(x: np.ndarray) -> np.ndarray:
        values, refused = result(x)
        return refused | np.isnan(values)

    ordinary, largest = np.array(_ORDINARY, dtype), float(np.finfo(dtype).max)
    if not len(taken := ordinary[~unusable(ordinary)]):
        return None
    (undefined,) = _last_where(lambda x: (x < taken[0]) & np.isnan(result(x)[0]), 1, dtype).tolist()
    (low,) = _last_where(lambda x: (x < taken[0]) & unusable(x), 1, dtype).tolist()
    (high,) = _last_where(lambda x: (x <= taken[0]) | ~unusable(x), 1, dtype).tolist()
    if not evaluate(steps, np.array([-np.inf], widen(ordinary).dtype))[1][0]:
        checks = [Step("clip", (-largest, np.inf))]  # so that every number is above a bound of -inf
    else:
        checks = [Step("require_bounded")] if undefined > -np.inf else []
    for i, step in enumerate(steps):
        if step.operation == "blank":
            value = evaluate(steps[:i], widen(ordinary))[0].dtype.type(step.constants[0])
            ends = _bounds(steps[:i], np.array([np.nextafter(value, -np.inf), value]), dtype, widen)
            checks.append(Step("blank_between", tuple(ends.tolist())))
    if undefined > -np.inf:  # outside the range of a logarithm
        checks.append(Step("blank_between", (-np.inf, undefined)))
    if low > undefined or high < np.inf or not checks:
        checks.append(Step("require_between", (low, high)))
    return checks


def _bounds(steps: Sequence[Step], thresholds: np.ndarray, dtype: str, widen: Widen) -> np.ndarray:
    """For each threshold, the last input that `steps` leave at or below it. A logarithm's NaN counts as below."""
    on_numbers = [step for step in steps if step.operation not in ("fill", "blank")]
    return _last_where(lambda x: ~(evaluate(on_numbers, widen(x))[0] > thresholds), len(thresholds), dtype)


def _fold(
    steps: Sequence[Step], thresholds: np.ndarray, dtype: str, widen: Widen
) -> tuple[list[Step], np.ndarray] | None:
    """Checks and bounds on a value of `dtype` that act as `steps` and `thresholds` do on `widen(value)`.

    None where no order of the checks does so at every edge; the steps must then be computed.
    """
    if (checks := _input_checks(steps, dtype, widen)) is None:
        return None
    bounds = _bounds(steps, thresholds, dtype, widen)
    ends = [value for step in checks for value in step.constants]
    edges = np.concatenate([bounds, ends, _ORDINARY, [-np.inf, np.inf, np.nan]]).astype(dtype)
    with np.errstate(over="ignore"):
        edges = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    expected = _ranks(*evaluate(steps, widen(edges)), thresholds)

    # What becomes of a missing value, and of one that the checks blank. Any input of its rank stands in for a filling.
    ways: list[list[Step]] = [[], [Step("require_present")]]
    for missing in (np.isnan(edges), np.isnan(evaluate(checks, edges)[0])):
        for rank in np.unique(expected[missing & (expected >= 0)]):
            alike = edges[(expected == rank) & np.isfinite(evaluate(checks, edges)[0])]
            ways += [[Step("fill", (float(value),))] for value in alike[:1]]
    orders = ([*before, *checks, *after] for before, after in itertools.product(ways, repeat=2))
    fitting = (order for order in orders if np.array_equal(_ranks(*evaluate(order, edges), bounds), expected))
    return next(((order, bounds) for order in fitting), None)


def _ranks(values: np.ndarray, refused: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """All that trees can tell of values: -2 for a refusal, -1 for NaN, or else how many thresholds are below."""
    return np.where(refused, -2, np.where(np.isnan(values), -1, np.searchsorted(thresholds, values)))


def _splits_by_feature(trees: Ensemble) -> list[np.ndarray]:
    nodes = np.flatnonzero(trees.left >= 0)
    nodes = nodes[np.argsort(trees.feature[nodes], kind="stable")]
    return np.split(nodes, np.searchsorted(trees.feature[nodes], np.arange(1, trees.features)))


def _in_float32(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Steps without arithmetic, which match a float32 with the constants that round to it."""
    kept = (step for step in steps if not step.operation.startswith("to_"))
    return tuple(replace(step, constants=tuple(np.array(step.constants, np.float32).tolist())) for step in kept)


def _computes(steps: Sequence[Step]) -> bool:
    return any(step.operation in _ARITHMETIC for step in steps)


def _float32_feature(
    feature: Feature, thresholds: np.ndarray, categorical: bool, types: RowTypes
) -> tuple[Feature, np.ndarray]:
    column = feature.source
    steps = (Step("to_float32" if types.narrow[column] else "to_float64"), *feature.steps)
    if not _computes(steps) and thresholds.dtype == np.float32:  # the source itself rounds to float32
        return Feature(column, (*_in_float32(steps), Step("to_float32"))), thresholds
    stay, rest = (steps, ()) if categorical else _divide(steps)
    then = (Step("to_" + evaluate(stay, np.zeros(1))[0].dtype.name), *rest)  # type: ignore[arg-type]
    folded = _fold(then, thresholds, "float32", (lambda x: x) if stay else lambda x: types.widen(column, x))
    if folded is None:
        stay, folded = steps, ([], _last_where(lambda x: x <= thresholds, len(thresholds), "float32"))
    stay = stay if _computes(stay) else _in_float32(stay)
    return Feature(column, (*stay, Step("to_float32"), *folded[0], Step("to_float32"))), folded[1]


def for_float32(steps: Preprocessing, trees: Ensemble, types: RowTypes) -> Head:
    """A head that takes float32 alone, and reaches the leaves that the source does on rows of these `types`."""
    rules, features = steps.type_rules, []
    moved = np.zeros(trees.nodes, np.float32)
    for feature, nodes in zip(steps.features, _splits_by_feature(trees), strict=True):
        thresholds, which = np.unique(trees.threshold[nodes], return_inverse=True)
        typed = feature.typed(lambda rule: rule_holds(rules[rule], types.narrow))
        folded, bounds = _float32_feature(typed, thresholds, bool((trees.category_set[nodes] >= 0).any()), types)
        features.append(folded)
        moved[nodes] = bounds[which]
    return Preprocessing(steps.width, tuple(features)), replace(trees, threshold=moved)


def with_ranks(steps: Preprocessing, trees: Ensemble) -> Head:
    """A head for several input types, in which features behind a logarithm end as their rank among the thresholds.
    `fold_rank` then folds the logarithm away for each type."""
    features, moved = list(steps.features), trees.threshold.copy()
    logged = [i for i, feature in enumerate(features) if any(step.operation in _LOGARITHMS for step in feature.steps)]
    splits = _splits_by_feature(trees) if logged else []
    for i in (i for i in logged if (trees.category_set[splits[i]] < 0).all()):
        thresholds, moved[splits[i]] = np.unique(trees.threshold[splits[i]], return_inverse=True)
        features[i] = features[i].then("rank", *thresholds)
    return replace(steps, features=tuple(features)), replace(trees, threshold=moved)


def fold_rank(feature: Feature, dtype: str) -> Feature:
    """Of a feature without type rules, whose input is of `dtype`."""
    if not feature.steps or feature.steps[-1].operation != "rank":
        return feature
    stay, rest = _divide(feature.steps[:-1])
    dtype = evaluate(stay, np.zeros(1, dtype))[0].dtype.name
    folded = _fold(rest, np.array(feature.steps[-1].constants), dtype, lambda x: x)
    return feature if folded is None else Feature(feature.source, (*stay, *folded[0])).then("rank", *folded[1])


def fold_scalers(pipeline: Pipeline, on_board: bool) -> Pipeline:
    """A network gives float32, and so does a board's caller. A computer's may give any type."""
    graph, folded = pipeline.graph, {}
    for node in graph.nodes:
        before = graph.producers.get(node.inputs[0]) if node.inputs else None
        if not (isinstance(node.op, ops.Trees) and before and isinstance(before.op, ops.Columns)):
            continue
        steps, trees = before.op.preprocessing, node.op.ensemble
        if before.inputs[0].dtype != "raw":
            steps, trees = for_float32(steps, trees, RowTypes(np.ones(steps.width, bool)))
        elif on_board:
            steps, trees = for_float32(steps, trees, pipeline.row_types or RowTypes(np.zeros(steps.width, bool)))
        else:
            steps, trees = with_ranks(steps, trees)
        features = replace(before.output, dtype=trees.threshold.dtype.name)  # type: ignore[arg-type]
        folded[before] = replace(before, op=ops.Columns(steps), outputs=(features,))
        folded[node] = replace(node, op=ops.Trees(trees), inputs=(features,))
    return replace(pipeline, graph=replace(graph, nodes=tuple(folded.get(node, node) for node in graph.nodes)))
