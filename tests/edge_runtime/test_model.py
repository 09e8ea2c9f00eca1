"""Calling a loaded bundle, and refusing a damaged one."""

import gc
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgekit
from edgekit import EdgekitError, InputError
from edgekit.edge_runtime.libraries import runnable
from edgekit.formats.bundle import BUNDLE

engines = pytest.mark.parametrize("engine", ["native", "litert"])


@pytest.fixture
def x(stress):
    return stress.windows[::7]


@engines
def test_answers_match_the_source_in_every_form_of_input(stress, x, engine):
    model = edgekit.load(stress.bundle, engine)
    batch = model(x)
    assert batch.dtype == np.float32 and np.abs(batch - stress.source(x)).mean() < 0.01
    for form in (x[3], x[3].tolist(), np.asfortranarray(x[3]), x[3].astype(">f8"), np.repeat(x[3], 2, 1)[:, ::2]):
        np.testing.assert_array_equal(model(form), batch[3])
    np.testing.assert_array_equal(model(x[3:4]), batch[3:4])
    np.testing.assert_array_equal(model(np.asfortranarray(x)[::-1]), batch[::-1])
    np.testing.assert_array_equal(model.predict(x), batch.argmax(axis=1))
    assert model.predict(x[0]).shape == () and model(x[:0]).shape == (0, 2) and model.predict(x[:0]).shape == (0,)


@engines
def test_threads_with_different_inputs_get_their_own_answers(stress, x, engine):
    model = edgekit.load(stress.bundle, engine)
    shares = [x[i::6] for i in range(6)]
    expected = [model(share) for share in shares]
    assert len({y.tobytes() for y in expected}) == 6
    with ThreadPoolExecutor(6) as pool:
        for _ in range(10):
            singles = pool.map(lambda share: np.array([model(sample) for sample in share]), shares)
            for found, wanted in zip([*singles, *pool.map(model, shares)], expected * 2, strict=True):
                np.testing.assert_array_equal(found, wanted)


def test_a_batch_shared_among_threads_is_the_same(stress):
    x = stress.windows
    np.testing.assert_array_equal(edgekit.load(stress.bundle, threads=3)(x), edgekit.load(stress.bundle)(x))


@engines
def test_bad_input_names_its_cause(stress, x, engine):
    model, infinite = edgekit.load(stress.bundle, engine), x[0].copy()
    infinite[4, 0], infinite[5, 2] = np.nan, np.inf
    for bad, cause in [
        (x[0].T, r"shape \(8, 10\) or a batch of them, not shape \(10, 8\)"),
        (x[0].ravel(), "not shape"),
        (None, "not shape"),
        ([[1, 2], [3]], "not an array of numbers"),
        (np.full((8, 10), "high"), "not an array of numbers"),
        (x[0] * 1j, "complex"),
        (infinite, "the sample: column 'eda' is infinite$"),
    ]:
        with pytest.raises(InputError, match=cause):
            model(bad)


def test_masked_values_are_missing_and_a_repeated_column_is_refused(stress, x):
    model, hidden = edgekit.load(stress.bundle), np.random.default_rng(0).random(x.shape) < 0.3
    masked, expected = np.ma.array(np.where(hidden, 1e4, x), mask=hidden), stress.source(np.where(hidden, np.nan, x))
    for given in (masked, list(masked)):
        assert np.abs(model(given) - expected).mean() < 0.01
    frame = pd.DataFrame(x[0], columns=model.schema.names)
    with pytest.raises(InputError, match="several columns called 'eda'"):
        model(pd.concat([frame, 0 * frame[["eda"]]], axis=1))


def test_a_bundle_runs_with_no_framework_no_compiler_and_no_avx(stress):
    script = f"""
import sys
for name in ("tensorflow", "keras", "sklearn", "xgboost", "ziglang", "scipy", "m2cgen"):
    sys.modules[name] = None
import numpy as np, edgekit
model = edgekit.load({str(stress.bundle)!r})
model(np.zeros((8, 10)))
assert not {{"pandas", "ai_edge_litert", "click", "jinja2"}} & set(sys.modules)
assert model.runner.level == model.runner.program.libraries[-1].level
edgekit.load({str(stress.bundle)!r}, "litert")(np.zeros((8, 10)))
from edgekit.cli import main
main(["convert", {str(stress.run)!r}, "-o", {str(stress.bundle.with_name("never"))!r}])
"""
    script = script.replace(
        "import numpy as np,", "import numpy as np\nnp._core._multiarray_umath.__cpu_features__['AVX2'] = False\nimport"
    )
    done = subprocess.run([sys.executable, "-c", script], env={"PATH": ""}, capture_output=True, text=True)
    assert done.returncode == 1 and "[convert] extra" in done.stderr and "Traceback" not in done.stderr


