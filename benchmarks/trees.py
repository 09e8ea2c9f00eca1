"""Tree ensembles, one row at a time, C against C. Every contender is built by the same clang for this CPU."""

import ctypes
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import m2cgen
import numpy as np
import tl2cgen
import treelite
import xgboost
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

from benchmarks.common import CACHE, Row, against, cached
from edgekit.convert import convert, importing
from edgekit.convert.emit.program import emit
from edgekit.convert.workshop import host_levels
from edgekit.edge_runtime.timing import interleaved
from edgekit.toolchain.compiler import Compiler

_DRIVER = Path(__file__).with_name("rows.c").read_text()
_ROWS = 10_000
_CHUNK = 250


def table(rows: int, classes: int = 2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Synthetic training rows, their labels, and other rows to time."""
    x, y = make_classification(rows + _ROWS, 64, n_informative=24, n_classes=classes, flip_y=0.05, random_state=0)
    return x[:rows].astype(np.float32), y[:rows], x[rows:].astype(np.float32)


def _with_driver(files: dict[str, str], **macros: object) -> dict[str, str]:
    return files | {"rows.c": "".join(f"#define {name} {value}\n" for name, value in macros.items()) + _DRIVER}


def _edgekit(model: Any, emitter: str) -> dict[str, str]:
    pipeline = importing.lower(importing.originals([model], None, None), None)
    return _with_driver(emit(pipeline, None, emitter).files, EDGEKIT=1)


def _tl2cgen(model: Any, x: np.ndarray, quantize: int, folder: Path) -> tuple[dict[str, str], str]:
    """With branch annotations from real rows, its best setting."""
    is_forest = isinstance(model, RandomForestClassifier)
    trees = treelite.sklearn.import_model(model) if is_forest else treelite.frontend.from_xgboost(model.get_booster())
    tl2cgen.annotate_branch(trees, tl2cgen.DMatrix(x.astype(trees.input_type)), folder / "branches.json", nthread=1)
    options = {"quantize": quantize, "annotate_in": str(folder / "branches.json"), "parallel_comp": 4}
    tl2cgen.generate_c_code(trees, folder / str(quantize), options)
    files = {path.name: path.read_text() for path in (folder / str(quantize)).glob("*.[ch]")}
    outputs = len(model.classes_) if is_forest or len(model.classes_) > 2 else 1
    result = "double" if is_forest else "float"
    return _with_driver(files, TL2CGEN=1, FEATURES=x.shape[1], OUTPUTS=outputs, RESULT=result), trees.input_type


def _contenders(model: Any, x: np.ndarray, folder: Path) -> dict[str, tuple[dict[str, str], str]]:
    """Sources and input type. Stock m2cgen cannot read XGBoost 3, so there edgekit's repaired m2cgen stands in."""
    found = {"edgekit": (_edgekit(model, "packed"), "float32")}
    if isinstance(model, RandomForestClassifier):
        sys.setrecursionlimit(10_000)
        files = {"score.c": m2cgen.export_to_c(model)}
        found["m2cgen"] = (_with_driver(files, M2CGEN=1, OUTPUTS=len(model.classes_)), "float64")
    else:
        found["m2cgen"] = (_edgekit(model, "m2cgen"), "float32")
    return found | {"tl2cgen" + " quantized" * q: _tl2cgen(model, x, q, folder) for q in (0, 1)}


def compare(work: str, model: Any, train: np.ndarray, x: np.ndarray, needs: float) -> Row:
    expected, calls = model.predict_proba(x)[:, -1], {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (files, dtype) in _contenders(model, train, Path(folder)).items():
            compiler = Compiler(Path(folder) if name == "edgekit" else CACHE)
            function = ctypes.CDLL(str(compiler.library(files, host_levels()[0]))).rows
            rows, y = x.astype(dtype), np.empty(len(x))
            size, pointer = ctypes.c_size_t, lambda array: ctypes.c_void_p(array.ctypes.data)
            function(pointer(rows), size(rows.strides[0]), size(len(rows)), pointer(y))
            np.testing.assert_allclose(y, expected, atol=1e-5, err_msg=name)
            chunks = [
                (pointer(c), size(rows.strides[0]), size(len(c)), pointer(y), rows, y)
                for c in np.split(rows, len(x) // _CHUNK)
            ]
            calls[name] = (lambda chunk, function=function: function(*chunk[:4]), chunks)
        times = {name: t / _CHUNK for name, t in zip(calls, interleaved(list(calls.values()), 31), strict=True)}
    return against(work, "packed", times.pop("edgekit"), times, needs)


def run() -> Iterator[Row]:
    x, y, rows = table(10_000)
    forest = cached("forest", lambda: RandomForestClassifier(100, max_depth=12, random_state=0).fit(x, y))
    yield compare("Forest, 100 trees of depth 12: one row, C", forest, x, rows, 5)
    boosted = cached("xgboost", lambda: xgboost.XGBClassifier(n_estimators=200, max_depth=6).fit(x, y))
    yield compare("XGBoost, 200 trees of depth 6: one row, C", boosted, x, rows, 5)


def large_forest() -> Iterator[Row]:
    x, y, rows = table(20_000)
    forest = cached("large", lambda: RandomForestClassifier(120, n_jobs=-1, random_state=0).fit(x, y))
    nodes = sum(tree.tree_.node_count for tree in forest.estimators_)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        convert(forest, data=rows, output=Path(folder) / "forest.edgekit")
        seconds = time.perf_counter() - start
    yield Row(f"`convert` of a forest of {nodes:,} nodes", seconds * 1e6, "packed", 30e6, "the budget", 1)
