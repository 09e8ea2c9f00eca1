"""Emit preprocessing as loops over runs of features that take the same steps."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgekit.convert.emit.syntax import C_TYPES, literal, literals, render
from edgekit.convert.emit.writer import Writer
from edgekit.convert.ir import Tensor
from edgekit.formats.preprocessing import Feature, Preprocessing, Step

# {v} is the value, {0} and {1} its constants, {keys} a table of keys and its length.
_STEPS = {
    "subtract": "{v} - {0}",
    "divide": "{v} / {0}",
    "multiply": "{v} * {0}",
    "add": "{v} + {0}",
    "clip": "{v} < {0} ? {0} : {v} > {1} ? {1} : {v}",
    "log1p": "log1p{f}({v})",
    "arcsinh": "asinh{f}({v})",
    "fill": "{v} != {v} ? {0} : {v}",
    "blank": "{v} == {0} ? NAN : {v}",
    "equals": "{v} == {0}",
    "is_missing": "{v} != {v}",
    "lookup": "{v} != {v} ? {1} : ek_find({v}, {keys}, {0})",
    "to_float32": "{v}",
    "to_float64": "{v}",
}
_REFUSALS = {
    "require_known": "{v} == {v} && ek_find({v}, {keys}, -1) < 0",
    "require_present": "{v} != {v}",
    "require_bounded": "fabs{f}({v}) == INFINITY",
}
_KEYS_FROM = {"lookup": 2, "require_known": 0}


def _pattern(feature: Feature) -> tuple[Any, ...]:
    return tuple((s.operation, s.cast, s.constants if s.operation in _KEYS_FROM else ()) for s in feature.steps)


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
    return (_STEPS | _REFUSALS)[operation].format(*arguments, v=value, keys=keys, f="f" * (dtype == "float32"))


def _loop(w: Writer, features: list[Feature], start: int, dtype: str, feeds: Tensor | None) -> dict[str, Any]:
    sources = np.array([feature.source for feature in features], np.int32)
    index = f"{sources[0]} + i" if (np.diff(sources) == 1).all() else f"{w.table('columns', sources)}[i]"
    lines, n = [f"const {C_TYPES[dtype]} v0 = x[{index}];"], 0
    for steps in zip(*(feature.steps for feature in features), strict=True):
        operation, code = steps[0].operation, _step_code(w, steps, f"v{n}", dtype)
        if operation in _REFUSALS:
            lines.append(f"refused |= {code};")
        elif operation != f"to_{dtype}":
            dtype, n = operation.removeprefix("to_") if operation.startswith("to_") else dtype, n + 1
            lines.append(f"const {C_TYPES[dtype]} v{n} = ({C_TYPES[dtype]})({code});")
    result = f"ek_quantize(v{n} / {literal(feeds.scale)}, {feeds.zero})" if feeds and feeds.scale else f"v{n}"
    lines += [f"refused |= !(fabsf(v{n}) <= FLT_MAX);"] if feeds else []
    return {"count": len(features), "lines": [*lines, f"y[{start} + i] = {result};"]}


def emit_function(w: Writer, preprocessing: Preprocessing, rows: int, dtype: str, feeds: Tensor | None = None) -> str:
    """Define `int f(x, y)` for inputs of `dtype`, which returns 1 if it refuses the sample.

    If it `feeds` a network, it refuses what is not finite and writes that tensor's type.
    """
    runs, start = [], 0
    for _, group in itertools.groupby(preprocessing.features, _pattern):
        features = list(group)
        runs.append(_loop(w, features, start, dtype, feeds))
        start += len(features)
    name = w.name("prepare", dtype)
    result = C_TYPES[feeds.dtype if feeds else preprocessing.features[0].dtype or dtype]
    sizes = {"rows": rows, "width": preprocessing.width, "features": start}
    w.definitions.append(render("prepare.c", name=name, source=C_TYPES[dtype], result=result, runs=runs, **sizes))
    return name
