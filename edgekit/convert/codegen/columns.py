"""Write per-column steps as loops over runs of features that take the same steps."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgekit.convert.codegen.schedule import Prepare, Table
from edgekit.convert.codegen.symbols import Symbols
from edgekit.convert.codegen.syntax import C_TYPES, literal, literals, render
from edgekit.convert.passes.fold import fold_rank
from edgekit.inputs.schema import TypeRule
from edgekit.ir.columns import Feature, Step
from edgekit.ir.tensor import Tensor

# {v} is the value, {0} and {1} its constants, {keys} a table of keys and its length, {f} the suffix of its type.
_STEPS = {
    "subtract": "{v} - {0}",
    "divide": "{v} / {0}",
    "multiply": "{v} * {0}",
    "add": "{v} + {0}",
    "clip": "{v} < {0} ? {0} : {v} > {1} ? {1} : {v}",
    "log1p": "log1p{f}({v})",
    "arcsinh": "asinh{f}({v})",
    "fill": "{nan} ? {0} : {v}",
    "blank": "{v} == {0} ? NAN : {v}",
    "blank_between": "{v} > {0} && {v} <= {1} ? NAN : {v}",
    "equals": "{v} == {0}",
    "is_missing": "{nan}",
    "lookup": "{nan} ? {1} : ek_index_or{f}(ek_find({v}, {keys}), {0})",
    "rank": "{nan} ? NAN : ek_rank({v}, {keys})",
    "to_float32": "{v}",
    "to_float64": "{v}",
}
_REFUSALS = {
    "require_known": "!{nan} && ek_find({v}, {keys}) < 0",
    "require_present": "{nan}",
    "require_bounded": "ek_is_infinite{f}({v})",
    "require_between": "!{nan} && ({v} <= {0} || {v} > {1})",
}
_KEYS_FROM = {"lookup": 2, "require_known": 0, "rank": 0}
_WITHOUT_NAN = ("fill", "equals", "is_missing", "require_present")  # none is left behind these
_MAKING_NAN = ("blank", "blank_between", "lookup", "log1p")


@dataclass(frozen=True)
class _Loop:
    count: int
    lines: list[str]
    condition: str = ""


def _pattern(feature: Feature) -> tuple[Any, ...]:
    shared = (*_KEYS_FROM, "to_input_type")
    return tuple((s.operation, s.cast, s.constants if s.operation in shared else ()) for s in feature.steps)


def _constant(symbols: Symbols, name: str, values: np.ndarray, dtype: str, cast: bool) -> str:
    """Floats where they round as the doubles would, which is so for one operation on two exact floats."""
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    if cast or np.array_equal(narrow, values, equal_nan=True):
        values = narrow
    texts = literals(values)
    return texts[0] if len(set(texts)) == 1 else f"{symbols.table(Table(name, values))}[i]"


def _step_code(symbols: Symbols, steps: Sequence[Step], value: str, dtype: str) -> str:
    operation, constants = steps[0].operation, np.array([step.constants for step in steps])
    keys = ""
    if operation in _KEYS_FROM:
        constants, known = np.split(constants, [_KEYS_FROM[operation]], axis=1)
        keys = f"{symbols.table(Table('categories', known[0]))}, {known.shape[1]}"
    arguments = [_constant(symbols, operation, column, dtype, steps[0].cast) for column in constants.T]
    suffix = "f" if dtype == "float32" else ""
    nan = f"ek_is_nan{suffix}({value})" if symbols.on_board else f"({value} != {value})"
    return (_STEPS | _REFUSALS)[operation].format(*arguments, v=value, keys=keys, f=suffix, nan=nan)


def _feeding(value: str, tensor: Tensor) -> tuple[str, str]:
    """The test that refuses a network's input, and what is stored."""
    inside = f"fabsf({value}) <= FLT_MAX"
    if tensor.limits:
        inside = f"{value} >= {literal(tensor.limits[0])} && {value} <= {literal(tensor.limits[1])}"
    stored = f"ek_quantize({value} / {literal(tensor.scale)}, {tensor.zero})" if tensor.quantization else value
    return f"refused |= !({inside});", stored