@pytest.fixture
def copy(stress, tmp_path):
    return shutil.copytree(stress.bundle, tmp_path / "copy.edgekit")


def test_an_altered_library_is_not_loaded(copy, cli):
    for library in (copy / "lib").iterdir():
        library.write_bytes(library.read_bytes()[:-1])
    with pytest.raises(EdgekitError, match=r"lib/.* is missing, truncated or altered"):
        edgekit.load(copy)
    assert "altered" in cli("inspect", copy, status=1).stderr


def test_a_library_that_fails_its_self_test_is_passed_over(stress, x, copy):
    """The checksums are made to fit, as if the compiler or the CPU were at fault."""
    manifest = BUNDLE.open(copy).record
    weights = np.float32(
        re.search(r"_scale\[\d+\] EK_ALIGNED = \{\s+([^f]+)f", (copy / "c/constants.c").read_text())[1]
    )
    usable = runnable(manifest.program)
    for done, library in enumerate(usable, 1):
        content = (copy / library.path).read_bytes()
        start = content.index(weights.tobytes())
        (copy / library.path).write_bytes(content[:start] + np.ones(64, np.float32).tobytes() + content[start + 256 :])
        BUNDLE.write_index(copy, manifest)
        if done < len(usable):
            with pytest.warns(UserWarning, match="fails its self-test"):
                assert np.abs(edgekit.load(copy)(x) - stress.source(x)).mean() < 0.01
    with pytest.raises(EdgekitError, match="wrong answers to its self-test"):
        edgekit.load(copy)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("engine", ["native", "litert"])
def test_a_model_that_is_dropped_unloads_its_library(copy, engine):
    def mapped():
        return {line for line in Path("/proc/self/maps").read_text().splitlines() if "edgekit" in line}

    gc.collect()
    before, model = mapped(), edgekit.load(copy, engine)
    model(np.ones((3, 8, 10)))
    assert mapped() - before
    del model
    gc.collect()
    assert not mapped() - before


def test_a_loaded_model_goes_on_when_its_files_are_overwritten(copy):
    script = """
import gc, pathlib, sys, numpy as np, edgekit
models, x = [edgekit.load(sys.argv[1], engine) for engine in ("native", "litert", "native")], np.ones((3, 8, 10))
before = [model(x) for model in models]
del models[-1]
gc.collect()
for path in pathlib.Path(sys.argv[1]).rglob("*.*"):
    path.write_bytes(b"as cp -r leaves it for a moment")
assert all((model(x) == y).all() for model, y in zip(models, before))
"""
    subprocess.run([sys.executable, "-c", script, copy], check=True)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: text.replace('"format": ', '"format": 9'), "upgrade edgekit"),
        (lambda text: text.replace('"context_bytes": ', '"context_bytes": 1'), "was altered"),
        (lambda text: json.dumps({"name": "a web app"}), "not a bundle"),
    ],
)
def test_a_damaged_or_newer_manifest_is_refused(copy, edit, cause):
    (copy / "manifest.json").write_text(edit((copy / "manifest.json").read_text()))
    with pytest.raises(EdgekitError, match=cause):
        edgekit.load(copy)


def test_a_manifest_cannot_point_outside_its_folder(stress, copy):
    manifest = BUNDLE.open(copy).record
    outside = tuple(replace(lib, path=str(stress.bundle / lib.path)) for lib in manifest.program.libraries)
    BUNDLE.write_index(copy, replace(manifest, program=replace(manifest.program, libraries=outside)))
    with pytest.raises(EdgekitError, match="not one of its own files"):
        edgekit.load(copy)


@pytest.mark.parametrize("name", ["a\0b", "\ud800", "x" * 5000, "../outside"])
def test_a_name_that_no_file_of_the_bundle_can_have_is_refused(copy, name):
    opened = BUNDLE.open(copy)
    with pytest.raises(EdgekitError, match="not one of its own files"):
        replace(opened, checksums={name: ""}).file(name)


def test_a_number_beyond_any_float_is_refused(copy):
    BUNDLE.write_index(copy, replace(BUNDLE.open(copy).record, interface=10**400))
    with pytest.raises(EdgekitError, match="interface is too large"):
        edgekit.load(copy)
