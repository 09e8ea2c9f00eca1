"""The exported C against the source framework, on the inputs that go wrong on a board."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from xgboost import XGBClassifier

import edgekit
from edgekit import EdgekitError, InputError
from edgekit.convert import convert
from edgekit.device_profiles.targets import levels_of
from edgekit.firmware_export import export
from edgekit.quiet import import_keras
from edgekit.toolchain.emulator import Core, Image
from tests.helpers import firmware_answers, needs, trained

pytestmark = needs("gcc")


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_scalers_fold_into_the_thresholds_and_leave_the_board(rng, tmp_path, dtype, with_data):
    x = np.column_stack([rng.integers(12, size=(3000, 2)), rng.integers(360, 400, 3000) / 10]).astype(dtype)
    y = x[:, 0] + x[:, 1] % 3 - 3 * x[:, 2] + rng.normal(size=3000) > -107
    source = make_pipeline(FunctionTransformer(np.log1p), StandardScaler(), XGBClassifier(n_estimators=30)).fit(x, y)
    convert(source, data=x[:500] if with_data else None, device="pico", output=tmp_path / "b")
    np.testing.assert_allclose(firmware_answers(tmp_path / "b", x), source.predict_proba(x), atol=1e-6)
    assert not re.search(r"log1p|_subtract|_divide", (tmp_path / "b/c/model.c").read_text())


def test_a_column_with_more_digits_than_a_board_takes_is_named(rng, tmp_path):
    x = 1.7e9 + rng.integers(1000, size=(500, 1)).astype(float)
    source = make_pipeline(StandardScaler(), RandomForestRegressor(3, random_state=0)).fit(x, x[:, 0] % 100)
    with pytest.raises(EdgekitError, match="too few digits for column 0"):
        convert(source, data=x, device="pico", output=tmp_path / "b")


# As the RP2040's ROM: every operation takes NaN for infinity.
DROPS_NAN = """
#include <stdint.h>
#define DROP(T, Bits, name, infinity) static T name(T x) { \\
    union { T x; Bits bits; } own = {x}; \\
    if (own.bits << 1 > infinity << 1) own.bits = infinity; \\
    return own.x; }
DROP(float, uint32_t, f, 0x7f800000u) DROP(double, uint64_t, d, 0x7ff0000000000000ull)
#define TWO(R, T, name, drop) R __real___aeabi_##name(T, T); \\
    R __wrap___aeabi_##name(T a, T b) { return __real___aeabi_##name(drop(a), drop(b)); }