def _loop(symbols: Symbols, features: list[Feature], start: int, dtype: str, feeds: Tensor | None) -> _Loop:
    sources = np.array([feature.source for feature in features], np.int32)
    index = f"{sources[0]} + i" if (np.diff(sources) == 1).all() else f"{symbols.table(Table('columns', sources))}[i]"
    lines, n, may_be_nan = [f"const {C_TYPES[dtype]} v0 = x[{index}];"], 0, True
    for steps in zip(*(feature.steps for feature in features), strict=True):
        operation, code = steps[0].operation, _step_code(symbols, steps, f"v{n}", dtype)
        if operation in _REFUSALS:
            lines.append(f"refused |= {code};")
        elif operation != f"to_{dtype}":
            guarded = symbols.on_board and may_be_nan and operation not in (*_WITHOUT_NAN, "lookup")  # see ek_is_nan
            guard = f"ek_is_nan{'f' if dtype == 'float32' else ''}(v{n}) ? NAN : " if guarded else ""
            dtype, n = operation.removeprefix("to_") if operation.startswith("to_") else dtype, n + 1
            lines.append(f"const {C_TYPES[dtype]} v{n} = {guard}({C_TYPES[dtype]})({code});")
        may_be_nan = operation in _MAKING_NAN or (may_be_nan and operation not in _WITHOUT_NAN)
    result = f"v{n}"
    if feeds:
        test, result = _feeding(result, feeds)
        lines.append(test)
    return _Loop(len(features), [*lines, f"y[{start} + i] = {result};"])


def _runs(features: Sequence[Feature]) -> Iterator[tuple[int, list[Feature]]]:
    """Neighbours that take the same steps, and where they start."""
    start = 0
    for _, group in itertools.groupby(features, _pattern):
        yield start, (run := list(group))
        start += len(run)


def _define(symbols: Symbols, prepare: Prepare, dtype: str, loops: list[_Loop]) -> str:
    mixed = any(loop.condition for loop in loops)
    name, steps = symbols.name("prepare", "mixed" if mixed else dtype), prepare.preprocessing
    sizes = {"rows": prepare.rows, "width": steps.width, "features": len(steps.features)}
    types = {"source": C_TYPES[dtype], "result": C_TYPES[prepare.y.dtype]}
    symbols.definitions.append(render("prepare.c", name=name, loops=loops, mixed=mixed, **types, **sizes))
    return name


def function(symbols: Symbols, prepare: Prepare, dtype: str) -> str:
    """Define `int f(x, y)` for inputs of `dtype`, which returns 1 if it refuses the sample."""
    features = [fold_rank(feature.for_input(dtype), dtype) for feature in prepare.preprocessing.features]
    loops = [_loop(symbols, run, start, dtype, prepare.feeds) for start, run in _runs(features)]
    return _define(symbols, prepare, dtype, loops)


def mixed_function(symbols: Symbols, prepare: Prepare, rules: Sequence[TypeRule]) -> str | None:
    """Define `int f(x, y, holds)` for doubles, where `holds` tells which of all the pipeline's `rules` hold.

    None if no feature follows a rule.
    """
    loops, places = [], [rules.index(rule) for rule in prepare.preprocessing.type_rules]
    if not places:
        return None
    for start, run in _runs(prepare.preprocessing.features):
        followed = sorted({int(step.constants[0]) for step in run[0].steps if step.operation == "to_input_type"})
        for answers in itertools.product((True, False), repeat=len(followed)):
            holds = dict(zip(followed, answers, strict=True))
            condition = " && ".join(f"holds[{places[rule]}] == {int(holds[rule])}" for rule in followed)
            typed = [fold_rank(feature.typed(holds.__getitem__), "float64") for feature in run]
            loops += [
                replace(_loop(symbols, part, start + at, "float64", prepare.feeds), condition=condition)
                for at, part in _runs(typed)
            ]
    return _define(symbols, prepare, "float64", loops) if any(loop.condition for loop in loops) else None
