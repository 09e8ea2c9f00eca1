"""Emit preprocessing as loops over runs of features that take the same steps."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgekit.convert.codegen.syntax import C_TYPES, literal, literals, render
from edgekit.convert.codegen.writer import Writer
from edgekit.convert.folding import fold_rank
from edgekit.convert.ir import Tensor
from edgekit.inputs.schema import TypeRule
from edgekit.ir.columns import Feature, Preprocessing, Step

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


def _constant(w: Writer, name: str, values: np.ndarray, dtype: str, cast: bool) -> str:
    """Floats where they round as the doubles would, which is so for one operation on two exact floats."""
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    if cast or np.array_equal(narrow, values, equal_nan=True):
        values = narrow
    texts = literals(values)
    return texts[0] if len(set(texts)) == 1 else f"{w.table(name, values)}[i]"


def _step_code(w: Writer, steps: Sequence[Step], value: str, dtype: str) -> str:
    operation, constants = steps[0].operation, np.array([step.constants for step in steps])
    keys = ""
    if operation in _KEYS_FROM:
        constants, known = np.split(constants, [_KEYS_FROM[operation]], axis=1)
        keys = f"{w.table('categories', known[0])}, {known.shape[1]}"
    arguments = [_constant(w, operation, column, dtype, steps[0].cast) for column in constants.T]
    suffix = "f" if dtype == "float32" else ""
    nan = f"ek_is_nan{suffix}({value})" if w.compact else f"({value} != {value})"
    return (_STEPS | _REFUSALS)[operation].format(*arguments, v=value, keys=keys, f=suffix, nan=nan)


def _feeding(value: str, tensor: Tensor) -> tuple[str, str]:
    """The test that refuses a network's input, and what is stored."""
    inside = f"fabsf({value}) <= FLT_MAX"
    if tensor.limits:
        inside = f"{value} >= {literal(tensor.limits[0])} && {value} <= {literal(tensor.limits[1])}"
    stored = f"ek_quantize({value} / {literal(tensor.scale)}, {tensor.zero})" if tensor.scale else value
    return f"refused |= !({inside});", stored


def _loop(w: Writer, features: list[Feature], start: int, dtype: str, feeds: Tensor | None) -> _Loop:
    sources = np.array([feature.source for feature in features], np.int32)
    index = f"{sources[0]} + i" if (np.diff(sources) == 1).all() else f"{w.table('columns', sources)}[i]"
    lines, n, may_be_nan = [f"const {C_TYPES[dtype]} v0 = x[{index}];"], 0, True
    for steps in zip(*(feature.steps for feature in features), strict=True):
        operation, code = steps[0].operation, _step_code(w, steps, f"v{n}", dtype)
        if operation in _REFUSALS:
            lines.append(f"refused |= {code};")
        elif operation != f"to_{dtype}":
            guarded = w.compact and may_be_nan and operation not in (*_WITHOUT_NAN, "lookup")  # see ek_is_nan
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


def _define(w: Writer, preprocessing: Preprocessing, rows: int, dtype: str, result: str, loops: list[_Loop]) -> str:
    mixed = any(loop.condition for loop in loops)
    name = w.name("prepare", "mixed" if mixed else dtype)
    sizes = {"rows": rows, "width": preprocessing.width, "features": len(preprocessing.features)}
    types = {"source": C_TYPES[dtype], "result": C_TYPES[result]}
    w.definitions.append(render("prepare.c", name=name, loops=loops, mixed=mixed, **types, **sizes))
    return name


def _result_type(preprocessing: Preprocessing, feeds: Tensor | None) -> str:
    dtype = feeds.dtype if feeds else preprocessing.features[0].dtype
    assert dtype, "a model's features end in a cast"
    return dtype


def emit_function(w: Writer, preprocessing: Preprocessing, rows: int, dtype: str, feeds: Tensor | None = None) -> str:
    """Define `int f(x, y)` for inputs of `dtype`, which returns 1 if it refuses the sample.

    If it `feeds` a network, it refuses what is not finite or beyond that tensor's limits, and writes its type.
    """
    features = [fold_rank(f.for_input(dtype), dtype) for f in preprocessing.features]
    loops = [_loop(w, run, start, dtype, feeds) for start, run in _runs(features)]
    return _define(w, preprocessing, rows, dtype, _result_type(preprocessing, feeds), loops)


def emit_mixed_function(
    w: Writer, preprocessing: Preprocessing, rows: int, rules: Sequence[TypeRule], feeds: Tensor | None
) -> str | None:
    """Define `int f(x, y, holds)` for doubles, where `holds` tells which of all the pipeline's `rules` hold.

    None if no feature follows a rule.
    """
    loops = []
    for start, run in _runs(preprocessing.features):
        own = sorted({int(step.constants[0]) for step in run[0].steps if step.operation == "to_input_type"})
        for answers in itertools.product((True, False), repeat=len(own)):
            holds = dict(zip(own, answers, strict=True))
            tests = [f"holds[{rules.index(preprocessing.type_rules[rule])}] == {int(holds[rule])}" for rule in own]
            typed = [fold_rank(feature.typed(holds.__getitem__), "float64") for feature in run]
            loops += [
                replace(_loop(w, part, start + at, "float64", feeds), condition=" && ".join(tests))
                for at, part in _runs(typed)
            ]
    if not any(loop.condition for loop in loops):
        return None
    return _define(w, preprocessing, rows, "float64", _result_type(preprocessing, feeds), loops)