#define ALL(T, p) TWO(T, T, p##add, p) TWO(T, T, p##sub, p) TWO(T, T, p##mul, p) TWO(T, T, p##div, p) \\
    TWO(int, T, p##cmpeq, p) TWO(int, T, p##cmplt, p) TWO(int, T, p##cmple, p) \\
    TWO(int, T, p##cmpgt, p) TWO(int, T, p##cmpge, p) TWO(int, T, p##cmpun, p)
ALL(float, f) ALL(double, d)
double __real___aeabi_f2d(float), __wrap___aeabi_f2d(float x);
float __real___aeabi_d2f(double), __wrap___aeabi_d2f(double x);
double __wrap___aeabi_f2d(float x) { return __real___aeabi_f2d(f(x)); }
float __wrap___aeabi_d2f(double x) { return __real___aeabi_d2f(d(x)); }
"""
WRAPPED = [
    p + op for p in "fd" for op in ("add", "sub", "mul", "div", "cmpeq", "cmplt", "cmple", "cmpgt", "cmpge", "cmpun")
]


def core_that_drops_nan(folder, entry, manifest):
    (folder / "rom.c").write_text(DROPS_NAN)
    wraps = [f"-Wl,--wrap=__aeabi_{name}" for name in (*WRAPPED, "f2d", "d2f")]
    layout = ["-nostartfiles", f"-Wl,-e,{entry},--gc-sections,-T,{edgekit.toolchain.compiler.BARE_METAL}/image.ld"]
    command = ["arm-none-eabi-gcc", "-mcpu=cortex-m0plus", "-mthumb", "-O2", "--specs=nosys.specs", *wraps, *layout]
    subprocess.run([*command, "rom.c", *folder.glob("src/*.c"), "-lm", "-o", "net.elf"], cwd=folder, check=True)
    sizes = manifest.program.context_bytes, manifest.schema.size, manifest.task.size
    return Core(Image.read(folder / "net.elf"), levels_of("cortex-m0plus")[0], *sizes)


@needs("arm-none-eabi-gcc")
@pytest.mark.parametrize("kind", ["packed", "m2cgen", "network"])
def test_a_missing_value_survives_arithmetic_that_drops_nan(keras, rng, tmp_path, kind):
    x = rng.normal(20, 5, (600, 5))
    y, x[rng.random(x.shape) < 0.15] = x[:, 0] > 20, np.nan
    y ^= np.isnan(x[:, 1])
    options = {"data": x[:200], "device": "pico", "output": tmp_path / "b"}
    if kind == "network":
        front = make_pipeline(MinMaxScaler(clip=True), SimpleImputer()).fit(x)
        source = keras.Sequential([keras.Input((5,)), keras.layers.Dense(2)])
        manifest, expected = convert(source, preprocess=front, **options), source(front.transform(x))
    else:
        source = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=5, max_depth=4)).fit(x, y)
        manifest, expected = convert(source, trees=kind, **options), source.predict_proba(x)
    export(tmp_path / "b", tmp_path / "out", name="net")
    core = core_that_drops_nan(tmp_path / "out", "net_run", manifest)
    np.testing.assert_allclose([core.call(row)[1] for row in x[:200]], expected[:200], atol=1e-5)
    assert core_that_drops_nan(tmp_path / "out", "net_self_test", manifest).call()[0] == 0

    table = (tmp_path / "out/src/net_self_test.c").read_text().partition("samples[")[2].partition("};")[0]
    samples = [row.split(", ") for row in re.findall(r"\{([^{}]*)\}", table)]
    assert (np.array(samples) == "NAN").any(axis=0).all()


@pytest.fixture(scope="module")
def pico(tmp_path_factory):
    """An LSTM that a core without an FPU runs in integers."""
    keras, rng, folder = import_keras(), np.random.default_rng(0), tmp_path_factory.mktemp("pico")
    keras.utils.set_random_seed(0)
    y = np.arange(3000) % 2
    x = (rng.normal(size=(3000, 8, 3)) + 1.2 * y[:, None, None] - 0.6).astype(np.float32)
    layers = [keras.layers.LSTM(24), keras.layers.Dense(1, "sigmoid")]
    source = trained(keras, (8, 3), layers, "binary_crossentropy", x, y, 4)
    manifest = convert(source, data=(x[:2000], y[:2000]), device="pico", output=folder / "b")
    assert manifest.chosen.name == "native int8 (integer)"
    return source, x[2000:], folder / "b", manifest


def test_beyond_its_calibrated_range_an_integer_form_gives_the_sources_answer_or_none(cli, pico, tmp_path):
    source, x, bundle, _ = pico
    for gain, least in [(1, 0.995), (2, 0.05), (4, 0)]:
        found = firmware_answers(bundle, gain * x)
        answered = ~np.isnan(found[:, 0])
        wrong = ((found > 0.5) != (np.asarray(source(gain * x)) > 0.5))[answered]
        assert answered.mean() >= least and wrong.sum() <= 0.01 * len(x)
    with pytest.raises(InputError, match="beyond the network's calibrated range"):
        edgekit.load(bundle)(40 * x[0])
    np.save(tmp_path / "x.npy", [x[0], 40 * x[0]])
    assert "1 ok, 1 invalid" in cli("run", bundle, tmp_path / "x.npy").stderr


def test_plain_litert_can_call_a_bundles_tflite_twice_and_only_the_tflm_export_fuses(pico, tmp_path):
    source, x, bundle, _ = pico
    for path in (bundle / "tflite").iterdir():
        call = Interpreter(model_path=str(path)).get_signature_runner()
        first, *others = (call(input_0=x[:1])["output_0"] for _ in range(3))
        assert abs(first - source(x[:1])) < 0.05 and all(other == first for other in others)
    export(bundle, tmp_path / "out", "tflm", name="net")
    code = (tmp_path / "out/src/net_tflm.cpp").read_text()
    assert "AddUnidirectionalSequenceLSTM()" in code and "beyond its calibrated range" in code


def test_a_small_output_beside_a_large_one_survives(keras, rng, tmp_path):
    x = rng.uniform(-1, 1, (1500, 4)).astype(np.float32)
    source = keras.Sequential([keras.Input((4,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(2)])
    source.layers[-1].kernel.assign(np.asarray(source.layers[-1].kernel) * [5000, 0.5])
    convert(source, data=x[:1000], device="pico", output=tmp_path / "b")
    expected = np.asarray(source(x[1000:]))
    errors = firmware_answers(tmp_path / "b", x[1000:]) - expected
    assert (np.sqrt(np.mean(errors**2, axis=0)) < 0.012 * expected.std(axis=0)).all()


def test_an_edited_export_or_bundle_is_kept(cli, pico, tmp_path):
    source, _, bundle, _ = pico
    copy = shutil.copytree(bundle, tmp_path / "b")
    export(copy, tmp_path / "out")
    for path in (tmp_path / "out/example/main.c", copy / "c/model.h"):
        path.write_text("/* mine */")
    assert "'example/main.c'" in cli("export", bundle, "-o", tmp_path / "out", status=1).stderr
    with pytest.raises(EdgekitError, match=r"changed since.*'c/model.h'"):
        convert(source, output=copy)
    assert (tmp_path / "out/example/main.c").read_text() == (copy / "c/model.h").read_text() == "/* mine */"
