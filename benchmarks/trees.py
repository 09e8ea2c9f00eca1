"""Tree ensembles, C against C and Python against Python. The same clang builds every C contender for this CPU."""

import ctypes
import importlib.util
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import emlearn
import m2cgen
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

import edgekit
from benchmarks.calls import on_onnxruntime
from benchmarks.common import CACHE, Row, against, cached, left_out, lowered, our_levels
from edgekit.convert import convert
from edgekit.convert.codegen.emitter import emit
from edgekit.convert.codegen.scheduling import schedule
from edgekit.convert.workspace import host_levels
from edgekit.device_profiles.targets import Level
from edgekit.edge_runtime import libraries
from edgekit.edge_runtime.timing import interleaved
from edgekit.toolchain.compiler import Compiler

_DRIVER = Path(__file__).with_name("rows.c").read_text()
_ROWS = 10_000
_CHUNK = 250
_FORESTS = (RandomForestClassifier, ExtraTreesClassifier)
TOLERANCE = 1e-5  # of a probability
Sources = tuple[dict[str, str], str]  # C files, and the type of the rows that they take


def table(rows: int, classes: int = 2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Synthetic training rows, their labels, and other rows to time."""
    x, y = make_classification(rows + _ROWS, 64, n_informative=24, n_classes=classes, flip_y=0.05, random_state=0)
    return x[:rows].astype(np.float32), y[:rows], x[rows:].astype(np.float32)


def _with_driver(files: dict[str, str], **macros: object) -> dict[str, str]:
    return files | {"rows.c": "".join(f"#define {name} {value}\n" for name, value in macros.items()) + _DRIVER}


def edgekit_sources(model: Any, emitter: str = "packed") -> Sources:
    return _with_driver(emit(schedule(lowered(model), emitter)).files, EDGEKIT=1), "float32"


def _tl2cgen(model: Any, x: np.ndarray, quantize: int, folder: Path) -> Sources:
    """With branch annotations from real rows, its best setting."""
    import tl2cgen
    import treelite

    is_forest = isinstance(model, _FORESTS)
    trees = treelite.sklearn.import_model(model) if is_forest else treelite.frontend.from_xgboost(model.get_booster())
    tl2cgen.annotate_branch(trees, tl2cgen.DMatrix(x.astype(trees.input_type)), folder / "branches.json", nthread=1)
    options = {"quantize": quantize, "annotate_in": str(folder / "branches.json"), "parallel_comp": 4}
    tl2cgen.generate_c_code(trees, folder / str(quantize), options)
    files = {path.name: path.read_text() for path in (folder / str(quantize)).glob("*.[ch]")}
    outputs = len(model.classes_) if is_forest or len(model.classes_) > 2 else 1
    result = "double" if is_forest else "float"
    return _with_driver(files, TL2CGEN=1, FEATURES=x.shape[1], OUTPUTS=outputs, RESULT=result), trees.input_type


def _emlearn(model: Any) -> dict[str, str]:
    """Its only form that takes floats. Every tree casts one vote, which is exact where leaves are pure."""
    code = emlearn.convert(model, method="inline", dtype="float").save(name="forest", include_proba=True)
    files = {"forest.h": "#include <stdint.h>\n" + re.sub(r"#include <eml_\w+\.h>", "", code)}
    return _with_driver(files, EMLEARN=1, FEATURES=model.n_features_in_, OUTPUTS=len(model.classes_))


def peer_sources(model: Any, x: np.ndarray, folder: Path) -> dict[str, Sources]:
    """Stock m2cgen cannot read XGBoost 3, so there edgekit's repaired m2cgen stands in."""
    found = {}
    if isinstance(model, _FORESTS):
        sys.setrecursionlimit(10_000)
        files = {"score.c": m2cgen.export_to_c(model)}
        found["m2cgen"] = (_with_driver(files, M2CGEN=1, OUTPUTS=len(model.classes_)), "float64")
        found["emlearn"] = (_emlearn(model), "float32")
    else:
        found["m2cgen"] = edgekit_sources(model, "m2cgen")
    if importlib.util.find_spec("tl2cgen"):  # it has no wheel for every platform
        found |= {"tl2cgen" + " quantized" * q: _tl2cgen(model, x, q, folder) for q in (0, 1)}
    return found


def passes(work: str, name: str, found: np.ndarray, expected: np.ndarray) -> bool:
    error = np.abs(found - expected).max()
    assert error < TOLERANCE or name not in our_levels(), error
    if error >= TOLERANCE:
        left_out(work, name, f"its probabilities are off by up to {error:.2g}")
    return bool(error < TOLERANCE)


def in_c(work: str, model: Any, train: np.ndarray, x: np.ndarray, needs: float) -> Row:
    expected, calls = model.predict_proba(x)[:, -1], {}
    with tempfile.TemporaryDirectory() as folder:
        contenders = dict.fromkeys(our_levels(), edgekit_sources(model)) | peer_sources(model, train, Path(folder))
        for name, (files, dtype) in contenders.items():
            compiler = Compiler(Path(folder) if name in our_levels() else CACHE)
            function = ctypes.CDLL(str(compiler.library(files, our_levels().get(name, host_levels()[0])))).rows
            rows, y = x.astype(dtype), np.empty(len(x))
            size, pointer = ctypes.c_size_t, lambda array: ctypes.c_void_p(array.ctypes.data)
            function(pointer(rows), size(rows.strides[0]), size(len(rows)), pointer(y))
            chunks = [
                (pointer(c), size(rows.strides[0]), size(len(c)), pointer(y), rows, y)
                for c in np.split(rows, len(x) // _CHUNK)
            ]
            if passes(work, name, y, expected):
                calls[name] = (lambda chunk, function=function: function(*chunk[:4]), chunks)
        times = {name: t / _CHUNK for name, t in zip(calls, interleaved(list(calls.values()), 31), strict=True)}
    return against(f"{work}: one row, C", "", times, needs)


def _python_peers(model: Any) -> dict[str, Any]:
    shape = [None, model.n_features_in_]
    if isinstance(model, _FORESTS):
        types, plain = [("x", skl2onnx.common.data_types.FloatTensorType(shape))], {"zipmap": False}
        onnx = skl2onnx.convert_sklearn(model, initial_types=types, options=plain)
        library = {"scikit-learn": model.set_params(n_jobs=None).predict_proba}
    else:
        types = [("x", onnxmltools.convert.common.data_types.FloatTensorType(shape))]
        onnx = onnxmltools.convert_xgboost(model, initial_types=types)
        library = {"XGBoost": model.set_params(n_jobs=1).get_booster().inplace_predict}
    return library | {"onnxruntime": on_onnxruntime(onnx.SerializeToString())}


def _load(bundle: Path, level: Level) -> Any:
    with patch.object(libraries, "host_has", lambda needs: set(needs) <= set(level.needs)):
        return edgekit.load(bundle)


def in_python(work: str, model: Any, x: np.ndarray, one_needs: float, many_needs: float) -> Iterator[Row]:
    expected, many = model.predict_proba(x)[:, -1], np.resize(x, (100_000, x.shape[1]))
    with tempfile.TemporaryDirectory() as folder:
        convert(model, data=x, output=Path(folder) / "b", max_m2cgen_nodes=0)
        calls = {name: _load(Path(folder) / "b", level) for name, level in our_levels().items()} | _python_peers(model)
    calls = {n: call for n, call in calls.items() if passes(work, n, call(x).reshape(len(x), -1)[:, -1], expected)}
    for what, inputs, rounds, needs in (
        ("one row", list(x[:, None]), 31, one_needs),
        ("100k rows", [many], 5, many_needs),
    ):
        times = dict(zip(calls, interleaved([(call, inputs) for call in calls.values()], rounds), strict=True))
        yield against(f"{work}: {what}, Python", "", times, needs)


def _fitted(name: str, model: Any, rows: int, classes: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """With its training rows, and others to time."""
    x, y, others = table(rows, classes)
    return cached(name, lambda: model.fit(x, y)), x, others


def compare(work: str, model: Any, train: np.ndarray, x: np.ndarray, needs: tuple[float, ...]) -> Iterator[Row]:
    yield in_c(work, model, train, x, needs[0])
    yield from in_python(work, model, x, *needs[1:])


def published() -> Iterator[tuple[str, Any, np.ndarray, np.ndarray]]:
    forest = RandomForestClassifier(100, max_depth=12, random_state=0)
    yield "Forest, 100 trees of depth 12", *_fitted("forest", forest, 10_000, 2)
    boosted = xgboost.XGBClassifier(n_estimators=200, max_depth=6)
    yield "XGBoost, 200 trees of depth 6", *_fitted("xgboost", boosted, 10_000, 2)


def tuned() -> Iterator[Row]:
    for case in published():
        yield from compare(*case, (6, 4, 5))


def untuned() -> Iterator[Row]:
    for work, model, classes in [
        ("Forest, 10 trees of depth 8, 3 classes", RandomForestClassifier(10, max_depth=8, random_state=0), 3),
        ("Forest, 20 trees of unlimited depth", RandomForestClassifier(20, random_state=0), 2),
        ("XGBoost, 1,000 trees of depth 3", xgboost.XGBClassifier(n_estimators=1000, max_depth=3), 2),
        ("XGBoost, 20 rounds of depth 5, 10 classes", xgboost.XGBClassifier(n_estimators=20, max_depth=5), 10),
    ]:
        yield from compare(work, *_fitted(work, model, 4000, classes), (1, 1, 1))
