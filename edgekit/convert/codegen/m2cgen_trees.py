"""Write a tree ensemble as if/else C through m2cgen's AST and C interpreter.

Its own assemblers are left out: they misread intercepts, early stopping, dart, NaN and thresholds, and nest
one expression per tree. Here each tree is a function, and the sums and the link are edgekit's.
"""

import math
import sys
from typing import Any

import numpy as np
from m2cgen import ast
from m2cgen.interpreters import CInterpreter

from edgekit.convert.codegen.syntax import C_TYPES, literals, render
from edgekit.errors import UnsupportedError
from edgekit.ir.trees import Ensemble


class CategoryExpr(ast.BoolExpr):
    def __init__(self, feature: int, categories: list[int], or_missing: bool) -> None:
        self.feature, self.categories, self.or_missing = feature, categories, or_missing


class MissingExpr(ast.BoolExpr):
    """A comparison that is also true for NaN, which it tells by its bits."""

    def __init__(self, feature: int, otherwise: Any) -> None:
        self.feature, self.otherwise = feature, otherwise


class BranchExpr(ast.IfExpr):
    __hash__ = object.__hash__  # the interpreter hashes every node, and m2cgen's hash visits the whole subtree


class _Interpreter(CInterpreter):
    def interpret_category_expr(self, expr: CategoryExpr, **_: Any) -> str:
        value = f"input[{expr.feature}]"
        tests = [f"floor({value}) == {category}" for category in expr.categories]
        if expr.or_missing:
            tests.append(f"ek_is_nan({value})")
        return " || ".join(tests) or "0"

    def interpret_missing_expr(self, expr: MissingExpr, **options: Any) -> str:
        return f"ek_is_nan(input[{expr.feature}]) || {self._do_interpret(expr.otherwise, **options)}"

    def interpret_num_val(self, expr: Any, **_: Any) -> str:
        return repr(float(expr.value)) if math.isfinite(expr.value) else literals(expr.value)[0]

    def interpret_branch_expr(self, expr: Any, **options: Any) -> str:
        return self.interpret_if_expr(expr, **options)


def _expression(trees: Ensemble, node: int, on_board: bool) -> Any:
    if trees.left[node] < 0:
        values = [ast.NumVal(value) for value in trees.value[node]]
        return values[0] if len(values) == 1 else ast.VectorVal(values)
    left, right = (_expression(trees, side[node], on_board) for side in (trees.left, trees.right))
    feature, missing_left = int(trees.feature[node]), bool(trees.missing_left[node])
    if trees.category_set[node] >= 0:
        members = np.flatnonzero(trees.category_sets[trees.category_set[node]]).tolist()
        return BranchExpr(CategoryExpr(feature, members, not missing_left), right, left)
    if on_board:
        comparison = ast.CompOpType.LTE if missing_left else ast.CompOpType.GT
        test = MissingExpr(
            feature, ast.CompExpr(ast.FeatureRef(feature), ast.NumVal(trees.threshold[node]), comparison)
        )
        return BranchExpr(test, left, right) if missing_left else BranchExpr(test, right, left)
    # NaN fails every comparison, so the test is turned to make the else branch the missing one.
    comparison = ast.CompOpType.GT if missing_left else ast.CompOpType.LTE
    test = ast.CompExpr(ast.FeatureRef(feature), ast.NumVal(trees.threshold[node]), comparison)
    return BranchExpr(test, right, left) if missing_left else BranchExpr(test, left, right)


def _function(trees: Ensemble, index: int, on_board: bool) -> str:
    code = _Interpreter(function_name=f"tree_{index}").interpret(_expression(trees, trees.roots[index], on_board))
    code = "\n".join(line for line in code.splitlines() if not line.startswith("#include"))
    return code if "input[" in code else code.replace("{\n", "{\n    (void)input;\n", 1)


def branches(name: str, trees: Ensemble, link: str, on_board: bool) -> str:
    """A file that defines `void name(x, y)`. `link` is the call that takes `scores` to `y`."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, 10_000))
    try:
        functions = [_function(trees, index, on_board) for index in range(len(trees.roots))]
    except RecursionError:
        raise UnsupportedError("these trees are too deep to write as if/else; use --trees packed") from None
    finally:
        sys.setrecursionlimit(limit)
    return render(
        "m2cgen.c",
        name=name,
        trees=functions,
        source=C_TYPES[trees.threshold.dtype.name],
        on_board=on_board,
        features=trees.features,
        scores=len(trees.base),
        vector=trees.value.shape[1] > 1,
        sum_type=C_TYPES[trees.value.dtype.name],
        base=", ".join(literals(trees.base)),
        link=link,
    )
